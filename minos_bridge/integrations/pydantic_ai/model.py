"""A pipeline as a pydantic-ai model."""

import time
from dataclasses import dataclass, field
from decimal import Decimal
from math import isfinite

from pydantic_ai.exceptions import ModelFeatureUnsupportedError, UserError
from pydantic_ai.models import decision
from pydantic_ai.profiles import ModelProfileSpec
from pydantic_ai.profiles.decision import decision_model_profile
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from ... import minos
from ..._core.checks import check_optional_text
from ...minos.calls import call
from ...minos.json_form import questions_from_json
from ...stages.base import minos_client
from ...wires import check_response
from ..borrowing import Unbound
from .errors import exception_for
from .values import answer_from_minos, question_to_json


@dataclass(init=False)
class PipelineModel(decision.DecisionModel[None], Unbound):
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
        vars(self).update(  # the base class declares these for a whole class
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
        sent, pipeline = self._request(request, model_settings), self.pipeline
        result = await call(pipeline, sent)
        if isinstance(result, minos.DecisionResponse):
            result = check_response(result)  # the agent would clamp a score that is off its scale
        if isinstance(result, minos.DecisionError):
            raise exception_for(result, self.model_name) from result
        usage = result.usage or minos.DecisionUsage()
        return decision.DecisionResponse(
            answers={key: answer_from_minos(each, request.questions[key]) for key, each in result.answers.items()},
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
            raise ModelFeatureUnsupportedError(self.model_name, "image_input", str(error)) from None
        timeout = settings.get("timeout")
        seconds = timeout if timeout is None or isinstance(timeout, int | float) else timeout.read
        try:
            return minos.DecisionRequest(
                request.state,
                questions_from_json({key: question_to_json(each) for key, each in request.questions.items()}),
                model=self._model,
                images=images,
                deadline=None if seconds is None else time.monotonic() + seconds,
            )
        except (TypeError, ValueError) as error:
            raise UserError(str(error)) from None
