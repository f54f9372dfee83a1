import json

from minos_bridge import upstream

PRECISIONS = dict(zip(("high", "four", "two"), upstream.DecisionPrecision, strict=True))


def is_accepted(case):
    precision, values = PRECISIONS[case["precision"]], case["probabilities"]
    pairs = [upstream.DecisionProbability(str(position), value) for position, value in enumerate(values)]
    build = {
        "binary": lambda: upstream.BinaryDecisionAnswer("q", *values, precision),
        "choice": lambda: upstream.ChoiceDecisionAnswer("q", "0", pairs, precision),
        "score": lambda: upstream.ScoreDecisionAnswer("q", case["score"], pairs, precision),
    }[case["kind"]]
    try:
        build()
    except upstream.DecisionProtocolException:
        return False
    return True


def test_all_57_cases_are_judged_right(data_dir):
    cases = json.loads((data_dir / "upstream-cases.json").read_bytes())
    assert len(cases) == 57
    assert [case["name"] for case in cases if is_accepted(case) is not case["accepted"]] == []
