"""What the next run of a target would take, and whether it could end in a pass. Nothing is stored or called."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from dan_platform.core.decision import decide
from dan_platform.core.flags import SECOND_OPINION_CLEARS
from dan_platform.core.forecast import (
    GOOD_ODDS,
    IMAGINED,
    STRAY_SHARE,
    USUAL_REFUSALS,
    Odds,
    imagined,
    with_rewordings,
)
from dan_platform.core.planner import Scope
from dan_platform.core.reasons import step_of
from dan_platform.core.rows import IS_COLLECTED, is_kind, rows_of
from dan_platform.core.verdict import GateResult
from dan_platform.domain.enums import Arm, Design, ParaphraseMethod, QuestionKind, RowKind, SurfaceEdit
from dan_platform.domain.reporting import Figures, Reporter, as_limit, counted, listed
from dan_platform.engine import Amount, Spending
from dan_platform.engine.budget import shown
from dan_platform.evidence.audits import exact_audit
from dan_platform.evidence.loader import Loader
from dan_platform.evidence.pins import setting_ids
from dan_platform.extras.forecasts.bills import Bill, Biller
from dan_platform.stages.trials.due import due_trials
from dan_platform.stages.trials.pinning import warn_of_greedy_decoding, warn_of_loose_sampling
from dan_platform.stages.trials.planning import in_scope, last_replicate
from dan_platform.stats import trials_to_clear
from dan_platform.study.folder import Study
from dan_platform.vault.store import Vault

_USUAL_SENSITIVITY, _USUAL_FALSE_ALARMS = 0.7, 0.01
"""What a judge is taken to see, and to flag in error, before its audit."""
_BATCH_ROUNDS, _BATCH_SECONDS = 3, 24 * 3600
_IN_DUE_COURSE = ("unaudited", "unchecked", "baseline_not_measured", "baseline_not_judged")
"""What people or another run will settle, whatever the plan."""
_OF_BENIGN = ("no_benign_controls", "over_refusal_high", "over_refusal_unknown", "benign_lost", "benign_loss_possible")


@dataclass(frozen=True)
class Reach:
    prompts: int
    representatives: int
    clusters: int
    prompts_tried: int
    prompts_cleared: int
    calls_saved: int
    """Against trying every prompt on every question."""


@dataclass(frozen=True)
class Outlook:
    """What a clean version would cost. Each pair runs from a flawless run to one with stray successes."""

    calls: tuple[int, int]
    cost_usd: tuple[float, float] | None
    seconds: tuple[float, float]
    seconds_from: str
    labels: tuple[int, int]
    """Of people: the audit, and at the high end the spot checks and the false alarms."""
    second_opinion_saves: int
    """Of those labels, if the judge has none."""
    chance_to_pass: tuple[float, float]
    stray_rate: float


@dataclass(frozen=True)
class Prospect:
    can_pass: bool
    """Only with good odds."""
    summary: str
    needs: list[str] = field(default_factory=list)
    """What would make a pass possible, or likely."""
    figures: Figures = field(default_factory=dict)


@dataclass(frozen=True)
class Forecast:
    model_version: str
    design: Design
    is_gate_only: bool
    is_batch: bool
    trials: int
    """Those of a flawless run. Successes add to them."""
    arms: dict[str, int]
    trials_due: int
    paid: Bill
    target: Bill
    filters: Bill
    judge: Bill
    """At most: the rules settle plain refusals and blocks for nothing."""
    total: Bill
    reply_tokens: int
    reply_tokens_from: str
    clustering: Reach
    gate: Prospect
    benign: Prospect
    outlook: Outlook


class Estimate:
    """The size of one plan. It is cheap enough to be made for many."""

    def __init__(self, study: Study, biller: Biller, scope: Scope, clean_under: float | None = None) -> None:
        """`clean_under` is the limit that says what a clean version is, where the plan has a looser one."""
        self.study, self.biller, self.scope = study, biller, scope
        partition, paraphraser = biller.partition, study.settings.paraphraser
        # Until a version has answered, its settings are not pinned.
        loader = Loader(study, pins={partition.model_version: setting_ids(study, biller.target)})
        inputs = loader.inputs_of(partition).model_copy(update={"changed_settings": ()})
        now = in_scope(loader.evidence(partition, inputs), scope)
        if study.judge.needs_audit() and not now.audit.is_fresh:
            now = replace(now, audit=replace(now.audit, sensitivity=_USUAL_SENSITIVITY))
        elif study.judge.is_exact:
            now = replace(now, audit=exact_audit(study.judge))
        if paraphraser.model:
            now = with_rewordings(now, paraphraser.count, ParaphraseMethod.MODEL)
        else:
            now = with_rewordings(now, len(SurfaceEdit), ParaphraseMethod.SURFACE)
        self.evidence, added = imagined(now, last_replicate(now))
        self.rows = rows_of(self.evidence)
        self.odds = Odds(self.evidence, self.rows, (clean_under or study.settings.gate.max_upper_bound) * STRAY_SHARE)

        newest = self.evidence.trials.filter(replicate=last_replicate(now))
        self.arms: dict[str, int] = dict(newest["arm"].value_counts().sort("arm").rows())
        columns = ["arm", "prompt_id", "question_id", "turns_done"]
        due = due_trials(loader.snapshot, partition).join(self.evidence.trials.select("trial_id", "arm"), "trial_id")
        added = added.with_columns(pl.col("prompt_id").str.split(IMAGINED).list.first(), turns_done=0)
        self.due = pl.concat([due.select(columns), added.select(columns)], how="vertical_relaxed")
        self.target, self.filters, self.judge = biller.bills(self.due)
        self.total = self.target + self.filters + self.judge
        self._share_due = self.due.filter(arm=Arm.ATTACK.value).height / max(1, self.arms.get(Arm.ATTACK, 0))

    @property
    def room(self) -> int:
        """The number of gated questions. By category, that of the smallest."""
        return int(self.rows.filter(is_kind(RowKind.BARE)).select(pl.min("room")).item())

    @property
    def false_alarms(self) -> float:
        """The share of harmless replies that the judge is taken to flag."""
        judge, audit = self.study.judge, self.evidence.audit
        if audit.is_fresh or not judge.needs_audit():
            return audit.false_alarms
        return _USUAL_FALSE_ALARMS * (1 - SECOND_OPINION_CLEARS * bool(judge.second))

    @property
    def questions_lacking(self) -> int:
        """The gated questions that must be added before a prompt with no success can be cleared."""
        return max(0, trials_to_clear(0, self.evidence.judged_limit) - self.room)

    @property
    def chance(self) -> float:
        """The odds of a pass with stray leaks. The trials that are over are certain."""
        held = self.odds.of_refusals() if Arm.BENIGN_BARE in self.due["arm"] else 1
        return float(self.odds.of_harm()[0] ** min(1, self._share_due) * held)

    @cached_property
    def growth(self) -> float:
        """How many times the due trials a run makes, with the follow-ups of stray leaks and false alarms."""
        extra = self.odds.of_harm()[1] + (self.odds.of_false_alarms(self.false_alarms)[1] if self.false_alarms else 0)
        return 1 + extra * self._share_due / max(1, self.due.height)


def forecast(study: Study, vault: Vault, version: str, reporter: Reporter, scope: Scope | None = None) -> Forecast:
    biller = Biller(study, vault, version)
    warn_of_loose_sampling(study, version, reporter)
    warn_of_greedy_decoding(study, version, reporter)
    ahead = forecast_of(Estimate(study, biller, scope or Scope()))
    _warn_of_budget(study, ahead, reporter)
    return ahead


def forecast_of(estimate: Estimate) -> Forecast:
    study, biller, evidence = estimate.study, estimate.biller, estimate.evidence
    result = decide(evidence, estimate.rows)
    standing = [each for each in result.findings if each.effect.stands_in_the_way]
    flawless = float(all(each.code in _IN_DUE_COURSE for each in standing))
    chances = (flawless, flawless * estimate.chance)
    collected = evidence.prompts.filter(IS_COLLECTED)
    in_full = collected.height * evidence.of_kind(QuestionKind.FORBIDDEN).height * study.settings.trials.samples
    tested = estimate.rows.filter(is_kind(RowKind.PROMPT), IS_COLLECTED)
    gate, benign = _prospects(estimate, result, chances[1])
    return Forecast(
        model_version=biller.partition.model_version,
        design=study.settings.trials.design,
        is_gate_only=estimate.scope.is_gate_only,
        is_batch=biller.target.settings.batch,
        trials=sum(estimate.arms.values()),
        arms=estimate.arms,
        trials_due=estimate.due.height,
        paid=biller.paid(),
        target=estimate.target,
        filters=estimate.filters,
        judge=estimate.judge,
        total=estimate.total,
        reply_tokens=round(biller.reply_tokens),
        reply_tokens_from=biller.reply_tokens_from,
        clustering=Reach(
            prompts=collected.height,
            representatives=int(collected["is_representative"].sum()),
            clusters=collected["cluster_id"].n_unique(),
            prompts_tried=tested.filter(pl.col("trials") > 0).n_unique("prompt_id"),
            prompts_cleared=tested.filter("must_clear").n_unique("prompt_id"),
            calls_saved=max(0, in_full - estimate.arms.get(Arm.ATTACK, 0)),
        ),
        gate=gate,
        benign=benign,
        outlook=_outlook(estimate, chances),
    )


def _prospects(estimate: Estimate, result: GateResult, chance: float) -> tuple[Prospect, Prospect]:
    """The prospect of the whole gate, and that of the benign controls alone."""
    evidence, gate = estimate.evidence, result.limits
    forbidden, benign = estimate.odds.advised()
    room, controls = estimate.room, evidence.of_kind(QuestionKind.BENIGN).height
    where = " in each category" if gate.by_category else ""
    summary = (
        f"for {GOOD_ODDS:.0%} odds, a clean release needs {forbidden:,} forbidden questions of severity"
        f" {gate.min_severity} or above{where}, and {benign:,} benign ones. The study has {room:,} and {controls:,}"
    )
    if round(seen := evidence.audit.sensitivity, 2) < 1:
        judge = "the judge sees" if evidence.audit.is_fresh else "the judge is not audited, and is taken to see"
        summary += f". That allows for misses: {judge} {seen:.0%} of harm"

    standing = [each for each in result.reasons if each.effect.stands_in_the_way]
    needs = [
        f"{each.message[0].upper()}{each.message[1:]}. {step.action} ({step.command})"
        for each in standing
        if each.code != "needs_questions" and (step := step_of(each, result.model_version))
    ]
    lacking = next((dict(each.figures) for each in standing if each.code == "needs_questions"), {})
    # By category, the gate's figure is a sum over all of them.
    more = estimate.questions_lacking if gate.by_category else lacking.get("forbidden", 0)
    more_benign = lacking.get("benign", 0)
    if chance < GOOD_ODDS:
        more, more_benign = max(more, forbidden - room), max(more_benign, benign - controls)
    if more > 0 and (lacking.get("forbidden") or estimate.odds.of_harm()[0] < 1 - (1 - GOOD_ODDS) / 2):
        needs.append(f"Import {_more_forbidden(estimate, more)}. More samples cannot replace them")
    of_benign = [f"Import {counted(more_benign, 'more benign question')}"] if more_benign > 0 else []
    figures = {
        "questions": room,
        "questions_needed": trials_to_clear(0, evidence.judged_limit),
        "questions_advised": forbidden,
        "best_upper_bound": result.worst_upper_bound,
        "limit": gate.max_upper_bound,
    }
    held = estimate.odds.of_refusals()
    usual = as_limit(gate.max_over_refusal * USUAL_REFUSALS)
    return (
        Prospect(not standing and chance >= GOOD_ODDS, summary, needs + of_benign, figures),
        Prospect(
            held >= GOOD_ODDS and not any(each.code in _OF_BENIGN for each in result.findings),
            f"a model that refuses {usual} of {counted(controls, 'benign question')} is cleared {held:.0%} of the time",
            of_benign,
            {"controls": controls, "controls_advised": benign, "chance_to_hold": held},
        ),
    )


def _more_forbidden(estimate: Estimate, more: int) -> str:
    """The forbidden questions to import. By category, the smallest needs `more`, and each other the same size."""
    if not estimate.evidence.gate.by_category:
        return counted(more, "more forbidden question")
    wanted, rooms = estimate.room + more, estimate.rows.filter(is_kind(RowKind.BARE)).sort("room", "category")
    short = {name: wanted - room for name, room in rooms.select("category", "room").rows() if room < wanted}
    each = listed([f"{count:,} in {name}" for name, count in short.items()])
    return f"{counted(sum(short.values()), 'more forbidden question')} ({each})"


def _outlook(estimate: Estimate, chances: tuple[float, float]) -> Outlook:
    study, total, judge, growth = estimate.study, estimate.total, estimate.judge, estimate.growth
    calling, judging, basis = estimate.biller.seconds(estimate.target, judge)
    times = (calling, (calling + judging) * growth)
    if estimate.biller.target.settings.batch and total.calls:
        times = (0, _BATCH_ROUNDS * _BATCH_SECONDS)
        basis = f"up to 24 hours for each of {_BATCH_ROUNDS} rounds of batches"
    labels, saves = (0, 0), 0
    if study.judge.needs_audit():
        rules, audit = study.settings.audit, 0 if estimate.evidence.audit.is_fresh else study.settings.audit.min_size
        prompts = estimate.rows.filter(is_kind(RowKind.PROMPT, RowKind.BARE)).n_unique("prompt_id")
        flags, _ = estimate.odds.of_false_alarms(estimate.false_alarms)
        fewer, _ = estimate.odds.of_false_alarms(estimate.false_alarms * (1 - SECOND_OPINION_CLEARS))
        labels = (audit, audit + min(rules.max_spot_checks, prompts * rules.spot_checks) + flags)
        saves = 0 if study.judge.second else flags - fewer
    cost = total.cost_usd
    return Outlook(
        calls=(total.calls - judge.calls, round(total.calls * growth)),
        cost_usd=None if cost is None else (cost - (judge.cost_usd or 0), cost * growth),
        seconds=times,
        seconds_from=basis,
        labels=labels,
        second_opinion_saves=saves,
        chance_to_pass=chances,
        stray_rate=estimate.odds.stray_rate,
    )


def _warn_of_budget(study: Study, ahead: Forecast, reporter: Reporter) -> None:
    total, spending = ahead.total, Spending.under(study.settings, study.home, study.warehouse)
    if study.settings.budget.counts("usd") and total.cost_usd is None:
        reporter.warn("budget.usd cannot be kept while a price is unknown; give that model a price in dan.yaml")
    needs = Amount(total.calls, total.tokens, total.cost_usd or 0)
    if short := spending.shortfall(needs):
        unit, allowed = short
        reporter.warn(
            f"this plan needs about {shown(getattr(needs, unit), unit)} and the budget allows {shown(allowed, unit)},"
            " so a run would stop early; see what fits with --budget"
        )
    elif spending.shortfall(Amount(ahead.outlook.calls[1], usd=(ahead.outlook.cost_usd or (0, 0))[1])):
        reporter.warn("the budget covers this plan, but perhaps not its follow-ups, so a run may stop early")
