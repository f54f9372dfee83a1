import asyncio
import logging

import pytest

from minos_bridge.minos import DecisionClientMetadata, DecisionError, ModelInfo
from minos_bridge.stages import DecisionClientBuilder, FallbackStep, LoggingDecisionClient
from minos_bridge.testing import ScriptedClient
from tests.support.clock import virtual_clock
from tests.support.routing import BUSY, SURE, UNSURE, after, answering, foreign, request


@pytest.fixture
def logged(caplog):
    caplog.set_level(logging.DEBUG)
    return lambda: [(r.event_id, r.levelname, r.getMessage()) for r in caplog.records if hasattr(r, "event_id")]


async def test_a_success_and_a_failure(logged, caplog):
    client = ScriptedClient(after(0.25), BUSY.replace(request_id="r"), metadata=DecisionClientMetadata("p", None, "d"))
    stage = LoggingDecisionClient(client)
    with virtual_clock():
        await stage.evaluate(request())
        await stage.evaluate(request(model="m"))
    start = "operation='evaluate-set' provider='p'"
    failure = "error_kind='Overloaded' status_code=529 request_id='r'"
    assert logged() == [
        (1001, "DEBUG", f"EvaluationSucceeded {start} model='d' question_count=3 duration_ms=250.0 cached=False"),
        (1002, "WARNING", f"EvaluationFailed {start} model='m' {failure} duration_ms=0.0"),
    ]
    record = caplog.records[-1]
    assert (record.name, record.event_name, record.status_code) == ("Minos.DecisionClient", "EvaluationFailed", 529)


async def test_a_providers_text_cannot_forge_a_line(logged):
    await LoggingDecisionClient(ScriptedClient(answering(SURE, model="a\n\x1b[2J%s"))).evaluate(request())
    assert r"provider='unknown' model='a\n\x1b[2J%s'" in logged()[0][2]


async def test_an_exception_is_logged_and_cancellation_is_not(logged):
    stage = LoggingDecisionClient(ScriptedClient(KeyError("x"), after(9)))
    with pytest.raises(KeyError):
        await stage.evaluate(request())
    with virtual_clock(), pytest.raises(TimeoutError):
        await asyncio.wait_for(stage.evaluate(request()), 1)
    assert logged() == [(1006, "ERROR", "UnexpectedException operation='evaluate-set' exception_type='KeyError'")]


async def test_model_listing(logged):
    class Listing(ScriptedClient):
        async def list_models(self):
            return (ModelInfo("m"),)

    await LoggingDecisionClient(Listing()).list_models()
    with pytest.raises(DecisionError):
        await LoggingDecisionClient(ScriptedClient()).list_models()
    assert [entry[:2] for entry in logged()] == [(1004, "DEBUG"), (1005, "WARNING")]


async def test_inner_stages_log_to_the_given_logger(logged, caplog):
    builder = DecisionClientBuilder(ScriptedClient(BUSY.replace(retry_after=2))).use_logging(logging.getLogger("own"))
    with virtual_clock():
        await builder.use_retries(max_retries=1).build().evaluate(request())
    assert [record.name for record in caplog.records if hasattr(record, "event_id")] == ["own", "own"]
    message = "AttemptRetrying attempt=1 error_kind='Overloaded' status_code=529 retry_after=2.0"
    assert logged()[0] == (1003, "WARNING", message)


async def test_escalation_events(logged):
    target = ScriptedClient(SURE, after(99), foreign())
    stage = DecisionClientBuilder(ScriptedClient(UNSURE)).use_escalation(target, expected_latency=2).build()
    with virtual_clock():
        for within in (5, 5, 5, 1):
            await stage.evaluate(request(within))
    assert logged() == [
        (1014, "INFO", "Escalated question_count=2 target='target'"),
        (1016, "WARNING", "EscalationTargetFailed target='target' error_kind='DeadlineExceeded'"),
        (1016, "WARNING", "EscalationTargetFailed target='target' error_kind='DefinitionMismatch'"),
        (1015, "INFO", "EscalationSkippedForTime question_count=2 target='target'"),
    ]


async def test_fallback_events(logged):
    slow = FallbackStep(ScriptedClient(), name="slow", expected_latency=500)
    last = ScriptedClient(SURE, DecisionError("network", ""))
    stage = DecisionClientBuilder(ScriptedClient(BUSY)).use_fallback(slow, last, budget=100).build()
    await stage.evaluate(request())
    await stage.evaluate(request())
    on_the_way = [
        (1018, "INFO", "FallbackStepSkippedForTime step='slow'"),
        (1017, "WARNING", "FallbackStepFailed step='primary' error_kind='Overloaded'"),
    ]
    assert logged() == [
        *on_the_way,
        (1020, "INFO", "FellBack step='fallback' steps_tried=2 position=2"),
        *on_the_way,
        (1019, "WARNING", "FallbackExhausted steps_tried=2 error_kind='Network' step='fallback' position=2"),
    ]


async def test_an_attribute_of_the_applications_record_factory_is_kept(logged, caplog):
    plain = logging.getLogRecordFactory()

    def with_request_id(*args, **options):
        record = plain(*args, **options)
        record.request_id = "web"
        return record

    logging.setLogRecordFactory(with_request_id)
    try:
        await LoggingDecisionClient(ScriptedClient(BUSY.replace(request_id="r"))).evaluate(request())
    finally:
        logging.setLogRecordFactory(plain)
    record = caplog.records[-1]
    assert (record.request_id, record.status_code, record.module) == ("web", 529, "logs")
    assert "request_id='r'" in record.getMessage()
