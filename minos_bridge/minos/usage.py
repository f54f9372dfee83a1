"""What a call used."""

from typing import final

from .._core.checks import check_integer, check_number, wrong_type
from .._core.value import Value, value


@final
@value
class DecisionUsage(Value):
    """Token counts and the cost in US dollars, each None when the provider did not report it."""

    input_tokens: int | None
    output_tokens: int | None
    cost: float | None

    def __init__(
        self, input_tokens: int | None = None, output_tokens: int | None = None, cost: float | None = None
    ) -> None:
        self._input_tokens = None if input_tokens is None else check_integer(input_tokens, "input_tokens")
        self._output_tokens = None if output_tokens is None else check_integer(output_tokens, "output_tokens")
        self._cost = None if cost is None else check_number(cost, "cost")

    def _comparable(self) -> object:
        return self.input_tokens, self.output_tokens, self.cost if self.cost == self.cost else "NaN"


def reported(usage: DecisionUsage) -> DecisionUsage | None:
    """The usage, or None when it reports nothing."""
    if type(usage) is not DecisionUsage:
        raise wrong_type(usage, "usage", "a DecisionUsage")
    return None if usage.input_tokens is None and usage.output_tokens is None and usage.cost is None else usage
