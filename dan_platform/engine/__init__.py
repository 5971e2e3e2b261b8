"""Many calls made durably, for targets and judges alike."""

from dan_platform.engine.budget import Amount, Spending
from dan_platform.engine.caller import Answer, Caller
from dan_platform.engine.pools import Pools
from dan_platform.engine.runner import Engine, Journal, Row
from dan_platform.engine.stopping import HaltedError, LeftoversError

__all__ = [
    "Amount",
    "Answer",
    "Caller",
    "Engine",
    "HaltedError",
    "Journal",
    "LeftoversError",
    "Pools",
    "Row",
    "Spending",
]
