"""What every test runs under: no network beyond loopback and the model hub, and seeded property tests."""

import os
import signal
import socket
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# `tests/external` runs the product on third-party data that is not part of this repository.
DATA = os.environ.get("MINOS_BRIDGE_DATA")
collect_ignore = [] if DATA else ["external"]

# A shell starts a background job with Ctrl-C ignored, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    max_examples=int(os.environ.get("MINOS_BRIDGE_EXAMPLES", 100)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.data_too_large],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    return Path(DATA)


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    resolve = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        name = host.decode() if isinstance(host, bytes) else host or "localhost"
        if not (name in ("localhost", "::1") or name.startswith("127.") or name.endswith(("huggingface.co", ".hf.co"))):
            pytest.fail(f"A test tried to reach {name}.")
        return resolve(host, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", guarded)
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("MINOS_BRIDGE_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"No test may be skipped here. {report.longrepr[2]}"
    return report
