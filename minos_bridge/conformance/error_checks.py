"""The checks on errors (E)."""

from collections.abc import Callable, Mapping, Sequence
from email.utils import mktime_tz, parsedate_tz
from math import isclose

from ..minos import DecisionError, DecisionErrorKind
from .observation import Failed, Observation, Skipped, require, shown
from .raw import NOT_JSON, WireFormat, is_stand_in

# A date is turned into a wait when it is read, and this second reading comes a moment after the client's.
_DATE_SLACK = 5.0


def _error(seen: Observation, kind: DecisionErrorKind | None = None) -> DecisionError:
    if not isinstance(seen.result, DecisionError):
        raise Failed("Minos returned answers, not an error.")
    require(kind in (None, seen.result.kind), f"Minos returned {seen.result}")
    return seen.result


def _status(seen: Observation, *wanted: int) -> None:
    status = seen.exchange.status
    require(status in wanted, f"The status is {status}, not {' or '.join(map(str, wanted))}.")


def _request_id(seen: Observation) -> str | None:
    if is_stand_in(seen.body, "error", "requestId"):
        return None
    return next(filter(None, (seen.exchange.headers.get(name, "").strip() for name in seen.dialect.id_headers)), None)


def invalid_is_refused(seen: Observation) -> None:
    """E1: a request with no questions gets a 400 or 422 with a JSON body, which Minos reads as `Validation`."""
    over_http = seen.wire is not WireFormat.NO_HTTP
    if over_http:
        _status(seen, 400, 422)
        require(seen.body is not NOT_JSON, "The error's body is not JSON.")
    error = _error(seen, DecisionErrorKind.VALIDATION)
    require(error.message.strip(), "Minos's error has no message.")
    require(error.detail is not None or not over_http, "The body is JSON, but Minos left the error's detail empty.")


def bad_key_is_refused(seen: Observation) -> None:
    """E2: an invalid key gets a 401 or 403, which Minos reads as `Unauthorized` and does not retry."""
    _status(seen, 401, 403)
    _error(seen, DecisionErrorKind.UNAUTHORIZED)
    require(len(seen.exchanges) == 1, f"{len(seen.exchanges)} requests were sent, not one.")


def request_id_is_read(seen: Observation) -> None:
    """E3: the error has the id in the response's request-id header."""
    if seen.exchange.status < 300:
        raise Skipped("There is no error response.")
    if (sent := _request_id(seen)) is None:
        raise Skipped("The error response has no request id.")
    read = _error(seen).request_id
    require(read == sent, f"The request id was sent as {shown(sent)} and read as {shown(read)}.")


def rate_limits_are_read(run: Sequence[Observation]) -> None:
    """E4: for each probe that ended in a 429, the error has the wait and the request id that were sent."""
    if not (limited := [seen for seen in run if seen.exchanges and seen.exchange.status == 429]):
        raise Skipped("No probe ended in a 429.")
    for seen in limited:
        read = _error(seen, DecisionErrorKind.RATE_LIMITED).retry_after
        sent = {name: text for name, text in seen.exchange.headers.items() if name in ("retry-after-ms", "retry-after")}
        fits = _is_the_wait(read, sent, seen.exchange.received) if sent else read is None
        require(fits, f"A 429's wait was sent as {shown(sent or None)} and read as {shown(read)}.")
        if _request_id(seen) is not None:
            request_id_is_read(seen)


def _is_the_wait(read: float | None, sent: Mapping[str, str], received: float) -> bool:
    if read is None:
        return False
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if sent.get(name, "").strip().replace(".", "", 1).isdecimal():
            return isclose(read, float(sent[name]) / per_second, abs_tol=0.001)
    date = parsedate_tz(sent.get("retry-after", ""))
    return date is not None and abs(read - max(0.0, mktime_tz(date) - received)) <= _DATE_SLACK


ERROR_CHECKS: dict[str, Callable[[Observation], None]] = {
    "E1": invalid_is_refused,
    "E2": bad_key_is_refused,
    "E3": request_id_is_read,
}
