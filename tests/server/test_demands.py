"""Nothing that changes a request's meaning is dropped: it is obeyed, or the request gets a 400 that says why."""

import json

import pytest

from minos_bridge import OverMinos, OverUpstream, connect
from minos_bridge.integrations import typesafe_client
from minos_bridge.minos import DecisionClientMetadata
from minos_bridge.minos.fingerprint import fingerprint
from minos_bridge.providers import DataPolicy
from minos_bridge.server import Endpoint
from minos_bridge.server.demands import MAX_OPTION_BYTES
from minos_bridge.stages import DecisionClientBuilder, DelegatingDecisionClient
from minos_bridge.testing import ScriptedClient
from minos_bridge.wires.base import EXTRA_BODY
from tests.support.gateway import ASSET, NOUL, body, openai_body, vercel_body
from tests.support.http_stub import HttpStub

ZDR = {"provider": {"zdr": True}}
AUDIO = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}


class Provider(ScriptedClient):
    """A provider that adds members to a request when asked, and may be set up for zero data retention."""

    sends_extra_body = True

    def __init__(self, name, policy=None):
        super().__init__(metadata=DecisionClientMetadata(name))
        self.policy = policy

    def get_service(self, service_type, key=None):
        return self.policy if service_type is DataPolicy else super().get_service(service_type, key)


def private(name="openrouter"):
    return Provider(name, DataPolicy(zero_data_retention=True))


async def refusal(pipeline, data, path="/v1/systemone", **options):
    """The message of the 400, or None if the request was answered."""
    reply = await Endpoint(pipeline, **options).handle("POST", path, {}, data)
    assert reply.status in (200, 400)
    return json.loads(reply.body)["error"]["message"] if reply.status == 400 else None


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize(
    ("path", "data", "named"),
    [
        ("/v1/systemone", body(audio=["data:audio/wav;base64,AAAA"]), "'audio'"),
        ("/v1/systemone", body(videos=["data:video/mp4;base64,AAAA"]), "'videos'"),
        ("/v1/systemone", body(["Hear this.", AUDIO]), "'input_audio'"),
        ("/v1/systemone", body([{"type": "video_url", "video_url": {"url": "data:"}}]), "'video_url'"),
        ("/v1/systemone", body([{"type": "file", "file": {"file_data": "data:"}}]), "'file'"),
        ("/v1/systemone", body(instructions="Be strict."), "'instructions'"),
        ("/v1/systemone", body(chat_template_kwargs={"thinking": True}), "'chat_template_kwargs'"),
        ("/api/v1/systemone", body(**ZDR), "'provider.zdr'"),
        ("/api/v1/systemone", body(provider={"data_collection": "deny"}), "'provider.data_collection'"),
        ("/api/v1/systemone", body(provider={"only": ["typesafe"]}), "'provider.only'"),
        ("/api/v1/systemone", body(provider={"allow_fallbacks": False}), "'provider.allow_fallbacks'"),
        ("/api/v1/systemone", body(provider={"not_yet_invented": 1}), "'provider.not_yet_invented'"),
        ("/api/v1/systemone", body(provider="typesafe"), "must be an object"),
        ("/api/v1/systemone", body(**ZDR).replace(b"true", b'true, "zdr": false'), "'zdr' is repeated"),
        ("/api/v1/systemone", body(provider={"only": ["x" * MAX_OPTION_BYTES]}), "larger than 64 KiB"),
        ("/v1/decisions", openai_body([{"role": "user", "content": [AUDIO]}]), "'input_audio'"),
        ("/v1/decisions", openai_body([{"type": "function_call_output", "output": [{"type": "input_file"}]}]), "file"),
        ("/v1/decisions", openai_body(instructions="Be strict."), "'instructions'"),
        ("/v4/ai/decision-model", vercel_body([{"type": "file", "mediaType": "video/mp4"}]), "'video/mp4'"),
        ("/v4/ai/decision-model", vercel_body(reasoning="high"), "'reasoning'"),
        ("/v4/ai/decision-model", vercel_body(providerOptions={"gateway": {"disallowPromptTraining": True}}), "Train"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_what_the_pipeline_cannot_obey_is_refused_unsent(path, data, named, trusted):
    pipeline = Provider("openrouter")
    assert named in await refusal(pipeline, data, path, trusted=trusted)
    assert pipeline.requests == []


@pytest.mark.slow
def test_an_in_process_sdk_client_is_refused_too():
    with pytest.raises(Exception, match=r"provider\.zdr") as caught:
        typesafe_client(ScriptedClient()).system_one("Late.", NOUL, extra_body=ZDR)
    assert caught.value.status == 400


@pytest.mark.parametrize(
    "members",
    [
        {"provider": None, "instructions": "", "audio": [], "videos": None},
        {"provider": {"zdr": False, "data_collection": "allow", "allow_fallbacks": True, "only": [], "sort": None}},
        {"user": "u-7", "session_id": "s", "safety_identifier": "u-7", "prompt_cache_key": "k", "keep_alive": "5m"},
        {"providerOptions": {"gateway": {"user": "u-7", "tags": ["a"], "zeroDataRetention": False}}},
        {"state": [{"type": "video_url", "count": 3}, {"type": "file", "file": "a.txt"}]},
    ],
)
async def test_what_demands_nothing_is_answered_and_reaches_no_provider(members):
    pipeline = Provider("openrouter")
    assert await refusal(pipeline, body(**members)) is None
    assert not pipeline.requests[0].extensions


class OwnStage(DelegatingDecisionClient):
    pass


class ForgetfulStage(DelegatingDecisionClient):
    keeps_nothing = True


@pytest.mark.parametrize(
    ("stages", "cause"),
    [
        (lambda b, _: b, None),
        (lambda b, _: b.use_logging().use_escalation(private()).use_fallback(private()).use_retries(), None),
        (lambda b, _: b.use_fallback(Provider("local")).use(ForgetfulStage), None),
        (lambda b, _: b.use_fallback(private(), Provider("openai")), "provider openai"),
        (lambda b, _: b.use_escalation(Provider("openai", DataPolicy(deny_data_collection=True))), "provider openai"),
        (lambda b, _: b.use_caching(), "cache"),
        (lambda b, _: b.use_fallback(DecisionClientBuilder(private()).use_caching().build()), "cache"),
        (lambda b, folder: b.use_recording(folder / "decisions.jsonl"), "decision log"),
        (lambda b, _: b.use(OwnStage), "may keep data"),
        (lambda b, _: b.use_fallback(OverUpstream(OverMinos(private()))), "may keep data"),
    ],
)
async def test_a_retention_demand_is_met_only_if_everything_in_reach_meets_it(stages, cause, tmp_path):
    async with stages(DecisionClientBuilder(first := private()), tmp_path).build() as pipeline:
        message = await refusal(pipeline, body(**ZDR))
    assert (message and cause in message, len(first.requests)) == ((True, 0) if cause else (None, 1))


async def test_a_real_client_that_is_set_up_for_zero_retention_meets_the_demand():
    with HttpStub() as stub:
        async with connect("openrouter", base_url=stub.url, api_key="k", zero_data_retention=True) as client:
            assert await refusal(client, body(**ZDR, user="u-7")) is None
            assert "not set up" in await refusal(client, body(provider={"data_collection": "deny"}))
    [sent] = stub.requests
    assert sent.json["provider"] == {"zdr": True} and b"u-7" not in sent.body


async def test_a_listed_member_reaches_a_real_provider_and_is_part_of_the_cache_key():
    with HttpStub() as stub:
        router = connect("openrouter", base_url=stub.url, api_key="k", extra_body={"provider": {"sort": "price"}})
        async with DecisionClientBuilder(router).use_caching().build() as pipeline:
            for only in ("a", "b", "a"):
                data = body(provider={"only": [only]}, user="u-7")
                assert await refusal(pipeline, data, pass_members=["provider"]) is None
            assert "sort" in await refusal(pipeline, body(provider={"sort": "latency"}), pass_members=["provider"])
            assert await refusal(pipeline, body(provider={"sort": "price"})) is None  # the owner's own setting obeys it
    routing = [{"sort": "price", "only": ["a"]}, {"sort": "price", "only": ["b"]}, {"sort": "price"}]
    assert [sent.json["provider"] for sent in stub.requests] == routing
    assert not any(b"u-7" in sent.body for sent in stub.requests)


async def test_a_users_own_words_reach_a_real_provider_as_text():
    with HttpStub() as stub:
        async with connect("systemone", base_url=stub.url, image_form="assets") as client:
            assert await refusal(client, body("It says <image 1>. See PHOTO.", assets={"PHOTO": ASSET})) is None
    [mark] = (sent := stub.requests[0].json)["assets"]
    assert mark != "<image 1>" and sent["state"] == f"It says <image 1>. See {mark}."


async def test_listed_members_go_to_the_providers_that_define_them_and_tell_requests_apart():
    first = Provider("openrouter")
    pipeline = DecisionClientBuilder(first).use_fallback(Provider("openai"), Provider("systemone")).build()
    for user in ("u-7", "u-8"):
        data = body(user=user, safety_identifier="s", session_id="unlisted", temperature=0)
        assert await refusal(pipeline, data, pass_members=["user", "safety_identifier", "temperature"]) is None
    assert first.requests[0].extensions[EXTRA_BODY] == {
        "openrouter": {"user": "u-7", "temperature": 0},
        "openai": {"safety_identifier": "s", "temperature": 0},
        "systemone": {"user": "u-7", "safety_identifier": "s", "temperature": 0},
    }
    assert fingerprint(first.requests[0]) != fingerprint(first.requests[1])


async def test_a_listed_demand_is_obeyed_only_if_every_provider_takes_it():
    router, data = Provider("openrouter"), body(provider={"only": ["typesafe"], "zdr": True})
    assert await refusal(router, data, pass_members=["provider"]) is None
    assert router.requests[0].extensions[EXTRA_BODY] == {
        "openrouter": {"provider": {"only": ["typesafe"], "zdr": True}}
    }
    assert "'provider.zdr'" in await refusal(router, data, pass_members=["provider.only"])
    for spare, cause in ((private("openai"), "only"), (ScriptedClient(), "only"), (Provider("systemone"), "zdr")):
        pipeline = DecisionClientBuilder(router).use_fallback(spare).build()
        assert cause in await refusal(pipeline, data, pass_members=["provider"])
    assert "cache" in await refusal(
        DecisionClientBuilder(router).use_caching().build(), data, pass_members=["provider"]
    )


@pytest.mark.parametrize("name", ["", "model", "state.a", "videos", "user.id", "provider.max_price.prompt"])
def test_a_member_that_cannot_be_passed_on_cannot_be_listed(name):
    with pytest.raises(ValueError, match="cannot be passed on"):
        Endpoint(ScriptedClient(), pass_members=[name])
