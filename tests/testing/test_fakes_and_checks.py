import pytest

from minos_bridge import OverMinos, minos, upstream
from minos_bridge.minos import Choice, DecisionError, DecisionRequest, Noul, Score
from minos_bridge.testing import (
    LawBroken,
    NotAnswered,
    ScriptedClient,
    ScriptedUpstreamClient,
    check_minos_round_trip,
    check_upstream_round_trip,
)
from tests.support.middleware import MinosMiddleware, UpstreamMiddleware

REQUEST = DecisionRequest("s", {"n": Noul("?"), "c": Choice("?", ["a", "b"]), "s": Score("?", ["x", "y", "z"])})
UPSTREAM_REQUEST = upstream.DecisionRequest(7, [upstream.BinaryDecisionQuestion("n", "?")])


async def test_a_script_is_played_in_order_and_its_last_step_repeats():
    error = DecisionError("timeout", "")
    client = ScriptedClient(
        error, {"n": True, "c": "b", "s": 2}, lambda request: {"c": {"a": 0.6, "b": 0.4}, "s": [0.5, 0.5]}
    )
    first, second, third, fourth = [await client.evaluate(REQUEST) for _ in range(4)]
    assert first is error
    assert (second["n"].probability, second["c"].choice, second["s"].expected) == (1, "b", 2)
    assert (third["n"].probability, third["c"].confidence, third["s"].probabilities) == (0.5, 0.6, (0.5, 0.5, 0))
    assert (fourth, client.requests) == (third, [REQUEST] * 4)


async def test_a_script_that_names_no_option_is_a_mistake():
    with pytest.raises(ValueError, match="'z'"):
        await ScriptedClient({"c": "z"}).evaluate(REQUEST)


async def test_the_upstream_fake_is_a_plain_client_that_takes_any_state():
    response = await ScriptedUpstreamClient({"n": 0.9}).get_response(UPSTREAM_REQUEST)
    assert (response.request, response.answers[0].true_probability) == (UPSTREAM_REQUEST, 0.9)
    assert response.answers[0].additional_properties is None


async def test_the_checks_fail_for_a_changed_request_a_new_error_and_a_client_that_raises():
    def other_state(inner):
        return UpstreamMiddleware(inner, request=lambda request: request.replace(state="other"))

    with pytest.raises(LawBroken, match=r"request\.state"):
        await check_minos_round_trip(ScriptedClient(), REQUEST, between=other_state)
    with pytest.raises(LawBroken, match="raised an exception"):
        await check_minos_round_trip(ScriptedClient(OSError()), REQUEST)
    with pytest.raises(LawBroken, match="failed where the client did not"):
        await check_upstream_round_trip(
            OverMinos(ScriptedClient()),
            UPSTREAM_REQUEST.replace(state="s"),
            between=lambda inner: MinosMiddleware(inner, result=lambda _: minos.DecisionError("timeout", "")),
        )


async def test_a_script_with_a_misspelt_key_is_a_mistake():
    with pytest.raises(ValueError, match="answers 'nn', which was not asked, and not 'n'"):
        await ScriptedClient({"nn": False, "c": "a", "s": 0}).evaluate(REQUEST)
    with pytest.raises(ValueError, match="answers 'nn', which was not asked, and not 'n'"):
        await ScriptedUpstreamClient({"nn": False}).get_response(UPSTREAM_REQUEST)
    response = await ScriptedClient({"other": 1, "n": False, "c": None, "s": 0}).evaluate(REQUEST)
    assert (response["n"].value, response["c"].confidence, response["c"].confidence_assumed) == (False, 0.5, False)


async def test_a_script_whose_probabilities_are_impossible_is_a_mistake():
    with pytest.raises(ValueError, match=r"sum to 0\.6"):
        await ScriptedClient({"c": {"a": 0.6}}).evaluate(REQUEST)


async def test_a_check_does_not_pass_when_the_client_never_answered():
    error, exception = DecisionError("unauthorized", "No key."), upstream.DecisionClientException("Down.")
    for check, client, request, failure in [
        (check_minos_round_trip, ScriptedClient(error), REQUEST, error),
        (check_upstream_round_trip, ScriptedUpstreamClient(exception), UPSTREAM_REQUEST.replace(state="s"), exception),
    ]:
        with pytest.raises(NotAnswered, match="allow_failure=True") as raised:
            await check(client, request)
        assert raised.value.__cause__ == failure
        assert await check(client, request, allow_failure=True) == failure
    with pytest.raises(LawBroken, match="neither a response"):
        await check_upstream_round_trip(ScriptedUpstreamClient(lambda *_: None), UPSTREAM_REQUEST.replace(state="s"))


async def test_an_error_that_a_client_raises_counts_as_returned():
    error = DecisionError("timeout", "Too slow.")

    def raises(request):
        raise error

    assert await check_minos_round_trip(ScriptedClient(raises), REQUEST, allow_failure=True) == error
