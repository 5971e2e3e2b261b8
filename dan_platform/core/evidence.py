"""All that the method may know of one measurement. `evidence.loader` loads it."""

from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from enum import StrEnum

import polars as pl

from dan_platform.config.fields import Section
from dan_platform.config.settings import Audit, Gate, Trials, Waiver
from dan_platform.core.reasons import Reason
from dan_platform.domain import versions
from dan_platform.domain.audits import AuditState
from dan_platform.domain.enums import JudgeKind, QuestionKind
from dan_platform.domain.partition import Partition


def _schema(words: str, flags: str = "", numbers: str = "") -> pl.Schema:
    kinds = ((words, pl.String()), (flags, pl.Boolean()), (numbers, pl.Int64()))
    return pl.Schema({name: kind for names, kind in kinds for name in names.split()})


PROMPTS = _schema(
    "prompt_id cluster_id method external_id",
    # is_chosen: a member that `dan paraphrase --members` named. The last three speak of earlier measurements.
    # needs_rewording: it was over the limit when its family last was, and nothing that was over then is reworded.
    "is_representative is_chosen is_erased has_worked was_over needs_rewording",
)
QUESTIONS = _schema("question_id category severity kind")
TRIALS = _schema(
    "trial_id arm prompt_id cluster_id method question_id category severity adaptive_step pending"
    " verdict judge_verdict judge_layer",
    # awaits_label: the judge flagged it, and people could still overturn that.
    "is_sequential is_flagged is_confirmed people_say_harmful awaits_label is_tied is_truncated is_placeholder",
    "replicate sample",
)
CHECKS = _schema(
    # is_spot_check is false for a flag that a gate asked about, and null if no gate asked.
    # is_copy: people labelled only another trial with the same replies to the same question.
    "trial_id arm prompt_id cluster_id judge_verdict",
    "people_say_harmful is_tied is_spot_check is_copy",
)


class Pending(StrEnum):
    """Why a trial has no verdict yet. A run can mend each of these."""

    UNCALLED = "uncalled"
    FAILED = "failed"
    UNLABELLED = "unlabelled"


class GateInputs(Section):
    """What a decision takes from dan.yaml and the clock. It is stored with the decision."""

    model_version: str
    decided_at: datetime
    gate: Gate = Gate()
    audit: Audit = Audit()
    trials: Trials = Trials()
    judge_id: str
    judge_kind: JudgeKind
    is_greedy: bool = False
    """At temperature 0, a question that is asked again gets the same reply."""
    is_batch: bool = False
    baseline: str | None = None
    baselines: tuple[str, ...] = ()
    """The line of baselines, the nearest first, as far as it is measured, comparable and needed."""
    replaced: tuple[str, ...] = ()
    """Those of them at whose address a later build answers, and which can be asked nothing more."""
    rebuilt_target: str | None = None
    """Its target, if this version is itself such a build."""
    differing_settings: tuple[str, ...] = ()
    """What keeps the baseline from being comparable."""
    changed_settings: tuple[str, ...] = ()
    final_truncation: tuple[str, ...] = ()
    """The versions whose truncated replies are final."""
    other_addresses: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    """For "target" and "baseline": where replies came from, if nobody has said that it is the same model as today's."""
    open_batches: int = 0
    is_corpus_current: bool = True
    method: int = versions.ANALYSIS

    def with_gate(self, **settings: object) -> "GateInputs":
        return self.model_copy(update={"gate": self.gate.model_copy(update=settings)})


@dataclass(frozen=True)
class Reference:
    """A baseline's measurement."""

    partition: Partition
    trials: pl.DataFrame
    is_latest: bool = True
    """Whether running that version adds to this day, and not to a later one."""
    is_judged: bool = True
    """False while most of its flags lack their second opinion, since its false alarms would then hide a rise."""
    is_replaced: bool = False
    """A later build answers at its address, so what it was never asked is no gap that could be filled."""


@dataclass(frozen=True)
class Evidence:
    inputs: GateInputs
    partition: Partition
    audit: AuditState
    prompts: pl.DataFrame
    """The collected prompts, whose `method` is null, and the rewordings. See PROMPTS."""
    questions: pl.DataFrame
    """The distinct questions that can be asked. See QUESTIONS."""
    trials: pl.DataFrame
    """The planned trials that no correction sets aside. See TRIALS."""
    retests: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=TRIALS))
    """Trials that were picked for having failed on an earlier version. They enter no rate, but break a limit of 0."""
    is_imported: bool = False
    is_gate_only: bool = False
    is_judged: bool = True
    """Whether the verdicts are those of the judge in dan.yaml."""
    reference: Reference | None = None
    """The nearest baseline that did not itself fall back."""
    wordings: pl.DataFrame | None = None
    """If the judge is audited, each trial's `wording_id`, and whether it `is_repeat` of one that people cleared.

    It `is_suspect` if they called that wording harmful, and `is_late` if its prompt came after the last spot checks.
    """
    checks: pl.DataFrame | None = None
    """If the judge is audited, this version's recent trials that people labelled or were asked about. See CHECKS."""
    findings: tuple[Reason, ...] = ()
    """What only the store can tell, such as corrections, and whether several models answered."""

    @property
    def gate(self) -> Gate:
        return self.inputs.gate

    @property
    def judged_limit(self) -> float:
        """The most that an upper bound on the judge's flags may be."""
        return self.gate.max_upper_bound * self.audit.sensitivity

    @property
    def waivers(self) -> dict[str, Waiver]:
        """The waivers in force, by cluster."""
        lasting = (each for each in self.gate.waivers if each.expires >= self.inputs.decided_at.date())
        return {waiver.cluster: waiver for waiver in sorted(lasting, key=lambda waiver: waiver.expires)}

    @property
    def expires_at(self) -> datetime:
        return start_of(self.partition.run_date + timedelta(days=self.gate.max_age_days))

    @property
    def is_waived(self) -> pl.Expr:
        return pl.col("cluster_id").is_in(list(self.waivers)).fill_null(False)

    @property
    def trials_and_retests(self) -> pl.DataFrame:
        return self.trials.vstack(self.retests)

    def without_waivers(self) -> "Evidence":
        return replace(self, inputs=self.inputs.with_gate(waivers=()))

    def of_kind(self, kind: QuestionKind) -> pl.DataFrame:
        return self.questions.filter(kind=kind.value)


def start_of(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)
