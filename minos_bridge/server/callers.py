"""Named callers: their settings, their limits, and the endpoint as one of them sees it."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from .._core.checks import check_sequence_of, check_text
from ..minos import DecisionClient, DecisionRequest
from ..minos.calls import Result, checked_call
from ..stages import (
    DecisionScope,
    Prices,
    RateLimitingDecisionClient,
    SpendLimitingDecisionClient,
    context,
    listening,
)
from ..stages.recording import default_scope
from ..stages.redis import RedisServer
from .access import HASH_PREFIX, key_hashes
from .capacity import Share
from .demands import Demands
from .endpoint import BaseEndpoint
from .metrics import Metrics
from .models import Models, Selection
from .outcomes import OUTCOMES_PATH, Outcomes
from .reply import Reply

MAX_NAME_CHARS = 64
"""The longest name of a caller."""

DEFAULT_MAX_WAIT = 2.0
"""The default for the seconds that a call waits for its caller's rate limit: a burst waits, a flood is refused."""

_selected: ContextVar[DecisionClient] = ContextVar("minos_selected_pipeline")


@dataclass(frozen=True)
class Caller:
    """Someone who may use a gateway. The decision log and the metrics know them by `name`.

    Each of `keys` is a key, or its hash as `minos-bridge key` prints it; only hashes are kept. `pipelines` names those
    that the caller may use, and the first is its default. `rate_limiting` and `spend_limit` are the arguments of those
    stages, and cover all of the caller's pipelines together.
    """

    name: str
    keys: Iterable[str] = field(repr=False)
    _: KW_ONLY
    pipelines: Iterable[str] | None = None
    rate_limiting: Mapping[str, Any] | None = None
    spend_limit: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        check_caller_name(self.name)
        object.__setattr__(self, "keys", key_hashes(self.keys, "keys"))
        if self.pipelines is not None:
            object.__setattr__(self, "pipelines", check_sequence_of(str, self.pipelines, "pipelines"))
            if not self.pipelines:
                raise ValueError("The list of pipelines is empty. Leave it out to allow them all.")
        build_limits(self, None, Prices())  # which checks their arguments


def check_caller_name(name: str) -> str:
    """The name, which goes into logs and metrics."""
    if not (0 < len(check_text(name, "A caller's name")) <= MAX_NAME_CHARS and name.isprintable() and name.strip()):
        raise ValueError(f"A caller's name must be 1 to {MAX_NAME_CHARS} printable characters.")
    return name


def unnamed_callers(keys: Iterable[str]) -> list[Caller]:
    """A caller for each key of a plain list. Its name comes from the key's hash, so it is the same on every replica."""
    return [Caller(f"key-{stored.removeprefix(HASH_PREFIX)[:12]}", [stored]) for stored in key_hashes(keys, "keys")]


class _SelectedPipeline(DecisionClient):
    """Asks the pipeline that the current request selected, so that one chain of limits covers them all."""

    def __init__(self, has_spend_limit: bool) -> None:
        self._kept_gates = int(has_spend_limit)

    async def evaluate(self, request: DecisionRequest) -> Result:
        # The owner's retries and hedges cost money, but are not the caller's calls. So its spend limit, whose gate
        # is the innermost, counts them, and its rate does not.
        with context.setting(context.retry_gates, context.retry_gates.get()[: self._kept_gates]):
            return await checked_call(_selected.get(), request)


def build_limits(caller: Caller, redis: RedisServer | None, prices: Prices) -> DecisionClient | None:
    """The caller's limits as a chain of stages, if it has any. The rate is outermost: a flood then books no spend."""
    chain: DecisionClient = _SelectedPipeline(caller.spend_limit is not None)
    common: dict[str, Any] = {"redis_url": redis, "name": f"caller {caller.name}"}
    if caller.spend_limit is not None:
        chain = SpendLimitingDecisionClient(chain, **{"prices": prices, **caller.spend_limit}, **common)
    if caller.rate_limiting is not None:
        options = {"max_wait": DEFAULT_MAX_WAIT, "allow_bursts": True, **caller.rate_limiting}
        chain = RateLimitingDecisionClient(chain, **options, **common)
    return None if isinstance(chain, _SelectedPipeline) else chain


class CallerEndpoint(BaseEndpoint):
    """The endpoint of one caller: its models, limits, meters and decision ids. `name` is None without keys."""

    def __init__(
        self,
        name: str | None,
        models: Models,
        demands: Demands,
        limits: DecisionClient | None,
        share: Share,
        metrics: Metrics,
    ) -> None:
        super().__init__(models, demands, trusted=False, other_posts=[OUTCOMES_PATH])
        self.name, self.limits, self.share = name, limits, share
        self.requests = metrics.request_meter(name)
        self._meters = {pipeline: metrics.call_meter(name, pipeline) for pipeline in models.pipelines}
        self._outcomes = Outcomes(models.pipelines)
        metrics.add_gauge("minos_requests_in_flight", lambda: share.calls, caller=name or "")
        if limits and (rate := limits.get_service(RateLimitingDecisionClient)):
            metrics.add_gauge("minos_caller_waiting_calls", lambda: rate.waiting, caller=name or "")
        if limits and (spend := limits.get_service(SpendLimitingDecisionClient)):
            metrics.add_gauge("minos_caller_spend_ratio", lambda: _used_share(spend), caller=name or "")

    async def post(self, path: str, headers: Mapping[str, str], body: bytes, reserve: Callable[[int], None]) -> Reply:
        """Answer a POST on this caller's behalf."""
        # Without keys, a site that mounts the gateway may have named the caller itself.
        with context.on_behalf_of(name := self.name or context.current_caller()):
            if path == OUTCOMES_PATH:
                return await self._outcomes.post(name, headers, body)
            return await self.handle("POST", path, headers, body, reserve)

    async def _ask(self, selection: Selection, request: DecisionRequest) -> tuple[Result, str | None]:
        meter, began, result = self._meters[selection.pipeline], time.monotonic(), None
        decision_id = self._outcomes.new_id(context.current_caller(), selection.pipeline, request.questions)
        scope = None if decision_id is None else DecisionScope(decision_id)
        try:
            with (
                listening(meter.on_event),
                context.setting(default_scope, scope),
                context.setting(_selected, selection.client),
            ):
                result = await checked_call(self.limits or selection.client, request)
        finally:
            meter.count(request, result, began)
        return result, decision_id if scope is not None and scope.has_answer else None


def _used_share(stage: SpendLimitingDecisionClient) -> float:
    return max(spent / limit if limit else 1.0 for spent, limit in zip(stage.spent, stage.limits, strict=True))
