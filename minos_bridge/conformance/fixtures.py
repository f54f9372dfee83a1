"""The fixture file: the exchange of each probe, as Minos.NET's suite also stores it."""

import json
import re
import time
from os import PathLike
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from .._core.documents import read_document
from .._core.jsons import is_json
from .._core.validation import validated
from ..wires import Secrets
from .probes import PROBES
from .raw import NOT_JSON, RETRY_HEADERS, Dialect, Exchange, Members, WireFormat, parse

VERSION = 1
"""The version of the format. A file that names none, as Minos.NET's do not, has this one."""

_ACCOUNT = "user_id"
_ACCOUNT_IN_TEXT = re.compile(r'("user_id"\s*:\s*)"[^"]*"?')
_DEEPEST_AS_JSON = 32

_Date = Annotated[str, Field(pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$")]


class _Stored(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, frozen=True, defer_build=True)


class StoredExchange(_Stored):
    """One probe's exchange, or the reason that there is none. A `response` that is a string is the body's text."""

    probe: str
    recorded: _Date | None = None
    skipped: str | None = None
    request: Any = None
    status: Annotated[int, Field(strict=True, ge=100, le=999)] | None = None
    content_type: str | None = None
    headers: dict[str, str] | None = None
    response: Any = None

    @model_validator(mode="after")
    def _sent_or_skipped(self) -> Self:
        if (self.status is None) == (self.skipped is None):
            raise ValueError(f"The exchange of {self.probe!r} needs either a status or a reason in 'skipped'.")
        return self

    @classmethod
    def of(cls, probe: str, exchange: Exchange, dialect: Dialect, secrets: Secrets) -> Self:
        """What is kept of an exchange: no key, no account id, no request header, and few response headers."""
        kept = (*dialect.id_headers, *RETRY_HEADERS)
        return cls(
            probe=probe,
            request=_scrubbed_body(exchange.request, secrets),
            status=exchange.status,
            content_type=secrets.mask(exchange.headers.get("content-type", "").partition(";")[0].strip()) or None,
            headers={name: secrets.mask(text) for name, text in exchange.headers.items() if name in kept} or None,
            response=_scrubbed_body(exchange.body, secrets),
        )

    def to_exchange(self, request: bytes) -> Exchange:
        """The stored response, as the reply to this request."""
        assert self.status is not None
        headers = {name.lower(): text for name, text in (self.headers or {}).items()}
        if self.content_type:
            headers["content-type"] = self.content_type
        body = self.response if isinstance(self.response, str | None) else json.dumps(self.response)
        return Exchange(request, self.status, headers, (body or "").encode(), time.time())


class Fixture(_Stored):
    """A fixture. `provider`, `wire` and `requested_model` are our additions: a replay needs no other settings."""

    version: int = VERSION
    target: str
    source: Literal["recorded", "guide", "tests"]
    model: str | None = None
    recorded: _Date | None = None
    note: str | None = None
    provider: str | None = None
    wire: WireFormat | None = None
    requested_model: str | None = None
    exchanges: list[StoredExchange]

    @model_validator(mode="before")
    @classmethod
    def _of_this_version(cls, document: Any) -> Any:
        if isinstance(document, dict) and document.get("version", VERSION) != VERSION:
            raise ValueError(f"This release reads only version {VERSION} of the fixture format.")
        return document

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.source == "recorded" and not (self.model and self.recorded):
            raise ValueError("A recorded fixture must name its 'model' and the date it was 'recorded'.")
        stored, known = [exchange.probe for exchange in self.exchanges], [probe.id for probe in PROBES]
        if unknown := [probe for probe in stored if probe not in known]:
            raise ValueError(f"The suite has no probe {unknown[0]!r}.")
        for probe in known:
            if (count := stored.count(probe)) != 1:
                raise ValueError(f"The probe {probe!r} {'is there twice' if count else 'is missing'}.")
        return self

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """The fixture in a file. One that is malformed, or has not every probe once, is a `ValueError`."""
        return validated(cls, read_document(path), path)

    def exchange(self, probe: str) -> StoredExchange:
        """One probe's exchange."""
        return next(exchange for exchange in self.exchanges if exchange.probe == probe)

    def to_json(self) -> str:
        """The file's text."""
        return json.dumps(self.model_dump(by_alias=True, exclude_none=True), indent=2) + "\n"


def _scrubbed_body(body: bytes, secrets: Secrets) -> Any:
    """The body without secrets, as JSON; or as text, if parsing would hide a fault such as a repeated name."""
    parsed = parse(body)
    if parsed is not NOT_JSON:
        try:
            text = _scrubbed_text(parsed, secrets)
            plain = json.loads(text)
            exact = isinstance(plain, dict | list) and is_json(plain, _DEEPEST_AS_JSON) and json.dumps(plain) == text
            return plain if exact else text
        except RecursionError:
            pass
    return _ACCOUNT_IN_TEXT.sub(r"\1null", secrets.mask(body.decode(errors="backslashreplace"))) or None


def _scrubbed_text(item: Any, secrets: Secrets) -> str:
    """As `json.dumps`, but it keeps a repeated name."""
    if isinstance(item, Members):
        pairs = [(_scrubbed_text(k, secrets), _scrubbed_text(v, secrets)) for k, v in item.pairs if k != _ACCOUNT]
        return "{" + ", ".join(map(": ".join, pairs)) + "}"
    if isinstance(item, list):
        return "[" + ", ".join([_scrubbed_text(entry, secrets) for entry in item]) + "]"
    return json.dumps(_ACCOUNT_IN_TEXT.sub(r"\1null", secrets.mask(item)) if isinstance(item, str) else item)
