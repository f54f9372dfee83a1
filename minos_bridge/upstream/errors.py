"""The two exceptions of the upstream API. Neither derives from the other.

    Exception
     +-- DecisionClientException      the provider failed, perhaps for a while only
     +-- DecisionProtocolException    the provider's result breaks the protocol

Upstream's inner exception is `__cause__`, and its argument exceptions are `ValueError` and `TypeError`.
"""

from typing import Any, final


@final
class DecisionClientException(Exception):
    """The provider failed. `is_transient` says whether the same call may succeed later."""

    def __init__(
        self, message: str = "", is_transient: bool = False, inner_exception: BaseException | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.is_transient = is_transient
        if inner_exception is not None:
            self.__cause__ = inner_exception

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self.is_transient)


@final
class DecisionProtocolException(Exception):
    """A provider's result breaks the protocol, such as probabilities that do not sum to 1."""

    def __init__(self, message: str = "", inner_exception: BaseException | None = None) -> None:
        super().__init__(message)
        self.message = message
        if inner_exception is not None:
            self.__cause__ = inner_exception
