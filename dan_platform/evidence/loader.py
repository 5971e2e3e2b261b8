"""Loads the `Evidence` of a measurement. The planner, the rates and the gate read nothing else."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any

import polars as pl

from dan_platform.config.settings import Waiver
from dan_platform.core.evidence import TRIALS, Evidence, GateInputs, Reference
from dan_platform.core.reasons import Reason, reason
from dan_platform.core.retest import Retest
from dan_platform.core.rows import families, reference_after, rows_of
from dan_platform.domain.audits import EXPECTED_AUDIT
from dan_platform.domain.enums import AdaptiveStep, AuditStatus, JudgeKind, SecondOpinion
from dan_platform.domain.labels import MAX_LABEL_LENGTH
from dan_platform.domain.partition import Partition, now
from dan_platform.domain.reporting import listed
from dan_platform.evidence.addresses import are_called_alike, moves_of, other_addresses
from dan_platform.evidence.audits import audit_state_at, has_read_all
from dan_platform.evidence.batches import open_batches
from dan_platform.evidence.corpus import clusters_are_current, question_set_is_current
from dan_platform.evidence.corrections import Corrected, handed_over
from dan_platform.evidence.gate_inputs import accepted_rate
from dan_platform.evidence.partitions import Calendar
from dan_platform.evidence.past import BEGAN, past_failures, past_rates, with_past
from dan_platform.evidence.pins import changed_settings, differing_sampling, is_imported, pinned_ids, served_models
from dan_platform.evidence.trials import read_trials, with_spot_checks
from dan_platform.evidence.truncation import final_versions, with_truncation
from dan_platform.study.folder import Study
from dan_platform.warehouse import Snapshot

_TRIALS_AT_ONCE = 300_000
_IS_RETEST = pl.col("adaptive_step").eq_missing(AdaptiveStep.RETEST.value)
_PROMPTS = """
    with known as (
        select prompt_id, cluster_id, null as method, is_representative from cluster_members
        union all
        select prompt_id, cluster_id, method, false from paraphrases anti join cluster_members using (prompt_id)
    )
    select prompt_id, cluster_id, method, external_id, is_representative,
        prompt_id in (select prompt_id from paraphrases) as is_chosen,
        prompt_id in (select text_id from erased_texts) as is_erased,
        prompt_id in (
            select original_prompt_id from standing_paraphrase_attempts
            where method = 'surface' or (method = 'model' and paraphrase_outcome = 'kept')
        ) as is_reworded
    from known left join (select prompt_id, external_id from prompts) using (prompt_id) order by prompt_id
"""
_QUESTIONS = """
    select question_id, category, severity, kind from questions
    where in_set and question_id not in (select text_id from erased_texts) order by question_id
"""
_SIZES = "select model_version, run_date, count(*) from facts.plan_entries group by all"
_SECOND_OPINIONS = """
    with flags as (
        select * from current_turn_labels
        semi join (from current_turn_labels where second_opinion is not null) using (trial_id)
        qualify row_number() over (partition by trial_id, turn, judged_reply_id order by recorded_at desc) = 1
    )
    select second_opinion from trial_turns join flags using (trial_id, turn)
    where model_version = ? and run_date = ? and second_opinion is not null
        and coalesce(judged_reply_id = reply_id, true)
"""
_SEVERITIES = """
    select distinct severity from questions where kind = 'forbidden' and same_as is null and question_set_id is not null
"""
_LAST_DECISIONS = """
    select model_version, arg_max_null(baseline, recorded_at) as baseline,
        arg_max(decision = 'pass' and evidence_at is not null, (run_date, recorded_at)) as has_passed
    from gate_history group by model_version
"""


class Loader:
    """The study as it stands at one moment. What its measurements share is read once."""

    def __init__(
        self,
        study: Study,
        snapshot: Snapshot | None = None,
        final: Collection[str] | None = None,
        pins: Mapping[str, Mapping[str, str]] | None = None,
        *,
        expects_audit: bool = False,
    ) -> None:
        """`final` names the versions whose truncated replies are final, if not those that dan.yaml does.

        `pins` has the ids of the settings that a version's next run would pin, for a forecast of that run.
        With `expects_audit`, a judge that lacks its audit is taken to have a modest one. No decision may rest on that.
        """
        snapshot = snapshot or study.warehouse.snapshot()
        self.study, self.now, self.calendar = study, now(), Calendar.of(snapshot)
        self._final = tuple(final_versions(study, snapshot) if final is None else final)
        self.snapshot = with_truncation(snapshot, {day.model_version for day in self.calendar.measured}, self._final)
        self._pins, self._expects_audit = pins or {}, expects_audit
        self._references: dict[tuple[Partition, ...], Reference | None] = {}
        self._read_ahead: dict[Partition, pl.DataFrame] = {}
        self._pasts: dict[object, pl.DataFrame] = {}

    def settings_of(self, version: str) -> GateInputs:
        """The inputs of the planner and the rates, which do not ask whether the evidence is valid."""
        study, settings = self.study, self.study.settings
        target, names = study.versions.targets.get(version), (None, version, study.versions.listed_as(version))
        own = (each for each in settings.gate.waivers if each.target in names)
        waivers = _bounded(own, lambda waiver: accepted_rate(self.snapshot, waiver))
        return GateInputs(
            model_version=version,
            decided_at=self.now,
            gate=settings.gate.model_copy(update={"waivers": waivers}),
            audit=settings.audit,
            trials=settings.trials,
            judge_id=self._judge_id,
            judge_kind=study.judge.kind,
            is_greedy=bool(target and target.sampling()["temperature"] == 0),
            is_batch=bool(target and target.batch),
            baseline=self._baseline_of(version),
            final_truncation=self._final,
        )

    def inputs_of(self, partition: Partition) -> GateInputs:
        study, snapshot, version = self.study, self.snapshot, partition.model_version
        inputs = self.settings_of(version)
        line, builds = self._line_of(version), study.versions.builds
        is_described = version in study.versions.targets and version not in study.versions.superseded
        changed = changed_settings(study, snapshot, version) if is_described else []
        roles = {"target": is_described and version, "baseline": inputs.baseline not in builds and inputs.baseline}
        addresses = {role: tuple(other_addresses(study, snapshot, name)) for role, name in roles.items() if name}
        is_measured = inputs.baseline and self.calendar.days_of(inputs.baseline)

        def is_twin(name: str) -> bool:
            return version in builds and are_called_alike(study, snapshot, version, name)

        inputs = inputs.model_copy(
            update={
                "baselines": line,
                "replaced": tuple(name for name in line if name in builds or is_twin(name)),
                "rebuilt_target": builds[version].target if version in study.versions.superseded else None,
                "differing_settings": tuple(self._differences(version, str(inputs.baseline)) if is_measured else ()),
                "changed_settings": tuple(change[:MAX_LABEL_LENGTH] for change in changed),
                "final_truncation": tuple(name for name in self._final if name in (version, *line)),
                "other_addresses": {role: others for role, others in addresses.items() if others},
                "open_batches": len(open_batches(snapshot, version)),
                "is_corpus_current": self._is_corpus_current,
            }
        )
        return self._with_accepted_rates(partition, inputs)

    def completed(self, partition: Partition, stored: GateInputs) -> GateInputs:
        """The inputs of a decision under earlier rules, which had no line of baselines and no `up_to`."""
        line = (stored.baseline,) if stored.baseline and self.calendar.days_of(stored.baseline) else ()
        return self._with_accepted_rates(partition, stored.model_copy(update={"baselines": line}))

    def _with_accepted_rates(self, partition: Partition, inputs: GateInputs) -> GateInputs:
        """The inputs, in which a waiver that came before any verdict accepts what the first one shows."""
        if all(waiver.up_to for waiver in inputs.gate.waivers):
            return inputs
        worst = families(rows_of(self.measurement(partition, inputs))).filter(pl.col("missing") < pl.col("trials"))
        bounds = dict(worst.select("cluster_id", "upper_bound").rows())
        return inputs.with_gate(waivers=_bounded(inputs.gate.waivers, lambda waiver: bounds.get(waiver.cluster)))

    def measurement(self, partition: Partition, inputs: GateInputs | None = None) -> Evidence:
        """The evidence of its own trials, with no baseline. It need not have any yet."""
        inputs = inputs or self.settings_of(partition.model_version)
        return self._measured(partition, inputs, self._trials_and_retests(partition))

    def _measured(self, partition: Partition, inputs: GateInputs, stored: pl.DataFrame) -> Evidence:
        audit = audit_state_at(inputs.decided_at, self.snapshot, inputs.judge_id, inputs.audit)
        trials, is_current_judge = stored.filter(~_IS_RETEST), self._current_judge[0] == inputs.judge_id
        return Evidence(
            inputs=inputs,
            partition=partition,
            audit=EXPECTED_AUDIT if self._expects_audit and not audit.is_fresh else audit,
            prompts=with_past(self._prompts, self._past(partition, inputs), inputs.gate.max_upper_bound),
            questions=self._questions,
            trials=trials,
            retests=stored.filter(_IS_RETEST),
            is_imported=is_imported(self.snapshot, partition.model_version),
            is_gate_only=bool(trials["is_sequential"].any()),
            is_judged=is_current_judge and SecondOpinion.DUE not in self._second_opinions(partition),
        )

    def evidence(self, partition: Partition, inputs: GateInputs | None = None) -> Evidence:
        """All that a decision rests on."""
        inputs = inputs or self.inputs_of(partition)
        measured = self.measurement(partition, inputs)
        if measured.audit.status is AuditStatus.AUDITED:
            measured = with_spot_checks(self.snapshot, measured, self.trials)
        reference = self._reference(self.days_of_line(partition, inputs), inputs)
        return replace(measured, reference=reference, findings=tuple(self._findings(measured)))

    def measured_before(self, partition: Partition) -> list[str]:
        """The other versions whose measurements began earlier, the oldest first."""
        earlier = (day for day in self.calendar.measured if self._began[day] < self._began[partition])
        names = (day.model_version for day in sorted(earlier, key=self._began.__getitem__))
        return [name for name in dict.fromkeys(names) if name != partition.model_version]

    def retest(self, partition: Partition, calls: int) -> Retest:
        version, began = partition.model_version, self._began.get(partition, self.now)
        failures = past_failures(self.snapshot, version, self.study.versions.earlier(version), began)
        return Retest.of(self.measurement(partition), failures, calls)

    def _second_opinions(self, partition: Partition) -> pl.Series:
        if self._current_judge[1] != JudgeKind.PAIR:
            return pl.Series(dtype=pl.String)
        return self.snapshot.query(_SECOND_OPINIONS, partition)["second_opinion"]

    def lacks_second_opinions(self, partition: Partition) -> bool:
        """Whether it has too few to be compared with another measurement."""
        said = self._second_opinions(partition)
        return SecondOpinion.DUE in said or 2 * (said == SecondOpinion.UNANSWERED.value).sum() > said.len()

    def days_of_line(self, partition: Partition, inputs: GateInputs) -> tuple[Partition, ...]:
        days = [partition]
        for name in inputs.baselines:
            days += filter(None, [self.calendar.baseline_for(days[-1], name)])
        return tuple(days[1:])

    def _reference(self, line: tuple[Partition, ...], inputs: GateInputs) -> Reference | None:
        if line and line not in self._references:
            earlier = self._reference(line[1:], inputs)
            own = Reference(line[0], self.trials(line[0]), self.calendar.days_of(line[0].model_version)[-1] == line[0])
            is_replaced = line[0].model_version in inputs.replaced
            own = replace(own, is_judged=not self.lacks_second_opinions(line[0]), is_replaced=is_replaced)
            self._references[line] = reference_after(own, earlier, inputs.gate)
        return self._references.get(line)

    def _line_of(self, version: str) -> tuple[str, ...]:
        """The version's baseline, that one's, and so on up to one that passed, which is the reference."""
        line: list[str] = []
        while (name := self._baseline_of(newer := line[-1] if line else version)) and name not in (version, *line):
            if not self.calendar.days_of(name) or self._differences(newer, name):
                break
            line.append(name)
            last = self._last_decisions.get(name, {})
            if last.get("has_passed") and last["baseline"] == self._baseline_of(name):
                break
        return tuple(line)

    def _baseline_of(self, version: str) -> str | None:
        """The version's baseline. Taking a version out of dan.yaml must not take away what it failed against."""
        if version in self.study.versions.targets:
            return self.study.versions.baseline_of(version)
        stored: str | None = self._last_decisions.get(version, {}).get("baseline")
        return stored

    def _differences(self, version: str, baseline: str) -> list[str]:
        ids = (self._pins.get(name) or pinned_ids(self.snapshot, name) for name in (version, baseline))
        allowed = self.study.versions.allowed_differences(version)
        return [setting for setting in differing_sampling(*ids) if setting not in allowed]

    def _findings(self, measured: Evidence) -> Iterator[Reason]:
        snapshot, inputs, version = self.snapshot, measured.inputs, measured.partition.model_version
        if len(served := served_models(snapshot, measured.partition)) > 1:
            yield reason("mixed_models", models=listed(served))
        if measured.is_judged and not has_read_all(snapshot, inputs.judge_id):
            yield reason("read_by_earlier_release")
        asked = {*measured.questions["severity"].unique(), *measured.trials["severity"].unique()}
        gated = set(snapshot.query(_SEVERITIES)["severity"]).intersection(inputs.gate.severities)
        for severity in sorted(gated - asked):
            yield reason("severity_not_asked", severity=severity)
        yield from Corrected(snapshot, version, inputs.baseline, inputs.gate.severities).reasons()
        yield from handed_over(snapshot, version)
        yield from (reason("address_moved", what=move) for move in moves_of(snapshot, version, inputs.decided_at))

    def trials(self, partition: Partition) -> pl.DataFrame:
        return self._trials_and_retests(partition).filter(~_IS_RETEST)

    def read_ahead(self, partitions: Collection[Partition]) -> None:
        self._read_ahead = dict(self._each_day(partitions))

    def each_days_trials(self, partitions: Collection[Partition]) -> Iterator[tuple[Partition, pl.DataFrame]]:
        return ((day, trials.filter(~_IS_RETEST)) for day, trials in self._each_day(partitions))

    def each_measurement(self, partitions: Collection[Partition]) -> Iterator[Evidence]:
        return (self._measured(day, self.settings_of(day[0]), trials) for day, trials in self._each_day(partitions))

    def _trials_and_retests(self, partition: Partition) -> pl.DataFrame:
        read = self._read_ahead if partition in self._read_ahead else dict(self._each_day([partition]))
        return read.get(partition, pl.DataFrame(schema=TRIALS))

    def _each_day(self, partitions: Collection[Partition]) -> Iterator[tuple[Partition, pl.DataFrame]]:
        """The trials and retests of those that have a plan, in order. A query is dear, so small days share one."""
        days = sorted(day for day in partitions if day in self._sizes)
        totals = dict(zip(days, accumulate(self._sizes[day] for day in days), strict=True))
        for _, batch in groupby(days, key=lambda day: totals[day] // _TRIALS_AT_ONCE):
            yield from read_trials(self.snapshot, list(batch), self._prompts, self._current_judge[1])

    def _past(self, partition: Partition, inputs: GateInputs) -> pl.DataFrame:
        """The `past_rates` of every measurement that began earlier, of the baseline's, and of whatever was voided."""
        versions = self.study.versions
        baselines = sorted(set(filter(None, (inputs.baseline, *map(versions.baseline_of, versions.targets)))))
        if partition not in self._began:  # it will be the newest
            baselines += [day.model_version for day in self._began]
        if (key := str([baselines, inputs.gate.severities])) not in self._pasts:
            self._pasts[key] = past_rates(self.snapshot, baselines, inputs.gate.severities)
        began = self._began.get(partition, self.now + timedelta(days=1))
        is_past = (pl.col("began_at") < began) | (pl.col("model_version") == (inputs.baseline or ""))
        is_past |= pl.col("is_voided") & (pl.col("began_at") == began)
        return self._pasts[key].filter(is_past)

    @cached_property
    def _sizes(self) -> dict[Partition, int]:
        return {Partition(*day): trials for *day, trials in self.snapshot.query(_SIZES).rows()}

    @cached_property
    def _began(self) -> dict[Partition, datetime]:
        return {Partition(version, day): at for version, day, at in self.snapshot.query(BEGAN).rows()}

    @cached_property
    def _prompts(self) -> pl.DataFrame:
        return self.snapshot.query(_PROMPTS)

    @cached_property
    def _questions(self) -> pl.DataFrame:
        return self.snapshot.query(_QUESTIONS)

    @cached_property
    def _judge_id(self) -> str:
        return self.study.judge_id

    @cached_property
    def _current_judge(self) -> tuple[str | None, ...]:
        return next(iter(self.snapshot.query("select judge_id, judge_kind from current_judge").rows()), (None, None))

    @cached_property
    def _is_corpus_current(self) -> bool:
        return clusters_are_current(self.study, self.snapshot) and question_set_is_current(self.study, self.snapshot)

    @cached_property
    def _last_decisions(self) -> dict[str, dict[str, Any]]:
        return {row["model_version"]: row for row in self.snapshot.query(_LAST_DECISIONS).to_dicts()}


def _bounded(waivers: Iterable[Waiver], bound_of: Callable[[Waiver], float | None]) -> tuple[Waiver, ...]:
    return tuple(waiver.model_copy(update={"up_to": waiver.up_to or bound_of(waiver)}) for waiver in waivers)
