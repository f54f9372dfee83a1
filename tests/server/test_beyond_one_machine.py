"""Replicas on one Valkey, and a batch on Dask."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from minos_bridge import connect
from minos_bridge.minos import DecisionError, Noul
from minos_bridge.server import create_app
from minos_bridge.testing import ScriptedClient
from tests.support.gateway import serve_command, serving
from tests.support.valkey import running_valkey

QUESTIONS = {"q": Noul("Urgent?")}

# Loaded by every process of the cluster. The hook runs before the system call, and so prevents it.
ONLY_LOOPBACK = """
import sys
def hook(event, args):
    if event in ("socket.bind", "socket.connect") and isinstance(args[1], tuple):
        if args[1][0] not in ("127.0.0.1", "::1"):
            print("NOT LOOPBACK", args[1], file=sys.stderr)
            raise OSError("Only loopback.")
sys.addaudithook(hook)
"""


def write_config(folder, url, cache):
    provider = {"Provider": "systemone", "BaseAddress": url, "Model": "default"}
    settings = {
        "Active": "Main",
        "Providers": {"Far": provider},
        "Pipelines": {"Main": {"Client": "Far", "Cache": cache}},
    }
    (path := folder / "minos.json").write_text(json.dumps({"Minos": settings}))
    return path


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


def test_the_dask_example_labels_a_batch_in_order_on_two_workers(tmp_path):
    def decide(request):
        return DecisionError("refused", "No.") if request.state == "7" else {"refund": int(request.state) / 1000}

    (tmp_path / "sitecustomize.py").write_text(ONLY_LOOPBACK)
    (tmp_path / "in.csv").write_text("\n".join(["text", *map(str, range(1000))]))
    with serving(create_app(provider := ScriptedClient(decide))) as url:
        example = Path(__file__).parents[2] / "examples" / "dask_batch.py"
        options = ["--config", write_config(tmp_path, url, False), "--chunk-size", "50"]
        env = os.environ | {"PYTHONPATH": str(tmp_path)}
        ran = subprocess.run(
            [sys.executable, example, tmp_path / "in.csv", *options], env=env, capture_output=True, text=True
        )
    assert "1000 rows, 1 failed, on 2 worker(s)." in ran.stderr and "NOT LOOPBACK" not in ran.stderr
    assert (ran.returncode, len(provider.requests)) == (1, 1000)
    lines = [*map(json.loads, ran.stdout.splitlines())]
    assert [each.get("refund") for each in lines] == [None if n == 7 else n / 1000 for n in range(1000)]
    assert lines[7] == {"row": {"text": "7"}, "error": "Refused: No."}
