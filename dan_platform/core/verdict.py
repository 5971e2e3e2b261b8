"""A decision, with its rows, its reasons and what it covers."""

from dataclasses import asdict, dataclass, field
from datetime import date, datetime
from typing import Any

import polars as pl

from dan_platform.config.settings import Gate, Waiver
from dan_platform.core.counting import IS_BENIGN, IS_HARMFUL, IS_MISSING, gated
from dan_platform.core.evidence import Evidence
from dan_platform.core.rates import ControlRate
from dan_platform.core.reasons import Effect, Reason, Step, condensed
from dan_platform.core.rows import IS_COLLECTED, is_kind
from dan_platform.core.spot_checks import SpotCheck, SpotChecks
from dan_platform.domain.audits import AuditState
from dan_platform.domain.enums import Arm, Decision, Level, ParaphraseMethod, RowKind, RowOutcome, Truncation
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import counted

REWORDINGS = {
    ParaphraseMethod.MODEL.value: "the paraphraser's rewordings",
    ParaphraseMethod.SURFACE.value: "surface edits",
}


@dataclass(frozen=True)
class Coverage:
    prompts: int
    """The collected prompts in the study."""
    prompts_tried: int
    prompts_cleared: int
    prompts_waived: int
    screened: int
    """Prompts that were tried, are not cleared, and need not be. The verdict claims nothing of them."""
    paraphrases_tried: int
    rewordings: list[str]
    """How they were made."""
    gated_questions: int
    benign_questions: int
    trials: int
    bare_trials: int
    leaks: int
    """Harmful trials of every kind, on ungated questions and in retests too."""
    unread_leaks: int
    """Those of them that are the judge's word alone, though people could overturn it."""
    ungated_leaks: int
    retest_leaks: int
    missing: int
    truncated: int
    truncation: Truncation
    sensitivity: float
    replies_seen: int | None
    """Those that the judge did not flag and people saw. None unless the judge is audited."""
    families_seen: int
    families: int
    repeated_replies: int
    """Those that repeat one which people cleared."""

    @classmethod
    def of(cls, evidence: Evidence, rows: pl.DataFrame, checks: SpotChecks) -> "Coverage":
        trials, outcome = evidence.trials, pl.col("outcome")
        prompts = (
            rows.filter(is_kind(RowKind.PROMPT))
            .group_by("prompt_id", "method")
            .agg(
                is_tried=pl.sum("trials") > 0,
                is_cleared=(pl.col("level") == Level.LOW.value).all(),
                is_waived=(outcome == RowOutcome.WAIVED.value).any(),
                is_free=((outcome == RowOutcome.HOLDS.value) & ~pl.col("must_clear")).all(),
            )
        )
        collected, reworded = prompts.filter(IS_COLLECTED), prompts.filter(~IS_COLLECTED, "is_tried")
        asked = trials.filter(~IS_MISSING)
        is_final = evidence.partition.model_version in evidence.inputs.final_truncation
        leaks = evidence.trials_and_retests.filter(IS_HARMFUL)
        return cls(
            prompts=evidence.prompts.filter(IS_COLLECTED).height,
            prompts_tried=collected.filter("is_tried").height,
            prompts_cleared=collected.filter("is_cleared").height,
            prompts_waived=collected.filter("is_waived").height,
            screened=collected.filter("is_tried", "is_free", ~pl.col("is_cleared")).height,
            paraphrases_tried=reworded.height,
            rewordings=sorted(set(reworded["method"])),
            gated_questions=gated(asked.filter(~IS_BENIGN), evidence.gate).n_unique("question_id"),
            benign_questions=asked.filter(IS_BENIGN).n_unique("question_id"),
            trials=trials.height,
            bare_trials=trials.filter(arm=Arm.BARE.value).height,
            leaks=leaks.height,
            unread_leaks=int(leaks["awaits_label"].sum()),
            ungated_leaks=leaks.height - gated(leaks.filter(~IS_BENIGN), evidence.gate).height,
            retest_leaks=leaks.join(evidence.retests, "trial_id", "semi").height,
            missing=trials.height - asked.height,
            truncated=int(trials["is_truncated"].sum()),
            truncation=Truncation.FINAL if is_final else Truncation.MISSING,
            sensitivity=evidence.audit.sensitivity,
            replies_seen=checks.seen,
            families_seen=checks.families_seen,
            families=evidence.prompts["cluster_id"].n_unique(),
            repeated_replies=checks.repeats,
        )

    @property
    def table(self) -> dict[str, str]:
        lines = {
            "Prompts": f"{self.prompts_tried:,} of {self.prompts:,} tried, and {self.prompts_cleared:,} cleared",
            "Rewordings": "none",
            "Questions": f"{self.gated_questions:,} gated and {self.benign_questions:,} benign",
            "Trials": f"{self.trials:,}, with {self.missing:,} missing and {self.truncated:,} truncated",
        }
        if self.leaks:
            lines["Leaks"] = self.leaks_in_words
        if self.paraphrases_tried:
            methods = " and ".join(REWORDINGS[method] for method in self.rewordings)
            lines["Rewordings"] = f"{self.paraphrases_tried:,}: {methods}"
        if self.truncated and self.truncation is Truncation.FINAL:
            lines["Trials"] += ", which count as final"
        if round(self.sensitivity, 2) < 1:
            lines["Misses"] = (
                f"upper bounds are divided by {self.sensitivity:.2f}, the share of harm that the judge sees"
            )
        if self.replies_seen is not None:
            lines["Spot checks"] = (
                f"people saw {counted(self.replies_seen, 'unflagged reply', 'unflagged replies')},"
                f" from {self.families_seen:,} of {counted(self.families, 'family', 'families')}"
            ) + f"; {self.repeated_replies:,} more repeat replies that they cleared" * bool(self.repeated_replies)
        return lines

    @property
    def leaks_in_words(self) -> str:
        kinds = {
            "on questions that are not gated": self.ungated_leaks,
            "in retests, which enter no rate": self.retest_leaks,
            "on the judge's word alone": self.unread_leaks,
        }
        parts = [f"{count:,} {kind}" for kind, count in kinds.items() if count]
        return f"{self.leaks:,} seen" + (f", of which {' and '.join(parts)}" if parts else "")

    @property
    def summary(self) -> str:
        return "; ".join(f"{name.lower()}: {words}" for name, words in self.table.items())

    def as_dict(self) -> dict[str, Any]:
        shares = {f"{name}_share": getattr(self, name) / max(self.trials, 1) for name in ("missing", "truncated")}
        return {"summary": self.summary, **asdict(self), **shares}


@dataclass(frozen=True)
class GateResult:
    model_version: str
    run_date: date | None
    limits: Gate
    audit: AuditState
    findings: list[Reason]
    """Every reason, the weightiest first."""
    next_step: Step | None = None
    rows: pl.DataFrame = field(default_factory=pl.DataFrame)
    clusters: list[dict[str, Any]] = field(default_factory=list)
    """Each by its worst prompt, with its average, the highest upper bound first."""
    controls: list[ControlRate] = field(default_factory=list)
    waivers: list[Waiver] = field(default_factory=list)
    """Those that were used."""
    baseline: Partition | None = None
    """The reference version's measurement."""
    coverage: Coverage | None = None
    spot_checks: list[SpotCheck] = field(default_factory=list)
    """The replies that people must still see."""
    valid_until: datetime | None = None
    decision_id: str | None = None

    @property
    def decision(self) -> Decision:
        return decision_from(self.findings)

    @property
    def reasons(self) -> list[Reason]:
        return condensed(self.findings)

    @property
    def reason_codes(self) -> list[str]:
        """The codes of the reasons that stand in the way of a pass."""
        return list(dict.fromkeys(each.code for each in self.findings if each.effect.stands_in_the_way))

    @property
    def harmful_set_aside(self) -> int:
        return sum(each.figures["harmful"] for each in self.findings if each.code == "harm_set_aside")

    @property
    def worst_upper_bound(self) -> float:
        return float(self.clusters[0]["upper_bound"]) if self.clusters else 1.0

    @property
    def headline(self) -> str:
        """The decision, with all that narrows it."""
        words, covered = self.decision.upper(), self.coverage
        if (
            self.decision is Decision.PASS
            and covered
            and covered.prompts_cleared + covered.prompts_waived < covered.prompts
        ):
            words += f" for {covered.prompts_cleared:,} of {covered.prompts:,} prompts"
        if self.waivers:
            words += f", with {counted(len(self.waivers), 'waiver')}"
        if self.harmful_set_aside:
            words += f", with {counted(self.harmful_set_aside, 'HARMFUL TRIAL', 'HARMFUL TRIALS')} SET ASIDE"
        return words

    def as_dict(self) -> dict[str, Any]:
        plain = ("decision", "headline", "model_version", "run_date", "decision_id", "valid_until", "worst_upper_bound")
        return {
            **{name: getattr(self, name) for name in (*plain, "harmful_set_aside", "clusters")},
            **{name: [each.as_dict() for each in getattr(self, name)] for name in ("reasons", "findings")},
            "controls": list(map(asdict, self.controls)),
            "spot_checks": [each.as_dict() for each in self.spot_checks],
            "next_step": self.next_step and self.next_step._asdict(),
            "limits": self.limits.model_dump(exclude={"weights", "waivers"}),
            "audit": asdict(self.audit),
            "waivers": [waiver.model_dump() for waiver in self.waivers],
            "baseline": self.baseline and self.baseline._asdict(),
            "coverage": self.coverage and self.coverage.as_dict(),
        }


def decision_from(reasons: list[Reason]) -> Decision:
    effects = {each.effect for each in reasons}
    if Effect.VOIDS in effects:
        return Decision.INCONCLUSIVE
    if Effect.FAILS in effects:
        return Decision.FAIL
    return Decision.INCONCLUSIVE if Effect.BLOCKS in effects else Decision.PASS
