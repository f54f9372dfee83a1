"""The upstream API: the decision abstraction of Microsoft.Extensions.AI, at the commit in `upstream_pin.json`."""

from .answers import (
    BinaryDecisionAnswer,
    ChoiceDecisionAnswer,
    DecisionAnswer,
    DecisionProbability,
    ScoreDecisionAnswer,
)
from .binding import DecisionAnswerSet, DecisionEnumDefinition, DecisionEnumValue, DecisionResultBinding
from .client import DecisionClient, DecisionClientMetadata
from .definition import DecisionDefinition, DecisionDefinitionBuilder, TypedDecisionResponse
from .errors import DecisionClientException, DecisionProtocolException
from .features import (
    DecisionFeatureCoordinate,
    DecisionFeatureSchema,
    DecisionFeatureValue,
    DecisionFeatureValueKind,
    DecisionFeatureVector,
)
from .json_form import from_json, to_json
from .options import AdditionalProperties, DecisionOptions
from .precision import DecisionPrecision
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
from .response import DecisionProvenance, DecisionResponse, UsageDetails

__all__ = [
    "AdditionalProperties",
    "BinaryDecisionAnswer",
    "BinaryDecisionQuestion",
    "ChoiceDecisionAnswer",
    "ChoiceDecisionQuestion",
    "DecisionAnswer",
    "DecisionAnswerSet",
    "DecisionCandidate",
    "DecisionClient",
    "DecisionClientException",
    "DecisionClientMetadata",
    "DecisionDefinition",
    "DecisionDefinitionBuilder",
    "DecisionEnumDefinition",
    "DecisionEnumValue",
    "DecisionFeatureCoordinate",
    "DecisionFeatureSchema",
    "DecisionFeatureValue",
    "DecisionFeatureValueKind",
    "DecisionFeatureVector",
    "DecisionKind",
    "DecisionOptions",
    "DecisionPrecision",
    "DecisionProbability",
    "DecisionProtocolException",
    "DecisionProvenance",
    "DecisionQuestion",
    "DecisionRequest",
    "DecisionResponse",
    "DecisionResultBinding",
    "DecisionScoreLevel",
    "ScoreDecisionAnswer",
    "ScoreDecisionQuestion",
    "TypedDecisionResponse",
    "UsageDetails",
    "from_json",
    "to_json",
]
