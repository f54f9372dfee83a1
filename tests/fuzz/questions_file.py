"""The file of `--questions`: refused with its name, or read as questions that can be written and read again."""

import tempfile
from pathlib import Path

from minos_bridge.cli.questions import read_questions
from minos_bridge.minos.json_form import questions_to_bytes


def corpus():
    example = (Path(__file__).parents[2] / "examples" / "questions.json").read_bytes()
    yield example
    yield b'// Mine\r\n{"questions": ' + example + b",}"
    yield '{"Q": {"Type": " Noul", /* é */ "Criteria": {"True": {"a": [1.5]}, "false": null}}}'.encode("utf-16")
    yield b'{"questions": {"type": "score", "criteria": [{"description": "a", "examples": ["b"], "not_for": []}, "c"]}}'


def check(data):
    with tempfile.NamedTemporaryFile() as file:
        path = Path(file.name)
        path.write_bytes(data)
        try:
            questions = read_questions(file.name)
        except ValueError as error:
            assert str(error).startswith(file.name)
            return
        path.write_bytes(questions_to_bytes(questions))
        assert read_questions(file.name) == questions
