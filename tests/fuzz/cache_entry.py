"""Any bytes as a cache entry, with a right checksum and without: a `ValueError`, or a response that stores alike."""

import json
from pathlib import Path

from minos_bridge.minos.json_form import questions_from_json
from minos_bridge.stages.caching import entry

FOLDER = Path(__file__).parents[1] / "fixtures/stored"
QUESTIONS = questions_from_json(json.loads((FOLDER / "decision-log-1.jsonl").read_bytes().splitlines()[0])["questions"])
KEY = b"key"


def corpus():
    return [json.loads((FOLDER / "cache-1.json").read_bytes())["entry"].partition("\n")[2].encode()]


def check(data):
    for stored in (data, entry._digest(KEY + data) + b"\n" + data):
        try:
            response, _ = entry.decode(KEY, stored, QUESTIONS)
        except ValueError:
            continue
        assert stored is not data
        again = entry.encode(KEY, response, 1.0)
        assert entry.encode(KEY, *entry.decode(KEY, again, QUESTIONS)) == again
        hit = entry.Entry(response, 0.0).response(QUESTIONS)
        assert entry.encode(KEY, hit.replace(is_cached=response.is_cached), 1.0) == again
