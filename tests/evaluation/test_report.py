import json
import subprocess
import sys

import pytest

from minos_bridge.cli import main
from minos_bridge.evaluation import Run, build_report, page, wording
from minos_bridge.stages.thresholds import Thresholds
from tests.support.evaluation import QUESTIONS, TEAM, URGENT, simulated_run, yes_no

NAN = float("nan")


def test_report_json_has_the_runs_in_order_and_each_question_by_key():
    report = build_report([simulated_run("b"), simulated_run("a", seed=2)], accuracy=0.9, confidence=0.8)
    document = report.to_json()
    assert (document["version"], document["targetAccuracy"], document["confidence"]) == (1, 0.9, 0.8)
    assert [(run["name"], list(run["questions"])) for run in document["runs"]] == [(n, list(QUESTIONS)) for n in "ba"]
    team, figures = document["runs"][1]["questions"]["team"], report.runs[1]["team"]
    members = [team[name] for name in ("answered", "accuracy", "ece", "eceEqualWidth", "brier")]
    assert members == [400, figures.accuracy, figures.ece, figures.ece_equal_width, figures.brier]
    assert team["question"]["instructions"] == "Which team?"
    assert team["models"][0]["threshold"]["value"] == figures.threshold.value
    assert document["comparisons"][0]["questions"]["team"]["pValue"] == report.comparisons[0]["team"].p_value


@pytest.mark.slow
def test_the_three_files_are_written_and_repeat_exactly(tmp_path):
    def write(folder):
        runs = [simulated_run("small", skill=0.5), simulated_run("large", skill=3, calls={"models": "model-2"})]
        report = build_report(runs)
        assert report.write(folder) == folder / "report.html"
        return report, {path.name: path.read_bytes() for path in folder.iterdir()}

    report, files = write(tmp_path / "new" / "out")
    assert files == write(tmp_path / "again")[1]
    assert files.keys() == {"report.html", "report.json", "thresholds.json"}
    assert json.loads(files["report.json"]) == report.to_json()
    thresholds = Thresholds.read(tmp_path / "again" / "thresholds.json")
    assert thresholds.lookup("team", TEAM, "model-2") == report.runs[1]["team"].threshold.value
    assert thresholds.lookup("team", TEAM, "model-1").cause == "none_safe"


@pytest.mark.slow
def test_a_state_is_shown_only_when_asked_for():
    run = yes_no([0.9, 0.9], [0, 1], states=["wrong secret", "right secret"])
    hidden, shown = build_report(run), build_report(run, show_states=True)
    assert "secret" not in f"{hidden.to_html()}{hidden.to_json()}{shown}{shown['urgent'].mistakes}{run!r}"
    for output in (shown.to_html(), str(shown.to_json())):
        assert "wrong secret" in output
        assert "right secret" not in output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runs", "words"),
    [
        ([Run("empty", [], [])], "no true labels"),
        ([yes_no([])], "no true labels"),
        ([yes_no([NAN], 1, errors="Timeout")], "No labelled row got an answer"),
        ([yes_no([1.0], 0)], "0.0% of 1 labelled answer"),
        ([yes_no([0.5] * 60, 1, cost=[NAN, 1e-9] * 30)], "100.0% of 60"),
        ([yes_no([0.9], 1), yes_no([NAN], 1)], "no labelled answers in common"),
        ([yes_no([0.9] * 9, 1), yes_no([0.1] * 9, 1), yes_no([0.9] * 9, 1)], "none did clearly better"),
        ([yes_no([0.9], 1, name="\udcff", ids=["\udcfe"]), yes_no([0.1], 1, ids=["\udcfe"])], "no clear difference"),
    ],
)
def test_unusual_runs_get_every_output(runs, words, tmp_path):
    report = build_report(runs)
    assert words in str(report)
    assert words in report.write(tmp_path).read_text("utf-8")


def test_the_terminal_table_is_short_and_obeys_no_markup_or_controls():
    names = ["[bold]a[/bold] :smile:", "\x1b[2J\nb", "請求"]
    text = str(build_report(simulated_run("\x1b]0;x", dict.fromkeys(names, URGENT))))
    assert "\x1b" not in text
    assert text.replace("請求", "").isascii()
    rows = text.splitlines()[4:7]
    assert [row.split("  ")[0] for row in rows] == ["[bold]a[/bold] :smile:", "\\x1b[2J b", "請求"]
    assert len(rows[0]) == len(rows[1]) == len(rows[2]) + 2
    many = str(build_report(simulated_run("run", {f"q{n}": URGENT for n in range(40)}, 60)))
    assert "the report has 25 more" in many
    assert len(many.splitlines()) < 30


@pytest.mark.slow
def test_the_page_says_when_it_leaves_questions_out(monkeypatch):
    monkeypatch.setattr(page, "MAX_PAGE_QUESTIONS", 2)
    html = build_report(simulated_run()).to_html()
    assert html.count("<details") == 2
    assert "report.json also has the other 1." in html


@pytest.mark.slow
def test_the_users_matplotlib_settings_neither_matter_nor_change():
    import matplotlib

    report = build_report(simulated_run())
    plain = report.to_html()
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path", "savefig.bbox": "tight"}):
        before = matplotlib.rcParams.copy()
        assert report.to_html() == plain
        assert matplotlib.rcParams.copy() == before


@pytest.mark.parametrize(
    ("word", "value", "text"),
    [
        (wording.percent, 0.9225, "92.3%"),
        (wording.percent, 0.99999, "99.9%"),
        (wording.percent, 0.00001, "0.1%"),
        (wording.percent, 1, "100.0%"),
        (wording.certainty, 1 - 0.07, "0.93"),
        (wording.certainty, 0.83721, "0.8372"),
        (wording.certainty, 0.99998765, "0.9999877"),
        (wording.dollars, 0.029, "$0.029"),
        (wording.dollars, 0.1, "$0.10"),
        (wording.dollars, 1234.5, "$1,234.50"),
        (wording.dollars, 2e-7, "$0.0000002"),
        (wording.duration, 0.9999, "1.0 s"),
        (wording.duration, 0.057, "57 ms"),
    ],
)
def test_numbers_are_written_for_people(word, value, text):
    assert word(value) == text


@pytest.mark.slow
@pytest.mark.parametrize("missing", ["numpy", "scipy", "matplotlib", "jinja2"])
def test_a_missing_extra_gives_the_install_command(missing):
    code = f"""
import sys
sys.modules[{missing!r}] = None
from minos_bridge.evaluation import Run, build_report
build_report(Run("run", [], [])).to_html()"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[eval]"' in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(("model", "warns"), [("model-1", True), ("model-2", False)])
def test_the_verdict_says_when_runs_of_one_served_model_share_a_threshold(model, warns):
    report = build_report([simulated_run("a", skill=3), simulated_run("b", skill=0.5, calls={"models": model})])
    assert ('"a" and "b" were served by "model-1", so escalation takes the strictest' in str(report)) == warns
    assert isinstance(report.thresholds.lookup("team", TEAM, "model-1"), float) != warns


def test_the_command_replaces_an_earlier_report(tmp_path):
    (tmp_path / "in.csv").write_text("urgent.probability\n0.9\n")
    assert [main(["report", str(tmp_path / "in.csv"), "--out", str(tmp_path)]) for _ in range(2)] == [0, 0]
