"""Classes whose fields are the questions, and whose instances are the answers."""

from .answers import TypedChoice, TypedNoul, TypedScore, TypedSelection
from .classes import Askable, PydanticModel, QuestionMapping, TypedQuestions, bind, questions_of
from .fields import question

__all__ = [
    "Askable",
    "PydanticModel",
    "QuestionMapping",
    "TypedChoice",
    "TypedNoul",
    "TypedQuestions",
    "TypedScore",
    "TypedSelection",
    "bind",
    "question",
    "questions_of",
]
