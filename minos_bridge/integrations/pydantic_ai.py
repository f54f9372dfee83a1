"""pydantic-ai: `PipelineModel` puts an agent on a pipeline, and `ModelSdk` puts a pipeline on a decision model."""

import time
from dataclasses import dataclass, field
from decimal import Decimal
from math import isfinite
from typing import Any

from pydantic_ai import BinaryContent, exceptions
from pydantic_ai.models import check_allow_model_requests, decision
from pydantic_ai.profiles import ModelProfileSpec
from pydantic_ai.profiles.decision import decision_model_profile
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage
from pydantic_core import to_jsonable_python

from .. import minos
from .._core.checks import check_optional_text
from .._core.jsons import EncodedJson
from ..minos import DecisionError, DecisionErrorKind
from ..minos.calls import call
from ..minos.json_form import question_to_json, questions_from_json
from ..providers import PRESETS, Preset
from ..providers.httpx_transport import first_values, response_parts
from ..stages.base import minos_client, reachable_clients
from ..wires import OpenAIWire, SystemOneWire, read_answers
from ..wires.answers import invalid, refused, truncation_error
from ..wires.base import IMAGE_MARKS, read_amount, read_text
from ..wires.errors import member, parse_body, request_id
from ..wires.served.errors import error_body, status_of
from ..wires.systemone import with_image_marks
from .sdk import LoopIndependent, Outcome, Sdk, body_of, http_responses

_Kind = DecisionErrorKind

# Used in both directions. An exception gets the first kind whose class it is, so a subclass comes before its base.
_CATEGORIES: dict[_Kind, Any] = {
    _Kind.RATE_LIMITED: exceptions.ModelRateLimitError,
    _Kind.OVERLOADED: exceptions.ModelOverloadedError,
    _Kind.SERVER: exceptions.ModelServerError,
    _Kind.TIMEOUT: exceptions.ModelTimeoutError,
    _Kind.NETWORK: exceptions.ModelConnectionError,
    _Kind.INVALID_RESPONSE: exceptions.ModelInvalidResponseError,
    _Kind.UNAUTHORIZED: exceptions.ModelAuthenticationError,
    _Kind.VALIDATION: exceptions.ModelRequestRejectedError,
    _Kind.UNSUPPORTED: exceptions.ModelRequestRejectedError,
    _Kind.INVALID_QUESTIONS: exceptions.ModelRequestRejectedError,
    _Kind.DISPOSED: exceptions.ModelUnavailableError,
}
_OTHER_STATUSES: dict[int | None, Any] = {
    402: exceptions.ModelQuotaExceededError,
    404: exceptions.ModelNotFoundError,
    408: exceptions.ModelTimeoutError,
    413: exceptions.ModelRequestRejectedError,
    429: exceptions.ModelQuotaExceededError,
}
_WITH_STATUS = (_Kind.UNAUTHORIZED, _Kind.VALIDATION, _Kind.RATE_LIMITED, _Kind.OVERLOADED, _Kind.SERVER, _Kind.HTTP)


@dataclass(init=False)
class PipelineModel(decision.DecisionModel[None], LoopIndependent):
    """The model of an `Agent` whose decisions a pipeline makes. It never closes the pipeline.

    `model` None means the pipeline's own default. The limits are the pipeline's capabilities, and the `timeout`
    setting is the call's deadline. An exception's `__cause__` is the pipeline's `DecisionError`.
    """

    # Some providers refuse a question with no instructions, and a pipeline may fall back to any of them.
    requires_instructions = True
    unsupported_settings = decision.DecisionModel.unsupported_settings | {"extra_body", "extra_headers", "max_retries"}

    pipeline: minos.DecisionClient = field(repr=False)
    _model: str | None = field(repr=False)

    def __init__(
        self,
        pipeline: minos.DecisionClient,
        *,
        model: str | None = None,
        settings: ModelSettings | None = None,
        profile: ModelProfileSpec | None = None,
    ) -> None:
        self.pipeline = minos_client(pipeline, "pipeline")
        self._model = check_optional_text(model, "model")
        self._metadata = pipeline.get_service(minos.DecisionClientMetadata) or minos.DecisionClientMetadata("")
        limits = pipeline.get_service(minos.DecisionCapabilities) or minos.DecisionCapabilities()
        preset = pipeline.get_service(Preset)
        self._describes_in_instructions = any(
            client.get_service(OpenAIWire) is not None for client in reachable_clients(pipeline)
        )
        vars(self).update(  # the base class declares these for a whole class
            max_images=preset and preset.max_images,
            max_questions=limits.max_questions,
            max_choice_options=limits.max_choice_options,
            max_score_levels=limits.max_score_levels,
            supports_image_input=limits.supports_images,
        )
        super().__init__(settings=settings, profile=profile or decision_model_profile(self.model_name))

    @property
    def model_name(self) -> str:
        """The model that is asked, or "pipeline" if the pipeline does not say."""
        return self._model or self._metadata.default_model or "pipeline"

    @property
    def system(self) -> str:
        """Always "minos-bridge"."""
        return "minos-bridge"

    @property
    def base_url(self) -> str | None:
        """The endpoint of the pipeline's first provider, if it has one."""
        return self._metadata.endpoint

    async def decide(
        self, request: decision.DecisionRequest, model_settings: decision.DecisionModelSettings
    ) -> decision.DecisionResponse:
        """Ask the pipeline."""
        result = await call(self.pipeline, self._request(request, model_settings))
        if isinstance(result, DecisionError):
            raise _error_from_minos(result, self.model_name) from result
        usage = result.usage or minos.DecisionUsage()
        return decision.DecisionResponse(
            answers={key: _answer_from_minos(answer, request.questions[key]) for key, answer in result.answers.items()},
            model_name=result.model or self.model_name,
            usage=RequestUsage(
                input_tokens=usage.input_tokens or 0,
                output_tokens=usage.output_tokens or 0,
                cost=Decimal(str(usage.cost)) if usage.cost is not None and isfinite(usage.cost) else None,
            ),
            provider_response_id=result.id,
        )

    def _request(self, request: decision.DecisionRequest, settings: ModelSettings) -> minos.DecisionRequest:
        try:
            if request.images and not self.supports_image_input:
                raise ValueError("The pipeline does not support images.")
            images = [minos.DecisionImage(image.media_type, image.data) for image in request.images]
        except ValueError as error:
            raise exceptions.ModelFeatureUnsupportedError(self.model_name, "image_input", str(error)) from None
        timeout = settings.get("timeout")
        seconds = timeout if timeout is None or isinstance(timeout, int | float) else timeout.read
        try:
            return minos.DecisionRequest(
                request.state,
                questions_from_json(
                    {
                        key: _question_to_json(asked, self._describes_in_instructions)
                        for key, asked in request.questions.items()
                    }
                ),
                model=self._model,
                images=images,
                deadline=None if seconds is None else time.monotonic() + seconds,
            )
        except (TypeError, ValueError) as error:
            raise exceptions.UserError(str(error)) from None


class ModelSdk(Sdk):
    """A `DecisionModel`, for `wrap`."""

    is_async = True
    has_one_model = True

    def __init__(self, client: Any) -> None:
        self.client, self.wire = client, SystemOneWire()
        self.provider, self.base_url, self.default_model = client.system, client.base_url, client.model_name
        self.settings = dict(sorted((client.settings or {}).items()))
        self.timeout, self.headers = self.settings.pop("timeout", None), self.settings.get("extra_headers")
        shipped = [base for base in type(client).__mro__ if base.__module__.startswith("pydantic_ai.")]
        self.has_http_client = shipped[0] is not decision.DecisionModel
        self.is_opaque = any(base.__name__ == "GoogleDecisionsModel" for base in shipped)
        google_key = client.provider.client._api_client.api_key if self.is_opaque else None
        self.keys = [key for key in (getattr(client.provider, "_api_key", None), google_key) if isinstance(key, str)]
        self.preset = Preset(
            capabilities=minos.DecisionCapabilities(
                max_questions=client.max_questions,
                max_choice_options=client.profile.get("decision_max_choice_options", client.max_choice_options),
                max_score_levels=client.profile.get("decision_max_score_levels", client.max_score_levels),
                supports_images=client.supports_image_input,
            ),
            image_types=PRESETS.get(self.provider, PRESETS["systemone"]).image_types,
            max_images=client.max_images,
        )

    def prepare(self, client: Any, http: Any) -> None:
        """Make google-genai use the guarded httpx client."""
        if self.is_opaque:
            use_httpx_in_google(client, http)

    async def decide(
        self, client: Any, timeout: Any, request: minos.DecisionRequest, state: Any, model: str
    ) -> Outcome:
        """`decide`, under the model's own settings."""
        check_allow_model_requests()  # a test suite's guard against paid calls, which only an agent would look at
        if request.images and IMAGE_MARKS in request.extensions:
            problem = (
                "pydantic-ai calls images <image 1>, <image 2> and so on, which this text uses for something else."
            )
            return DecisionError.unsupported([minos.QuestionFailure("MIN206", None, problem)])
        asked = decision.DecisionRequest(
            state=with_image_marks(state, request),
            questions=dict(request.questions.derived(_questions_from_minos)),
            images=tuple(BinaryContent(image.data, media_type=image.media_type) for image in request.images),
        )
        settings = {**self.settings, "max_retries": 0, **({"timeout": timeout} if timeout else {})}
        responses = http_responses.get()
        try:
            response = await client.decide(asked, settings)
        except exceptions.UnexpectedModelBehavior as error:
            result: minos.DecisionResponse | DecisionError = _rejection_to_minos(error)
        else:
            # The model drops the members of `usage` that it does not know.
            body = response_parts(responses[-1])[2] if responses and not self.wire.allow_truncation else b""
            result = truncation_error(parse_body(body)) or _response_to_minos(response, request, _request_id(responses))
        if isinstance(result, DecisionError):
            return result.replace(request_id=result.request_id or _request_id(responses))
        return result

    def outcome(self, result: Outcome) -> Outcome:
        """What `decide` gave."""
        return result

    def failure(self, error: Exception) -> Outcome | None:
        """pydantic-ai's exceptions."""
        return error_to_minos(error)


def use_httpx_in_google(model: Any, http: Any) -> None:
    """Make our copy of a Google model send through `http`. By default it uses aiohttp, and follows redirects."""
    google = model.provider.client._api_client
    google._http_options = google._http_options.model_copy(update={"httpx_async_client": http})


# Questions and answers, each conversion beside its inverse


def _question_to_json(question: decision.DecisionQuestion, describes_in_instructions: bool) -> dict[str, Any]:
    """OpenAI has no place for what yes and no mean. There they join the instructions, as in pydantic-ai's own model."""
    members = vars(question)
    if not isinstance(sides := members["criteria"], decision.NoulCriteria):
        return members
    if not describes_in_instructions:
        return {**members, "criteria": vars(sides)}
    parts = {"": members["instructions"], "If yes: ": sides.true, "If no: ": sides.false}
    lines = [label + EncodedJson(part).text for label, part in parts.items() if part is not None]
    return {**members, "instructions": "\n".join(lines), "criteria": None}


def _questions_from_minos(questions: minos.QuestionSet) -> dict[str, decision.DecisionQuestion]:
    return {key: _question_from_minos(question) for key, question in questions.items()}


def _question_from_minos(question: minos.Question) -> decision.DecisionQuestion:
    members = question_to_json(question)
    instructions, criteria = members["instructions"], members.get("criteria")
    if isinstance(question, minos.Noul):
        return decision.NoulQuestion(instructions=instructions, criteria=criteria and decision.NoulCriteria(**criteria))
    kind = decision.ChoiceQuestion if isinstance(question, minos.Choice) else decision.ScoreQuestion
    return kind(instructions=instructions, criteria=members["criteria"])


def _answer_from_minos(answer: minos.Answer, asked: Any) -> decision.DecisionAnswer:
    if isinstance(answer, minos.NoulAnswer):
        return decision.NoulAnswer(noul=answer.probability)
    if isinstance(answer, minos.ChoiceAnswer):
        return decision.ChoiceAnswer(
            choice=answer.choice, confidence=answer.confidence, probabilities=dict(answer.probabilities)
        )
    return decision.ScoreAnswer(
        score=answer.expected,
        confidence=answer.confidence,
        probabilities=dict(enumerate(answer.probabilities)),
        legend=dict(enumerate(asked.criteria)),
    )


def _response_to_minos(
    response: decision.DecisionResponse, request: minos.DecisionRequest, header_id: str | None
) -> minos.DecisionResponse | DecisionError:
    """pydantic-ai's answers have the members of System One's, so they pass a wire's checks."""
    # A NumPy number gives its value. Anything else that JSON cannot hold becomes None, which the checks refuse.
    sent = to_jsonable_python(
        response.answers, fallback=lambda item: item.tolist() if hasattr(item, "tolist") else None
    )
    answers = read_answers(request.questions, sent)
    if isinstance(answers, DecisionError):
        return answers
    return minos.DecisionResponse(
        request.questions,
        answers,
        model=read_text(response.model_name),
        id=read_text(response.provider_response_id) or header_id,
        usage=usage_to_minos(response.usage),
    )


def usage_to_minos(usage: RequestUsage) -> minos.DecisionUsage:
    """What was reported. pydantic-ai has zeros where nothing was."""
    counts = usage.input_tokens, usage.output_tokens
    cost = None if usage.cost is None else read_amount(float(usage.cost))
    return minos.DecisionUsage(*counts, cost) if any(counts) else minos.DecisionUsage(cost=cost)


def _request_id(responses: list[Any]) -> str | None:
    return request_id(first_values(responses[-1].headers)) if responses else None


# Errors


def _error_from_minos(error: DecisionError, model_name: str) -> Exception:
    """A `ModelAPIError`, on which `FallbackModel` moves on. Only a refusal ends the run, as it does on any model."""
    if error.kind is _Kind.REFUSED:
        return exceptions.ContentFilterError(error.message)
    category = _CATEGORIES.get(error.kind) or _OTHER_STATUSES.get(error.status_code)
    if error.kind not in _WITH_STATUS:
        return category(model_name, error.message)  # type: ignore[misc,no-any-return]
    status = error.status_code or status_of(error)
    return exceptions.ModelHTTPError.for_category(
        category,
        status_code=status,
        model_name=model_name,
        body=error_body(status, error.message),  # not `detail`: the body is printed, and a server may echo the state
        headers={"x-request-id": error.request_id} if error.request_id else None,
        retry_after=error.retry_after,
    )


def error_to_minos(error: Exception) -> Outcome | None:
    """The response behind a model's exception, or else its error. None for an exception that is not pydantic-ai's."""
    if isinstance(error, DecisionError):
        return error
    if not isinstance(error, exceptions.AgentRunError | exceptions.UserError):
        return None
    if isinstance(error.__cause__, DecisionError):
        return error.__cause__
    if isinstance(error, exceptions.ModelHTTPError):
        headers = dict(error.headers or {})
        if error.retry_after is not None and headers.keys().isdisjoint({"retry-after", "retry-after-ms"}):
            headers["retry-after"] = f"{error.retry_after:f}"
        if isinstance(error.body, str):
            headers.setdefault("content-type", "text/plain")
        return error.status_code, headers, body_of(error.body)
    if isinstance(error, exceptions.UserError):
        return DecisionError(_Kind.UNSUPPORTED, str(error))
    kind = next((kind for kind, category in _CATEGORIES.items() if isinstance(error, category)), _Kind.HTTP)
    if isinstance(error, exceptions.ModelUnavailableError):
        kind = _Kind.OVERLOADED
    return DecisionError(kind, str(error), retry_after=getattr(error, "retry_after", None))


def _rejection_to_minos(error: exceptions.UnexpectedModelBehavior) -> DecisionError:
    """The error for a success that the model rejected: a refusal, or an invalid response."""
    if isinstance(error.__cause__, DecisionError):
        return error.__cause__
    if keys := _refused_keys(error.body):
        return refused(keys)
    if isinstance(error, exceptions.ContentFilterError):
        return DecisionError(_Kind.REFUSED, error.message, status_code=200)
    return invalid(error.message)


def _refused_keys(body: object) -> list[str]:
    """The questions that a System One or OpenAI body declines. Some models call such a body invalid."""
    answers = member(parse_body(body_of(body)), "answers")
    if isinstance(answers, list):
        answers = {str(member(answer, "name")): answer for answer in answers}
    return [key for key in answers if member(answers, key, "type") == "refusal"] if isinstance(answers, dict) else []
