"""How the local client fails."""

from ...bridge.errors import error_to_upstream
from ...minos import DecisionError, DecisionErrorKind


def invalid(message: str, cause: BaseException | None = None) -> BaseException:
    """The upstream exception for a request, or a model, that trying again will not mend.

    It reaches a Minos caller as a `Validation` error.
    """
    return error_to_upstream(DecisionError(DecisionErrorKind.VALIDATION, message, exception=cause))
