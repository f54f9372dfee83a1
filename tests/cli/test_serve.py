"""`minos-bridge serve`, as a process of its own."""

import asyncio
import gzip
import json
import os
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import httpx
import openai
import pytest
import typesafe_sdk as ts

from minos_bridge import connect
from minos_bridge.cli import main, serve
from minos_bridge.conformance import Outcome, Target, run_conformance_sync
from minos_bridge.providers.local.names import SMALL_MODEL
from minos_bridge.server import create_app, running
from minos_bridge.server.access import key_hash
from minos_bridge.server.bodies import MAX_BODY_BYTES
from minos_bridge.server.running import calls_that_fit
from minos_bridge.testing import ScriptedClient
from minos_bridge.wires.served.raw import MAX_VALUES
from tests.support.gateway import (
    NOUL,
    PNG,
    Held,
    body,
    connection,
    eventually,
    head,
    serve_command,
    serving,
    status,
    write_settings,
)

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and resource limits")

KEY = "gateway-key"
TICKET = "I was charged twice this month. Please send my money back."
TEAMS = {"technical": "bugs and outages", "billing": "payments and refunds"}


def far(url):
    return "--provider", "systemone", "--base-url", url, "--model", "default"


def refuses_connections(url):
    try:
        connection(url).close()
    except ConnectionError:
        return True
    return False


@pytest.fixture
def never_binds(monkeypatch, tmp_path):
    """The hosts that the command went on to listen on. Nothing is bound."""
    hosts = []

    def listen(host, port):
        hosts.append(host)
        raise OSError("Stopped before binding.")

    monkeypatch.setattr(running, "listen", listen)
    monkeypatch.delenv("MINOS_GATEWAY_KEYS", raising=False)
    monkeypatch.chdir(tmp_path)
    return hosts


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "example.test", "localhost.example.test"])
def test_another_address_needs_keys(host, never_binds, monkeypatch, capsys):
    command = ["serve", "--host", host, *far("http://127.0.0.1:1")]
    assert (main(command), never_binds) == (2, [])
    assert "MINOS_GATEWAY_KEYS" in capsys.readouterr().err
    monkeypatch.setenv("MINOS_GATEWAY_KEYS", " , ")
    assert (main(command), never_binds) == (2, [])
    monkeypatch.setenv("MINOS_GATEWAY_KEYS", "one")
    assert (main(command), never_binds) == (1, [host])


def test_named_callers_open_another_address_and_the_owners_key_does_not(never_binds, tmp_path):
    command, key = ["serve", "--host", "192.0.2.1"], {"KeyHash": key_hash(KEY)}
    write_settings(tmp_path, "http://127.0.0.1:1", Owner=key, Callers={})
    assert (main(command), never_binds) == (2, [])
    write_settings(tmp_path, "http://127.0.0.1:1", Callers={"ann": key})
    assert (main(command), never_binds) == (1, ["192.0.2.1"])


@pytest.mark.parametrize("limit", [{"RateLimiting": {"PerSecond": 5}}, {"SpendLimit": {"MaxCalls": 5}}], ids=str)
@pytest.mark.parametrize("whose", ["caller 'ann'", "pipeline 'main'"])
def test_workers_never_multiply_a_limit(limit, whose, never_binds, tmp_path, capsys):
    own, stages = (limit, {}) if "caller" in whose else ({}, limit)
    write_settings(tmp_path, "http://127.0.0.1:1", stages, Callers={"ann": {"KeyHash": key_hash(KEY), **own}})
    assert (main(["serve", "--workers", "2"]), never_binds) == (2, [])
    assert whose in (message := capsys.readouterr().err) and "RedisUrl" in message
    assert (main(["serve"]), never_binds) == (1, ["127.0.0.1"])


@pytest.mark.slow
def test_the_files_aliases_and_members_are_added_to_the_command_lines(tmp_path):
    with serving(create_app(provider := ScriptedClient(), models=["dear"])) as url:
        config = write_settings(tmp_path, url, Aliases={"old": "MAIN"}, Models=["dear"], PassMembers=["route"])
        options = "--config", config, "--alias", "older=dear"
        with (
            serve_command(*options, env={"MINOS_GATEWAY_OWNER_KEY": KEY}) as gateway,
            httpx.Client(base_url=gateway.url) as caller,
        ):
            assert [
                caller.post("/v1/systemone", content=body(model=name)).status_code for name in ("old", "older")
            ] == [200] * 2
            # Passed on, so it is the gateway behind that refuses it, as one that its own owner has not listed.
            assert (
                caller.post("/v1/systemone", content=body(route="fallback")).json()["minos"]["error"]["statusCode"]
                == 400
            )
            assert [caller.get("/metrics", headers={"x-api-key": key}).status_code for key in ("no", KEY)] == [401, 200]
    assert [request.model for request in provider.requests] == [None, "dear"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_keys_file_is_read_as_any_shell_writes_it(encoding, tmp_path):
    (path := tmp_path / "keys").write_text("# Zoë\r\nher-key\r\n", encoding)
    assert serve._keys_in_file(path) == ["her-key"]


def test_a_pipeline_that_lacks_a_file_is_left_out(never_binds, tmp_path, capsys):
    pipelines = {"dear": {"Client": "far", "SpendLimit": {"MaxCost": 1, "Prices": "none.json"}}}
    providers = {"far": {"Provider": "systemone", "BaseAddress": "http://127.0.0.1:1"}}
    settings = {"Active": "far", "Providers": providers, "Pipelines": pipelines}
    (tmp_path / "minos.json").write_text(json.dumps({"Minos": settings}))
    main(["serve"])
    assert never_binds == ["127.0.0.1"] and "'dear' is not served" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(("logs", "failures"), [(False, 0), (True, 5)])
def test_a_provider_that_fallback_covers_for_is_in_the_log(logs, failures, tmp_path):
    with serving(create_app(ScriptedClient())) as url:
        good = {"Provider": "systemone", "BaseAddress": url}
        pipeline = {"Client": "bad", "Fallback": {"Steps": ["good"]}, "Logging": logs}
        providers = {"good": good, "bad": {**good, "Model": "retired"}}
        settings = {"Active": "main", "Providers": providers, "Pipelines": {"main": pipeline}}
        (tmp_path / "minos.json").write_text(json.dumps({"Minos": settings}))
        with serve_command("--config", tmp_path / "minos.json") as gateway:
            assert all(httpx.post(gateway.url + "/v1/systemone", content=body()).is_success for _ in range(5))
            assert "ClientDown step='bad' error_kind='Http'" in gateway.output()
            assert gateway.output().count("FallbackStepFailed") == failures


def test_it_listens_on_loopback_by_default(never_binds):
    main(["serve", *far("http://127.0.0.1:1")])
    assert never_binds == ["127.0.0.1"]


@pytest.mark.parametrize(
    "wrong",
    [
        "--port 70000",
        "--workers 0",
        "--max-in-flight 0",
        "--read-timeout nan",
        "--keys-file no",
        "--pipeline no",
        "--alias a",
        "--alias a=unserved",
        "--alias a=default --alias a=jev-latest",
        "--pass-member state",
    ],
)
def test_a_wrong_option_is_one_line(wrong, never_binds, capsys):
    assert (main(["serve", *wrong.split(), *far("http://127.0.0.1:1")]), never_binds) == (2, [])
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize("version", ["0.5.8", "0.57.0", "0.59.0", "0.580.0"])
def test_an_untested_uvicorn_is_refused_with_the_versions_that_work(version, never_binds, monkeypatch, capsys):
    monkeypatch.setattr("uvicorn.__version__", version)
    assert main(["serve", *far("http://127.0.0.1:1")]) != 0 and never_binds == []
    assert "uvicorn==0.58.*" in capsys.readouterr().err


def test_a_port_in_use_is_one_line(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "--port", str(taken.getsockname()[1]), *far("http://127.0.0.1:1")]) == 1
    reason = capsys.readouterr().err.partition("Cannot listen on 127.0.0.1 port ")[2]
    assert reason.count("\n") == 1 and "Unknown error" not in reason and "attempting" not in reason
    assert "already in use" in reason or sys.platform == "win32"  # whose words are in the user's language


@pytest.mark.slow
def test_pipelines_by_name_and_keys_that_go_no_further(tmp_path):
    seen, answers = [], create_app(ScriptedClient({"q": 0.25}), pipelines={"big": ScriptedClient({"q": 0.75})})

    async def provider(scope, receive, send):
        seen.extend(scope.get("headers", ()))
        await answers(scope, receive, send)

    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfcallers-key\r\n\r\n# a comment\r\n")
    with serving(provider) as url:
        common = {"Provider": "systemone", "BaseAddress": url, "ApiKey": "owners-key"}
        providers = {
            "Small": {**common, "Model": "default"},
            "Big": {**common, "Model": "big"},
            "NoKey": {"Provider": "cloudflare", "BaseAddress": url},
        }
        pipelines = {"careful": {"Client": "Big"}, "broken": {"Client": "NoKey"}}
        settings = {"Minos": {"Active": "Small", "Providers": providers, "Pipelines": pipelines}}
        (tmp_path / "minos.json").write_text(json.dumps(settings))
        options = "--config", tmp_path / "minos.json", "--keys-file", tmp_path / "keys"
        with serve_command(*options, env={"CLOUDFLARE_API_TOKEN": ""}) as gateway:

            def ask(model, key="callers-key"):
                headers = {"authorization": f"Bearer {key}"}
                reply = httpx.post(gateway.url + "/v1/systemone", content=body(model=model), headers=headers)
                return reply.json()["answers"]["q"]["noul"] if reply.is_success else reply.status_code

            assert [*map(ask, ("jev-latest", "careful", "broken", "big"))] == [0.25, 0.75, 404, 404]
            assert ask("careful", "owners-key") == 401
            assert "'broken' is not served" in gateway.output() and "-key" not in gateway.output()
    assert (b"authorization", b"Bearer owners-key") in seen and "callers-key" not in str(seen)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.slow
@posix_only
def test_sigterm_drains(workers):
    release = threading.Event()

    async def held(request):
        await asyncio.to_thread(release.wait, 120)
        return {"q": 0.75}

    with (
        serving(create_app(provider := ScriptedClient(held))) as url,
        serve_command(*far(url), "--workers", workers) as gateway,
        ThreadPoolExecutor() as threads,
    ):
        try:
            call = threads.submit(httpx.post, gateway.url + "/v1/systemone", content=body(), timeout=120)
            eventually(lambda: provider.requests)
            gateway.terminate()
            eventually(lambda: refuses_connections(gateway.url))
        finally:
            release.set()
        assert call.result().json()["answers"]["q"]["noul"] == 0.75
        assert gateway.wait(60) == 0 and "Traceback" not in gateway.output()


@pytest.mark.slow
@posix_only
def test_bad_requests_get_a_4xx_under_a_memory_cap():
    room = MAX_BODY_BYTES - 200

    def state(text):
        return body("X").replace(b'"X"', text)

    cases = [
        (b"\x00\xff" * 1000, {}, 400),
        (b" " * (MAX_BODY_BYTES + 1), {}, 413),
        (gzip.compress(b" " * (16 << 20)) * 100, {"content-encoding": "gzip"}, 413),
        (state(b"[" * room), {}, 413),
        (state(b"[" * 500_000), {}, 400),
        (state(b"[%b0]" % (b"[]," * (room // 3))), {}, 413),
        (state(b"[%b0]" % (b'"",' * (room // 3))), {}, 413),
        (state(b"[%b0]" % (b'"ab",' * (2 * MAX_VALUES - 100))), {}, 413),
        (state(b"[%bNaN]" % (b"{}," * (MAX_VALUES // 2 - 100))), {}, 400),
        (state(b"9" * room), {}, 400),
        (b'{"' + b"\\\\" * (room // 2), {}, 400),
        (b"--b\r\n" + b"a" * room, {"content-type": "multipart/form-data; boundary=b"}, 400),
        (b"--b\r\n\r\n\r\n" * (room // 9), {"content-type": "multipart/form-data; boundary=b"}, 400),
    ]
    cap = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (512 << 20,) * 2)"
    with (
        serving(create_app(ScriptedClient())) as url,
        serve_command(*far(url), "--read-timeout", 2, prelude=cap) as gateway,
        httpx.Client(base_url=gateway.url, timeout=60) as client,
        connection(gateway.url) as silent,
        connection(gateway.url) as stalled,
    ):
        stalled.sendall(head(100) + b"{")
        got = [client.post("/v1/systemone", content=data, headers=headers).status_code for data, headers, _ in cases]
        assert got == [expected for *_, expected in cases]
        assert status(silent) == status(stalled) == 408
        assert client.post("/v1/systemone", content=body("x" * room)).status_code == 200
        assert "Traceback" not in gateway.output()


@pytest.mark.slow
@posix_only
def test_workers_finish_their_calls_and_end_when_their_supervisor_is_killed():
    with (
        serving(create_app(provider := Held())) as url,
        serve_command(*far(url), "--workers", 2) as gateway,
        ThreadPoolExecutor() as threads,
    ):
        try:
            call = threads.submit(httpx.post, gateway.url + "/v1/systemone", content=body(), timeout=120)
            eventually(lambda: provider.requests)
            os.kill(gateway.pid, signal.SIGKILL)
            eventually(lambda: refuses_connections(gateway.url))
        finally:
            provider.release.set()
        assert call.result().status_code == 200


@pytest.mark.slow
def test_a_caller_that_hangs_up_cancels_the_providers_request():
    with serving(create_app(provider := Held())) as url, serve_command(*far(url)) as gateway:
        with connection(gateway.url) as opened:
            opened.sendall(head(len(body())) + body())
            eventually(lambda: provider.requests)
        eventually(lambda: provider.cancelled)
    assert len(provider.requests) == 1


@pytest.mark.slow
@posix_only
@pytest.mark.parametrize(("hard", "answered"), [(4096, 300), (256, 40)])
async def test_callers_get_an_answer_or_a_429_whatever_the_limit_on_open_files(hard, answered):
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, {hard}))"
    with serving(create_app(provider := Held())) as url, serve_command(*far(url), prelude=limit) as gateway:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

            async def ask():
                async with session.post(gateway.url + "/v1/systemone", data=body()) as reply:
                    return reply.status

            calls = [asyncio.create_task(ask()) for _ in range(300)]
            try:
                while len(provider.requests) + sum(call.done() for call in calls) < len(calls):
                    await asyncio.sleep(0.02)
            finally:
                provider.release.set()
            statuses = await asyncio.gather(*calls)
            assert await ask() == 200
        assert sorted(statuses) == [200] * answered + [429] * (300 - answered)
        assert "open files (ulimit" in gateway.output() and "Traceback" not in gateway.output()


@pytest.mark.parametrize(("chat", "calls"), [(True, 100), ({"concurrency": 4}, 800)])
def test_a_chat_model_is_allowed_a_connection_for_each_of_a_requests_calls(chat, calls):
    with connect("chat", base_url="http://127.0.0.1:9", model="any", chat=chat) as client:
        assert calls_that_fit(3200, [client]) == calls


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_while_the_log_cannot_be_written_no_call_is_paid_for_and_health_fails(tmp_path):
    import resource

    with serving(create_app(provider := ScriptedClient())) as url:
        providers = {"a": {"Provider": "systemone", "BaseAddress": url}}
        pipelines = {"main": {"Client": "a", "Recording": {"Path": str(tmp_path / "private-folder.jsonl")}}}
        settings = {"Minos": {"Active": "main", "Providers": providers, "Pipelines": pipelines}}
        (tmp_path / "minos.json").write_text(json.dumps(settings))
        with (
            serve_command("--config", tmp_path / "minos.json") as gateway,
            httpx.Client(base_url=gateway.url) as caller,
        ):
            resource.prlimit(gateway.pid, resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
            refusal = eventually(lambda: (reply := caller.post("/v1/systemone", content=body())).is_error and reply)
            paid = len(provider.requests)
            assert {caller.post("/v1/systemone", content=body()).status_code for _ in range(20)} == {503}
            assert (len(provider.requests), caller.get("/health").status_code) == (paid, 503)
            assert "decision log" in refusal.text and "private-folder" not in refusal.text
            resource.prlimit(gateway.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            eventually(lambda: caller.get("/health").is_success)
            assert caller.post("/v1/systemone", content=body()).status_code == 200


@pytest.mark.slow
def test_the_first_requests_import_no_library():
    report = (
        "import sys; sys.addaudithook(lambda event, args: event == 'import' and print('import', args[0], flush=True))"
    )
    with (
        serving(create_app(ScriptedClient())) as url,
        serve_command(
            "--provider", "typesafe", "--base-url", url, env={"TYPESAFE_API_KEY": KEY}, prelude=report
        ) as gateway,
        ts.TypeSafeClient(api_key=KEY, base_url=gateway.url) as client,
    ):
        client.system_one({"photo": ts.Image(PNG.data), "note": TICKET * 50}, NOUL)
        before, _, after = gateway.output().partition("Serving on")
    assert "import aiohttp" in before and not any(name in after for name in ("aiohttp", "multipart", "zstd"))


@pytest.fixture(scope="module")
def local():
    with serve_command("--provider", "local", "--model", SMALL_MODEL, env={"MINOS_GATEWAY_KEYS": KEY}) as gateway:
        yield gateway.url


@pytest.mark.parametrize("provider", ["systemone", "openai"])
@pytest.mark.slow
def test_the_local_model_passes_conformance_live(local, provider):
    report = run_conformance_sync(Target.for_provider(provider, base_url=local, api_key=KEY, model="default"))
    checks = [check for _, check in report.rows()]
    assert [check for check in checks if check.outcome is Outcome.FAIL] == []
    assert {check.id for check in checks if check.outcome is Outcome.PASS} >= {"S3", "D3", "M1", "E1", "E2", "E3", "R3"}


@pytest.mark.parametrize("wire", ["systemone", "openai"])
@pytest.mark.slow
def test_with_no_keys_it_passes_the_conformance_command(wire, monkeypatch, tmp_path, capsys):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.chdir(tmp_path)
    with serving(create_app(ScriptedClient())) as url:
        assert main(["conformance", "--provider", wire, "--base-url", url]) == 0
    assert " 0 failed" in capsys.readouterr().out


def test_only_this_machine_is_checked_without_a_vendors_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with pytest.raises(ValueError, match="needs a key"):
        Target.for_provider("openai", base_url="https://example.test")  # builds a client, and sends nothing


@pytest.mark.slow
def test_the_official_sdks_get_right_answers_from_the_local_model(local):
    questions = {"team": ts.Choice(instructions="Which team?", criteria=TEAMS)}
    with ts.TypeSafeClient(api_key=KEY, base_url=local, timeout=120) as client:
        crash = client.system_one("The app crashes with an error when I open it.", questions)
        large = client.system_one(" ".join([TICKET] * 25), questions)
    assert (crash.choices["team"].choice, large.choices["team"].choice) == ("technical", "billing")
    assert large.raw_http_response.request.headers["content-encoding"] == "zstd"

    choices = [{"value": value, "description": about} for value, about in TEAMS.items()]
    with openai.OpenAI(api_key=KEY, base_url=local + "/v1") as client:
        asked = [{"type": "choice", "instructions": "Which team?", "choices": choices}]
        got = client.decisions.create(model="gpt-6-luna", input=TICKET, questions=asked)
    assert (got.answers[0].choice, got.model) == ("billing", f"{SMALL_MODEL}+wording2")


@pytest.mark.slow
def test_a_caller_cannot_choose_what_the_local_provider_opens(local, tmp_path):
    for name in (str(tmp_path), "someone/model", SMALL_MODEL + "@main"):
        assert (
            httpx.post(local + "/v1/systemone", content=body(model=name), headers={"x-api-key": KEY}).status_code == 404
        )


@pytest.mark.slow
def test_a_state_past_the_local_models_window_is_a_400(local):
    reply = httpx.post(local + "/v1/systemone", content=body(TICKET * 100), headers={"x-api-key": KEY}, timeout=120)
    assert reply.status_code == 400 and "512" in reply.json()["error"]["message"]
