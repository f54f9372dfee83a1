"""Builds one declared pipeline's stages around its client."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from .. import stages
from ..minos import DecisionClient

Settings: TypeAlias = dict[str, Any]


def references(pipeline: Settings) -> list[tuple[Settings, str]]:
    """Each setting of the pipeline that names another client, as the section that holds it and its key there."""
    steps = pipeline.get("fallback", {}).get("steps", ())
    targets = [(pipeline["escalation"], "target")] if "escalation" in pipeline else []
    return [(pipeline, "client"), *targets, *((step, "client") for step in steps)]


def add_stage(
    stage: str, inner: DecisionClient, pipeline: Settings, others: Mapping[str, DecisionClient]
) -> DecisionClient:
    """The stage around `inner`. It closes the other clients that it asks, since they were built for it."""
    options = dict(pipeline[stage])
    if stage == "fallback":
        steps = [
            stages.FallbackStep(others[s["client"]], name=s["client"], expected_latency=s.get("expected_latency", 0))
            for s in options.pop("steps")
        ]
        return STAGES[stage](inner, *steps, primary_name=pipeline["client"], close_steps=True, **options)
    if stage == "escalation":
        name = options["target"]
        options.update(target=others[name], target_name=name, primary_name=pipeline["client"], close_target=True)
    if "logger" in options:
        options["logger"] = logging.getLogger(options["logger"])
    return STAGES[stage](inner, **options)


STAGES: dict[str, Callable[..., DecisionClient]] = {
    "retries": stages.RetryingDecisionClient,
    "fallback": stages.FallbackDecisionClient,
    "escalation": stages.EscalatingDecisionClient,
    "cache": stages.CachingDecisionClient,
    "logging": stages.LoggingDecisionClient,
    "telemetry": stages.OpenTelemetryDecisionClient,
    "recording": stages.RecordingDecisionClient,
}
"""The stages in the order they are put on, so the last is the outermost."""
