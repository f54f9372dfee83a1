from collections import defaultdict
from math import exp

import pytest

from minos_bridge.bridge.questions import questions_to_upstream
from minos_bridge.minos import Choice, Noul, QuestionSet, Score
from minos_bridge.providers.local import wording
from minos_bridge.upstream import BinaryDecisionAnswer

URGENT = "This text is urgent."


def convert(*questions):
    return questions_to_upstream(QuestionSet({f"is_late{'_' * at}": q for at, q in enumerate(questions)}), None)[0]


def statements(*questions):
    return [worded.statements() for worded in wording.word(convert(*questions))]


def about(*topics):
    return [f"This text is about {topic}." for topic in topics]


def probabilities(question, strengths):
    """With every other statement as good as unrelated."""
    [converted] = convert(question)
    [worded] = wording.word([converted])
    assert strengths.keys() <= set(worded.statements())
    answer = wording.answer(converted, worded, defaultdict(lambda: -9.0, strengths))
    if isinstance(answer, BinaryDecisionAnswer):
        return [1 - answer.true_probability, answer.true_probability]
    return [probability.value for probability in answer.probabilities]


def pick(question, strengths):
    found = probabilities(question, strengths)
    return found.index(max(found))


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        (Noul("Urgent?", "help is needed today", "it can wait"), ["Help is needed today.", URGENT, "It can wait."]),
        (Noul("?", "a complaint"), ["This text is a complaint."]),
        (Noul("?"), ["This text is late."]),
        (Noul({"field": "u", "question": "Urgent?", "goal": "Triage."}), [URGENT]),
        (Noul({"field": "is_urgent", "goal": "Triage."}), [URGENT]),
        (Noul({"task": "Triage", "ask": ["Is this urgent?"]}), [URGENT]),
        (Noul({"question": "Which apply?", "option": "BugReport: a crash"}), about("a crash", "bug report")),
        (Choice("?", {"card_lost": "A lost card", "TopUp": None}), about("a lost card", "card lost", "top up")),
        (Choice("?", {"a": "Books a table.", "b": "the user is lost"}), ["Books a table.", "The user is lost."]),
        (Choice("?", {"LABEL_0": "art", "LABEL_1": "sport", "7": "news"}), about("art", "sport", "news")),
        (Choice("?", {"w2": "a form", "pay": {"covers": "wages"}}), about("a form", "w2", "wages", "pay")),
        (Choice("How many?", ["1", "2"]), ["How many? 1.", "How many? 2."]),
        (Choice("What is the colour of the car?", ["red"]), ["The colour of the car is red."]),
        (Choice("?", {"art": None, "other": "None of the above."}), about("art")),
        (Choice("?", {"art": None, "other": "small talk"}), about("art", "small talk")),
        (Choice("?", ["none", "unknown"]), about("none", "unknown")),
        (Choice("Urgent?", ["No", "Yes"]), [URGENT]),
        (Score("How upset?", ["Calm", "very_upset"]), ["This text is calm.", "This text is very upset."]),
        (Score("?", ["Can wait", "Needs help", "Data was lost"]), ["Can wait.", "Needs help.", "Data was lost."]),
        (Score("How was the food?", ["bad", "good"]), ["The food was bad.", "The food was good."]),
        (Score("How urgent is it?", ["1", "2", "3"]), [URGENT]),
        (Score("How urgent is it?", ["Low: a typo", "High - a fire"]), [URGENT, *about("a typo", "a fire")]),
    ],
)
def test_statements(question, expected):
    assert statements(question) == [expected]


@pytest.mark.parametrize(
    "ask",
    [
        lambda word: Noul({"question": "Which apply?", "option": word}),
        lambda word: Noul({"question": f"What is wrong with the {word}?", "option": "slow"}),
        lambda word: Noul({"field": word, "question": "Is it good?", "goal": "Read reviews."}),
        lambda word: Noul(f"Think of the {word}. Is it good?"),
        lambda word: Noul(f"As for the {word}, is it good?", "It is praised."),
        lambda word: Noul(f"Is the {word} good?", "It is praised."),
        lambda word: Choice(f"Rate the {word}.", {"bad": "a let-down", "good": None, "other": None}),
        lambda word: Choice(f"Think of the {word}. Is it good?", ["yes", "no"]),
        lambda word: Score(f"Judge the {word} alone.", ["bad", "neutral", "good"]),
        lambda word: Score(f"Think of the {word}. How good is it?", ["low", "high"]),
    ],
)
def test_questions_that_differ_only_in_their_instructions_are_worded_apart(ask):
    food, service, again = statements(ask("food"), ask("service"), ask("food"))
    assert food == again != service
    assert any("food" in text.lower() for text in food)
    assert any("service" in text.lower() for text in service)


def test_other_questions_leave_a_questions_wording_alone():
    questions = [
        Choice("Which team?", ["billing", "sales", "legal"]),
        Choice("Which topic?", ["billing", "art", "sport"]),
        Noul("Urgent?"),
        Noul("Is this urgent?"),
        Score("When?", ["calm", "urgent"]),
    ]
    assert statements(*questions) == [statements(question)[0] for question in questions]


def test_strengths_become_probabilities():
    assert probabilities(Noul("Urgent?"), {URGENT: -1.5})[1] == pytest.approx(1 / (1 + exp(-1)))
    assert probabilities(Noul("Urgent?"), {URGENT: -1000.0}) == [1, 0]
    choice = Choice("?", {"art": "paintings", "sport": None})
    strengths = dict(zip(about("art", "paintings", "sport"), (1.0, 5.0, 2.0), strict=True))
    assert probabilities(choice, strengths)[0] == pytest.approx(1 / (1 + exp(-1)))


@pytest.mark.parametrize(
    ("question", "strengths", "expected"),
    [
        (Noul("Urgent?", None, "It can wait."), {URGENT: -1.0, "It can wait.": 6.0}, 0),
        (Noul("Answer no if it is urgent."), {URGENT: 5.0}, 0),
        (Noul("Answer no if it is urgent."), {}, 1),
        (Choice("Urgent?", ["false", "true"]), {URGENT: 5.0}, 1),
        (Choice("Urgent?", ["YES", "NO"]), {URGENT: 5.0}, 0),
        (Choice("Urgent?", ["Yes", "No", "Unsure"]), {URGENT: 5.0}, 0),
        (Choice("Urgent?", ["Yes", "No", "Unsure"]), {}, 1),
        (Choice("Urgent?", ["Yes", "No", "Unsure"]), {URGENT: -2.0}, 2),
        (Score("Urgent?", ["no", "maybe", "yes"]), {URGENT: 5.0}, 2),
        (Score("Urgent?", ["no", "maybe", "yes"]), {URGENT: -3.0}, 1),
        (Score("Urgent?", ["no", "yes"]), {}, 0),
        (Choice("Urgent?", {"yes": None, "no": None, "skip": "spam"}), {"This text is about spam.": 1.0}, 2),
        (Choice("?", ["art", "sport", "other"]), {"This text is about sport.": -5.0}, 2),
        (Choice("?", ["art", "sport", "other"]), {"This text is about sport.": -3.0}, 1),
        (Choice("?", ["positive", "neutral", "negative"]), {}, 1),
        (Choice("?", ["positive", "neutral", "negative", "other"]), {}, 3),
        (Choice("How urgent is it?", ["high", "low", "medium"]), {URGENT: 6.0}, 0),
        (Choice("How urgent is it?", ["high", "low", "medium"]), {URGENT: -3.0}, 2),
        (Choice("How urgent is it?", ["high", "low", "medium"]), {}, 1),
        (Score("How urgent is it?", ["1", "0", "-1"]), {URGENT: 6.0}, 0),
        (Score("?", ["calm", "angry"]), {"This text is angry.": -8.0}, 0),
        (Score("?", ["bad", "good", "very good"]), {"This text is good.": 7.0, "This text is very good.": 3.0}, 2),
        (Score("?", ["bad", "good", "very good"]), {"This text is good.": 7.0, "This text is very good.": -1.0}, 1),
    ],
)
def test_the_likeliest_answer(question, strengths, expected):
    assert pick(question, strengths) == expected
