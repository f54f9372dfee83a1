"""What .NET 10 did with the upstream types: the same values, the same verdicts, and nothing written that it refuses."""

import json

import pytest

from minos_bridge import upstream
from minos_bridge._core.text import pascal_case

REFUSALS = (ValueError, TypeError, upstream.DecisionProtocolException)
PRECISIONS = {pascal_case(precision.name): precision for precision in upstream.DecisionPrecision}


@pytest.fixture(scope="module")
def cases(data_dir):
    return json.loads((data_dir / "dotnet-cases.json").read_bytes())


def read(case, member):
    try:
        return upstream.from_json(getattr(upstream, case["type"]), case[member])
    except REFUSALS:
        return None


def test_what_we_write_comes_back_equal_from_dotnet(cases):
    assert len(cases["roundTrips"]) == 145
    for case in cases["roundTrips"]:
        assert read(case, "ours") == read(case, "dotnet") is not None
        assert upstream.to_json(read(case, "ours")) == case["ours"]


def test_every_verdict_and_mean_is_dotnets(cases):
    assert len(cases["maths"]) == 300
    for case in cases["maths"]:
        pairs = [upstream.DecisionProbability(str(id), float(p)) for id, p in enumerate(case["probabilities"])]
        precision = PRECISIONS[case["precision"]]
        try:
            if case["kind"] == "choice":
                upstream.ChoiceDecisionAnswer("q", "0", pairs, precision)
            else:
                answer = upstream.ScoreDecisionAnswer("q", case["score"], pairs, precision)
                assert answer.expected_score == case["expectedScore"], case
        except upstream.DecisionProtocolException:
            assert not case["accepted"], case
        else:
            assert case["accepted"], case


def test_odd_text_is_read_as_dotnet_reads_it(cases):
    assert len(cases["reads"]) == 143
    for case in cases["reads"]:
        ours = read(case, "text")
        if case["agrees"]:
            assert (ours is not None) == case["accepted"], case
        if ours is not None and case["accepted"]:  # where the two differ, one refuses: neither reads another value
            assert ours == read(case, "dotnet"), case


def test_a_state_or_a_uri_that_dotnet_refused_is_not_written(cases):
    refused = [case for case in cases["reads"] if not case["accepted"] and case["type"] != "DecisionAnswer"]
    values = [value for case in refused if (value := read(case, "text")) is not None]
    assert len(values) == 7
    for value in values:
        with pytest.raises(ValueError, match=r"\.NET"):
            upstream.to_json(value)
