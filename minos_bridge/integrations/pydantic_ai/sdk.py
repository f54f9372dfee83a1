"""A pydantic-ai decision model as a carrier of System One bodies."""

from contextvars import ContextVar
from typing import Any

from pydantic_ai import BinaryContent
from pydantic_ai.exceptions import UnexpectedModelBehavior
from pydantic_ai.models import check_allow_model_requests, decision
from pydantic_core import to_json

from ..._core.jsons import loads
from ...minos import DecisionCapabilities, DecisionError, DecisionImage
from ...providers import PRESETS, Preset
from ...providers.lending import first_values
from ...providers.transport import Reply
from ...wires import SystemOneWire, Wire
from ...wires.errors import request_id
from ..sdk import Sdk
from .errors import bad_answer, failure_of
from .values import question_from_json, response_to_json

# A model tells nothing of a success's headers, even when it rejects the body, so a hook notes them for the call.
_headers: ContextVar[dict[str, str] | None] = ContextVar("minos_response_headers", default=None)


def _note_headers(response: Any) -> None:
    if (noted := _headers.get()) is not None:
        noted.update(first_values(response.headers))


class ModelSdk(Sdk):
    """A `DecisionModel`, for `wrap`."""

    is_async = True
    response_hooks = (_note_headers,)

    def __init__(self, client: Any) -> None:
        self.client = client
        self.provider, self.base_url, self.default_model = client.system, client.base_url, client.model_name
        self._given = dict(client.settings or {})
        self.timeout, self.headers = self._given.pop("timeout", None), self._given.get("extra_headers")
        self.settings = {name: self._given[name] for name in sorted(self._given)}
        profile = client.profile
        self.preset = Preset(
            capabilities=DecisionCapabilities(
                max_questions=client.max_questions,
                max_choice_options=profile.get("decision_max_choice_options", client.max_choice_options),
                max_score_levels=profile.get("decision_max_score_levels", client.max_score_levels),
                supports_images=client.supports_image_input,
            ),
            image_types=PRESETS.get(self.provider, PRESETS["systemone"]).image_types,
            max_images=client.max_images,
        )

    def wire(self, model: str) -> Wire:
        """System One, with images as assets: pydantic-ai also wants an `<image N>` mark for each in the state."""
        wire = _OneModelWire(image_form="assets")
        wire.model = self.default_model
        wire.url(model)
        return wire

    def keys(self) -> list[str | None]:
        """The key, in the places where pydantic-ai's providers and Google's client keep it."""
        provider = self.client.provider
        google = getattr(getattr(provider, "client", None), "_api_client", None)
        found = getattr(provider, "_api_key", None), getattr(google, "api_key", None)
        return [each for each in found if isinstance(each, str)]

    async def call(self, client: Any, headers: dict[str, str], body: bytes | None, timeout: Any) -> Any:
        """`decide`, under the model's own settings."""
        check_allow_model_requests()  # a test suite's guard against paid calls, which only an agent would look at
        members = loads(body or b"")
        images = [
            DecisionImage.from_base64(f"image/{asset['format']}", asset["data_base64"])
            for asset in members.get("assets", {}).values()
        ]
        request = decision.DecisionRequest(
            state=members["state"],
            questions={key: question_from_json(each) for key, each in members["questions"].items()},
            images=tuple(BinaryContent(image.data, media_type=image.media_type) for image in images),
        )
        settings = {**self._given, "max_retries": 0, **({"timeout": timeout} if timeout else {})}
        noted: dict[str, str] = {}
        token = _headers.set(noted)
        try:
            response = await client.decide(request, settings)
        except UnexpectedModelBehavior as error:
            failure = bad_answer(error)
            return failure.replace(request_id=failure.request_id or request_id(noted))
        finally:
            _headers.reset(token)
        # A NaN goes as text, so that the wire's error names its question.
        return 200, noted, to_json(response_to_json(response), inf_nan_mode="strings", fallback=_plain)

    def reply(self, result: Reply | DecisionError) -> Reply | DecisionError:
        """`call` has made it already."""
        return result

    def failure(self, error: Exception) -> Reply | DecisionError | None:
        """pydantic-ai's exceptions."""
        return failure_of(error)


def _plain(item: Any) -> Any:
    """A NumPy number's value. Anything else that JSON cannot hold is null, which the wire refuses."""
    return item.tolist() if hasattr(item, "tolist") else None


class _OneModelWire(SystemOneWire):
    model: str

    def url(self, model: str) -> str:
        if model != self.model:
            raise ValueError(f"This pydantic-ai model is {self.model!r}; wrap another one to ask {model[:100]!r}.")
        return ""
