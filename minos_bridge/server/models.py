"""What a request's `model` selects."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .._core.checks import check_sequence_of, check_text, wrong_type
from ..minos import DecisionClient, DecisionClientMetadata
from .reply import Rejection

DEFAULT_NAMES = ("default", "jev-latest", "~typesafe/jev-latest", "gpt-6-luna", "typesafe-ai/jev")
"""Names that mean the default pipeline with its own model. SDKs send these when their user has chosen none."""


class Selection(NamedTuple):
    """Who answers a request: a pipeline's name, its client, and the model to ask for, or None for its own."""

    pipeline: str
    client: DecisionClient
    model: str | None


class Models:
    """The names that a gateway serves. Only the owner's own names reach a provider, unless `any_name` is set."""

    def __init__(
        self,
        client: DecisionClient,
        pipelines: Mapping[str, DecisionClient],
        allowed: Iterable[str],
        aliases: Mapping[str, str],
        any_name: bool,
    ) -> None:
        for pipeline in (client, *pipelines.values()):
            if not isinstance(pipeline, DecisionClient):
                raise wrong_type(pipeline, "A pipeline", "a Minos DecisionClient")
        own, allowed = default_model(client), check_sequence_of(str, allowed, "models")
        unnamed = "(default)" if "default" in pipelines else "default"
        name = next((name for name, pipeline in pipelines.items() if pipeline is client), unnamed)
        self._default, self._any_name = Selection(name, client, None), any_name
        self._served: dict[str | None, Selection] = {
            **({own: self._default._replace(model=own)} if own else {}),
            **dict.fromkeys((None, *DEFAULT_NAMES), self._default),
            **{model: self._default._replace(model=model) for model in allowed},
            **{
                check_text(name, "A pipeline's name"): Selection(name, pipeline, None)
                for name, pipeline in pipelines.items()
            },
        }
        targets = {name: selection for name, selection in self._served.items() if name}
        for alias, target in aliases.items():
            if check_text(alias, "An alias") in pipelines or alias in allowed:
                raise ValueError(f"The alias {alias!r} is already the name of a pipeline or of an allowed model.")
            if target not in targets:
                raise ValueError(f"The alias {alias!r} must stand for one of: {', '.join(targets)}.")
            self._served[alias] = targets[target]

    @property
    def pipelines(self) -> dict[str, DecisionClient]:
        """Every pipeline that some name selects, by its own name."""
        return {selection.pipeline: selection.client for selection in self._served.values()}

    def restricted_to(self, names: Sequence[str]) -> "Models":
        """The names that lead to these pipelines. The first takes the default's place."""
        pipelines = self.pipelines
        known = {"default": self._default.pipeline, **{name: name for name in pipelines}}
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"The pipeline {unknown[0]!r} is not served. The served ones are: {', '.join(known)}.")
        permitted = [known[name] for name in names]
        view = copy.copy(self)
        view._default = first = Selection(permitted[0], pipelines[permitted[0]], None)
        own = default_model(first.client)
        view._served = {**({own: first._replace(model=own)} if own else {}), **dict.fromkeys(DEFAULT_NAMES, first)}
        for name, selection in self._served.items():
            if selection is self._default:
                view._served[name] = first
            elif selection.pipeline in permitted:
                view._served[name] = selection
        return view

    def select(self, name: str | None) -> Selection:
        """Who answers for this name."""
        if (selection := self._served.get(name)) is not None:
            return selection
        if self._any_name:
            return self._default._replace(model=name)
        served = ", ".join(filter(None, self._served))
        raise Rejection(404, f"The model {str(name)[:100]!r} is not served here. Ask for one of: {served}.")

    def _descriptions(self) -> dict[str, str]:
        return {
            name: f"Answered by {model or default_model(client) or 'a pipeline'}."
            for name, (_, client, model) in self._served.items()
            if name
        }

    def vercel_listing(self) -> dict[str, Any]:
        """The body of `/v4/ai/config`."""
        origin = {"specificationVersion": "v4", "provider": "minos-bridge"}
        return {
            "models": [
                {
                    "id": name,
                    "name": name,
                    "description": about,
                    "modelType": "decision",
                    "specification": {**origin, "modelId": name},
                }
                for name, about in self._descriptions().items()
            ]
        }

    def listing(self) -> dict[str, Any]:
        """The body of `/v1/models`, in TypeSafe's form and OpenAI's at once."""
        described = self._descriptions()
        return {
            "object": "list",
            "models": [{"name": name, "description": about, "release_date": ""} for name, about in described.items()],
            "data": [{"id": name, "object": "model", "created": 0, "owned_by": "minos-bridge"} for name in described],
        }


def default_model(client: DecisionClient) -> str | None:
    """The model that a client asks when a request names none, if it says."""
    metadata = client.get_service(DecisionClientMetadata)
    return metadata and metadata.default_model


def provider_name(client: DecisionClient) -> str:
    """The provider behind a client, or else its class."""
    metadata = client.get_service(DecisionClientMetadata)
    return metadata.provider_name if metadata else type(client).__name__
