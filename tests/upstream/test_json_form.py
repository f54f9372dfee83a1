import contextlib
import datetime
import json
from decimal import Decimal

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from minos_bridge import OverMinos, upstream
from minos_bridge._core.jsons import EncodedJson
from minos_bridge.testing import ScriptedClient
from minos_bridge.testing import upstream_strategies as strategies
from minos_bridge.upstream import (
    BinaryDecisionAnswer,
    DecisionAnswer,
    DecisionPrecision,
    DecisionProtocolException,
    DecisionRequest,
    DecisionResponse,
    from_json,
    to_json,
)
from minos_bridge.upstream.response import COUNTS
from minos_bridge.upstream.uris import is_readable_uri

TWO = DecisionPrecision.TWO_DECIMAL_PLACES
QUESTIONS = [
    upstream.BinaryDecisionQuestion("b", None, "yes", "no"),
    upstream.ChoiceDecisionQuestion("c", "?", [upstream.DecisionCandidate("x", "é")]),
    upstream.ScoreDecisionQuestion("s", "?", [upstream.DecisionScoreLevel(id, "d") for id in "lh"]),
]
RESPONSE = DecisionResponse(
    DecisionRequest(None, QUESTIONS),
    [
        BinaryDecisionAnswer("b", 0.00001, TWO, "raw", {"Kept": None}),
        upstream.ChoiceDecisionAnswer("c", "x", {"x": 1.0}),
        upstream.ScoreDecisionAnswer("s", 0, {"l": 1, "h": 0}, DecisionPrecision.FOUR_DECIMAL_PLACES),
    ],
    upstream.DecisionProvenance("p", "HTTP://Host", "m", "r", TWO),
    upstream.UsageDetails(1, cached_input_token_count=0, additional_counts={"Calls": 2}),
    object(),
    {},
)
WRITTEN = """
{"request": {"state": null, "questions": [
   {"$type": "binary", "trueDescription": "yes", "falseDescription": "no",
    "id": "b", "kind": "Binary", "instructions": ""},
   {"$type": "choice", "candidates": [{"id": "x", "description": "é"}],
    "id": "c", "kind": "Choice", "instructions": "?"},
   {"$type": "score", "levels": [{"id": "l", "description": "d"}, {"id": "h", "description": "d"}],
    "id": "s", "kind": "Score", "instructions": "?"}]},
 "answers": [
   {"$type": "binary", "trueProbability": 1E-05,
    "questionId": "b", "kind": "Binary", "precision": "TwoDecimalPlaces", "additionalProperties": {"Kept": null}},
   {"$type": "choice", "selectedCandidateId": "x", "probabilities": [{"id": "x", "value": 1}],
    "questionId": "c", "kind": "Choice", "precision": "HighPrecision"},
   {"$type": "score", "score": 0, "expectedScore": 0,
    "probabilities": [{"id": "l", "value": 1}, {"id": "h", "value": 0}],
    "questionId": "s", "kind": "Score", "precision": "FourDecimalPlaces"}],
 "provenance": {"providerName": "p", "providerUri": "HTTP://Host", "modelId": "m", "responseId": "r",
                "precision": "TwoDecimalPlaces"},
 "usage": {"inputTokenCount": 1, "cachedInputTokenCount": 0, "additionalCounts": {"Calls": 2}},
 "additionalProperties": {}}
"""


def test_names_order_numbers_and_indentation_are_dotnets():
    assert to_json(RESPONSE) == json.dumps(json.loads(WRITTEN), indent=2, ensure_ascii=False).replace("1e-", "1E-")
    assert from_json(DecisionResponse, WRITTEN) == from_json(DecisionResponse, WRITTEN.encode("utf-8-sig")) == RESPONSE


def test_options_and_metadata():
    options = upstream.DecisionOptions("m", {"Seed": 1.0}, repr)
    assert "".join(to_json(options).split()) == '{"modelId":"m","additionalProperties":{"Seed":1.0}}'
    metadata = upstream.DecisionClientMetadata(default_model_id="m", supported_kinds=[2, 0])
    assert json.loads(to_json(metadata)) == {"defaultModelId": "m", "supportedKinds": ["Score", "Binary"]}
    assert to_json(upstream.DecisionOptions()) == to_json(upstream.UsageDetails()) == "{}"


@pytest.mark.slow
@given(
    st.one_of(
        strategies.requests(crossable=False).flatmap(lambda request: strategies.responses(request, json_only=True)),
        strategies.requests(crossable=False),
        strategies.questions(),
        strategies.options(json_only=True),
        strategies.metadata(crossable=False),
    )
)
def test_every_value_comes_back_equal(value):
    if usage := getattr(value, "usage", None):
        counts = [*(getattr(usage, name) or 0 for name in COUNTS), *(usage.additional_counts or {}).values()]
        assume(all(-(2**63) <= count < 2**63 for count in counts))
    assume(is_readable_uri(getattr(getattr(value, "provenance", value), "provider_uri", None) or ""))
    text = to_json(value)
    back = from_json(type(value), text)
    assert (back, to_json(back)) == (value, text)


def test_a_response_from_over_minos_comes_back_equal():
    response = OverMinos(ScriptedClient()).ask_sync("state", QUESTIONS)
    assert from_json(DecisionResponse, to_json(response)) == response


@pytest.mark.parametrize(
    "state", ['{"a":1, "a":2}', "0.10000000000000001", "[1E2, -0, 9007199254740993]", '{"state": "\\u0041\\"}"}']
)
def test_a_state_keeps_its_text(state):
    request = DecisionRequest(EncodedJson.parse(state.encode()), QUESTIONS)
    assert from_json(DecisionRequest, to_json(request)).encoded_state.data == state.encode()
    text = to_json(RESPONSE.replace(request=request))
    respelled = '{"x\\"state": {"state": 5}, "request": 5, ' + text[1:].replace('"state"', '"St\\u0061te"\n', 1)
    for each in (text, respelled):
        assert from_json(DecisionResponse, each).request.encoded_state.data == state.encode()


@pytest.mark.parametrize(
    ("members", "probability", "precision"),
    [
        ("", 0, 0),
        (', "TRUEPROBABILITY": "0.5", "Precision": "twodecimalplaces"', 0.5, 2),
        (', "trueProbability": "1", "precision": 1', 1, 1),
        (', "precision": "2", "kind": "Score", "expectedScore": [], "other": {}, "additionalProperties": null', 0, 2),
    ],
)
def test_reading_is_as_lenient_as_dotnets(members, probability, precision):
    text = f'{{"$type": "binary", "questionid": "q"{members}}}'
    assert from_json(DecisionAnswer, text) == BinaryDecisionAnswer("q", probability, precision)


def test_a_subtype_needs_no_discriminator_but_must_not_have_anothers():
    assert from_json(BinaryDecisionAnswer, '{"questionId": "q"}') == BinaryDecisionAnswer("q", 0)
    with pytest.raises(ValueError, match="not that of a BinaryDecisionAnswer"):
        from_json(BinaryDecisionAnswer, '{"$type": "score", "questionId": "q"}')


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('{"questionId": "q", "$type": "binary"}', ValueError),
        ('{"$type": "Binary", "questionId": "q"}', ValueError),
        ('{"$TYPE": "binary", "questionId": "q"}', ValueError),
        ('{"$type": [], "questionId": "q"}', ValueError),
        ('{"$type": "binary"}', TypeError),
        *(
            (f'{{"$type": "binary", "questionId": "q", {member}}}', error)
            for member, error in [
                ('"trueProbability": 2', DecisionProtocolException),
                ('"trueProbability": NaN', ValueError),
                ('"trueProbability": null', TypeError),
                ('"trueProbability": true', TypeError),
                ('"trueProbability": "0_1"', TypeError),
                ('"precision": 3', ValueError),
                ('"precision": 1.0', TypeError),
                ('"precision": "Two"', ValueError),
                ('"additionalProperties": {"a": 1e99999999999999999999}', ValueError),
                ('"additionalProperties": {"a": "\\ud800"}', ValueError),
            ]
        ),
        ("", ValueError),
        ("null", TypeError),
        (b"\xff", ValueError),
        pytest.param("[" * 100_000, ValueError, id="deep"),
    ],
)
def test_malformed_input(text, error):
    with pytest.raises(error):
        from_json(DecisionAnswer, text)


def test_a_request_needs_a_state():
    with pytest.raises(ValueError, match="no state"):
        from_json(DecisionRequest, '{"questions": [{"$type": "binary", "id": "q", "instructions": "?"}]}')


def damaged(item):
    """Every copy of the JSON value in which one part is gone or is something else."""
    yield from (None, True, 7, 10**400, -1.5, "", "x", [], [None], {}, {"state": 1})
    if isinstance(item, dict):
        for name, each in item.items():
            yield {key: kept for key, kept in item.items() if key != name}
            yield from ({**item, name: other} for other in damaged(each))
    elif isinstance(item, list):
        for at, each in enumerate(item):
            yield from ([*item[:at], other, *item[at + 1 :]] for other in damaged(each))


@pytest.mark.slow
def test_any_damage_is_read_or_refused_with_one_of_the_three_errors():
    accepted = []
    for each in damaged(json.loads(WRITTEN)):
        with contextlib.suppress(ValueError, TypeError, DecisionProtocolException):
            accepted.append(from_json(DecisionResponse, json.dumps(each)))
    assert len(accepted) > 100
    assert all(from_json(DecisionResponse, to_json(each)) == each for each in accepted)


@pytest.mark.parametrize("item", [object(), float("nan"), {1: 2}, [b"x"], datetime.date(2020, 1, 1), "\ud800"])
def test_a_property_that_json_cannot_hold_is_refused_by_its_key(item):
    for value in (RESPONSE.replace(additional_properties={"odd": item}), upstream.DecisionOptions(None, {"odd": item})):
        with pytest.raises(ValueError, match=r"additional_properties\['odd'\] is not a JSON value"):
            to_json(value)


def test_what_dotnet_could_not_read_is_not_written():
    with pytest.raises(ValueError, match="64 bits"):
        to_json(upstream.UsageDetails(2**63))
    with pytest.raises(ValueError, match="not finite"):
        to_json(upstream.DecisionProbability("a", float("nan")))
    with pytest.raises(TypeError, match="JSON form"):
        to_json({})
    with pytest.raises(TypeError, match="JSON form"):
        from_json(dict, "{}")


def nested(depth):
    return [nested(depth - 1)] if depth else '"[{'


@pytest.mark.parametrize(
    ("build", "deepest"),
    [
        (lambda deep: DecisionRequest(deep, QUESTIONS), 63),
        (lambda deep: RESPONSE.replace(request=DecisionRequest(deep, QUESTIONS)), 62),
        (
            lambda deep: RESPONSE.replace(
                answers=[BinaryDecisionAnswer("b", 0, 0, None, {"a": deep}), *RESPONSE.answers[1:]]
            ),
            60,
        ),
        (lambda deep: upstream.DecisionOptions(None, {"a": deep}), 62),
    ],
)
def test_nothing_is_written_deeper_than_dotnet_reads(build, deepest):
    value = build(nested(deepest))
    assert from_json(type(value), to_json(value)) == value
    with pytest.raises(ValueError, match="64 levels"):
        to_json(build(nested(deepest + 1)))


@pytest.mark.parametrize(
    "uri", ["http://a b/", "http://", "https://a:65536", "http://[::g]", "http://a..b", "ab://a:x", "x:a", r"\\a b\c"]
)
def test_a_uri_that_dotnet_refuses_is_not_written(uri):
    for kind in (upstream.DecisionProvenance, upstream.DecisionClientMetadata):
        with pytest.raises(ValueError, match=r"provider_uri is not a URI that \.NET can read"):
            to_json(kind(provider_uri=uri))


@pytest.mark.parametrize(
    "uri",
    [
        "https://u:p@my_host:8000/a b?c",
        "http://[::1]:80",
        "http://é.example",
        "unix:///a.sock",
        "file:///C:/m",
        "C:\\m",
        "a b",
    ],
)
def test_a_uri_that_dotnet_reads_is_written_as_it_is(uri):
    assert json.loads(to_json(upstream.DecisionProvenance(provider_uri=uri))) == {"providerUri": uri}


def test_of_several_spellings_of_a_name_the_last_counts():
    questions = '"questions": [{"$type": "binary", "id": "a", "ID": "b", "id": "c", "instructions": "?"}]'
    request = from_json(DecisionRequest, f'{{"state": 1, "STATE": 2, "state": 3, {questions}}}')
    assert (request.state, request.questions[0].id) == (3, "c")


def test_a_property_keeps_every_digit():
    text = '{"additionalProperties":{"a":[0.1234567890123456789012,1E+400],"b":0.1}}'
    options = from_json(upstream.DecisionOptions, text)
    assert options.additional_properties == {"a": [Decimal("0.1234567890123456789012"), Decimal("1e400")], "b": 0.1}
    assert "".join(to_json(options).split()) == text
    with pytest.raises(ValueError, match="not a JSON value"):  # it would come back as the float 0.1
        to_json(upstream.DecisionOptions(None, {"a": Decimal("0.1")}))


def test_a_score_alone_is_written_only_in_an_order_that_it_fits():
    with pytest.raises(ValueError, match="order of the probabilities"):
        to_json(upstream.ScoreDecisionAnswer("s", 0.75, {"h": 0.75, "l": 0.25}))
