"""Fuzzes one of our parsers with atheris: `python -m tests.fuzz TARGET [SECONDS]`, after `pip install atheris`.

A target is a module beside this one. Its `corpus()` gives valid inputs to start from, and its `check(data)` raises
only if the parser fails in a way that it does not promise. A finding is saved in the current folder.
"""

import importlib
import re
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["minos_bridge"]):
    target = importlib.import_module(f"tests.fuzz.{sys.argv[1]}")
    samples = list(target.corpus())
    for sample in samples:  # what is imported at first use is instrumented too
        target.check(sample)

# Parsing JSON happens in native code, which gives the fuzzer no coverage to steer by, so it is handed the tokens.
tokens = {b"null", b"true", b"[]", b"{}", b'""', b"-1", b"1e999", b"1e-999", b"9" * 400, b"NaN", b"\\ud800", b"[" * 150}
tokens.update(token for sample in samples for token in re.findall(rb'"[^"\\]{1,40}"', sample))

with tempfile.TemporaryDirectory() as folder:
    (inputs := Path(folder, "corpus")).mkdir()
    for number, sample in enumerate(samples):
        (inputs / str(number)).write_bytes(sample)
    lines = ['"' + "".join(f"\\x{byte:02x}" for byte in token[:64]) + '"' for token in sorted(tokens)]
    Path(folder, "tokens").write_text("\n".join(lines))
    seconds = sys.argv[2] if len(sys.argv) > 2 else "180"
    flags = [f"-max_total_time={seconds}", f"-dict={folder}/tokens", "-timeout=20", "-rss_limit_mb=2048"]
    atheris.Setup([sys.argv[0], *flags, str(inputs)], target.check)
    atheris.Fuzz()
