import asyncio
import json
import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pydantic import BaseModel, Field

from minos_bridge import tables
from minos_bridge.minos import Choice, DecisionClientMetadata, DecisionError, DecisionUsage, Noul, Score
from minos_bridge.providers import RequestSettings
from minos_bridge.stages import DecisionClientBuilder, DecisionRecorder, read_decisions
from minos_bridge.testing import ScriptedClient, respond

URGENT = {"urgent": Noul("Urgent?")}
QUESTIONS = {**URGENT, "team": Choice("Team?", {"a": None, "b": None}), "mood": Score("Mood?", ["calm", "cross"])}


def decide(request):
    if request.state == "bad":
        return DecisionError("validation", "Too long.", status_code=400)
    answers = {"urgent": 0.75, "team": {"a": 0.25, "b": 0.75}, "mood": [0.5, 0.5]}
    return respond(request, answers, model="m", usage=DecisionUsage(1000, 10))


def states(client):
    return [request.state for request in client.requests]


ANSWERED = {
    "urgent": True,
    "urgent.probability": 0.75,
    "team": "b",
    "team.confidence": 0.75,
    "team.probabilities": {"a": 0.25, "b": 0.75},
    "mood": "calm",
    "mood.expected": 0.5,
    "mood.confidence": 0.5,
    "mood.probabilities": [0.5, 0.5],
    "model": "m",
    "error": None,
}


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table], ids=["pandas", "polars", "arrow"])
@pytest.mark.parametrize("texts", [["one", "bad", None, " "], []], ids=["rows", "empty"])
def test_a_table_comes_back_as_its_own_kind_with_typed_answers(kind, texts):
    table = kind({"text": texts})
    labelled = tables.label_sync(ScriptedClient(decide), table, QUESTIONS)
    assert type(labelled) is type(table) and table.shape[1] == 1
    arrow = pa.table(labelled)
    assert arrow.column_names == ["text", *ANSWERED]
    assert (arrow["urgent"].type, arrow["mood.expected"].type) == (pa.bool_(), pa.float64())
    empty = "The row has nothing in 'text', so it was not asked."
    failed = [{**dict.fromkeys(ANSWERED), "error": error} for error in ("Validation (400): Too long.", empty, empty)]
    assert arrow.drop(["text"]).to_pylist() == [ANSWERED, *failed][: len(texts)]


def test_a_pandas_frame_keeps_its_index_its_columns_and_its_true_labels():
    frame = pd.DataFrame(
        {7: [object(), b"x", None], "Text": pd.Categorical(["b", "a", "b"]), "urgent": [0, 1, 0], "self": np.nan},
        index=pd.MultiIndex.from_tuples([("z", 1), ("z", 1), ("a", 0)], names=["customer", "n"]),
    ).rename_axis(columns="field")
    frame.attrs["origin"] = "export"
    before = frame.copy()
    client = ScriptedClient(lambda request: {"urgent": 0.9 if request.state == "a" else 0.1})
    labelled = tables.label_sync(client, frame, URGENT)
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(labelled.iloc[:, :4], before)
    assert (labelled["answer.urgent"].tolist(), labelled.attrs) == ([False, True, False], {"origin": "export"})
    assert sorted(states(client)) == ["a", "b"]


@pytest.mark.filterwarnings("error")
def test_many_questions_fit_a_pandas_frame():
    questions = {f"q{number}": Noul("So?") for number in range(150)}
    assert tables.label_sync(ScriptedClient(), pd.DataFrame({"text": ["a"]}), questions).shape == (1, 303)


def test_an_arrow_table_keeps_its_schema():
    table = pa.table({"text": pa.chunked_array([["a"], ["b"]]).dictionary_encode()}, metadata={"origin": "export"})
    labelled = tables.label_sync(ScriptedClient(), table, URGENT)
    assert labelled.select(["text"]).equals(table, check_metadata=True)


def test_several_columns_are_one_state_with_missing_values_as_null():
    frame = pd.DataFrame(
        {
            "n": pd.array([2**62 + 1, None, None], dtype="Int64"),
            "x": [np.nan, 0.5, np.nan],
            "at": pd.to_datetime(["2026-01-02 03:04:05", None, None]),
            "other": [[np.True_, date(2026, 1, 2)], Decimal("12345678901234567.890"), None],
            "secret": "not sent",
        }
    )
    client = ScriptedClient()
    labelled = tables.label_sync(client, frame, URGENT, column=["n", "x", "at", "other"], concurrency=1)
    assert [request.encoded_state.text for request in client.requests] == [
        '{"n":4611686018427387905,"x":null,"at":"2026-01-02T03:04:05","other":[true,"2026-01-02"]}',
        '{"n":null,"x":0.5,"at":null,"other":12345678901234567.890}',
    ]
    assert labelled["error"].notna().tolist() == [False, False, True]


def test_a_cell_that_is_no_state_fails_its_own_row():
    cycle = []
    cycle.append(cycle)
    cells = [b"bytes", float("inf"), {"a": {1}}, {"\ud800": 1}, cycle, {"fine": 1}]
    labelled = tables.label_sync(ScriptedClient(), pd.DataFrame({"text": cells}), URGENT)
    words = ["bytes", "infinity", "set", "surrogate", "nested"]
    assert [word in error for word, error in zip(words, labelled["error"], strict=False)] == [True] * 5
    assert labelled["urgent"].notna().tolist() == [False] * 5 + [True]


async def test_questions_may_be_a_model_or_each_rows_own():
    class Triage(BaseModel):
        urgent: bool = Field(description="Urgent?")

    assert (await tables.label(ScriptedClient(decide), pl.DataFrame({"text": ["a"]}), Triage))["urgent"][0] is True

    own = [{"q": {"type": "noul", "instructions": "So?"}}, {"q": {"type": "choice", "criteria": {"a": "A", "b": "B"}}}]
    frame = pl.DataFrame({"state": ["one", "one"], "questions": [*map(json.dumps, own)]})
    labelled = await tables.label(ScriptedClient(), frame)
    assert labelled.select("q", "q.probability", "q.confidence").rows() == [("true", 0.5, None), ("a", None, 0.5)]
    with pytest.raises(ValueError, match="as JSON text, not as a struct"):
        await tables.label(ScriptedClient(), pl.DataFrame({"state": ["one"], "questions": own[:1]}))


def test_repeated_rows_are_asked_once_and_each_has_its_own_record(tmp_path):
    log, provider = tmp_path / "log.jsonl", ScriptedClient(decide)
    frame = pd.DataFrame(
        {
            "text": ["same", "same", "same", "same", "bad", "bad"],
            "id": ["a", "b", None, None, "e", "f"],
            "customer": [1, 2, 3, None, None, None],
        }
    )
    options = {"id_column": "id", "erasure_key_column": "customer", "progress_file": tmp_path / "progress"}
    with DecisionClientBuilder(provider).use_recording(log, redact=str.upper).build() as client:
        labelled = tables.label_sync(client, frame, URGENT, details=True, prices={"m": (1, 0)}, **options)
    assert sorted(states(provider)) == ["bad", "same"]
    assert labelled["call.cached"][:4].tolist() == [False, True, True, True]
    assert (labelled["call.cost"].sum(), labelled["call.input_tokens"].sum()) == (0.001, 1000)
    records = [*read_decisions(log)]
    assert sorted((record.erasure_key or record.decision_id, record.state) for record in records) == [
        *[("1", "SAME"), ("2", "SAME"), ("3", "SAME"), ("e", "BAD"), ("f", "BAD")]
    ]

    with DecisionClientBuilder(ScriptedClient(decide)).use_recording(log).build() as client:
        client.get_required_service(DecisionRecorder).erase_sync(erasure_key="2")
        tables.label_sync(client, frame, URGENT, **options)
    assert {record.erasure_key for record in read_decisions(log)} == {"1", "3", None}


async def test_a_cancelled_run_resumes_from_its_progress_file(tmp_path):
    async def hang_at_the_fourth(request):
        if request.state == "3":
            running.cancel()
            await asyncio.Event().wait()
        return decide(request)

    frame, progress = pl.DataFrame({"text": [*"012345"]}), tmp_path / "progress"
    running = asyncio.create_task(
        tables.label(ScriptedClient(hang_at_the_fourth), frame, URGENT, progress_file=progress, concurrency=1)
    )
    with pytest.raises(asyncio.CancelledError):
        await running
    saved = await tables.label(None, frame, URGENT, progress_file=progress, saved_only=True)
    assert saved["urgent"].to_list() == [True] * 3 + [None] * 3

    client = ScriptedClient(decide)
    assert (await tables.label(client, frame, URGENT, progress_file=progress))["urgent"].to_list() == [True] * 6
    assert states(client) == [*"345"]
    with pytest.raises(ValueError, match=r"This progress_file belongs to other results.*another row on row 0"):
        await tables.label(client, frame.reverse(), URGENT, progress_file=progress)


class Configured(ScriptedClient):
    def __init__(self, provider, digest):
        super().__init__(decide, metadata=DecisionClientMetadata(provider))
        self.settings = digest and RequestSettings(digest)

    def get_service(self, service_type, key=None):
        return self.settings if service_type is RequestSettings else super().get_service(service_type, key)


@pytest.mark.parametrize(("provider", "cause"), [("openai", "extra_body"), ("local", "local model's wording")])
@pytest.mark.parametrize(("before", "after"), [(None, "new"), ("old", "new"), ("old", None)])
def test_a_run_under_other_settings_is_left_intact_and_can_be_written_out(tmp_path, provider, cause, before, after):
    def run(digest, rows, **options):
        client = DecisionClientBuilder(ScriptedClient(decide)).use_fallback(Configured(provider, digest)).build()
        return tables.label_sync(client, pl.DataFrame({"text": [*rows]}), URGENT, progress_file=path, **options)

    path = tmp_path / "progress"
    first, stored = run(before, "a"), path.read_bytes()
    with pytest.raises(ValueError, match=f"differs in its {cause}.*saved_only=True"):
        run(after, "ab")
    assert run(after, "a", saved_only=True).equals(first) and path.read_bytes() == stored
    assert run(before, "ab")["urgent"].to_list() == [True, True]


@pytest.mark.parametrize(
    ("table", "options", "error", "message"),
    [
        (pl.LazyFrame({"text": ["a"]}), {}, TypeError, "Collect a lazy frame first"),
        ([{"text": "a"}], {}, TypeError, "not list"),
        (pl.DataFrame({"body": ["a"]}), {}, ValueError, "no column 'text'; it has 'body'. Name .* with column="),
        (pl.DataFrame({"text": ["a"]}), {"id_column": "id"}, ValueError, "no column 'id'"),
        (pl.DataFrame({"text": ["a"]}), {"colum": "a"}, TypeError, "takes no 'colum'; it takes column"),
        (pl.DataFrame({"text": ["a"]}), {"concurrency": 0}, ValueError, "at least 1"),
        (pl.DataFrame({"text": ["a"]}), {"saved_only": True}, ValueError, "needs the progress_file"),
    ],
)
def test_a_mistake_is_refused_before_any_call(table, options, error, message):
    with pytest.raises(error, match=message):
        tables.label_sync(client := ScriptedClient(), table, URGENT, **options)
    assert client.requests == []


def test_a_spend_limit_keeps_the_answers_so_far():
    client = DecisionClientBuilder(ScriptedClient(decide)).use_spend_limit(max_calls=3).build()
    with pytest.warns(RuntimeWarning, match="97 of 100 rows have no answer.*spend limit"):
        labelled = tables.label_sync(client, pl.DataFrame({"text": range(100)}), URGENT)
    assert (labelled["urgent"].count(), labelled["error"][-1].startswith("Not asked, because a spend")) == (3, True)


def test_an_exception_in_the_client_ends_the_run():
    with pytest.raises(ZeroDivisionError):
        tables.label_sync(client := ScriptedClient(ZeroDivisionError()), pl.DataFrame({"text": range(500)}), URGENT)
    assert len(client.requests) <= 16


def test_a_script_prints_nothing_unless_it_asks(capsys):
    tables.label_sync(ScriptedClient(), pl.DataFrame({"text": ["a"]}), URGENT)
    assert capsys.readouterr() == ("", "")
    tables.label_sync(ScriptedClient(), pl.DataFrame({"text": ["a"]}), URGENT, progress_bar=True)
    assert "1/1 rows, 0 failed" in capsys.readouterr().err


NOTEBOOK = """
import json
from ipykernel.inprocess.manager import InProcessKernelManager
manager = InProcessKernelManager()
manager.start_kernel()
client = manager.client()
client.start_channels()
client.execute('''
import polars
from minos_bridge import minos, tables, testing
labelled = tables.label_sync(testing.ScriptedClient(), polars.DataFrame({"text": ["a", "b"]}), {"q": minos.Noul("So?")})
''')
with open("messages.json", "w") as file:
    json.dump([[message["msg_type"], message["content"]] for message in client.iopub_channel.get_msgs()], file)
"""


@pytest.mark.slow
def test_a_notebook_gets_one_bar_that_is_updated_in_place(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    subprocess.run([sys.executable, "-c", NOTEBOOK], cwd=tmp_path, check=True)
    shown = [message for message in json.loads((tmp_path / "messages.json").read_text()) if "data" in message[1]]
    assert [kind for kind, _ in shown] == ["display_data"] + ["update_display_data"] * (len(shown) - 1)
    assert '<progress value="2" max="2"></progress> 2/2 rows' in shown[-1][1]["data"]["text/html"]


WITHOUT_THE_EXTRA = """
import sys
sys.modules.update(dict.fromkeys(["narwhals", "pyarrow", "openpyxl", "xlsxwriter", "numpy", "pandas"]))
from minos_bridge.cli import main
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(("out", "status"), [("o.csv", 0), ("o.json", 0), ("o.parquet", 2), ("o.xlsx", 2)])
def test_only_parquet_and_excel_need_the_extra(job, tmp_path, out, status):
    (tmp_path / "in.csv").write_text("text\na\n")
    ended = subprocess.run([sys.executable, "-c", WITHOUT_THE_EXTRA, *job.arguments(out=out)], capture_output=True)
    assert (ended.returncode, b"'tables' extra" in ended.stderr, job.asked()) == (status, bool(status), ["a"][status:])


async def test_an_answer_is_committed_before_its_worker_asks_again_though_the_client_never_waits(tmp_path):
    path, sizes = tmp_path / "run.progress", []

    def answer(request):
        sizes.append(path.with_name("run.progress-wal").stat().st_size)
        return respond(request)

    table = pa.table({"text": [*map(str, range(20))]})
    await tables.label(ScriptedClient(answer), table, URGENT, concurrency=2, progress_file=path)
    assert len(sizes) == 20 and max(map(sizes.count, sizes)) <= 2


def test_a_frames_own_columns_name_the_state():
    client, frame = ScriptedClient(decide), pd.DataFrame({"id": [1], "subject": ["a"], "body": ["b"]})
    tables.label_sync(client, frame, QUESTIONS, column=frame.columns[1:])
    assert states(client) == [{"subject": "a", "body": "b"}]
