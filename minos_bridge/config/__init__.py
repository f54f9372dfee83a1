"""From `minos.json` and the environment to clients: providers as Minos.NET declares them, and whole pipelines."""

from .settings import Config

__all__ = ["Config"]
