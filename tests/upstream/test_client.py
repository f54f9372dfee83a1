import pickle

import pytest

from minos_bridge.testing import ScriptedUpstreamClient
from minos_bridge.upstream import (
    BinaryDecisionAnswer,
    BinaryDecisionQuestion,
    DecisionClientException,
    DecisionClientMetadata,
    DecisionKind,
    DecisionOptions,
    DecisionProtocolException,
    DecisionRequest,
    DecisionResponse,
    UsageDetails,
)
from minos_bridge.upstream.response import COUNTS

QUESTIONS = [BinaryDecisionQuestion("urgent", "Is it urgent?")]
ANSWERS = [BinaryDecisionAnswer("urgent", 0.8)]


async def test_ask_calls_once_with_the_same_options_object():
    client, options = ScriptedUpstreamClient(ANSWERS), DecisionOptions("model")
    response = await client.ask({"a": 1}, QUESTIONS, options)
    [(request, received)] = client.calls
    assert (request, response.answers) == (DecisionRequest({"a": 1}, QUESTIONS), tuple(ANSWERS))
    assert received is options
    assert client.ask_sync({"a": 1}, QUESTIONS) == response


def test_ask_validates_the_response_and_a_direct_call_does_not():
    foreign = DecisionResponse(DecisionRequest("other", QUESTIONS), ANSWERS)
    client = ScriptedUpstreamClient(foreign)
    assert client.get_response_sync(DecisionRequest("state", QUESTIONS)) is foreign
    with pytest.raises(DecisionProtocolException, match="another request"):
        client.ask_sync("state", QUESTIONS)


def test_ask_refuses_what_is_no_response():
    with pytest.raises(DecisionProtocolException, match="gave no DecisionResponse"):
        ScriptedUpstreamClient(lambda request, options: None).ask_sync("state", QUESTIONS)


def test_services_are_found_by_exact_type_and_no_key():
    metadata = DecisionClientMetadata("provider")
    with ScriptedUpstreamClient(metadata=metadata) as client:
        assert client.get_service(ScriptedUpstreamClient) is client
        assert client.get_service(DecisionClientMetadata) is metadata
        assert client.get_service(DecisionClientMetadata, "key") is client.get_service(object) is None
    assert client.closed


def test_supported_kinds():
    binary, _, score = DecisionKind
    assert DecisionClientMetadata().supported_kinds is None
    assert DecisionClientMetadata(supported_kinds=[]).supported_kinds == ()
    assert DecisionClientMetadata(supported_kinds=[score, binary, score]).supported_kinds == (score, binary)
    with pytest.raises(ValueError, match="DecisionKind"):
        DecisionClientMetadata(supported_kinds=[3])


def test_option_names_ignore_case_as_dotnet_does():
    properties = DecisionOptions(additional_properties={"Seed": 1, "é": 2, "ß": 3, "s": 4}).additional_properties
    properties["SEED"] = 5
    assert (list(properties), properties["seed"], properties["É"]) == (["Seed", "é", "ß", "s"], 5, 2)
    assert "SS" not in properties
    assert "\u017f" not in properties
    with pytest.raises(ValueError, match="letter case"):
        DecisionOptions(additional_properties={"a": 1, "A": 2})


def test_a_clone_has_its_own_dictionary_and_shares_the_rest():
    class Special(DecisionOptions):
        pass

    shared = []
    options = Special("model", {"list": shared}, repr)
    clone = options.clone()
    assert (type(clone), clone, clone.raw_representation_factory) == (Special, options, repr)
    assert clone.additional_properties["list"] is shared
    clone.additional_properties["more"] = 1
    clone.model_id = "other"
    assert options == DecisionOptions("model", {"list": []}, repr)
    assert DecisionOptions().clone().additional_properties is None


def test_usage_is_unchecked_and_adds_member_by_member():
    usage = UsageDetails(-1, None, 99, additional_counts={"Calls": 1})
    usage.add(UsageDetails(3, 0, additional_counts={"calls": 2, "pages": 4}))
    assert usage == UsageDetails(2, 0, 99, additional_counts={"Calls": 3, "pages": 4})
    every = UsageDetails(*range(9))
    every.add(every)
    assert [getattr(every, name) for name in COUNTS] == list(range(0, 18, 2))


def test_the_names_of_additional_counts_ignore_case():
    usage = UsageDetails(additional_counts={"Calls": 1})
    assert usage.additional_counts["calls"] == 1
    assert pickle.loads(pickle.dumps(usage)) == usage


@pytest.mark.parametrize("kind", [DecisionClientException, DecisionProtocolException])
def test_the_exceptions_stand_alone_and_chain_their_cause(kind):
    cause = OSError()
    error = kind("why", inner_exception=cause)
    assert kind.__bases__ == (Exception,)
    assert (str(error), error.__cause__, kind().message) == ("why", cause, "")
    assert pickle.loads(pickle.dumps(error)).message == "why"


def test_a_client_exception_is_transient_only_if_it_says_so():
    assert not DecisionClientException().is_transient
    assert pickle.loads(pickle.dumps(DecisionClientException("", True))).is_transient
