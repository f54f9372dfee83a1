"""`report.html` in Chromium, which is found on the PATH or named by `CHROMIUM`."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import wraps

import pytest
from playwright.sync_api import sync_playwright

from minos_bridge.evaluation import Run, build_report
from minos_bridge.minos import Choice, Score
from tests.support.evaluation import QUESTIONS, URGENT, simulated, simulated_run

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed.")]

TEXTS = [
    "<script>document.title='ran'</script>",
    '"><img src=x>',
    "$5 or $x^$",
    "{{ 7 }} &amp;",
    "צוות 2",
    "請求と返金",
]
WIDE = Choice("Which intent?", [f"a_long_name_of_intent_{number}" for number in range(150)])


def in_browser(test):
    """Run the test in a thread of its own, since Playwright keeps an event loop running in the thread that uses it."""

    def browse(arguments):
        with (
            sync_playwright() as playwright,
            playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET) as browser,
        ):
            arguments["tab"].page = browser.new_context(offline=True).new_page()
            test(**arguments)

    @wraps(test)
    def run(**arguments):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(browse, arguments).result()

    return run


class Tab:
    def __init__(self, folder):
        self.folder, self.page = folder, None

    def open(self, report, width=1280):
        """The page, after checking that it loaded nothing else, logged no error and is no wider than the window."""
        page, url, events = self.page, report.write(self.folder).as_uri(), []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(url)
        assert events == [url]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page


@pytest.fixture
def tab(tmp_path):
    return Tab(tmp_path)


@pytest.mark.parametrize("width", [1280, 320])
@in_browser
def test_the_verdict_comes_first_and_each_question_has_its_plots_and_table(tab, width):
    runs = [simulated_run("small", calls={"cost": 0.0}), simulated_run("large", skill=3.5, calls={"cost": 0.001})]
    report = build_report(runs)
    page = tab.open(report, width)
    assert page.inner_text("h1") == '"large" is more accurate than "small" on 3 of 3 questions.'
    assert page.locator("h1").bounding_box()["y"] < 150
    assert page.locator("details h3").all_inner_texts() == list(QUESTIONS)
    team = page.locator("details").nth(1)
    plots = team.get_by_role("img").all()
    assert [plot.get_attribute("aria-label")[:20] for plot in plots] == [
        "Accuracy against cos",
        *["Reliability diagram:", "Accuracy against the"] * 2,
    ]
    for plot in plots:
        assert 250 < plot.bounding_box()["width"] <= width
        assert plot.evaluate("svg => svg.querySelector('use').getBBox().width") > 250  # its axes were found
    cells = team.locator(".confusion").first.locator("tbody tr").first.locator("td").all_inner_texts()
    assert cells[:3] == [str(report["team"].confusion["billing"][pick]) for pick in ("billing", "technical", "sales")]
    ids = page.evaluate("[...document.querySelectorAll('[id]')].map(element => element.id)")
    assert len(ids) == len(set(ids))


@in_browser
def test_the_threshold_is_drawn_where_the_axes_say(tab):
    report = build_report(simulated_run(questions={"urgent": URGENT}))
    plot = tab.open(report).get_by_role("img").last
    start, end, mark = plot.evaluate("""svg => {
        const frame = document.querySelector(svg.querySelector('use').getAttribute('href'));
        const tick = label => [...frame.querySelectorAll('text')].find(text => text.textContent == label);
        return [tick('0%'), tick('100%'), svg.querySelector('use[style*=good]')].map(each => +each.getAttribute('x'));
    }""")
    assert (mark - start) / (end - start) == pytest.approx(report["urgent"].threshold.coverage, abs=0.002)


@pytest.mark.parametrize("labelled", [True, False])
@in_browser
def test_users_text_stays_text(tab, labelled):
    def run(text, seed):
        questions = {text: Choice(text, TEXTS), "scale": Score("x" * 300, [*TEXTS, "y" * 300])}
        answers = [simulated(key, question, 120, seed=seed, labelled=labelled) for key, question in questions.items()]
        errors = [text] + [None] * 119
        return Run(
            text, [f"{text}{row}" for row in range(120)], answers, models=text, errors=errors, states=[text] * 120
        )

    for text in TEXTS:
        page = tab.open(build_report([run(text, 1), run(text, 2)], show_states=True), 320)
        assert page.locator("script, img").count() == 0
        assert page.title().startswith(f"Evaluation of {text}")
        assert page.locator("details h3").first.inner_text() == text
        assert set(TEXTS) <= set(page.locator("table bdi").all_inner_texts())
        assert set(page.locator(".state").all_inner_texts()) == ({text} if labelled else set())


@in_browser
def test_a_right_to_left_name_does_not_reorder_a_sentence(tab):
    page = tab.open(build_report(simulated_run(questions={"אחד": URGENT, "שני": URGENT, "שלוש": URGENT})))
    first, second = page.locator("li.good").evaluate("""item => ['אחד', 'שני'].map(name => {
        const range = new Range(), at = item.firstChild.data.indexOf(name);
        range.setStart(item.firstChild, at); range.setEnd(item.firstChild, at + 1);
        return range.getBoundingClientRect().x;
    })""")
    assert first < second


@in_browser
def test_150_options_are_listed_weakest_first(tab):
    report = build_report(simulated_run(questions={"intent": WIDE}, rows=3000, skill=3))
    page = tab.open(report, 320)
    names = page.locator("h5:text('Each option') + div tbody th").all_inner_texts()
    recall = {option.name: option.recall for option in report["intent"].options}
    assert [recall[name] for name in names] == sorted(recall.values())
    assert page.get_by_text("What it mixes up most").is_visible()


@in_browser
def test_400_questions_start_closed_and_open_from_the_overview(tab):
    answers = [simulated(f"q{number}", URGENT, 100, skill=0.01 if number == 250 else 2) for number in range(400)]
    page = tab.open(build_report(Run("run", range(100), answers)))
    assert (page.locator("details").count(), page.locator("details[open]").count()) == (400, 0)
    assert page.locator("#overview a").first.inner_text() == "q250"
    page.get_by_role("link", name="q399").click()
    assert page.locator("details[open] h3").inner_text() == "q399"
    assert page.locator("details[open] svg").first.is_visible()
