"""The upstream API: the decision abstraction of Microsoft.Extensions.AI, at the commit in `upstream_pin.json`."""

from .answers import (
    BinaryDecisionAnswer,
    ChoiceDecisionAnswer,
    DecisionAnswer,
    DecisionProbability,
    ScoreDecisionAnswer,
)
from .client import DecisionClient, DecisionClientMetadata
from .errors import DecisionClientException, DecisionProtocolException
from .json_form import from_json, to_json
from .options import DecisionOptions
from .precision import DecisionPrecision
from .properties import AdditionalProperties
from .questions import (
    BinaryDecisionQuestion,
    ChoiceDecisionQuestion,
    DecisionCandidate,
    DecisionKind,
    DecisionQuestion,
    DecisionRequest,
    DecisionScoreLevel,
    ScoreDecisionQuestion,
)
from .response import DecisionProvenance, DecisionResponse
from .usage import UsageDetails

__all__ = [
    "AdditionalProperties",
    "BinaryDecisionAnswer",
    "BinaryDecisionQuestion",
    "ChoiceDecisionAnswer",
    "ChoiceDecisionQuestion",
    "DecisionAnswer",
    "DecisionCandidate",
    "DecisionClient",
    "DecisionClientException",
    "DecisionClientMetadata",
    "DecisionKind",
    "DecisionOptions",
    "DecisionPrecision",
    "DecisionProbability",
    "DecisionProtocolException",
    "DecisionProvenance",
    "DecisionQuestion",
    "DecisionRequest",
    "DecisionResponse",
    "DecisionScoreLevel",
    "ScoreDecisionAnswer",
    "ScoreDecisionQuestion",
    "UsageDetails",
    "from_json",
    "to_json",
]
