"""A chat model as a decision client: which calls a request needs, and what is learned of each model.

The retry stage is inside this client, so it retries and paces each call, which is what a provider counts. Invariants:

1. A request's calls are sent in rounds. If the provider is throttling, only a round's first call waits in its queue,
   and the others move to a later round. So the queue holds one call for each request, as with any other provider.
2. Until it is known whether a model gives log probabilities, one request at a time holds the model's `gate` and sends
   one call at a time. If that request fails, all the waiting ones go at once, or a dead server would fail them in turn.
3. A rejection is remembered only after a call without the rejected part has succeeded. So one bad request does not
   change how others are asked.
4. When a request ends in a transient error, its readings are saved for the next attempt at the same request.
   Any other error carries the usage of the calls that were paid for, which a spend limit and a path then count.
"""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, TypeVar

from ..minos import (
    DecisionCall,
    DecisionClient,
    DecisionError,
    DecisionErrorKind,
    DecisionImage,
    DecisionRequest,
    DecisionResponse,
    QuestionFailure,
)
from ..minos.calls import RejectedResponse, Result
from ..minos.fingerprint import fingerprint
from ..stages import context
from ..stages.base import DelegatingDecisionClient
from ..stages.costs import PRIMARY, answered_call, total_usage
from ..stages.waiting import Busy, WaitQueue
from ..wires import Wire, prompts
from ..wires.answers import invalid, refused, state_cut
from ..wires.chat import CHAT, NO_QUESTIONS, ChatCall, Features, StateText
from ..wires.prompts import Prompt, Reading, Reply
from .settings import ChatOptions

S = TypeVar("S")

MAX_CALLS_AT_ONCE = 16
"""The most calls that one request to a chat model has in flight. Its further calls follow."""

_MISSES_TO_GIVE_UP = 2  # replies in a row without log probabilities, from a model that never gave any
_CACHEABLE_STATE_CHARS = 4096  # about the shortest prefix that vendors cache
_KEPT_MODELS, _KEPT_ATTEMPTS, _KEPT_SECONDS = 256, 1024, 300.0
_LEAST_IMAGE_TOKENS = 24  # Ollama's mark for an image that it dropped is shorter


@dataclass(slots=True)
class _Model:
    """What has been learned of one model."""

    features: Features
    gate: WaitQueue | None = field(default_factory=partial(WaitQueue, 1))
    """None once the model is known."""
    took_letter_call: bool = False
    took_stated_call: bool = False
    gave_logprobs: bool = False
    misses: int = 0
    """The replies to letter calls that had no log probabilities, before any had."""
    reads_images: bool = False

    def open_gate(self, *, is_known: bool) -> None:
        gate, self.gate = self.gate, None if is_known else WaitQueue(1)
        if gate is not None:
            gate.close()


@dataclass(slots=True)
class _Progress:
    """What a request has paid for so far. It holds nothing of the state."""

    readings: dict[tuple[str, ...], dict[str, Reading]] = field(default_factory=dict)
    unreadable: set[str] = field(default_factory=set)
    """The keys of the questions whose letters could not be read."""
    calls: list[DecisionCall] = field(default_factory=list)
    first_response: DecisionResponse | None = None
    saved_at: float = 0.0


class ChatDecisionClient(DelegatingDecisionClient):
    """Answers questions with a chat model. `connect` and `wrap` build it around a client that makes single calls."""

    keeps_nothing = True

    def __init__(self, inner: DecisionClient, options: ChatOptions, features: Features) -> None:
        super().__init__(inner)
        assert self.metadata is not None and self.capabilities is not None
        self._options = options
        self._features = features._replace(top_logprobs=0) if options.probabilities == "verbalized" else features
        self._default_model = self.metadata.default_model
        self._question_failures = partial(self.capabilities.question_failures, self.metadata.provider_name)
        self._allows_truncation = inner.get_required_service(Wire).allow_truncation  # type: ignore[type-abstract]
        self._slots = None if options.concurrency is None else WaitQueue(options.concurrency)
        self._models: dict[str | None, _Model] = {}
        self._saved_progress: dict[object, _Progress] = {}

    def cache_identity(self) -> Sequence[object]:
        """Nothing more: the options are in the metadata's `cache_scope`."""
        return ()

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        """As any stage, and its `ChatOptions`."""
        service = super().get_service(service_type, key)
        return self._options if service is key is None and isinstance(self._options, service_type) else service

    async def evaluate(self, request: DecisionRequest) -> Result:
        """The answers, with the usage of all the calls that they took."""
        self.check_open()
        if not request.questions:
            return DecisionError(DecisionErrorKind.VALIDATION, "The request has no questions.")
        if failures := request.questions.derived(self._question_failures):
            return DecisionError.unsupported(failures)
        if (model := self._models.get(name := request.model or self._default_model)) is None:
            if len(self._models) >= _KEPT_MODELS:
                self._models.clear()
            model = self._models.setdefault(name, _Model(self._features))
        gate = model.gate
        if gate is None or not await gate.acquire(request.deadline):
            return await self._attempt(request, model)
        try:
            misses, result = model.misses, await self._attempt(request, model)
            is_answered = isinstance(result, DecisionResponse)
            if model.gate is gate and not (is_answered and model.misses > misses):  # one miss needs a second opinion
                model.open_gate(is_known=is_answered)
            return result
        finally:
            gate.release()

    async def _attempt(self, request: DecisionRequest, model: _Model) -> Result:
        progress = self._saved_progress.pop(_request_key(request), None) if self._saved_progress else None
        if progress is None or time.monotonic() > progress.saved_at + _KEPT_SECONDS:
            progress = _Progress()
        result = await _Attempt(self, request, model, progress).run()
        if not isinstance(result, DecisionError) or progress.first_response is None:
            return result
        if result.is_transient:
            if len(self._saved_progress) >= _KEPT_ATTEMPTS:
                self._saved_progress.pop(next(iter(self._saved_progress.copy()), None), None)
            if (key := _request_key(request)) is not None:
                progress.saved_at, self._saved_progress[key] = time.monotonic(), progress
        elif result.exception is None:
            first = progress.first_response
            paid = first.replace(model=self._served_model(first, request), usage=total_usage(progress.calls))
            return result.replace(exception=RejectedResponse(result.message, paid))
        return result

    def _served_model(self, response: DecisionResponse, request: DecisionRequest) -> str | None:
        """The model that the server names, or else the one that was asked."""
        return response.model or request.model or self._default_model

    async def _send(self, request: DecisionRequest) -> Result:
        """Make one call. If the deadline or a close ends the wait for a slot, the call returns that error."""
        has_slot = self._slots is not None and await self._slots.acquire(request.deadline)
        try:
            return DecisionError.disposed() if self.closed else await self.call(self.inner, request)
        finally:
            if has_slot and self._slots is not None:
                self._slots.release()

    async def _release(self) -> None:
        for queue in (self._slots, *(model.gate for model in [*self._models.values()])):
            if queue is not None:
                queue.close()
        await super()._release()


def _request_key(request: DecisionRequest) -> object:
    return (digest := fingerprint(request)) and (context.caller.get(), digest)


@lru_cache(maxsize=64)
def _with_orders(build: Any, orders: int) -> Any:
    """The same function each time, so that a question set keeps its prompts."""
    return partial(build, most_orders=orders)


def _prompt_key(prompt: Prompt) -> tuple[str, ...]:
    return prompt.text, *prompt.orders


class _Attempt:
    """One attempt at a request: letter calls, then a stated call for the questions that those did not answer."""

    def __init__(
        self, client: ChatDecisionClient, request: DecisionRequest, model: _Model, progress: _Progress
    ) -> None:
        self._client, self._request, self._model, self._progress = client, request, model, progress
        self._options, self._state = client._options, StateText(prompts.state_text(request))
        self._needs_logprobs = self._options.probabilities == "logprobs"
        self._rejects_logprobs = False

    async def run(self) -> Result:
        questions, options = self._request.questions, self._options
        readings: dict[str, list[Reading]] = {}
        if self._model.features.top_logprobs:
            letters = questions.derived(_with_orders(prompts.letter_prompts, options.orders))
            if (error := await self._ask_all(letters)) is not None:
                return error
            readings = self._readings(letters)
        if len(readings) < len(questions):
            if self._needs_logprobs:
                return _no_logprobs()
            if readings:
                rest = {key: question for key, question in questions.items() if key not in readings}
                stated = prompts.stated_prompts(rest, options.orders)
            else:
                stated = questions.derived(_with_orders(prompts.stated_prompts, options.orders))
            if (error := await self._ask_all(stated)) is not None:
                return error
            readings |= self._readings(stated)
        first, calls = self._progress.first_response, self._progress.calls
        assert first is not None
        return DecisionResponse(
            questions,
            {key: prompts.joined(question, readings[key]) for key, question in questions.items()},
            model=self._client._served_model(first, self._request),
            id=first.id,
            usage=total_usage(calls) if len(calls) > 1 else first.usage,
            upstream_provider=first.upstream_provider,
        )

    def _readings(self, asked: list[Prompt]) -> dict[str, list[Reading]]:
        """The readings of each question that was read in all of its orders."""
        readings: dict[str, list[Reading]] = {}
        incomplete: set[str] = set()
        for prompt in asked:
            if (found := self._progress.readings.get(_prompt_key(prompt))) is None:
                incomplete.update(prompt.orders)
            for key, reading in (found or {}).items():
                readings.setdefault(key, []).append(reading)
        return {key: found for key, found in readings.items() if key not in incomplete}

    def _is_wanted(self, prompt: Prompt) -> bool:
        if _prompt_key(prompt) in self._progress.readings:
            return False
        if prompt.schema is not None:
            return True
        # An unreadable question's other orders are asked only to learn whether the model has log probabilities.
        is_worth_asking = self._model.gate is not None or self._progress.unreadable.isdisjoint(prompt.orders)
        return is_worth_asking and self._model.features.top_logprobs > 0 and not self._rejects_logprobs

    async def _ask_all(self, asked: list[Prompt]) -> DecisionError | None:
        waiting = asked[::-1]
        while waiting:
            # A server that has read a long state once answers the other calls from its cache.
            is_uncached = len(self._state.text) >= _CACHEABLE_STATE_CHARS and not self._progress.calls
            size = 1 if is_uncached or self._model.gate is not None else MAX_CALLS_AT_ONCE
            batch: list[Prompt] = []
            while waiting and len(batch) < size:
                if self._is_wanted(prompt := waiting.pop()):
                    batch.append(prompt)
            errors = []
            for prompt, error in zip(batch, await self._ask_together(batch) if batch else (), strict=True):
                if error is not None and isinstance(error.exception, Busy) and prompt is not batch[0]:
                    waiting.append(prompt)
                elif error is not None:
                    errors.append(error)
            if errors:
                return _combined(errors)
        return None

    async def _ask_together(self, batch: list[Prompt]) -> list[DecisionError | None]:
        if len(batch) == 1:
            return [await self._ask(batch[0])]
        with context.unless_busy(lambda: True):
            others = [asyncio.create_task(self._ask(prompt)) for prompt in batch[1:]]
        try:
            return [await self._ask(batch[0]), *[await task for task in others]]
        except BaseException:
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            raise

    async def _ask(self, prompt: Prompt) -> DecisionError | None:
        """Make one call, asking for less while the server rejects it, and keep what can be read of its reply."""
        model, is_letter_call = self._model, prompt.schema is None
        call = first = ChatCall(self._state, prompt, model.features)
        while isinstance(result := await self._send(call, self._request.images), DecisionError):
            has_worked = model.took_letter_call if is_letter_call else model.took_stated_call
            if (features := call.after_rejection(result, may_guess=not has_worked)) is None:
                return result.replace(failures=refused(prompt.orders).failures) if _is_refusal(result) else result
            if is_letter_call and not features.top_logprobs:
                self._rejects_logprobs = True
                return result if self._needs_logprobs else None
            call = call._replace(features=features)
        reply: Reply = result.extensions[CHAT]
        if call is not first:
            model.features = call.features
        self._learn(reply, is_letter_call)
        if reply.is_from_ollama and (error := await self._check_ollama_read_all(call, result)) is not None:
            return error
        if reply.is_refusal:
            return refused(prompt.orders)
        try:
            self._progress.readings[_prompt_key(prompt)] = prompts.read(prompt, reply)
        except ValueError as problem:
            if is_letter_call and not self._needs_logprobs:
                self._progress.unreadable.update(prompt.orders)
            elif is_letter_call and reply.text and not prompts.has_logprobs(reply):
                return _no_logprobs()
            else:
                return invalid(f"The model's reply cannot be used: {problem}").replace(request_id=result.id)
        return None

    async def _send(self, call: ChatCall, images: Sequence[DecisionImage]) -> Result:
        request = self._request
        result = await self._client._send(
            DecisionRequest(
                request.encoded_state,
                NO_QUESTIONS,
                model=request.model,
                images=images,
                retry_attempt=request.retry_attempt,
                deadline=request.deadline,
                extensions={**request.extensions, CHAT: call},
            )
        )
        if isinstance(result, DecisionResponse):
            progress = self._progress
            progress.calls.append(answered_call(PRIMARY, result))
            if progress.first_response is None:
                progress.first_response = result.replace(extensions=None)  # a reply may quote the state
        return result

    def _learn(self, reply: Reply, is_letter_call: bool) -> None:
        """Note what a reply shows of the model's log probabilities, and open its gate once that is settled."""
        model = self._model
        if not is_letter_call:
            model.took_stated_call, lacks_logprobs = True, self._rejects_logprobs
        else:
            model.took_letter_call = True
            model.gave_logprobs |= prompts.has_logprobs(reply)
            if not (model.gave_logprobs or reply.is_refusal) and (reply.text or reply.has_thought or reply.is_cut):
                model.misses += 1  # an empty reply says nothing: OpenAI gives one in a thousand
            lacks_logprobs = model.misses >= _MISSES_TO_GIVE_UP and not self._needs_logprobs
        if lacks_logprobs and not model.gave_logprobs:
            model.features = model.features._replace(top_logprobs=0)
        if model.gate is not None and (model.gave_logprobs or not (is_letter_call or model.features.top_logprobs)):
            model.open_gate(is_known=True)

    async def _check_ollama_read_all(self, call: ChatCall, response: DecisionResponse) -> DecisionError | None:
        """Ollama cuts a prompt to its context, and drops images that its model cannot see, and says neither.

        Its count of input tokens shows both. For a cut prompt, that count is the context's size or half of it, which
        is a round number, and it does not grow when the prompt does.
        """
        images, tokens = self._request.images, _input_tokens(response)
        if tokens >= 256 and min(tokens % 256, tokens % 500) <= 4 and not self._client._allows_truncation:
            padded = call._replace(state=StateText(call.state.text + "\n-" * 8))
            if isinstance(longer := await self._send(padded, images), DecisionError):
                return longer
            if _input_tokens(longer) <= tokens:
                return state_cut("Shorten the state, raise OLLAMA_CONTEXT_LENGTH, or set allow_truncation.")
        if images and tokens and not self._model.reads_images:
            if isinstance(without := await self._send(call, ()), DecisionError):
                return without
            if tokens - _input_tokens(without) < _LEAST_IMAGE_TOKENS * len(images):
                return DecisionError.unsupported([QuestionFailure("MIN206", None, "This model does not see images.")])
            self._model.reads_images = True
        return None


def _input_tokens(response: DecisionResponse) -> int:
    return (response.usage and response.usage.input_tokens) or 0


def _is_refusal(error: DecisionError) -> bool:
    return error.kind is DecisionErrorKind.REFUSED


def _no_logprobs() -> DecisionError:
    message = "This model gives no log probabilities for its answers. Let it state numbers with probabilities='auto'."
    return DecisionError.unsupported([QuestionFailure("logprobs", None, message)])


def _combined(errors: list[DecisionError]) -> DecisionError:
    """The error of a round: one that no retry would mend, if there is one. A refusal names every refused question."""
    error = min(errors, key=lambda error: error.is_transient)
    keys = {str(failure.question_key): None for other in filter(_is_refusal, errors) for failure in other.failures}
    if not _is_refusal(error) or len(keys) == len(error.failures):
        return error
    return refused(keys) if error.status_code == 200 else error.replace(failures=refused(keys).failures)
