"""The two adapters. A round trip through both comes back the same, or is refused with an error that names why."""

from .errors import MinosDecisionException
from .over_minos import OverMinos
from .over_upstream import OverUpstream
from .requests import ReadsRequestExtras

__all__ = ["MinosDecisionException", "OverMinos", "OverUpstream", "ReadsRequestExtras"]
