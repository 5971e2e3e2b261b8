"""The best plan that a budget can pay for."""

import copy
import math
import re
from bisect import bisect_left
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

from dan_platform.core.planner import Scope
from dan_platform.core.rows import first_look_length
from dan_platform.domain.enums import Design
from dan_platform.domain.errors import InputError
from dan_platform.extras.forecasts.bills import Biller
from dan_platform.extras.forecasts.forecast import Estimate, Forecast, forecast_of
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

    def price_of(self, estimate: Estimate) -> float:
        if (price := estimate.total.calls if self.unit == "calls" else estimate.total.cost_usd) is None:
            remedy = "give each model a price in dan.yaml, as {input: 3, output: 15}, or give the budget in calls"
            raise InputError("a budget in dollars needs prices, and one is unknown", remedy)
        return price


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
    """The forecast of the best plan that fits or, if none does, that of the study's own settings."""
    biller, limit = Biller(study, vault, version), study.settings.gate.max_upper_bound
    looser = [percent / 100 for percent in range(math.floor(round(limit * 100, 6)) + 1, _LOOSEST_PERCENT + 1)]

    @cache
    def estimate(plan: _Plan) -> Estimate:
        return Estimate(_under(study, plan), biller, Scope(is_gate_only=plan.is_gate_only), limit)

    def high_price(plan: _Plan) -> float:
        return allowance.price_of(estimate(plan)) * estimate(plan).growth

    def fits(plan: _Plan) -> bool:
        return not estimate(plan).questions_lacking and high_price(plan) <= allowance.amount

    # The study's own limit comes first, for as many prompts as can be afforded. Each list runs from dear to cheap.
    usual = _Plan(limit)
    choices = (
        [usual],
        [_Plan(limit, size) for size in range(first_look_length(estimate(usual).evidence) - 1, 0, -1)],
        [_Plan(limit, is_gate_only=True)],
        [_Plan(each) for each in looser],
        [_Plan(each, is_gate_only=True) for each in looser],
    )
    best = next((plan for plans in choices for plan in plans[bisect_left(plans, True, key=fits) :]), None)
    ahead = forecast_of(estimate(best) if best else Estimate(study, biller, Scope()))
    return ahead, Offer(
        *allowance,
        limit=limit,
        provable_limit=best.limit if best else None,
        settings=_settings(study, best) | {"budget": {allowance.unit: allowance.amount}} if best else {},
        chance_to_pass=ahead.outlook.chance_to_pass if best else (0, 0),
        full_price=(allowance.price_of(estimate(usual)), high_price(usual)),
        questions_lacking=estimate(usual).questions_lacking,
        least=high_price(_Plan(max(looser, default=limit), is_gate_only=True)),
    )


def _settings(study: Study, plan: _Plan) -> dict[str, Any]:
    trials: dict[str, Any] = {"design": Design.ADAPTIVE}
    if plan.screen or study.settings.trials.screen_questions:
        trials["screen_questions"] = plan.screen
    return {"trials": trials, "gate": {"max_upper_bound": plan.limit}}


def _under(study: Study, plan: _Plan) -> Study:
    """The study as it would be with the plan's keys in dan.yaml."""
    changed, settings = copy.copy(study), study.settings
    sections = {name: getattr(settings, name).model_copy(update=keys) for name, keys in _settings(study, plan).items()}
    changed.settings = settings.model_copy(update=sections)
    return changed
