from minos_bridge._core.jsons import EncodedJson
from minos_bridge.minos import Choice, Criterion, DecisionImage, Noul, QuestionSet, Score
from minos_bridge.minos.fingerprint import fingerprint
from tests.support.storage import QUESTIONS, ask

A, B = DecisionImage("image/png", b"a"), DecisionImage("image/png", b"b")
QUESTION_FORMS = [
    Noul("?"),
    Noul("?", "yes"),
    Noul("?", None, "yes"),
    Noul('["?"]'),
    Noul(["?"]),
    Choice("?", ["a", "b"]),
    Choice("?", ["b", "a"]),
    Choice("?", {"a": "a", "b": None}),
    Choice("?", {"a": Criterion("a", examples=["x"]), "b": None}),
    Choice("?", {"a": Criterion("a", not_for=["x"]), "b": None}),
    Score("?", ["a", "b"]),
]


def test_all_that_an_answer_may_depend_on_changes_the_fingerprint():
    states = ["", "state ", '{"a":1}', {"a": 1}, {"a": True}, {"a": 1.0}, {"a": 1, "b": 2}, {"b": 2, "a": 1}]
    states += [EncodedJson.parse(b'{"a":1,"a":1}'), "x" * 1_000_000 + "a", "x" * 1_000_000 + "b"]
    requests = [
        ask(),
        *map(ask, states),
        *(ask(model=model) for model in ("", "null", "m")),
        *(ask(images=images) for images in ([A], [B], [A, B], [B, A], [DecisionImage("image/gif", b"a")])),
        *(ask(extensions={"a": item}) for item in (None, 1, True, "1", [1])),
        ask(extensions={"b": 1}),
        *(ask(questions={"q": question}) for question in QUESTION_FORMS),
        ask(questions={"other": Noul("?")}),
        ask(questions=dict(reversed(QUESTIONS.items()))),
    ]
    assert len({fingerprint(request) for request in requests} - {None}) == len(requests)


def test_timing_and_the_order_of_extensions_do_not():
    first = ask(extensions={"a": 1, "b": {"c": 2}})
    second = ask("state", QuestionSet(dict(QUESTIONS)), retry_attempt=2, deadline=0, extensions={"b": {"c": 2}, "a": 1})
    assert fingerprint(first) == fingerprint(second)


def test_the_default_model_stands_in_for_none():
    assert fingerprint(ask(), "m") == fingerprint(ask(model="m"), "other") != fingerprint(ask(), "other")


def test_an_extension_that_is_not_json_leaves_no_fingerprint():
    for item in (object(), (1, 2), float("nan"), {1: 2}, "\ud800", [b"bytes"]):
        assert fingerprint(ask(extensions={"a": item})) is None
