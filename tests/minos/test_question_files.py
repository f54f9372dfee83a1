"""Questions as people write them: JSON and YAML files, dicts and other libraries' objects."""

import json
import tracemalloc

import pytest

from minos_bridge.minos import (
    Choice,
    Criterion,
    DecisionRequest,
    Noul,
    QuestionSet,
    Score,
    questions_of,
    read_questions,
)
from minos_bridge.minos.json_form import questions_from_json, questions_to_json

QUESTIONS = QuestionSet(
    {
        "urgent": Noul("Is it urgent?", "Due today.", "It can wait."),
        "team": Choice("Which team?", {"billing": "refunds", "other": None}),
        "mood": Score("How upset?", ["calm", "furious"]),
    }
)
YAML = """\
urgent:
  type: noul
  instructions: Is it urgent?
  criteria:
    true: Due today.
    false: It can wait.
team:
  type: choice
  instructions: Which team?
  criteria:
    billing: refunds
    other:
mood:
  type: score
  instructions: >-
    How
    upset?
  criteria: [calm, furious]  # lowest first
"""


@pytest.fixture
def read(tmp_path):
    def read(content, name="q.yaml"):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_questions(path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        YAML,
        YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        YAML.encode("utf-16"),
        f"%YAML 1.1\n---\n{YAML}...\n",
        f"# Mine\n---\n{YAML}---\n",
        YAML.replace("true:", "Yes:").replace("false:", "'no':").replace("type: noul", "Type: Boolean"),
        YAML.replace("billing: refunds\n    other:", "- billing: refunds\n    - other"),
        "name: triage\nversion: 2\nquestions:\n" + "".join(f"  {line}\n" for line in YAML.splitlines()),
        json.dumps(questions_to_json(QUESTIONS)),
    ],
    ids=range(9),
)
def test_yaml_as_people_save_it(read, content):
    assert read(content) == read(content, "Q.YML") == QUESTIONS


def test_a_saved_request_gives_its_questions(read):
    saved = {"model": "m", "state": {"type": "ticket"}, "questions": questions_to_json(QUESTIONS)}
    assert read(json.dumps(saved), "q.json") == QUESTIONS


@pytest.mark.parametrize("member", ["type: choice", "state: {type: score, text: Hi}", "output: {type: boolean}"])
def test_a_task_files_other_members_may_have_a_type(read, member):
    assert [*read(f"{member}\nquestions: {{q: {{type: noul, instructions: A}}}}")] == ["q"]


def test_comments_and_commas_that_cut_no_text_are_read(read):
    text = """
        a:
          type: choice #a word
          instructions: Which one?  #set apart
          criteria: {x: 'cards, refunds', y, z: bugs, w: } # a comment
        b: {type: choice, instructions: "Is #5 late?", criteria: {x, y}}
    """
    assert dict(read(text)) == {
        "a": Choice("Which one?", {"x": "cards, refunds", "y": None, "z": "bugs", "w": None}),
        "b": Choice("Is #5 late?", ["x", "y"]),
    }


def test_a_question_may_have_the_key_questions_or_type(read):
    assert [*read("questions: {type: noul, instructions: A}\ntype: {type: noul, instructions: B}")] == [
        "questions",
        "type",
    ]


@pytest.mark.parametrize(
    "word",
    ["yes", "No", "on", "true", "1.0", "1.10", "010", "0x1F", "1e3", "1_000", "12:30", "2027-01-02", ".inf", "="],
)
def test_a_word_that_yaml_would_convert_stays_as_it_was_typed(read, word):
    text = """
        WORD:
          type: choice
          instructions: WORD
          criteria:
            WORD: WORD
            other: {description: WORD , examples: [WORD ]}
        listed: {type: choice, criteria: [WORD , null]}
        scale: {type: score, criteria: [WORD , null]}
        sides: {type: noul, criteria: {true: WORD , false: null}}
    """
    assert dict(read(text.replace("WORD", word))) == {
        word: Choice(word, {word: word, "other": Criterion(word, [word])}),
        "listed": Choice("", [word, "null"]),
        "scale": Score("", [word, "null"]),
        "sides": Noul("", word),
    }


def test_json_content_has_jsons_numbers_and_booleans(read):
    asked = read(
        "q: {type: noul, instructions: {limit: 5, strict: true, or: ~, zip: 010, to: no, id: '7', t: !!str 8}}"
    )
    assert asked["q"] == Noul({"limit": 5, "strict": True, "or": None, "zip": "010", "to": "no", "id": "7", "t": "8"})


def test_anchors_and_merges(read):
    text = """
        shared: &scale {type: score, instructions: Shared, criteria: &levels [low, high]}
        questions:
          a: {instructions: Own, <<: *scale}
          b: {<<: [*scale, {instructions: Later}], type: choice}
          c: {type: choice, criteria: *levels}
    """
    levels = ["low", "high"]
    assert dict(read(text)) == {"a": Score("Own", levels), "b": Choice("Shared", levels), "c": Choice("", levels)}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("# nothing\n", "The file is empty"),
        (YAML + "team: {type: noul}", "Line 19: the key 'team' is repeated"),
        ("q: {type: choice, criteria: {1: a, '1': b}}", "the key '1' is repeated"),
        ("q: {type: noul, criteria: {true: a, yes: b}}", "'true' is given twice"),
        ("q: {type: choice, criteria: [a, a]}", "'a' is given twice"),
        ("q:\n  instructions: Note: late\n", r"not YAML \(line 2, column 21\).*quotes"),
        ("q:\n\ttype: noul\n", r"not YAML \(line 2.*spaces"),
        ("q: \x00", "control character"),
        (b"q: caf\xe9", "not UTF-8"),
        (f"{YAML}---\n{YAML}", "several YAML documents"),
        ("q: !!python/object/apply:os.getcwd []", "tags are not read"),
        ("q: &loop [*loop]", "no anchor &loop"),
        ("q: {instructions: {{ name }}}", "a key must be text"),
        ("q: {<<: 1}", "takes a mapping"),
        ("[" * 900, "nested more than 128"),
        ("- {key: q, type: noul}", "must be an object, not an array. Put each under a key"),
        ("state: s\nquestions: [{name: q}]", "must be an object, not an array. Put each under a key"),
        ("questions:\n", "The questions must be an object, not null"),
        ("q:\n  type: noul\n  instructions: Är ticket #5 late?", "Line 3: YAML ends the text at ' #'"),
        ("q:\r\n  instructions: Should it\r\n    go to #general?", "Line 2: YAML ends the text at ' #'"),
        ("q: {type: choice, criteria: {a: cards, refunds, b: bugs}}", "Line 1: .* ends the text at a comma"),
        ("q: {type: noul, instructions: Late, or lost}", "Line 1: .* ends the text at a comma"),
        ("q:\n  type: score\n  criteria:\n    - <5\n    - >5\n", "Line 5: YAML reads > as the start of a block"),
        ("q: Is it late?", "Question 'q' must be an object, not text"),
        ("type: noul\ninstructions: Late?", "one question with no key"),
        ("questions: {a: {type: noul}}\nb: {type: noul, instructions: B}", "'b' stands beside 'questions'"),
        ("q: {type: choice, criteria: 'a, b'}", "an object or an array of names, not text"),
        ("q: {type: choice, criteria: [[a]]}", "An option's name must be text, not an array"),
        ("q:\n  type: score\n  criteria:\n  - low\n  -\n", "not null"),
        ("q:\n  type: choice\n  criteria:\n  - a\n  -\n", "is empty"),
        ("q: {type: score, criteria: {0: low}}", "must be an array, not an object"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_fault_is_told_in_the_files_own_terms(read, content, words):
    with pytest.raises(ValueError, match=rf"q\.yaml.*{words}") as raised:
        read(content)
    assert not any(name in str(raised.value) for name in ("Frozen", "Unquoted", "dict", "Event"))


@pytest.mark.parametrize(
    "content",
    [
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)),
        "a0: &a0 {k: x}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 9}]}}\n" for n in range(30)),
        f"text: &text {'x' * 10**5}\nq: [{'*text,' * 10**4}]",
    ],
    ids=["lists", "merges", "text"],
)
def test_a_file_that_expands_hugely_is_refused_in_little_memory(read, content):
    read(YAML)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="once its aliases are expanded"):
            read(content)
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()


def test_aliases_cannot_nest_past_the_limit(read):
    chain = "".join(f"a{n + 1}: &a{n + 1} {'[' * 100}*a{n}{']' * 100}\n" for n in range(40))
    with pytest.raises(ValueError, match="nested more than 60"):
        read(f"a0: &a0 x\n{chain}questions: {{q: {{type: noul, instructions: *a40}}}}")


def test_a_list_of_names_and_the_type_boolean_are_read_everywhere():
    written = {
        "desk": {"type": "choice", "criteria": ["tills", "staff"]},
        "late": {"type": "boolean", "instructions": "?"},
    }
    expected = QuestionSet({"desk": Choice("", ["tills", "staff"]), "late": Noul("?")})
    assert questions_from_json(written) == questions_of(written) == DecisionRequest("s", written).questions == expected


@pytest.mark.slow
@pytest.mark.parametrize("library", ["typesafe_sdk", "langchain_typesafe"])
def test_the_question_objects_of_other_libraries(library):
    module = __import__(library)
    objects = {
        key: getattr(module, members["type"].title())(**members)
        for key, members in questions_to_json(QUESTIONS).items()
    }
    assert questions_of(objects) == QUESTIONS
    assert questions_of({"q": module.Noul(instructions="?", criteria={"true": "yes"})})["q"] == Noul("?", "yes")
    with pytest.raises(TypeError, match=rf"not {library}\.Noul"):
        QuestionSet(objects)
