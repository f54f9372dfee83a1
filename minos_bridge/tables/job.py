"""What a run's answers depend on besides its rows.

Progress files hold digests of these parts, so their form is part of that file's version. It is not the cache's
description of a client: a cache may forget when a key is replaced or the program updated, and a run must not.
"""

from collections.abc import Sequence
from typing import Any

from .._core.jsons import dumps
from ..minos import DecisionClient, DecisionClientMetadata, QuestionSet
from ..minos.json_form import questions_to_bytes
from ..stages import DelegatingDecisionClient, EscalatingDecisionClient, FallbackDecisionClient


def job_parts(
    questions: QuestionSet, client: DecisionClient, columns: Sequence[str], json_state: bool
) -> dict[str, bytes]:
    """Each part, by the name that it has in a message and in the progress file."""
    return {
        "questions": questions_to_bytes(questions),
        "provider, address, model or routing": dumps(_who_answers(client)),
        "--column or --json-state": dumps([[name.strip().casefold() for name in columns], json_state]),
    }


def _who_answers(client: DecisionClient) -> list[Any]:
    if isinstance(client, EscalatingDecisionClient):
        thresholds = client.default_threshold, sorted(client.thresholds.items())
        return ["escalation", *thresholds, _who_answers(client.inner), _who_answers(client.target)]
    if isinstance(client, FallbackDecisionClient):
        return ["fallback", _who_answers(client.inner), *(_who_answers(step.client) for step in client.steps)]
    if isinstance(client, DelegatingDecisionClient):
        return _who_answers(client.inner)
    said = client.get_service(DecisionClientMetadata) or DecisionClientMetadata("")
    # The address of a local model from the Hub changes once it is downloaded, and adds nothing to its name.
    from_hub = said.provider_name == "local" and not (said.endpoint or "").startswith("file:")
    return [said.provider_name, None if from_hub else said.endpoint, said.default_model]
