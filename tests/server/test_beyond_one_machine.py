"""Replicas on one Valkey."""

import json
from contextlib import ExitStack

import pytest

from minos_bridge import connect
from minos_bridge.minos import Noul
from minos_bridge.server import create_app
from minos_bridge.testing import ScriptedClient
from tests.support.gateway import serve_command, serving
from tests.support.valkey import running_valkey

QUESTIONS = {"q": Noul("Urgent?")}


def write_config(folder, url, cache):
    provider = {"Provider": "systemone", "BaseAddress": url, "Model": "default"}
    settings = {
        "Active": "Main",
        "Providers": {"Far": provider},
        "Pipelines": {"Main": {"Client": "Far", "Cache": cache}},
    }
    (path := folder / "minos.json").write_text(json.dumps({"Minos": settings}))
    return path


@pytest.mark.slow
def test_replicas_share_answers_and_outlive_each_other_and_the_cache(tmp_path):
    provider = ScriptedClient({"q": 1 / 3})
    with ExitStack() as stack, ExitStack() as valkey:
        url = stack.enter_context(serving(create_app(provider)))
        config = write_config(tmp_path, url, {"RedisUrl": valkey.enter_context(running_valkey()), "RedisTimeout": "5s"})
        replicas = [stack.enter_context(serve_command("--config", config)) for _ in range(2)]
        first, second = (
            stack.enter_context(connect("systemone", base_url=each.url, model="Main", max_retries=0))
            for each in replicas
        )

        fresh, hit = first.ask_sync("One.", QUESTIONS), second.ask_sync("One.", QUESTIONS)
        assert (fresh.is_cached, hit.is_cached, hit.answers, len(provider.requests)) == (False, True, fresh.answers, 1)

        first.ask_sync("Two.", QUESTIONS)
        replicas[0].kill()
        replicas[0].wait()
        assert second.ask_sync("Two.", QUESTIONS).is_cached
        assert not second.ask_sync("Three.", QUESTIONS).is_cached

        valkey.close()
        for state in ("One.", *map(str, range(20))):
            assert second.ask_sync(state, QUESTIONS).answers == fresh.answers
