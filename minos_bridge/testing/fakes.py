"""Scripted clients for both APIs."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .. import minos, upstream
from .._core.checks import listed_keys
from ..bridge import OverMinos


def answer(question: minos.Question, scripted: Any = None) -> minos.Answer:
    """An answer to the question, from a test's shorthand.

    `scripted` is an answer; or for a Noul a bool or a probability; for a Choice an option key or probabilities by
    key; for a Score a level's position or a list of probabilities. None spreads the probability evenly.
    """
    if isinstance(scripted, minos.Answer):
        return scripted
    if isinstance(question, minos.Noul):
        return minos.answer_from_probabilities(question, 0.5 if scripted is None else float(scripted))
    names: list[Any] = list(question.options if isinstance(question, minos.Choice) else range(len(question.levels)))
    if scripted is None:
        scripted = dict.fromkeys(names, 1 / len(names))
    elif not isinstance(scripted, Mapping):
        scripted = dict(enumerate(scripted)) if isinstance(scripted, list | tuple) else {scripted: 1.0}
    if unknown := [name for name in scripted if name not in names]:
        raise ValueError(f"The script names {unknown[0]!r}, which is not among {listed_keys(names, unknown[0])}.")
    by_name = {name: scripted.get(name, 0.0) for name in names}
    built = minos.answer_from_probabilities(
        question, by_name if isinstance(question, minos.Choice) else by_name.values()
    )
    return built.replace(confidence_assumed=False)


def respond(
    request: minos.DecisionRequest, answers: Mapping[str, object] | None = None, **members: Any
) -> minos.DecisionResponse:
    """A `DecisionResponse` to the request. `answers` is by key, as `answer` takes them.

    It may have keys that were not asked, or leave questions out. Both at once is a `ValueError`: a misspelt key.
    """
    questions, answers = request.questions, answers or {}
    not_asked = [key for key in answers if key not in questions]
    unanswered = [key for key in questions if key not in answers]
    if not_asked and unanswered:
        raise ValueError(
            f"The script answers {listed_keys(not_asked)}, which was not asked, and not {listed_keys(unanswered)}. "
            "Correct the key, or answer every question; None spreads the probability evenly."
        )
    built = {key: answer(question, answers.get(key)) for key, question in questions.items()}
    return minos.DecisionResponse(questions, built, **members)


class _Script:
    """Steps, one for each call. The last one repeats."""

    def __init__(self, steps: Iterable[object]) -> None:
        self._steps = list(steps) or [{}]

    async def step(self, call: int, *arguments: object) -> Any:
        step = self._steps[min(call, len(self._steps)) - 1]
        if callable(step):
            step = step(*arguments)
            if inspect.isawaitable(step):
                step = await step
        return step


class ScriptedClient(minos.DecisionClient):
    """A Minos client that plays a script, one step for each call; the last step repeats.

    A step is a mapping of answers by key (see `answer`), a response, a `DecisionError` to return, another
    exception to raise, or a function of the request, plain or async, that gives one of these. `requests` lists
    what it was asked.
    """

    def __init__(
        self,
        *script: Mapping[str, object] | minos.DecisionResponse | BaseException | Callable[..., object],
        metadata: minos.DecisionClientMetadata | None = None,
        capabilities: minos.DecisionCapabilities | None = None,
    ) -> None:
        self._script = _Script(script)
        self.metadata = metadata
        self.capabilities = capabilities
        self.requests: list[minos.DecisionRequest] = []

    async def evaluate(self, request: minos.DecisionRequest) -> minos.DecisionResponse | minos.DecisionError:
        """Play the next step."""
        self.check_open()
        self.requests.append(request)
        step = await self._script.step(len(self.requests), request)
        if isinstance(step, BaseException) and not isinstance(step, minos.DecisionError):
            raise step
        return respond(request, step) if isinstance(step, Mapping) else step


class ScriptedUpstreamClient(upstream.DecisionClient):
    """A plain upstream client that plays a script, one step for each call; the last step repeats.

    A step is a mapping of answers by id (see `answer`), a list of upstream answers, a response, an exception to
    raise, or a function of the request and the options, plain or async, that gives one of these. `calls` lists
    each request with its options.
    """

    def __init__(
        self,
        *script: Mapping[str, object]
        | list[upstream.DecisionAnswer]
        | upstream.DecisionResponse
        | BaseException
        | Callable[..., object],
        metadata: upstream.DecisionClientMetadata | None = None,
    ) -> None:
        self._script = _Script(script)
        self.metadata = metadata
        self.calls: list[tuple[upstream.DecisionRequest, upstream.DecisionOptions | None]] = []

    async def get_response(
        self, request: upstream.DecisionRequest, options: upstream.DecisionOptions | None = None
    ) -> upstream.DecisionResponse:
        """Play the next step."""
        self.check_open()
        self.calls.append((request, options))
        step = await self._script.step(len(self.calls), request, options)
        if isinstance(step, BaseException):
            raise step
        if isinstance(step, Mapping):
            # The answers do not depend on the state, and Minos cannot hold every upstream state.
            answered = await OverMinos(ScriptedClient(step)).get_response(request.replace(state=""))
            step = [converted.replace(additional_properties=None) for converted in answered.answers]
        return upstream.DecisionResponse(request, step) if isinstance(step, list) else step
