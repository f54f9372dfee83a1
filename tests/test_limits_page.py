"""Holds the table of limits to the constants in the code."""

import pkgutil
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs/errors-and-limits.md").read_text("utf-8")
ROWS = re.findall(r"^\| ([^|]+) \| ([\d,.]+) ?(\w*) \|$", PAGE, re.MULTILINE)
UNITS = {"": 1, "s": 1, "days": 86400, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}

# Each constant, and the first words of its row.
LIMITS = {
    "_core.conversion.MAX_DEPTH": "Nesting of a state",
    "_core.conversion.MAX_DIGITS": "Digits of an integer in JSON",
    "minos.content.MAX_CONTENT_DEPTH": "Nesting of JSON in a question",
    "minos.batches.MAX_BACKLOG": "Results of `evaluate_many` that wait behind a slow call, for",
    "providers.transport.MAX_RESPONSE_BYTES": "A response, before and after decompression",
    "wires.errors.MAX_DETAIL_BYTES": "An error body that is kept as `detail`",
    "wires.errors.MAX_RELAYED_BYTES": "A gateway's exact error",
    "wires.masking.MAX_MESSAGE_CHARS": "Characters of a server's reason in a message",
    "wires.errors.MAX_REQUEST_ID_CHARS": "Characters of a request id",
    "providers.threads.MAX_THREADS": "Calls in flight on a wrapped sync SDK or a sync `http_client",
    "providers.local.model.MAX_TEXT_CHARACTERS": "Characters of a local state whose tokens are counted",
    "providers.local.cores.MAX_THREADS": "Threads that share one pass of the local model",
    "stages.retry.MAX_RETRIES": "Retries",
    "minos.calls.MAX_SECONDS": "A backoff, a budget or an expected latency",
    "stages.caching.client.MAX_EXPIRATION": "A cache entry's lifetime",
    "stages.caching.shared.MAX_SHARED_ENTRY_BYTES": "An entry in Redis",
    "decision_log.log_file.MAX_LINE_BYTES": "A line of a decision log",
    "decision_log.recorder.MAX_QUEUED_BYTES": "Decisions waiting to be written",
    "server.protocol.MAX_HEAD_BYTES": "A request's head",
    "server.bodies.MAX_BODY_BYTES": "A body, before and after decompression",
    "providers.compression.MAX_FRAMES": "gzip members or zstd frames in a body",
    "wires.served.raw.MAX_VALUES": "JSON values in a request",
    "wires.served.raw.MAX_MEMBERS": "Members of the request object",
    "wires.served.call.MAX_QUESTIONS": "Questions in a request",
    "wires.served.call.MAX_OPTIONS": "Options and levels in a request",
    "wires.served.call.MAX_IMAGES": "Images in a request",
    "wires.served.assets.MAX_PLACEHOLDER_LENGTH": "Characters of an image's placeholder",
    "wires.served.assets.MAX_REFERENCES": "Uses of placeholders in a request",
    "wires.served.assets.MAX_SEARCHED": "A state's size times the placeholders to renumber",
    "server.app.MAX_IN_FLIGHT": "Requests in flight on a worker, by default",
    "server.capacity.MAX_BYTES_IN_FLIGHT": "Bodies and their parsed questions in flight on a worker",
    "server.app.READ_TIMEOUT": "How long a request or a reply may stall, by default",
    "server.capacity.MIN_BYTES_PER_SECOND": "The slowest that a body may arrive, each second",
    "server.running.DRAIN_TIMEOUT": "How long calls get to finish after SIGTERM",
    "_core.documents.MAX_DOCUMENT_BYTES": "A questions file, `minos.json` or a fixture",
    "config.settings.MAX_PIPELINE_DEPTH": "Pipelines nested in `minos.json`",
    "cli.ask.MAX_INPUT_BYTES": "A state on standard input, or an image file",
    "tables.text.MAX_ROW_CHARACTERS": "Characters in a row of a bulk file",
    "tables.source.MAX_COLUMNS": "Columns of a bulk file",
    "tables.header.MAX_TITLE_ROWS": "Rows above its header",
    "cli.bulk.MAX_CONCURRENCY": "`--concurrency`",
    "conformance.runner.MAX_PROBE_RESPONSE_BYTES": "A response to a conformance probe",
    "upstream.json_form.MAX_DOTNET_DEPTH": "Nesting of what `upstream.to_json` writes, which is what .NE",
    "_core.loops.event_loops.MAX_LOOPS": "Blocking calls at once that each have an event loop",
    "_core.loops.event_loops.MAX_POOL_THREADS": "Threads for `asyncio.to_thread` under blocking calls",
    "stages.waiting.MAX_QUEUE_WAIT": "A call's wait for a provider's limit",
    "server.demands.MAX_OPTION_BYTES": "A member such as `provider` or `instructions`",
    "_core.documents.MAX_YAML_VALUES": "Keys and values in a YAML file, with its aliases expanded",
    "tables.excel.MAX_WORKBOOK_BYTES": "A workbook, unzipped or with its shared texts written out",
    "tables.excel.MAX_EXPANSION": "Times its zipped size that a workbook's part over 16 MiB may",
    "tables.excel.MAX_SHEET_ROWS": "Rows of a sheet",
    "tables.excel.MAX_CELL_CHARACTERS": "Characters in a cell of an .xlsx output",
    "evaluation.page.MAX_PAGE_QUESTIONS": "Questions on a report's page",
    "server.callers.MAX_NAME_CHARS": "Characters of a caller's name",
    "server.outcomes.MAX_OUTCOME_BYTES": "A posted outcome",
    "server.outcomes.MAX_OUTCOMES_PER_SECOND": "Outcomes from one caller to one worker, each second, with a ",
    "providers.chat.MAX_CALLS_AT_ONCE": "Calls in flight for one request to a chat model",
    "wires.prompts.MIN_LETTER_MASS": "The least probability on a chat model's option letters",
    "wires.prompts.MAX_NAMED_MASS": "The most probability on other options' names",
    "wires.prompts.MIN_STATED_TOTAL": "The least sum of a question's stated numbers",
}


@pytest.mark.parametrize(("constant", "words"), LIMITS.items())
def test_a_figure_is_the_constant(constant, words):
    [(figure, unit)] = [(figure, unit) for label, figure, unit in ROWS if label.startswith(words)]
    assert float(figure.replace(",", "")) * UNITS[unit] == pkgutil.resolve_name(f"minos_bridge.{constant}")


def test_every_row_has_a_constant():
    assert len(ROWS) == len(LIMITS)


def test_every_public_limit_has_a_row():
    in_code = {
        ".".join((*path.relative_to(ROOT / "minos_bridge").with_suffix("").parts, name))
        for path in (ROOT / "minos_bridge").rglob("*.py")
        for name in re.findall(r"^(M(?:AX|IN)_\w+) = ", path.read_text("utf-8"), re.MULTILINE)
    }
    assert in_code - LIMITS.keys() == set()
