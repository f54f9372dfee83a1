"""Checks of the two laws, to run on any client.

Each check calls the client once, through both adapters, and compares what went in and came out on either side, so
it suits a client whose answers vary or cost money. It leaves the client open.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from .. import minos, upstream
from .._core.value import Value
from ..bridge import OverMinos, OverUpstream
from ..bridge.metadata import UNNAMED_PROVIDER

S = TypeVar("S")


class LawBroken(AssertionError):
    """Something came back changed from a round trip."""


class Refused(Exception):
    """The round trip was refused, as the laws allow for what cannot cross. `error` says why."""

    def __init__(self, error: minos.DecisionError, was_sent: bool) -> None:
        super().__init__(f"Refused {'after the call' if was_sent else 'before sending'}. {error}")
        self.error = error
        self.was_sent = was_sent


class NotAnswered(AssertionError):
    """The client's call failed, so no answer went round and the check has shown nothing about answers."""

    def __init__(self, failure: BaseException) -> None:
        super().__init__(
            f"The client did not answer: {type(failure).__name__}, which is this error's cause. "
            "To check that a failure comes back unchanged, pass allow_failure=True."
        )


def _unchanged(client: Any) -> Any:
    return client


async def check_minos_round_trip(
    client: minos.DecisionClient,
    request: minos.DecisionRequest,
    *,
    depth: int = 1,
    between: Callable[[upstream.DecisionClient], upstream.DecisionClient] = _unchanged,
    allow_failure: bool = False,
) -> minos.DecisionResponse | minos.DecisionError:
    """Check that `OverUpstream(OverMinos(client))`, `depth` times over, is `client`, and return the result.

    `between` wraps each `OverMinos` in upstream middleware that should change nothing. Raises `LawBroken`;
    `Refused` for what cannot cross; and `NotAnswered` if the client's call fails, unless `allow_failure` is set.
    """
    outer: minos.DecisionClient = (witness := _MinosWitness(client))
    for _ in range(depth):
        outer = OverUpstream(between(OverMinos(outer)))
    for default in (minos.DecisionClientMetadata(UNNAMED_PROVIDER), minos.DecisionCapabilities()):
        kind = type(default)
        _compare(kind.__name__, client.get_service(kind) or default, outer.get_service(kind))
    result = await outer.evaluate(request)
    if witness.raised is not None:
        raise LawBroken("The client raised an exception that is not a DecisionError.") from witness.raised
    if witness.request is not None:
        _compare("request", request, witness.request)
        if not isinstance(witness.result, minos.DecisionResponse | minos.DecisionError):
            raise LawBroken("The client gave neither a response nor an error.")
    if isinstance(result, minos.DecisionError) and not isinstance(witness.result, minos.DecisionError):
        raise _refusal(result, was_sent=witness.request is not None)
    _compare("result", witness.result, result)
    if isinstance(result, minos.DecisionError) and not allow_failure:
        raise NotAnswered(result) from result
    return result


async def check_upstream_round_trip(
    client: upstream.DecisionClient,
    request: upstream.DecisionRequest,
    options: upstream.DecisionOptions | None = None,
    *,
    depth: int = 1,
    between: Callable[[minos.DecisionClient], minos.DecisionClient] = _unchanged,
    allow_failure: bool = False,
) -> upstream.DecisionResponse | Exception:
    """Check that `OverMinos(OverUpstream(client))`, `depth` times over, is `client`; return its response or exception.

    `between` wraps each `OverUpstream` in Minos stages that should change nothing. Raises `LawBroken`;
    `Refused` for what cannot cross; and `NotAnswered` if the client's call fails, unless `allow_failure` is set.
    """
    outer: upstream.DecisionClient = (witness := _UpstreamWitness(client))
    for _ in range(depth):
        outer = OverMinos(between(OverUpstream(outer)))
    if (metadata := client.get_service(upstream.DecisionClientMetadata)) is not None:
        _compare("metadata", metadata, outer.get_service(upstream.DecisionClientMetadata))
    result: upstream.DecisionResponse | Exception
    try:
        result = await outer.get_response(request, options)
    except Exception as exception:
        result = exception
    if witness.call is not None:
        _compare("request", request, witness.call[0])
        _compare("options", options or upstream.DecisionOptions(), witness.call[1] or upstream.DecisionOptions())
        if not isinstance(witness.result, upstream.DecisionResponse | Exception):
            raise LawBroken("The client gave neither a response nor an exception.")
    if isinstance(result, Exception) and not isinstance(witness.result, Exception):
        error = getattr(result.__cause__, "error", None)
        if error is None:
            raise LawBroken("The round trip raised an exception that the client did not.") from result
        raise _refusal(error, was_sent=witness.call is not None)
    _compare("result", witness.result, result)  # exceptions compare by identity
    if isinstance(result, Exception) and not allow_failure:
        raise NotAnswered(result) from result
    return result


def _refusal(error: minos.DecisionError, was_sent: bool) -> Exception:
    kinds = minos.DecisionErrorKind
    allowed = (kinds.INVALID_RESPONSE, kinds.UNSUPPORTED) if was_sent else (kinds.VALIDATION, kinds.UNSUPPORTED)
    if error.kind in allowed:
        return Refused(error, was_sent)
    return LawBroken(f"The round trip failed where the client did not. {error}")


def _compare(name: str, before: Any, after: Any) -> None:
    """Raise for a difference, naming the innermost member that has one but none of the values, which may be secret."""
    if before == after:
        return
    if type(before) is type(after):
        if isinstance(before, Value):
            for argument, field in before._arguments.items():
                if field != "raw_representation" and (getattr(before, field) or getattr(after, field)):
                    _compare(f"{name}.{argument}", getattr(before, field), getattr(after, field))
        elif isinstance(before, dict):
            for key in {**before, **after}:
                _compare(f"{name}[{key!r}]", before.get(key, ...), after.get(key, ...))
        elif isinstance(before, tuple) and len(before) == len(after):
            for position, pair in enumerate(zip(before, after, strict=True)):
                _compare(f"{name}[{position}]", *pair)
    raise LawBroken(f"The round trip changed {name}.")


class _MinosWitness(minos.DecisionClient):
    def __init__(self, client: minos.DecisionClient) -> None:
        self._client = client
        self.request: minos.DecisionRequest | None = None
        self.result: minos.DecisionResponse | minos.DecisionError | None = None
        self.raised: Exception | None = None

    async def evaluate(self, request: minos.DecisionRequest) -> minos.DecisionResponse | minos.DecisionError:
        self.request = request
        try:
            self.result = await self._client.evaluate(request)
        except minos.DecisionError as error:  # raised counts as returned
            self.result = error
        except Exception as exception:
            self.raised = exception
            raise
        return self.result

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        return self._client.get_service(service_type, key)


class _UpstreamWitness(upstream.DecisionClient):
    def __init__(self, client: upstream.DecisionClient) -> None:
        self._client = client
        self.call: tuple[upstream.DecisionRequest, upstream.DecisionOptions | None] | None = None
        self.result: upstream.DecisionResponse | Exception | None = None

    async def get_response(
        self, request: upstream.DecisionRequest, options: upstream.DecisionOptions | None = None
    ) -> upstream.DecisionResponse:
        self.call = request, options and options.clone()
        try:
            self.result = response = await self._client.get_response(request, options)
        except Exception as exception:
            self.result = exception
            raise
        return response

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        return self._client.get_service(service_type, key)
