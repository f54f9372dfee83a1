"""The Minos types: questions, requests, answers, errors, and the client that every provider and stage is."""

from .answers import (
    Answer,
    ChoiceAnswer,
    ConfidenceThresholds,
    ConfidenceTier,
    NoulAnswer,
    ProbabilitySource,
    ScoreAnswer,
    answer_from_probabilities,
)
from .batches import read_in_thread
from .client import DecisionClient
from .content import Content, Criterion, DecisionImage
from .errors import DecisionError, DecisionErrorKind, QuestionFailure
from .metadata import DecisionCapabilities, DecisionClientMetadata, ModelInfo
from .path import CallStatus, DecisionCall, DecisionPath, QuestionRoute, RouteReason
from .question_files import read_questions
from .questions import Choice, Noul, Question, QuestionKind, QuestionSet, Score
from .request import DecisionRequest
from .response import DecisionResponse
from .rules import question_warnings
from .typed import TypedChoice, TypedNoul, TypedQuestions, TypedScore, TypedSelection, bind, question, questions_of
from .usage import DecisionUsage

__all__ = [
    "Answer",
    "CallStatus",
    "Choice",
    "ChoiceAnswer",
    "ConfidenceThresholds",
    "ConfidenceTier",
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
    "TypedChoice",
    "TypedNoul",
    "TypedQuestions",
    "TypedScore",
    "TypedSelection",
    "answer_from_probabilities",
    "bind",
    "question",
    "question_warnings",
    "questions_of",
    "read_in_thread",
    "read_questions",
]
