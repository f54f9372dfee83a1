import inspect
import subprocess
import sys

import pytest

from minos_bridge import stages
from minos_bridge.minos import DecisionCapabilities, DecisionClientMetadata, ModelInfo
from minos_bridge.stages import DecisionClientBuilder, DelegatingDecisionClient, RetryingDecisionClient
from minos_bridge.testing import ScriptedClient, ScriptedUpstreamClient
from tests.support.routing import SURE, request


async def passing(request, inner):
    return await inner.evaluate(request)


STAGES = {
    "delegating": lambda builder: builder.use(DelegatingDecisionClient),
    "function": lambda builder: builder.use(passing),
    "retry": lambda builder: builder.use_retries(),
    "fallback": lambda builder: builder.use_fallback(ScriptedClient()),
    "escalation": lambda builder: builder.use_escalation(ScriptedClient()),
    "logging": lambda builder: builder.use_logging(),
    "telemetry": lambda builder: builder.use_open_telemetry(),
}


class Listing(ScriptedClient):
    async def list_models(self):
        return (ModelInfo("m"),)

    def get_service(self, service_type, key=None):
        return "keyed" if key == "k" else super().get_service(service_type, key)


@pytest.mark.parametrize("add", STAGES.values(), ids=STAGES)
async def test_every_stage_passes_everything_on(add):
    inner = Listing(SURE, metadata=DecisionClientMetadata("p"), capabilities=DecisionCapabilities(max_questions=9))
    stage = add(DecisionClientBuilder(inner)).build()
    assert stage.inner is inner
    assert (await stage.evaluate(request()))["team"].choice == "billing"
    assert await stage.list_models() == (ModelInfo("m"),)
    assert (stage.metadata, stage.capabilities) == (inner.metadata, inner.capabilities)
    assert stage.get_service(DecisionClientMetadata) is inner.metadata
    assert stage.get_service(Listing) is inner
    assert stage.get_service(DelegatingDecisionClient) is stage
    assert stage.get_service(DelegatingDecisionClient, "k") == "keyed"
    assert stage.get_service(int) is None
    await stage.aclose()
    assert inner.closed
    for call in (stage.evaluate(request()), stage.list_models()):
        with pytest.raises(RuntimeError, match=f"This {type(stage).__name__} is closed"):
            await call


async def test_the_first_stage_added_is_the_outermost():
    order = []

    def noting(name):
        async def note(request, inner):
            order.append(name)
            return await inner.evaluate(request)

        return note

    await DecisionClientBuilder(ScriptedClient()).use(noting("a")).use(noting("b")).build().evaluate(request())
    assert order == ["a", "b"]


def test_each_build_makes_new_stages_around_the_same_client():
    builder = DecisionClientBuilder(inner := ScriptedClient())
    assert builder.build() is inner
    first, second = builder.use_retries().build(), builder.build()
    assert first is not second
    assert first.inner is second.inner is inner


def test_what_is_no_minos_client_is_refused():
    with pytest.raises(TypeError, match="OverUpstream"):
        DecisionClientBuilder(ScriptedUpstreamClient())
    with pytest.raises(TypeError, match=r"factory returns.*not None"):
        DecisionClientBuilder(ScriptedClient()).use(lambda inner: None).build()
    with pytest.raises(TypeError, match="factory"):
        DecisionClientBuilder(ScriptedClient()).use(ScriptedClient())


def test_a_method_shows_the_options_of_its_stage():
    method = DecisionClientBuilder(ScriptedClient()).use_retries
    assert list(inspect.signature(method).parameters) == list(inspect.signature(RetryingDecisionClient).parameters)[1:]
    assert "backoff" in method.__doc__


@pytest.mark.slow
def test_telemetry_without_its_extra_gives_the_install_command():
    script = """
import sys
sys.modules["opentelemetry"] = None
from minos_bridge.stages import DecisionClientBuilder
from minos_bridge.testing import ScriptedClient
DecisionClientBuilder(ScriptedClient()).use_open_telemetry().build()
"""
    assert (
        'pip install ".[otel]"' in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


@pytest.mark.slow
def test_every_public_name_is_there_but_a_provider_imports_only_retry():
    assert all(getattr(stages, name).__name__ == name for name in stages.__all__)
    assert not hasattr(stages, "asyncio")
    script = "import sys, minos_bridge.providers; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "minos_bridge.stages.retry" in loaded
    assert not {"minos_bridge.stages.caching", "minos_bridge.stages.recording", "minos_bridge.bridge"} & {*loaded}
