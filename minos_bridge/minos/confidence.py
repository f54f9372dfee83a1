"""Three tiers of confidence, for a caller who acts on one, checks another and hands the third to a person."""

from enum import IntEnum
from typing import final

from .._core.checks import check_number, check_probability
from .._core.value import Value, set_field, value


class ConfidenceTier(IntEnum):
    """How sure an answer is. Tiers compare in this order."""

    LOW = 0
    MEDIUM = 1
    HIGH = 2


@final
@value
class ConfidenceThresholds(Value):
    """The least confidence of the medium tier and of the high one. Escalation has thresholds of its own."""

    medium: float
    high: float

    def __init__(self, medium: float = 0.5, high: float = 0.9) -> None:
        set_field(self, "medium", check_probability(medium, "medium"))
        set_field(self, "high", check_probability(high, "high"))
        if self.medium > self.high:
            raise ValueError("medium must not be greater than high.")

    def classify(self, confidence: float) -> ConfidenceTier:
        """The tier of a confidence, or of any answer's `certainty`. NaN is low."""
        confidence = check_number(confidence, "confidence")
        if confidence >= self.high:
            return ConfidenceTier.HIGH
        return ConfidenceTier.MEDIUM if confidence >= self.medium else ConfidenceTier.LOW
