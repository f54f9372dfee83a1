# ruff: noqa: F811 (a fixture is imported, and then named as an argument)
"""The environment's proxy and certificates, and what a process sees of aiohttp."""

import asyncio
import contextlib
import hashlib
import os
import platform
import select
import socket
import ssl
import subprocess
import sys
import threading
from types import SimpleNamespace

import httpx2
import pytest
import trustme
import truststore
from cryptography import x509

from minos_bridge import connect
from minos_bridge.providers.network import is_loopback, proxy_for, ssl_context
from tests.support.http_stub import HttpStub, answer_system_one, reply
from tests.support.providers import KEY, plain_environment, stub  # noqa: F401 (fixtures)
from tests.support.wire_cases import QUESTIONS, REQUEST

AUTHORITY = trustme.CA()


@pytest.fixture
def tls_stub():
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    AUTHORITY.issue_cert("127.0.0.1", "decide.test").configure_cert(context)
    with HttpStub(ssl_context=context) as server:
        yield server


@pytest.fixture
def bundle(tmp_path):
    AUTHORITY.cert_pem.write_to_path(path := str(tmp_path / "ca.pem"))
    return path


@pytest.fixture
def hashed_folder(tmp_path):
    """The authority's certificate under the name that `openssl rehash` gives it."""
    subject = x509.load_pem_x509_certificate(AUTHORITY.cert_pem.bytes()).subject
    canonical = x509.Name(x509.NameAttribute(part.oid, part.value.lower()) for part in subject).public_bytes()[2:]
    (folder := tmp_path / "hashed").mkdir()
    AUTHORITY.cert_pem.write_to_path(folder / f"{hashlib.sha1(canonical).digest()[3::-1].hex()}.0")
    return str(folder)


async def call(url, **options):
    async with connect("systemone", base_url=url, max_retries=0, **options) as client:
        return await client.evaluate(REQUEST)


async def test_an_unknown_certificate_is_refused(tls_stub):
    error = await call(tls_stub.url)
    assert (error.kind, tls_stub.requests) == ("network", [])
    # macOS and Windows give the reason in their own words.
    assert "CERTIFICATE_VERIFY_FAILED" in error.message or sys.platform in ("darwin", "win32")


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
async def test_a_ca_bundle_comes_from_the_environment(tls_stub, bundle, monkeypatch, variable):
    monkeypatch.setenv(variable, bundle)
    assert (await call(tls_stub.url)).id == REQUEST.state
    monkeypatch.setenv(variable, bundle + ".missing")
    with pytest.raises(ValueError, match=f"CA bundle in {variable} cannot be read: No such file"):
        await call(tls_stub.url)


async def test_ssl_cert_dir_names_a_folder_or_a_list_of_them(tls_stub, hashed_folder, tmp_path, monkeypatch):
    empty, missing = str(tmp_path), str(tmp_path / "missing")
    for folders in [hashed_folder], [empty, hashed_folder], [missing, hashed_folder, ""]:
        monkeypatch.setenv("SSL_CERT_DIR", os.pathsep.join(folders))
        assert (await call(tls_stub.url)).id == REQUEST.state
    monkeypatch.setenv("SSL_CERT_DIR", os.pathsep.join([empty, missing]))
    assert "CERTIFICATE_VERIFY_FAILED" in (await call(tls_stub.url)).message
    monkeypatch.setenv("SSL_CERT_DIR", missing)
    with pytest.raises(ValueError, match="CA bundle in SSL_CERT_DIR cannot be read: No such file"):
        await call(tls_stub.url)


@pytest.mark.parametrize("size", [1, 2**21])
def test_a_tls_connection_that_closed_between_calls_fails_no_call(tls_stub, bundle, monkeypatch, size):
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    with connect("systemone", base_url=tls_stub.url, max_retries=1) as client:
        for _ in range(3):
            client.ask_sync("x" * size, QUESTIONS)
            with contextlib.suppress(OSError):
                socket.socket.shutdown(tls_stub.requests[-1].socket, socket.SHUT_RDWR)
    assert len(tls_stub.requests) == 3


@pytest.mark.parametrize(("variable", "keeps_system"), [("SSL_CERT_FILE", False), ("REQUESTS_CA_BUNDLE", True)])
@pytest.mark.skipif(sys.platform in ("darwin", "win32"), reason="The system's store cannot be counted there.")
def test_only_the_variable_that_the_sdks_read_replaces_the_systems_roots(bundle, monkeypatch, variable, keeps_system):
    system_roots = len(ssl_context().get_ca_certs())
    monkeypatch.setenv(variable, bundle)
    assert (system_roots > 50, len(ssl_context().get_ca_certs())) == (True, 1 + keeps_system * system_roots)


@pytest.mark.parametrize("platform", ["darwin", "win32"])
async def test_macos_and_windows_use_the_systems_store(tls_stub, bundle, monkeypatch, platform):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", bundle)
    monkeypatch.setattr("minos_bridge.providers.network.sys", SimpleNamespace(platform=platform))
    assert isinstance(ssl_context(), truststore.SSLContext)
    assert (await call(tls_stub.url)).id == REQUEST.state


async def test_https_is_tunnelled_and_the_proxy_never_sees_the_key(stub, tls_stub, bundle, monkeypatch):
    def tunnel(received):
        with socket.create_connection(("127.0.0.1", tls_stub.port)) as server:
            received.socket.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {server: received.socket, received.socket: server}
            while data := (ready := select.select([*other], [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    stub.script(tunnel, reply(b"", 407))
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter2@127.0.0.1:{stub.port}")
    assert (await call("https://decide.test", api_key=KEY)).id == REQUEST.state
    asked = stub.requests[0]
    assert (asked.method, asked.path) == ("CONNECT", "decide.test:443")
    assert (asked.headers["proxy-authorization"], KEY in str(asked.headers)) == ("Basic bWU6aHVudGVyMg==", False)
    assert "proxy-authorization" not in tls_stub.requests[0].headers
    assert (await call("https://decide.test")).message.endswith(": the proxy answered HTTP 407.")


async def test_plain_http_goes_through_the_proxy(stub, monkeypatch):
    monkeypatch.setenv("http_proxy", f"127.0.0.1:{stub.port}")
    await call("http://decide.test")
    assert stub.requests[0].path == "http://decide.test/v1/systemone"


def test_which_hosts_go_round_the_proxy(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "http://127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", ".inside.test, one.test:8443")
    direct = ["https://a.inside.test/v1", "https://one.test:8443/v1", "http://localhost:8000", "http://[::1]:8000"]
    assert [*map(proxy_for, direct)] == [None] * 4
    assert proxy_for("https://one.test/v1") == "http://127.0.0.1:9"
    monkeypatch.setenv("ALL_PROXY", "socks5://me:hunter2@127.0.0.1:9")
    with pytest.raises(ValueError, match="For SOCKS, pass an httpx http_client"):
        proxy_for("https://one.test/v1")


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("10.0.0.0/8", "http://10.2.3.4:8000", "http://11.2.3.4:8000"),
        ("a.test, 192.168.1.7/24", "https://192.168.1.200", "https://192.168.2.200"),
        ("fd00::/8", "http://[fd12::1]:8000", "http://[fe12::1]:8000"),
        ("fd12::1", "http://[fd12::1]:8000", "http://[fd12::2]:8000"),
        ("[fd12::1]:8000", "http://[fd12::1]:8000", "http://[fd12::1]:8001"),
        ("*.Corp.test", "https://llm.eu.corp.test", "https://llm.notcorp.test"),
        ("*.corp.test:8443", "https://llm.corp.test:8443", "https://llm.corp.test"),
        ("corp.test", "https://llm.corp.test", "https://notcorp.test"),
        ("http://llm.test", "http://llm.test", "https://llm.test"),
        ("a.test,*", "https://any.test", None),
    ],
)
def test_no_proxy_is_read_as_the_sdks_read_it(monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("ALL_PROXY", "http://127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    with httpx2.Client(verify=False) as theirs:  # only asked which way it would go; nothing is sent
        for url in filter(None, (direct, proxied)):
            goes_direct = theirs._transport_for_url(httpx2.URL(url)) is theirs._transport
            assert (proxy_for(url) is None, goes_direct) == (url == direct,) * 2


def test_loopback_is_known_in_every_spelling():
    assert all(map(is_loopback, ["LocalHost", "127.8.0.1", "::1", "::ffff:127.0.0.1"]))
    assert not any(map(is_loopback, ["localhost.test", "127.0.0.1.test", "::ffff:10.0.0.1", ""]))


@pytest.mark.slow
async def test_calls_in_flight_are_not_capped(stub):
    together = threading.Barrier(130)
    stub.default = lambda received: (together.wait(30), answer_system_one(received))[1]
    async with connect("systemone", base_url=stub.url, max_retries=0) as client:
        responses = await asyncio.gather(*(client.ask(str(each), QUESTIONS) for each in range(130)))
    assert [response.id for response in responses] == [*map(str, range(130))]


@pytest.mark.slow
def test_a_script_imports_late_and_may_leave_its_client_open(stub):
    script = f"""
import asyncio, sys
from minos_bridge import connect
from minos_bridge.minos import Noul
client = connect("systemone", base_url={stub.url!r})
assert not {{"aiohttp", "httpx", "pydantic"}} & sys.modules.keys()
print(client.ask_sync("a", {{"q": Noul("?")}}).id, asyncio.run(client.ask("b", {{"q": Noul("?")}})).id)
"""
    done = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("a b\n", "")


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="This is about glibc's allocator.")
def test_a_call_maps_no_new_memory(stub):
    script = f"""
import resource
from minos_bridge import connect
from minos_bridge.minos import Noul
def page_faults_after(calls):
    for _ in range(calls):
        client.ask_sync("a", {{"q": Noul("?")}})
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
with connect("systemone", base_url={stub.url!r}) as client:
    print(-page_faults_after(50) + page_faults_after(200))
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 100
