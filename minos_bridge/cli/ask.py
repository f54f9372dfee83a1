"""Ask a decision model questions about one state, and print the answers with their probabilities."""

import argparse
import sys
from pathlib import Path
from typing import BinaryIO

from .._core.jsons import EncodedJson
from ..minos import DecisionError, DecisionImage, DecisionRequest
from ..minos.content import IMAGE_FORMATS
from .display import show
from .options import add_client_options, add_table_options, build_client, has_table_options
from .questions import add_question_options, build_questions

MAX_INPUT_BYTES = 64 * 2**20
"""The most that `ask` reads from standard input or from an image file."""

# Not `mimetypes`: on Windows it follows the registry, where a program may have made .jpg `image/pjpeg`.
_IMAGE_TYPES = IMAGE_FORMATS | dict.fromkeys(("jpe", "jfif"), "image/jpeg")

EXAMPLES = """\
  minos-bridge ask --provider local --as upstream --questions examples/questions.json < examples/ticket.txt
  minos-bridge ask --provider typesafe --noul "urgent=Is this urgent?" "The site is down."
  minos-bridge ask --provider openai --choice "Which team?" "billing=refunds,technical" --json "I was charged twice."
  minos-bridge ask --config minos.json --score "How upset is the writer?" calm,annoyed,furious < examples/ticket.txt
  minos-bridge ask --provider local --questions examples/questions.json --input examples/tickets.csv --out labels.csv
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument("state", nargs="?", help="the text to decide on (default: standard input)")
    parser.add_argument("--json-state", action="store_true", help="the state is a JSON object or array, not text")
    parser.add_argument("--image", metavar="FILE", action="append", default=[], help="an image to send with the state")
    add_question_options(parser)
    add_client_options(parser)
    parser.add_argument(
        "--out", metavar="FILE", help="with --input: a .csv, .tsv, .jsonl, .json, .parquet or .xlsx file"
    )
    add_table_options(parser)
    group = parser.add_argument_group("output")
    group.add_argument("--json", action="store_true", help="print JSON, not a table")
    group.add_argument(
        "--as",
        dest="api",
        choices=("minos", "upstream"),
        default="minos",
        help="'upstream' asks through OverMinos and shows the upstream response with its minos. keys",
    )


def run(args: argparse.Namespace) -> int:
    """Ask, and print the response."""
    if args.out is not None or has_table_options(args):
        from . import bulk

        return bulk.run(args)
    questions = build_questions(args)
    with build_client(args) as client:
        request = DecisionRequest(_state(args), questions, images=[_image(path) for path in args.image])
        if args.api == "upstream":
            from .upstream_view import ask_and_show

            ask_and_show(client, request, as_json=args.json)
            return 0
        result = client.evaluate_sync(request)
        if isinstance(result, DecisionError):
            raise result
        show(result, client, as_json=args.json)
    return 0


def _state(args: argparse.Namespace) -> str | EncodedJson:
    state: str = _standard_input(args.state == "-") if args.state in (None, "-") else args.state
    if not args.json_state:
        return state
    try:
        encoded = EncodedJson.parse(state.encode())
    except ValueError as error:
        raise ValueError(f"The state is not JSON: {error}") from None
    if not encoded.is_content:
        raise ValueError("A JSON state must be an object, an array or a string.")
    return encoded


def _standard_input(asked_for: bool) -> str:
    piped = sys.stdin is not None and (asked_for or not sys.stdin.isatty())
    try:
        state = _bounded(sys.stdin.buffer, "Standard input").decode("utf-8-sig") if piped else ""
    except UnicodeDecodeError as error:
        raise ValueError(f"Standard input is not UTF-8 text (at byte {error.start}).") from None
    if not state.strip():
        raise ValueError("There is no state. Give the text as an argument or on standard input.")
    return state


def _image(path: str) -> DecisionImage:
    with open(path, "rb") as file:
        data = _bounded(file, path)
    try:
        return DecisionImage(_IMAGE_TYPES.get(Path(path).suffix[1:].lower(), ""), data)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _bounded(stream: BinaryIO, name: str) -> bytes:
    data = stream.read(MAX_INPUT_BYTES + 1)
    if len(data) > MAX_INPUT_BYTES:
        raise ValueError(f"{name} is larger than {MAX_INPUT_BYTES // 2**20} MiB.")
    return data
