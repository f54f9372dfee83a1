"""A questions file, JSON or YAML: refused with its name, or read as questions that can be written and read again."""

import tempfile
from pathlib import Path

from minos_bridge.minos import read_questions
from minos_bridge.minos.json_form import questions_to_bytes


def corpus():
    example = (Path(__file__).parents[2] / "examples" / "questions.json").read_bytes()
    yield example
    yield b'// Mine\r\n{"questions": ' + example + b",}"
    yield '{"Q": {"Type": " Noul", /* é */ "Criteria": {"True": {"a": [1.5]}, "false": null}}}'.encode("utf-16")
    yield b'{"questions": {"type": "score", "criteria": [{"description": "a", "examples": ["b"], "not_for": []}, "c"]}}'
    yield b"a: &x {type: boolean, criteria: {yes: 1.0, 'false': ~}}\nb:\n  <<: [*x]\n  instructions: |\n    Late?\n"
    yield b"---\nquestions:\n  c: {type: choice, instructions: {n: [1e3, !!str 2]}, criteria: [no, 010: a, b]}\n...\n"


def check(data):
    with tempfile.TemporaryDirectory() as folder:
        for path in (Path(folder, "q.json"), Path(folder, "q.yaml")):
            path.write_bytes(data)
            try:
                questions = read_questions(path)
            except ValueError as error:
                assert str(error).startswith(str(path))
                continue
            (again := Path(folder, "again.json")).write_bytes(b'{"questions": %b}' % questions_to_bytes(questions))
            assert read_questions(again) == questions
