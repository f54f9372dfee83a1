"""pydantic-ai, both ways: `model` puts an agent on a pipeline, and `sdk` puts a pipeline on a decision model."""

from .model import PipelineModel

__all__ = ["PipelineModel"]
