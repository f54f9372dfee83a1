"""The same questions about every row of a table: a data frame here, and a file through `minos-bridge ask --input`."""

from typing import TYPE_CHECKING

from .._core.imports import lazy_names

if TYPE_CHECKING:
    from .frames import LabelOptions, label, label_sync

__all__ = ["LabelOptions", "label", "label_sync"]

if not TYPE_CHECKING:  # CSV and JSON files need no extra, so Narwhals is imported at first use
    __getattr__, __dir__ = lazy_names(__name__, {"frames": __all__})
