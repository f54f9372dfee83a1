"""The Minos types: questions, requests, answers, errors, and the client that every provider and stage is."""

from .answers import Answer, ChoiceAnswer, NoulAnswer, ProbabilitySource, ScoreAnswer
from .client import DecisionClient
from .content import Content, Criterion, DecisionImage
from .errors import DecisionError, DecisionErrorKind, QuestionFailure
from .metadata import DecisionCapabilities, DecisionClientMetadata, ModelInfo
from .path import CallStatus, DecisionCall, DecisionPath, QuestionRoute, RouteReason
from .questions import Choice, Noul, Question, QuestionKind, QuestionSet, Score
from .request import DecisionRequest
from .response import DecisionResponse
from .usage import DecisionUsage

__all__ = [
    "Answer",
    "CallStatus",
    "Choice",
    "ChoiceAnswer",
    "Content",
    "Criterion",
    "DecisionCall",
    "DecisionCapabilities",
    "DecisionClient",
    "DecisionClientMetadata",
    "DecisionError",
    "DecisionErrorKind",
    "DecisionImage",
    "DecisionPath",
    "DecisionRequest",
    "DecisionResponse",
    "DecisionUsage",
    "ModelInfo",
    "Noul",
    "NoulAnswer",
    "ProbabilitySource",
    "Question",
    "QuestionFailure",
    "QuestionKind",
    "QuestionRoute",
    "QuestionSet",
    "RouteReason",
    "Score",
    "ScoreAnswer",
]
