"""What a response really cost, and who was paid."""

import os
from collections.abc import Iterable, Mapping
from math import isfinite
from typing import TypeAlias, TypeVar

from .._core.checks import check_json_object, check_number, check_text, wrong_type
from .._core.documents import read_document
from ..minos import CallStatus, DecisionCall, DecisionErrorKind, DecisionResponse, DecisionUsage

N = TypeVar("N", int, float)

PRIMARY = "primary"
"""What a path calls the client that is asked first, unless it was given a name."""

BILLED_FAILURES = frozenset(DecisionErrorKind[name] for name in ("TIMEOUT", "INVALID_RESPONSE", "REFUSED"))
"""The failures for which a provider may have run its model, and so may charge."""

PriceList: TypeAlias = "Prices | Mapping[str, object] | str | os.PathLike[str]"


def answered_call(name: str, response: DecisionResponse) -> DecisionCall:
    """A path's entry for the client that gave this response."""
    return DecisionCall(
        name, CallStatus.ANSWERED, model=response.model, usage=response.usage, is_cached=response.is_cached
    )


def paid_calls(response: DecisionResponse) -> tuple[DecisionCall, ...]:
    """The provider calls that this response paid for, each with its client's name, its model and its usage.

    `response.usage` cannot serve: a cache hit repeats the usage of the call that once paid for it, and a routed
    response adds up several clients. A call that may have been charged for, such as one that was overtaken or timed
    out, is listed with no usage.
    """
    if response.is_cached:
        return ()
    if response.path is None:
        return (answered_call(PRIMARY, response),)
    return tuple(call for call in response.path.calls if not call.is_cached and _may_be_billed(call))


def _may_be_billed(call: DecisionCall) -> bool:
    return call.status in (CallStatus.ANSWERED, CallStatus.OVERTAKEN) or (
        call.status is CallStatus.FAILED and (call.usage is not None or call.error_kind in BILLED_FAILURES)
    )


def total_usage(calls: Iterable[DecisionCall]) -> DecisionUsage:
    """Each field summed over the calls that reported it."""
    usages = [call.usage for call in calls if call.usage is not None]
    return DecisionUsage(
        _total([usage.input_tokens for usage in usages]),
        _total([usage.output_tokens for usage in usages]),
        _total([usage.cost for usage in usages]),
    )


def _total(items: list[N | None]) -> N | None:
    reported = [item for item in items if item is not None]
    return sum(reported) if reported else None


class Prices:
    """US dollars for a million input tokens and a million output tokens, by model.

    It takes a mapping such as `{"jev": (0.04, 0)}`, or a prices file of Minos.NET's, as a path or parsed. A price
    applies to the model of that name and to those that add a suffix after a `-`, such as `jev-1.13.0`.
    The longest name wins.
    """

    def __init__(self, prices: "PriceList | None" = None) -> None:
        if isinstance(prices, str | os.PathLike):
            try:
                self._by_model = _read_prices(read_document(prices))
            except TypeError as error:
                raise ValueError(f"{prices}: {error}") from None
        else:
            self._by_model = prices._by_model if isinstance(prices, Prices) else _read_prices(prices or {})

    def cost(self, model: str | None, usage: DecisionUsage | None) -> float | None:
        """The cost that was reported, else the tokens times the model's price. None if neither is known."""
        usage = usage or DecisionUsage()
        if usage.cost is not None:
            return usage.cost
        name = model or ""
        while name and name not in self._by_model:
            name = name.rpartition("-")[0]
        if not name:
            return None
        billed = [
            pair
            for pair in zip((usage.input_tokens, usage.output_tokens), self._by_model[name], strict=True)
            if pair[1]
        ]
        if any(tokens is None for tokens, _ in billed):
            return None
        return sum((tokens or 0) * price for tokens, price in billed) / 1e6


def _read_prices(prices: object) -> dict[str, tuple[float, float]]:
    members = check_json_object(prices, "prices")
    listed = members.get("prices")
    if isinstance(listed, list | tuple):
        entries = [check_json_object(entry, "Each of prices") for entry in listed]
        members = {check_text(entry.get("model"), "A price's model"): entry for entry in entries}
    return {check_text(model, "Each key of prices"): _read_price(model, price) for model, price in members.items()}


def _read_price(model: str, pair: object) -> tuple[float, float]:
    name = f"The price of {model!r}"
    if isinstance(pair, Mapping):
        pair = pair.get("inputPerMillion"), pair.get("outputPerMillion")
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise wrong_type(pair, name, "a pair: dollars for a million input tokens, and for a million output tokens")
    first, second = (check_number(price, name) for price in pair)
    if not (isfinite(first + second) and min(first, second) >= 0):
        raise ValueError(f"{name} must be finite and not negative.")
    return first, second
