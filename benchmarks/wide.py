"""Other sizes than the usual call, and every other way to make one."""

import os
import tempfile
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import httpx
import typesafe_sdk
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from minos_bridge import OverMinos, OverUpstream, integrations, minos, stages, wrap
from minos_bridge.providers import PRESETS

from . import cases
from .contenders import Bench, asking, decisions, system_one
from .goals import QUESTIONS, Instant
from .report import micro
from .startup import wall_time, wall_times
from .timing import Blocking

SIZES_HEADER = (
    "Input",
    "minos-bridge",
    "Through both adapters",
    "And a cache miss",
    "typesafe-sdk",
    "SDK / ours",
    "Our peak memory",
)
PARTS_HEADER = ("Part", "CPU a call")
_STATES = {"10 kB": 10**4, "400 kB": 4 * 10**5, "4 MB": 4 * 10**6}


def _peak(bench: Bench, call) -> str:
    async def once():
        await call(0)

    tracemalloc.start()
    bench.timer.runner.run(once())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:.1f} MB"


def sizes(bench: Bench) -> Iterator[tuple[str, ...]]:
    """CPU a call, one at a time. Each size is ten times another, which shows how time and memory grow."""
    inputs = [(f"{n} question{'s' * (n > 1)}", cases.many_questions(n), cases.ticket) for n in (1, 40, 400)]
    inputs += [(f"{n} options", cases.many_options(n), cases.ticket) for n in (2, 25, 255)]
    inputs += [(f"{name} of text", QUESTIONS, cases.text_state(size)) for name, size in _STATES.items()]
    inputs += [(f"{name} of JSON", QUESTIONS, cases.json_state(size)) for name, size in _STATES.items()]
    inputs.append(("A 400 kB pydantic model", QUESTIONS, cases.model_state(_STATES["400 kB"])))
    for name, questions, state in inputs:
        client = bench.client(questions, "typesafe")
        yield _size(bench, name, client, lambda each: asking(each, questions, state), bench.typesafe(questions, state))  # noqa: B023
    for name in ("400 kB", "4 MB"):
        yield _image(bench, name, b"\x89PNG\r\n\x1a\n" + os.urandom(_STATES[name]))


def _image(bench: Bench, name: str, data: bytes) -> tuple[str, ...]:
    def call_of(client):
        return lambda n: client.ask(cases.ticket(n), QUESTIONS, images=[minos.DecisionImage("image/png", data)])

    sdk = bench.typesafe_client(bench.url(QUESTIONS))
    theirs = system_one(sdk, QUESTIONS, lambda n: [cases.ticket(n), typesafe_sdk.Image(data)])
    return _size(bench, f"A {name} image", bench.client(QUESTIONS, "typesafe"), call_of, theirs)


def _size(bench: Bench, name: str, client, call_of, theirs) -> tuple[str, ...]:
    clients = {
        "ours": client,
        "bridged": OverUpstream(OverMinos(client)),
        "cached": OverUpstream(OverMinos(stages.CachingDecisionClient(client))),
    }
    times = bench.timer.compare({key: call_of(each) for key, each in clients.items()} | {"sdk": theirs})
    ratio = times["sdk"].cpu / times["ours"].cpu
    return name, *(micro(timing.cpu) for timing in times.values()), f"{ratio:.2f}x", _peak(bench, call_of(client))


def parts(bench: Bench) -> Iterator[tuple[str, ...]]:
    """The usual call through each wire and client over a socket, and through each stage on an instant client."""
    with tempfile.TemporaryDirectory() as folder:
        for name, timing in bench.timer.compare(_clients(bench) | _in_process(bench, Path(folder))).items():
            yield name, micro(timing.cpu)
        bench.timer.runner.run(bench.stack.aclose())
        yield from _commands(bench, Path(folder))


def _clients(bench: Bench) -> dict:
    wires = {preset.wire: name for name, preset in reversed(PRESETS.items())}
    clients = {f'`connect("{name}")`': bench.client(QUESTIONS, name) for name in sorted(wires.values())}
    clients["`connect` with `http_client=` (httpx)"] = bench.client(
        QUESTIONS, http_client=bench.own(httpx.AsyncClient())
    )
    clients["`wrap` of typesafe-sdk"] = wrap(bench.typesafe_client(bench.url(QUESTIONS)))
    clients["`wrap` of openai"] = wrap(bench.openai_client(bench.url(QUESTIONS, "openai")))
    wrapped = wrap(bench.typesafe_client(bench.url(QUESTIONS), blocking=True))
    return {name: asking(client, QUESTIONS) for name, client in clients.items()} | {
        "typesafe-sdk alone": bench.typesafe(QUESTIONS),
        "openai alone": bench.openai(),
        "`wrap` of the sync typesafe-sdk, blocking": Blocking(lambda n: wrapped.ask_sync(cases.ticket(n), QUESTIONS)),
        "The sync typesafe-sdk alone": bench.typesafe_blocking(QUESTIONS),
    }


def _in_process(bench: Bench, folder: Path) -> dict:
    response = bench.client(QUESTIONS).ask_sync(cases.ticket(0), QUESTIONS)

    def builder():
        return stages.DecisionClientBuilder(Instant(response))

    with builder().use_recording(folder / "replayed.jsonl").build() as recording:
        for number in range(100):
            recording.ask_sync(cases.ticket(number), QUESTIONS)
    providers = {"tracer_provider": TracerProvider(), "meter_provider": MeterProvider([InMemoryMetricReader()])}
    built = {
        "An instant client": builder(),
        "… under retry": builder().use_retries(),
        "… under fallback": builder().use_fallback(Instant(response)),
        "… under escalation, all confident": builder().use_escalation(Instant(response)),
        "… under logging, with the logger off": builder().use_logging(),
        "… under OpenTelemetry, with the SDK": builder().use_open_telemetry(**providers),
        "… under the cache, a miss": builder().use_caching(),
        "… under recording": builder().use_recording(folder / "recorded.jsonl"),
    }
    replay = stages.ReplayDecisionClient(folder / "replayed.jsonl")
    return {name: asking(bench.own(each.build()), QUESTIONS) for name, each in built.items()} | {
        "… under typesafe-sdk, in process": system_one(
            integrations.async_typesafe_client(Instant(response)), QUESTIONS
        ),
        "… under openai, in process": decisions(integrations.async_openai_client(Instant(response))),
        "Replay": asking(replay, QUESTIONS, lambda number: cases.ticket(number % 100)),
    }


def _commands(bench: Bench, folder: Path) -> Iterator[tuple[str, ...]]:
    rows = 20_000
    (folder / "in.csv").write_text("text\n" + "".join(f'"{cases.ticket(number)}"\n' for number in range(rows)))
    one = minos.QuestionSet({"urgent": QUESTIONS["urgent"]})
    ask = ["-m", "minos_bridge", "ask", "--provider", "systemone", "--model", "m", "--base-url", bench.url(one)]
    ask += ["--noul", "urgent=Is this urgent?"]
    golden = Path(__file__).parent.parent / "tests/fixtures/conformance/gateway.json"
    commands = {
        "`minos-bridge ask`": [*ask, "state"],
        "`minos-bridge conformance --replay`": [
            "-m",
            "minos_bridge",
            "conformance",
            "--replay",
            str(golden),
            "--out",
            str(folder),
        ],
    }
    for name, seconds in wall_times(commands, bench.timer.rounds).items():
        yield f"{name}, wall time of the process", micro(seconds)
    bulk = [*ask, "--input", str(folder / "in.csv"), "--out", str(folder / "out.csv")]
    yield f"`minos-bridge ask --input`, {rows:,} rows, wall time a row", micro(wall_time(bulk) / rows)
