import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from minos_bridge.minos import DecisionError
from minos_bridge.server import create_app
from minos_bridge.testing import ScriptedClient
from tests.support.gateway import serving

EXAMPLE = Path(__file__).parents[2] / "examples" / "dask_batch.py"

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


@pytest.mark.slow
def test_the_dask_example_labels_each_partition_and_keeps_the_order(tmp_path):
    def decide(request):
        return DecisionError("refused", "No.") if request.state == "7" else {"refund": int(request.state) / 1000}

    (tmp_path / "sitecustomize.py").write_text(ONLY_LOOPBACK)
    (tmp_path / "in.csv").write_text("\n".join(["text", *map(str, range(1000))]))
    with serving(create_app(provider := ScriptedClient(decide))) as url:
        far = {"Provider": "systemone", "BaseAddress": url, "Model": "default"}
        (tmp_path / "minos.json").write_text(json.dumps({"Minos": {"Active": "Far", "Providers": {"Far": far}}}))
        options = [tmp_path / "in.csv", "--config", tmp_path / "minos.json", "--chunk-size", "50"]
        env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(EXAMPLE.parents[1])])}
        ran = subprocess.run([sys.executable, EXAMPLE, *options], env=env, capture_output=True, text=True)
    assert "1000 rows, 1 failed." in ran.stderr and "NOT LOOPBACK" not in ran.stderr, ran.stderr
    assert (ran.returncode, len(provider.requests)) == (1, 1000)
    lines = [*map(json.loads, ran.stdout.splitlines())]
    assert [line["refund.probability"] for line in lines] == [None if n == 7 else n / 1000 for n in range(1000)]
    assert (lines[7]["text"], lines[7]["error"]) == ("7", "Refused: No.")
    assert lines[0]["team.probabilities"] == {"billing": 0.5, "technical": 0.5}
