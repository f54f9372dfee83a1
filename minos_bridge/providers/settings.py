"""What a provider's client says, through `get_service`, about the options that it adds to every request."""

import json
from dataclasses import dataclass
from hashlib import sha256
from typing import Self


@dataclass(frozen=True, slots=True)
class RequestSettings:
    """Stands for what may change a client's answers: its `extra_body`, its chat options or a function's version.

    `digest` is the same in every process that is given the same settings, and does not depend on `api_key`. A client
    with none of these has no such service.
    """

    digest: str

    @classmethod
    def of(cls, settings: object) -> Self:
        """The digest of JSON settings, in whatever order their members come. It is part of stored formats."""
        return cls(sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:32])


@dataclass(frozen=True, slots=True)
class DataPolicy:
    """What a client asks of its vendor about the data that it sends. A client that asks nothing has no such service."""

    zero_data_retention: bool = False
    deny_data_collection: bool = False
