"""The best plan that a budget can pay for."""

import copy
import math
import re
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

from dan_platform.core.planner import Scope
from dan_platform.core.rows import first_look_length
from dan_platform.domain.enums import Design
from dan_platform.domain.errors import InputError
from dan_platform.engine.budget import shown
from dan_platform.extras.forecasts.forecast import Estimate, Forecast, biller_for, forecast_of
from dan_platform.study.folder import Study
from dan_platform.vault.store import Vault

_LOOSEST_PERCENT = 50
_AMOUNT = re.compile(r"(\$?)(\d{1,3}(?:[,_]\d{3}){1,4}|\d{1,15})(\.\d{1,6})?([km]?) ?(usd|calls|)")


class Allowance(NamedTuple):
    amount: float
    unit: Literal["calls", "usd"]

    @classmethod
    def read(cls, text: str) -> "Allowance":
        if found := _AMOUNT.fullmatch(text.strip().lower()):
            sign, whole, fraction, scale, unit = found.groups("")
            amount = round(float(re.sub("[,_]", "", whole) + fraction) * {"": 1, "k": 1e3, "m": 1e6}[scale], 6)
            if amount and (unit == "usd" or (sign and not unit)):
                return cls(amount, "usd")
            if amount and not sign and amount.is_integer():
                return cls(int(amount), "calls")
        raise InputError(f"--budget cannot be {text[:30]!r}", "give calls, as in 30000, or dollars, as in 200usd")

    def __str__(self) -> str:
        return shown(self.amount, self.unit)


class _Plan(NamedTuple):
    limit: float
    screen: int | None = None
    """None to clear every prompt."""
    is_gate_only: bool = False


@dataclass(frozen=True)
class Offer:
    amount: float
    unit: str
    limit: float
    """The one in dan.yaml."""
    provable_limit: float | None
    """None when no plan fits."""
    settings: dict[str, Any]
    """What to put in dan.yaml."""
    chance_to_pass: tuple[float, float]
    """For a flawless version, and for one with stray successes. The budget covers the follow-ups of 19 runs in 20."""
    full_price: tuple[float, float]
    """What proving `limit` takes for every prompt, without follow-ups and with them."""
    questions_lacking: int
    """For `limit` to be proved at any price."""
    least: float
    """The price of the cheapest plan."""


def best_plan(study: Study, vault: Vault, version: str, allowance: Allowance) -> tuple[Forecast, Offer]:
    """With no plan that fits, the forecast is that of the study's own settings."""
    search = _Search(study, vault, version, allowance)
    plan, usual = search.best(), search.usual
    estimate = search.estimate(plan) if plan else Estimate(study, search.biller, Scope())
    ahead = forecast_of(estimate)
    flawless, with_strays = ahead.outlook.chance_to_pass if plan else (0, 0)
    offer = Offer(
        *allowance,
        limit=search.limit,
        provable_limit=plan.limit if plan else None,
        settings=search.settings(plan) | {"budget": {allowance.unit: allowance.amount}} if plan else {},
        chance_to_pass=(flawless, with_strays),
        full_price=(search.price(search.estimate(usual)), search.high_price(usual)),
        questions_lacking=search.estimate(usual).questions_lacking,
        least=search.high_price(_Plan(search.limits[-1], is_gate_only=True)),
    )
    return ahead, offer


class _Search:
    def __init__(self, study: Study, vault: Vault, version: str, allowance: Allowance) -> None:
        self._study, self._allowance, self.biller = study, allowance, biller_for(study, vault, version)
        self.limit = study.settings.gate.max_upper_bound
        looser = range(math.floor(round(self.limit * 100, 6)) + 1, _LOOSEST_PERCENT + 1)
        self.limits = [self.limit, *(percent / 100 for percent in looser)]
        self.usual = _Plan(self.limit)
        self.estimate: Callable[[_Plan], Estimate] = cache(self._estimate)

    def best(self) -> _Plan | None:
        """The study's own limit comes first, for as many prompts as can be afforded. Only then is it loosened."""
        limit, looser = self.limit, self.limits[1:]
        screens = range(first_look_length(self.estimate(self.usual).evidence) - 1, 0, -1)
        choices = (
            [self.usual],
            [_Plan(limit, size) for size in screens],
            [_Plan(limit, is_gate_only=True)],
            [_Plan(each) for each in looser],
            [_Plan(each, is_gate_only=True) for each in looser],
        )
        return next(filter(None, (_first(plans, self._fits) for plans in choices)), None)

    def settings(self, plan: _Plan) -> dict[str, Any]:
        trials: dict[str, Any] = {"design": Design.ADAPTIVE}
        if plan.screen or self._study.settings.trials.screen_questions:
            trials["screen_questions"] = plan.screen
        return {"trials": trials, "gate": {"max_upper_bound": plan.limit}}

    def price(self, estimate: Estimate) -> float:
        total = estimate.bills.total
        if (price := total.calls if self._allowance.unit == "calls" else total.cost_usd) is None:
            remedy = "give each model a price in dan.yaml, as {input: 3, output: 15}, or give the budget in calls"
            raise InputError("a budget in dollars needs prices, and one is unknown", remedy)
        return price

    def high_price(self, plan: _Plan) -> float:
        return self.price(self.estimate(plan)) * self.estimate(plan).chance_and_growth[1]

    def _fits(self, plan: _Plan) -> bool:
        return not self.estimate(plan).questions_lacking and self.high_price(plan) <= self._allowance.amount

    def _estimate(self, plan: _Plan) -> Estimate:
        study, settings = copy.copy(self._study), self._study.settings
        changed = {name: getattr(settings, name).model_copy(update=keys) for name, keys in self.settings(plan).items()}
        study.settings = settings.model_copy(update=changed)
        return Estimate(study, self.biller, Scope(is_gate_only=plan.is_gate_only), self.limit)


def _first(plans: list[_Plan], fits: Callable[[_Plan], bool]) -> _Plan | None:
    """Each plan is cheaper than the one before."""
    return next(iter(plans[bisect_left(plans, True, key=fits) :]), None)
