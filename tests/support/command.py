"""Runs `minos-bridge` in the test's own process, in an empty folder and with no key or setting from outside."""

import io
import os
import sys
from types import SimpleNamespace

import pytest

from minos_bridge.cli import main


@pytest.fixture
def clean_environment(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.lower().startswith("minos__") or name.endswith(("_API_KEY", "_API_TOKEN", "_BASE_URL", "_COLOR")):
            monkeypatch.delenv(name)


@pytest.fixture
def command(capsys, monkeypatch, clean_environment):
    """`command(*arguments, stdin=b"")` gives `status`, `out` and `err`."""

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        status = main([*map(str, arguments)])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


def assert_one_line(result, status, words):
    """The command printed nothing but one line on standard error, with these words."""
    assert (result.status, result.out) == (status, ""), result
    assert result.err.startswith("minos-bridge: ") and result.err.count("\n") == 1, result.err
    assert words in result.err, result.err
