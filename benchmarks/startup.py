"""New processes: the import, and the way to a first answer."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping

from minos_bridge.minos.json_form import questions_to_json

from . import cases
from .contenders import KEY, Bench
from .report import Goal


def wall_time(arguments: list[str]) -> float:
    """The seconds that Python takes with this command line."""
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, stdin=subprocess.DEVNULL)
    return time.perf_counter() - start


def wall_times(commands: Mapping[str, list[str]], rounds: int) -> dict[str, float]:
    """The median seconds that each Python command line takes, in turn. The first round warms the disk cache."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(rounds + 1):
        for name, arguments in commands.items():
            times[name].append(wall_time(arguments))
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def processes(bench: Bench) -> Iterator[Goal]:
    """Our import is lazy, so it is timed with the names that a program needs. Python's own start is taken off."""
    url, questions = bench.url(cases.triage()), json.dumps(questions_to_json(cases.triage()))
    options, call = f"api_key={KEY!r}, base_url={url!r}", f"'state', json.loads({questions!r})"
    programs = {
        "python": "pass",
        "import": "from minos_bridge import connect, minos",
        "sdk import": "import typesafe_sdk",
        "answer": f"import json, minos_bridge\nminos_bridge.connect('typesafe', {options}).ask_sync({call})",
        "sdk answer": f"import json, typesafe_sdk\ntypesafe_sdk.TypeSafeClient({options}).system_one({call})",
    }
    times = wall_times({name: ["-c", program] for name, program in programs.items()}, bench.timer.rounds)
    for measure, name, goal in (
        ("`from minos_bridge import connect, minos`", "import", 2),
        ("A new process to its first answer", "answer", 1),
    ):
        ours, theirs = times[name] - times["python"], times[f"sdk {name}"] - times["python"]
        yield Goal(
            measure, f"{ours * 1e3:.0f} ms", f"typesafe-sdk {theirs * 1e3:.0f} ms", theirs / ours, goal, "x faster"
        )
