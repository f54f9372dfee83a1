"""`minos-bridge report` on 100,000 answers and on a million, from labelled files and from decision logs.

    python -m benchmarks.reports [--answers 1000000] [CASE ...]

A thousand made-up rows go through the real table engine, or the real recording stage with a confirmation each. Their
lines are then repeated under new ids. Each figure is of a whole new process, start-up included. Linux only.
"""

import argparse
import asyncio
import json
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from minos_bridge.minos import Choice, DecisionRequest, DecisionResponse, DecisionUsage, Noul, QuestionSet, Score
from minos_bridge.minos.json_form import questions_to_bytes
from minos_bridge.stages import DecisionClientBuilder, DecisionRecorder, DecisionScope
from minos_bridge.tables.files import OutputFile, label_file, open_source
from minos_bridge.tables.run import RunOptions, Summary
from minos_bridge.tables.source import Selection
from minos_bridge.testing import ScriptedClient, respond

from . import cases
from .command import run_command
from .evaluation import FOUR, made_up, outcomes

_SAMPLE = 1000
_MARK = "@id@"
_ONE = {"urgent": FOUR["urgent"]}
_WIDE = {"intent": Choice("Which?", [f"intent {number}" for number in range(77)])}
CASES = {
    "CSV, 4 questions": (FOUR, "csv"),
    "CSV, 1 question": (_ONE, "csv"),
    "CSV, 77 options": (_WIDE, "csv"),
    "Parquet, 4 questions": (FOUR, "parquet"),
    "JSON Lines, 4 questions": (FOUR, "jsonl"),
    "Log, 4 questions": (FOUR, "log"),
    "Log, 1 question": (_ONE, "log"),
}


def write_sample(questions: QuestionSet, path: Path) -> None:
    """A labelled file or a log, by the path's extension, whose ids have `_MARK` in them."""
    data = {key: made_up(question, _SAMPLE, 1) for key, question in questions.items()}
    rows = {cases.ticket(row): row for row in range(_SAMPLE)}

    def decide(request: DecisionRequest) -> DecisionResponse:
        answers: dict[str, object] = {}
        for key, question in questions.items():
            shares = [round(share, 4) for share in data[key][0][rows[request.state]].tolist()]
            by_option = dict(zip(outcomes(question), shares, strict=True))
            answers[key] = shares[1] if isinstance(question, Noul) else shares if type(question) is Score else by_option
        return respond(request, answers, model="model-1", usage=DecisionUsage(200, 10, 0.00002))

    if path.suffix != ".log":
        labelled = [
            {"id": f"{_MARK}{row}", "text": text, **{key: made[2][row] for key, made in data.items()}}
            for text, row in rows.items()
        ]
        (source := path.with_name("in.json")).write_text(json.dumps(labelled))
        table, output = open_source(source, Selection()), OutputFile(path, source)
        asyncio.run(label_file(ScriptedClient(decide), table, output, questions, RunOptions(details=True), Summary()))
        return
    with DecisionClientBuilder(ScriptedClient(decide)).use_recording(path).build() as client:
        for text, row in rows.items():
            with DecisionScope(f"{_MARK}{row}"):
                client.ask_sync(text, questions)
            confirmed: dict[str, bool | str | int] = {}
            for key, question in questions.items():
                position = outcomes(question).index(label := data[key][2][row])
                confirmed[key] = (
                    label if type(question) is Choice else position if type(question) is Score else bool(position)
                )
            client.get_required_service(DecisionRecorder).confirm_sync(f"{_MARK}{row}", confirmed, source="desk")


def repeat(sample: Path, path: Path, times: int) -> None:
    """The sample so many times over, with distinct ids."""
    if sample.suffix == ".parquet":
        table = pa.concat_tables([pq.read_table(sample)] * times)
        pq.write_table(table.set_column(0, "id", pa.array(map(str, range(len(table))))), path)
        return
    text = sample.read_text("utf-8")
    header = text[: text.index("\n") + 1] if sample.suffix == ".csv" else ""
    with path.open("w", encoding="utf-8") as file:
        file.write(header)
        file.writelines(text[len(header) :].replace(_MARK, f"row-{number}-") for number in range(times))


def measure(questions: QuestionSet, suffix: str, answers: int) -> tuple[float, int]:
    """The command's CPU seconds and peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        write_sample(questions, sample := Path(folder, f"sample.{suffix}"))
        repeat(sample, Path(folder, f"all.{suffix}"), answers // len(questions) // _SAMPLE)
        Path(folder, "questions.json").write_bytes(questions_to_bytes(questions))
        _, cpu, peak = run_command(["report", f"all.{suffix}", "--questions", "questions.json", "--out", "out"], folder)
        figures = json.loads(Path(folder, "out/report.json").read_bytes())["runs"][0]["questions"]
        assert sum(question["answered"] for question in figures.values()) == answers
    return cpu, peak


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=[*CASES], metavar="CASE")
    parser.add_argument("--answers", type=int, default=1_000_000, help="a multiple of 40,000")
    args = parser.parse_args()
    if args.answers % 40_000:
        parser.error("--answers must be a multiple of 40,000")
    sizes = args.answers // 10, args.answers
    print(f"| Report from | {sizes[0]:,} answers, CPU s | {sizes[1]:,}, CPU s | Ratio | Peak memory, MB |")
    print("|---|---:|---:|---:|---:|")
    for case in args.cases:
        questions, suffix = CASES[case]
        (small, _), (large, peak) = (measure(QuestionSet(questions), suffix, size) for size in sizes)
        print(f"| {case} | {small:.1f} | {large:.1f} | {large / small:.1f}x | {peak / 1e6:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
