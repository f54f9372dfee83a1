"""Any text as a question for the local model: it gets statements, and their strengths give a distribution."""

from collections import defaultdict

from minos_bridge import upstream
from minos_bridge.providers.local import wording


def corpus():
    return [
        b"You triage mail. Does the tone of the user's reply worry anyone? (yes/no)|Low: it can wait|High - a fire",
        b'{"field":"a_b","question":"What is the risk of it?","option":"x: y"}|other|None of these.|neutral|opt_1',
        b"Return false if it is late, true otherwise|yes|no",
        b"How good was the food on a scale of 5? Rate the meal.|good|very good|1|2",
        b"Flag posts that are rude|low|high",
    ]


def check(data):
    instructions, *names = data.decode(errors="replace").split("|")
    texts = [*names[1:], *names[:1]]
    options = [*zip(names, texts, strict=True)]
    builders = [
        lambda: upstream.BinaryDecisionQuestion("a", instructions),
        lambda: upstream.BinaryDecisionQuestion("b", texts[0] if texts else "?", *names[:2]),
        lambda: upstream.ChoiceDecisionQuestion("c", instructions, [upstream.DecisionCandidate(*o) for o in options]),
        lambda: upstream.ChoiceDecisionQuestion("d", instructions, [upstream.DecisionCandidate(n, n) for n in names]),
        lambda: upstream.ScoreDecisionQuestion("e", instructions, [upstream.DecisionScoreLevel(*o) for o in options]),
    ]
    questions = []
    for build in builders:
        try:
            questions.append(build())
        except ValueError:  # blank or repeated
            continue
    for question, worded in zip(questions, wording.word(questions), strict=True):
        assert worded.statements()
        wording.answer(question, worded, defaultdict(float))  # an answer checks its own probabilities
