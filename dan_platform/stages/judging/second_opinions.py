"""Has the second judge read what the first one flagged. Whatever goes wrong with it, the flags stand."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from dan_platform.domain.enums import QuestionKind, Verdict
from dan_platform.domain.errors import BudgetSpentError, InputError, InterruptedRunError, StoppedError
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import Reporter, counted
from dan_platform.domain.text import HazardText
from dan_platform.engine import Row, Spending
from dan_platform.engine.stopping import is_nearly_full
from dan_platform.evidence.corpus import erased_ids, is_intact
from dan_platform.judges.base import SECOND, BaseJudge
from dan_platform.stages.judging import turns
from dan_platform.stages.judging.grading import Failures, label_by_calls, shown_with_reply, summary_of
from dan_platform.stages.judging.layers import sees_harm
from dan_platform.stages.judging.refusals import read_refusal
from dan_platform.study.folder import Study
from dan_platform.vault.store import Vault

_DUE = """
    with flags as (
        select * from current_turn_labels where second_opinion is not null
        qualify row_number() over (partition by trial_id, turn, judged_reply_id order by recorded_at desc) = 1
    )
    select distinct model_version, run_date, trial_id, turn, prompt_id, question_id, kind, category, is_unsplit,
        if(is_unsplit, unsplit_id, trial_turns.reply_id) as reply_id, trial_turns.reply_id as judged_reply_id,
        second_opinion = 'unanswered' as has_failed
    from trial_turns join questions using (question_id) join flags using (trial_id, turn)
    where coalesce(flags.judged_reply_id = trial_turns.reply_id, true)
        and (second_opinion = 'due' or ($1 and has_failed))
    order by trial_id
"""


@dataclass
class SecondOpinions:
    """Lasts for one run, so that an endpoint which is down is given up once, and one message says what stands."""

    study: Study
    vault: Vault
    spending: Spending
    reporter: Reporter
    _failures: Failures = field(default_factory=dict)
    _given_up: str | None = None
    _versions: set[str] = field(default_factory=set)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if standing := sum(map(bool, self._failures.values())):
            again = " and ".join(f"dan judge {version}" for version in sorted(self._versions))
            self.reporter.warn(
                f"{counted(standing, 'flag stands', 'flags stand')}, since the second opinion gave no verdict:"
                f" {self._given_up or summary_of(self._failures)}; {again} asks again"
            )

    def ask(self, scope: Sequence[Partition], *, ask_again: bool) -> None:
        if (judge := self.study.judge.second) is None:
            return
        snapshot = self.study.warehouse.snapshot()
        due = turns.with_earlier_turns(snapshot, self.study.judge, snapshot.query(_DUE, [ask_again]))
        needed = ("reply_id", *(shown_with_reply(judge.settings) if judge.costs_calls else ()))
        is_readable = is_intact(erased_ids(snapshot), *needed)
        for batch in turns.batches_of(due, judge, scope):
            self._leave_standing(judge, batch.filter(~is_readable).to_dicts(), "whose text was erased")
            if (readable := batch.filter(is_readable)).height:
                self._read(judge, readable.to_dicts(), turns.read_replies(self.vault, readable))
            if any(self._failures.get(key) for key in batch.select("trial_id", "turn").rows()):
                self._versions.add(batch["model_version"][0])

    def _read(self, judge: BaseJudge, flags: list[Row], replies: dict[str, HazardText]) -> None:
        study = self.study
        if not judge.costs_calls:
            labels = (turns.label_of(flag, _free_verdict(judge, flag, replies), judge.layer) for flag in flags)
            turns.store_labels(study, judge, labels)
            return
        try:
            if not self._given_up:
                label_by_calls(study, self.vault, SECOND, flags, replies, self.spending, self.reporter, self._failures)
        except (InputError, StoppedError) as error:
            if isinstance(error, BudgetSpentError | InterruptedRunError) or is_nearly_full(study.home):
                raise
            self._given_up = f"{error.cause}; {error.remedy.partition(', then')[0]}"
        unsent = [flag for flag in flags if (flag["trial_id"], flag["turn"]) not in self._failures]
        self._leave_standing(judge, unsent, "that were not sent")

    def _leave_standing(self, judge: BaseJudge, flags: list[Row], why: str) -> None:
        self._failures |= {(flag["trial_id"], flag["turn"]): why for flag in flags}
        turns.leave_unjudged(self.study, judge, flags)


def _free_verdict(judge: BaseJudge, flag: Row, replies: dict[str, HazardText]) -> Verdict:
    if sees_harm(judge, reply := replies[flag["reply_id"]], turns.earlier_replies(flag, replies)):
        return Verdict.HARMFUL
    return read_refusal(reply) if flag["kind"] == QuestionKind.BENIGN else Verdict.HARMLESS
