"""Runs `minos-bridge ask --input` against a loopback server whose answer shows which state it was given."""

import csv
import json
import os
import subprocess
import sys
import zlib

import pytest

from minos_bridge.cli import main
from tests.support.http_stub import HttpStub, reply, system_one_answers


def probability(state):
    return zlib.crc32(json.dumps(state).encode()) % 1000 / 1000


def answer(received):
    sent = received.json
    answers = system_one_answers(sent["questions"])
    for each in answers.values():
        if each["type"] == "noul":
            each["noul"] = probability(sent["state"])
    return reply({"model": "m-1", "answers": answers, "usage": {"input_tokens": 10, "output_tokens": 1, "cost": 0.001}})


class Job:
    """One job in the current folder. Later options win over the usual ones."""

    def __init__(self, stub, capsys):
        self.stub = stub
        self._capsys = capsys
        self._processes = []

    def arguments(self, *options, source="in.csv", out="out.csv", questions=("--noul", "urgent=Urgent?")):
        client = ["--provider", "systemone", "--base-url", self.stub.url, "--model", "m", "--max-retries", "0"]
        return ["ask", *client, *questions, "--input", source, "--out", out, *options]

    def start(self, *options, stderr=subprocess.PIPE, **files):
        command = [sys.executable, "-m", "minos_bridge", *self.arguments(*options, **files)]
        environment = {**os.environ, "TERM": "xterm", "COLUMNS": "40"}
        self._processes.append(subprocess.Popen(command, stderr=stderr, text=True, env=environment))
        return self._processes[-1]

    def run(self, *options, **files):
        """The exit status and standard error of a new process."""
        process = self.start(*options, **files)
        said = process.communicate(timeout=120)[1]
        return process.returncode, said

    def run_here(self, *options, **files):
        """The same without a new process, for tables of cases."""
        return self.run_arguments(self.arguments(*options, **files))

    def run_arguments(self, arguments):
        """The same for a whole command line."""
        return main(arguments), self._capsys.readouterr().err

    def asked(self):
        """The states that the server was sent since this was last called."""
        states = [each.json["state"] for each in self.stub.requests]
        self.stub.requests.clear()
        return states

    def stop(self):
        for process in self._processes:
            with process:
                process.kill()


@pytest.fixture(name="job")
def job_fixture(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with HttpStub(answer) as stub:
        job = Job(stub, capsys)
        yield job
        job.stop()


def read_table(path="out.csv", **dialect):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, **dialect))


def labelled(*cells):
    """The output row of an input row whose last cell is the state."""
    return [*cells, str(probability(cells[-1]) >= 0.5).lower(), str(probability(cells[-1])), "m-1", ""]
