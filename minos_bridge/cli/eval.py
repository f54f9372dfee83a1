"""Label a file with one provider or several, and report on the answers against the file's true labels.

True labels are in the columns named after the questions. --out gets each provider's labelled file, report.html,
report.json and thresholds.json. It also keeps every answer, so a later run into it asks only about new states.
"""

import argparse
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..minos import DecisionClient, QuestionSet
from ..stages import EscalatingDecisionClient, SpendLimitingDecisionClient, reachable_clients
from ..tables.files import FORMATS, OutputFile, create_writer, label_into
from ..tables.progress import job_digest, job_parts, open_progress
from ..tables.run import RunOptions, Summary, TableRun
from ..tables.source import Source, folded, listed
from . import bulk, report
from .failures import FAILED
from .options import (
    TABLE_OPTIONS,
    add_client_options,
    add_table_options,
    build_client,
    file_stem,
    own_code_version,
    provider_name,
)
from .questions import add_question_options, optional_questions
from .terminal import tell

if TYPE_CHECKING:
    from ..evaluation.labelled import Reading

EXAMPLES = """\
  minos-bridge eval --provider local --questions examples/questions.json --input examples/labelled.csv --out results
  minos-bridge eval --provider typesafe --provider openai --questions questions.yaml --input tickets.xlsx --out results
  minos-bridge eval --provider typesafe --input dataset.jsonl --baseline last.jsonl --min-accuracy 0.9 --out results
"""

_PROGRESS_FOLDER = "progress"


class _Provider(NamedTuple):
    """A provider under evaluation. `stem` starts its files' names, and `job` hashes what its answers depend on."""

    name: str
    stem: str
    job: str
    client: DecisionClient
    code_version: str | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument("--json-state", action="store_true", help="the state's column holds JSON text")
    add_question_options(parser)
    add_client_options(parser, several=True)
    report.add_report_options(parser)
    add_table_options(parser, [flag for flag in TABLE_OPTIONS if flag != "--details"])
    parser.set_defaults(details=True)


def run(args: argparse.Namespace) -> int:
    """Check everything, label the file with each provider, and report."""
    provider_args = _each_provider(args)
    options, questions = replace(bulk.run_options(args), by_state=True), optional_questions(args)
    reading = report.start_reading(args, questions, options.prices)
    from ..evaluation.sources import read_runs, with_names

    source = bulk.open_input(args, own_questions=questions is None)
    reading.columns = source.selection.state
    _check_labels(source, reading, args, len(provider_args))
    runs = [] if args.baseline is None else read_runs(with_names([args.baseline]), reading, has_baseline=True)
    with ExitStack() as clients:
        providers = [_open_provider(own_args, source, questions, clients) for own_args in provider_args]
        if repeated := [stem for stem, uses in Counter(folded(each.stem) for each in providers).items() if uses > 1]:
            raise ValueError(f"Two providers have the name {repeated[0]!r}. Name each once.")
        finished = bulk.run_resumably(_label(providers, source, questions, options, args, clients))
    if finished is None:
        return FAILED
    # The outputs are our own: UTF-8, with one sheet, and with the input's rows and labels.
    reading = replace(reading, encoding=None, sheet=None, items={}, states_by_place=None)
    for baseline in runs:
        baseline.name = "baseline"
    for provider, (path, summary) in zip(providers, finished, strict=True):
        runs += read_runs([(provider.name, path)], reading)
        if not summary.resumed:  # an earlier run may have had another concurrency
            runs[-1].concurrency = min(options.concurrency, summary.rows)
    status = report.finish(runs, args)
    return FAILED if any(summary.failed for _, summary in finished) and not report.has_gate(args) else status


def _each_provider(args: argparse.Namespace) -> list[argparse.Namespace]:
    """The arguments once for each provider, as a command that takes one has them."""
    providers = args.provider or [None]
    if args.input is None:
        raise ValueError("Give --input, the file of states and true labels.")
    if len(providers) > 1 and (args.model is not None or args.base_url is not None or args.chat):
        raise ValueError(
            "With several providers, --model, --base-url and --chat would not say whose they are. "
            "Declare each provider with its Model, BaseAddress and Chat in minos.json, and give its name."
        )
    if args.fail_if_worse and len(providers) < 2 and args.baseline is None:
        raise ValueError("--fail-if-worse needs a second --provider, or a --baseline.")
    return [argparse.Namespace(**{**vars(args), "provider": provider}) for provider in providers]


def _check_labels(source: Source, reading: "Reading", args: argparse.Namespace, providers: int) -> None:
    """Read every label before any call. A baseline is judged by them too."""
    from ..evaluation.labelled import Table

    reading.states_by_place = None if args.baseline is None else {}
    table = Table(source, reading, is_input=True)
    labelled = table.read_labels(as_data_set=args.baseline is not None)
    if not (unlabelled := [key for key in table.question_keys if key not in labelled]):
        return
    message = f"{source.name} has no true labels for {listed(unlabelled)}"
    if answered := [key for key in unlabelled if key in table.answered_keys]:
        message += f": a column with {answered[0]}.probability or .probabilities beside it holds a model's answers"
    if not labelled and (providers == 1 or report.has_gate(args)):
        if table.label_keys:
            raise ValueError(f"{message}: nothing is filled in under {listed(table.label_keys)}.")
        columns = listed([*source.columns.values()])
        raise ValueError(f"{message}. They go in columns named after the questions' keys; it has {columns}.")
    tell(f"{message}.")


def _open_provider(
    args: argparse.Namespace, source: Source, questions: QuestionSet | None, clients: ExitStack
) -> _Provider:
    client, name = clients.enter_context(build_client(args)), provider_name(args)
    replaced = Path(args.out, "thresholds.json").resolve()
    for stage in reachable_clients(client):
        if isinstance(stage, EscalatingDecisionClient) and stage.fitted is not None and stage.fitted.path == replaced:
            raise ValueError(f"{name} escalates by {replaced}, which the report would replace. Choose another --out.")
    version = own_code_version(args)
    job = job_digest(job_parts(questions, client, source.selection.state, args.json_state, version))
    return _Provider(name, file_stem(name), job, client, version)


def _progress_files(providers: list[_Provider], folder: Path) -> list[Path]:
    """Each provider has a file for each job. One that was renamed goes on with the file of its old name."""
    own = [folder / f"{each.stem}.{each.job}.progress" for each in providers]
    for at, provider in enumerate(providers):
        if not own[at].exists():
            same_job = sorted(folder.glob(f"*.{provider.job}.progress"))
            own[at] = next((path for path in same_job if path not in own), own[at])
    return own


def _announcement(provider: _Provider, progress: Path, args: argparse.Namespace) -> str:
    start = f"{'Reading the saved answers of' if args.saved_only else 'Asking'} {provider.name}"
    if (owner := progress.name.rsplit(".", 2)[0]) != provider.stem:
        return f"{start}, which takes over the answers of {owner}: the provider, model and settings are the same."
    if not progress.exists() and any(progress.parent.glob(f"{provider.stem}.*.progress")):
        return f"{start}. Its earlier answers are kept, but are of other questions, columns or settings."
    return f"{start}."


async def _label(
    providers: list[_Provider],
    source: Source,
    questions: QuestionSet | None,
    options: RunOptions,
    args: argparse.Namespace,
    clients: ExitStack,
) -> list[tuple[Path, Summary]] | None:
    """Each provider's output and summary, or None if a run stopped. `--max-cost` is for them all."""
    out, input_path = Path(args.out), Path(args.input)
    suffix = input_path.suffix.lower() if input_path.suffix.lower() in FORMATS and not args.format else ".csv"
    writer, folder = create_writer(FORMATS[suffix], source), out / _PROGRESS_FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    finished, money_left = [], args.max_cost
    with open_progress(folder / "outputs.progress", "--out") as written:
        outputs = [OutputFile(out / f"{each.stem}{suffix}", input_path, written.path) for each in providers]
        for output in outputs:
            if folded(output.path.name) in report.FILES:
                raise ValueError(f"The report would replace the answers in {output.path}. Rename that provider.")
            output.check_unchanged(written)
        paths = _progress_files(providers, folder)
        if args.saved_only and not any(map(Path.exists, paths)):
            raise ValueError(f"{out} has no saved answers for these questions, providers and settings.")
        for provider, output, path in zip(providers, outputs, paths, strict=True):
            tell(_announcement(provider, path, args))
            client = clients.enter_context(bulk.limited(provider.client, money_left, args.rate, options.prices))
            with open_progress(path, "--out") as progress:
                own_options = replace(options, code_version=provider.code_version)
                run = TableRun(None if args.saved_only else client, source, questions, progress, own_options, Summary())
                await label_into(output, written, writer, run)
            bulk.tell_summary(run.summary, output, source)
            if run.summary.stopped:
                return None
            if money_left is not None and (limit := client.get_service(SpendLimitingDecisionClient)):
                money_left = max(0.0, money_left - limit.spent.cost)
            finished.append((output.path, run.summary))
    return finished
