"""The `Gateway` section of `minos.json`, and the command that makes its keys."""

import json
import pickle
import re

import pytest

from minos_bridge.config import Config
from minos_bridge.server import Caller, create_app
from minos_bridge.server.access import key_hash
from minos_bridge.testing import ScriptedClient
from tests.support.command import assert_one_line, clean_environment, command  # noqa: F401 (fixtures)
from tests.support.gateway import send

PROVIDERS = {"far": {"Provider": "systemone", "BaseAddress": "http://127.0.0.1:9"}}


def config(gateway, path=None, **environ):
    settings = {"Providers": PROVIDERS, "Pipelines": {"Triage": {"Client": "far"}}, "Gateway": gateway}
    return Config({"Minos": settings}, environ=environ, path=path)


def test_each_setting_is_an_argument_and_no_key_is_kept(tmp_path):
    ann = {"KeyVariable": "ANN", "KeyHash": key_hash("old"), "pipelines": "triage", "RateLimiting": {"PerMinute": 60}}
    gateway = {
        "Callers": {"ann": ann, "bob": {"KeyHash": [key_hash("b")], "SpendLimit": {"MaxCalls": 5, "Per": "1d"}}},
        "Owner": {"KeyVariable": "OWNER"},
        "Prices": "prices.json",
        "Models": ["jev-preview"],
        "Aliases": {"jev-1.13.0": "TRIAGE", "old": "default"},
        "PassMembers": ["user"],
    }
    environ = {"ANN": "secret-1, secret-2", "OWNER": "secret-3", "Minos__Gateway__RedisUrl": "redis://127.0.0.1:9"}
    pickled = pickle.dumps(config(gateway, tmp_path / "minos.json", **environ))
    assert b"secret" not in pickled
    assert pickle.loads(pickled).gateway_options() == {
        "callers": [
            Caller("ann", ["old", "secret-1", "secret-2"], pipelines=["Triage"], rate_limiting={"per_minute": 60}),
            Caller("bob", ["b"], spend_limit={"max_calls": 5, "per": 86400}),
        ],
        "owner_keys": [key_hash("secret-3")],
        "redis_url": "redis://127.0.0.1:9",
        "prices": tmp_path / "prices.json",
        "models": ["jev-preview"],
        "aliases": {"jev-1.13.0": "Triage", "old": "default"},
        "pass_members": ["user"],
    }


@pytest.mark.parametrize(
    ("caller", "message"),
    [
        ({}, "Callers.ann needs KeyHash or KeyVariable"),
        ({"Key": "secret"}, "no setting 'Key'"),
        ({"KeyHash": "secret"}, "never the key itself"),
        ({"KeyHash": "sha256:secret"}, "64 hex digits"),
        ({"KeyVariable": "secret"}, "Callers.ann: KeyVariable names a variable that is not set"),
        ({"KeyVariable": "BLANK"}, "not set"),
        ({"KeyVariable": "SET", "RateLimiting": {"PerMinute": 0}}, "Callers.ann: PerMinute must be above 0"),
        ({"KeyVariable": "SET", "SpendLimit": True}, "needs MaxCost"),
        ({"KeyVariable": "SET", "Pipelines": []}, "empty"),
    ],
)
def test_a_mistake_is_named_by_its_place_and_quotes_no_key(caller, message):
    with pytest.raises(ValueError, match=message) as caught:
        config({"Callers": {"ann": caller}}, SET="secret", BLANK=" ").gateway_options()
    assert "secret" not in str(caught.value)


def test_a_wrong_redis_url_is_named_by_its_place():
    with pytest.raises(ValueError, match=r"Minos\.Gateway: RedisUrl must be"):
        config({"RedisUrl": "localhost:6379"}).gateway_options()


def test_other_users_of_the_file_need_no_callers_key():
    with config({"Callers": {"ann": {"KeyVariable": "UNSET"}}}).connect("triage") as client:
        assert client.metadata.provider_name == "systemone"


def test_pipelines_that_are_built_together_have_one_limit():
    limited = {"Client": "far", "RateLimiting": {"PerSecond": 1}}
    pipelines = {"limited": limited, "a": {"Client": "limited", "Cache": True}, "b": {"Client": "a", "Logging": True}}
    built = Config({"Minos": {"Providers": PROVIDERS, "Pipelines": pipelines}}, environ={}).connect_all(
        ["B", "limited"]
    )
    with built["b"] as outer:
        assert outer.inner.inner is built["limited"]


async def test_the_key_command_prints_a_new_key_and_a_setting_that_admits_it(command):  # noqa: F811
    caller, owner = command("key", 'the "desk"'), command("key", "--owner")
    pasted = [json.loads("{" + result.err.splitlines()[-1] + "}") for result in (caller, owner)]
    app = create_app(ScriptedClient(), **config({"Callers": pasted[0], **pasted[1]}).gateway_options())
    assert re.fullmatch(r"mbk_[0-9a-f]{64}\n", caller.out) and caller.out.strip() not in caller.err
    assert [(await send(app, result.out.strip())).status_code for result in (caller, owner)] == [200, 401]
    assert (await send(app, owner.out.strip(), "/metrics", method="GET")).status_code == 200
    made = json.loads(command("key", "ann", "--json").out)
    assert made["keyHash"] == key_hash(made["key"])
    assert_one_line(command("key"), 2, "NAME")
