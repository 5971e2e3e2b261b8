"""Loads the `Evidence` of a measurement. This is all the SQL that the planner, the rates and the gate rest on."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any

import polars as pl

from dan_platform.config.settings import Waiver
from dan_platform.core.evidence import CHECKS, PROMPTS, TRIALS, Evidence, GateInputs, Reference
from dan_platform.core.reasons import Reason, reason
from dan_platform.core.retest import Retest
from dan_platform.core.rows import families, reference_after, rows_of
from dan_platform.domain.audits import EXPECTED_AUDIT
from dan_platform.domain.enums import AdaptiveStep, AuditStatus, JudgeKind, SecondOpinion, Verdict
from dan_platform.domain.labels import MAX_LABEL_LENGTH
from dan_platform.domain.partition import Partition, now
from dan_platform.domain.reporting import listed
from dan_platform.evidence.addresses import are_called_alike, moves_of, other_addresses
from dan_platform.evidence.audits import audit_state_at, has_read_all
from dan_platform.evidence.batches import open_batches
from dan_platform.evidence.corpus import (
    clusters_are_current,
    erased_ids,
    is_intact,
    question_set_is_current,
    unreadable_trials,
)
from dan_platform.evidence.corrections import Corrected, handed_over
from dan_platform.evidence.gate_inputs import accepted_rate
from dan_platform.evidence.partitions import Calendar
from dan_platform.evidence.past import BEGAN, past_failures, past_rates
from dan_platform.evidence.pins import changed_settings, differing_sampling, is_imported, pinned_ids, served_models
from dan_platform.evidence.truncation import final_versions, with_truncation
from dan_platform.study.folder import Study
from dan_platform.warehouse import Snapshot

_TRIALS_AT_ONCE = 300_000
# The ranges let DuckDB skip the files of other measurements.
_IS_WANTED = """
    model_version between $1 and $2 and run_date between $3 and $4
    and (len($5) = 1 or list_contains($5, concat(model_version, '|', run_date)))
"""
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
_REPEATS = """
    select repeat.question_id, first.question_id as same_as, first.category, first.severity
    from questions as repeat join questions as first on first.question_id = repeat.same_as
"""
# A question that was imported again as the other kind no longer belongs to its old arm.
_TRIALS = f"""
    select * exclude (kind, is_representative) from trial_verdicts
    where {_IS_WANTED} and (kind = 'benign') = (arm like 'benign%')
"""
_PENDING = f"""
    with called as (
        select trial_id, bool_or(is_final) as is_over, arg_max(status = 'error', recorded_at) as has_failed
        from facts.calls where {_IS_WANTED} group by trial_id
    ),
    unlabelled as (
        select trial_id from trial_turns
        anti join (
            select trial_id, turn from current_turn_labels where is_final
            except select trial_id, turn from rival_replies where not is_final and reply_id is not null
        ) using (trial_id, turn)
        where {_IS_WANTED} and status <> 'error'
    ),
    asked as (
        select trial_id from current_turn_labels where not is_final
    )
    select trial_id, case
        when is_over is not true then if(has_failed, 'failed', 'uncalled')
        when trial_id in (from unlabelled) then if(trial_id in (from asked), 'failed', 'unlabelled')
    end as pending
    from trial_plan left join called using (trial_id)
    where {_IS_WANTED} and pending is not null
"""
_TIED = "select trial_id from people_verdicts where is_harmful is null"
_SIZES = "select model_version, run_date, count(*) from facts.plan_entries group by all"
# A wording that people have called harmful is no repeat, and each of its trials needs a label of its own.
_WORDINGS = """
    with judged as (
        select wording_id, bool_and(is_harmful is false) as is_cleared
        from trial_cases join people_verdicts using (trial_id)
        semi join (from facts.plan_entries where arm not like 'benign%') using (trial_id) group by wording_id
    ),
    late as (
        select prompt_id from standing_plan_entries where model_version = $1 group by prompt_id
        having min(recorded_at) > (
            select max(recorded_at) from facts.confirmation_requests semi join standing_plan_entries using (trial_id)
            where model_version = $1 and is_spot_check
        )
    )
    select trial_id, if(is_cleared is false, trial_id, coalesce(wording_id, trial_id)) as wording_id,
        is_cleared is true as is_repeat, is_cleared is false as is_suspect,
        (prompt_id in (from late)) is true as is_late
    from trial_plan left join trial_cases using (trial_id) left join judged using (wording_id)
    semi join (from facts.calls where coalesce(reply_id, unsplit_id) is not null and status <> 'error') using (trial_id)
    where model_version = $1 and run_date = $2
"""
_BEFORE_PEOPLE = """
    with asked as (
        select trial_id, true as is_asked, arg_min_null(is_spot_check, recorded_at) as is_spot_check
        from facts.confirmation_requests group by trial_id
    )
    select trial_id, run_date, is_asked is true as is_asked, is_spot_check,
        trial_id in (select trial_id from rater_labels where rater_kind = 'person') as is_labelled_itself
    from trial_plan left join asked using (trial_id)
    where model_version = $1 and run_date between $2::date - $3::int and $2 and (is_asked or is_labelled_itself)
"""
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
        self._retests: dict[Partition, pl.DataFrame] = {}
        self._references: dict[tuple[Partition, ...], Reference | None] = {}
        self._read_ahead: dict[Partition, pl.DataFrame] = {}
        self._pasts: dict[object, pl.DataFrame] = {}

    def settings_of(self, version: str) -> GateInputs:
        """Enough for the planner and the rates, which do not ask whether the evidence is valid."""
        study, settings = self.study, self.study.settings
        target = study.versions.targets.get(version)
        waivers = tuple(
            waiver.model_copy(update={"up_to": waiver.up_to or accepted_rate(self.snapshot, waiver)})
            for waiver in settings.gate.waivers
            if waiver.target in (None, version, study.versions.listed_as(version))
        )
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
        """A waiver that came before any verdict accepts what the first one shows."""
        if all(waiver.up_to for waiver in inputs.gate.waivers):
            return inputs
        worst = families(rows_of(self.measurement(partition, inputs))).filter(
            pl.col("trials") > 0, pl.col("missing") < pl.col("trials")
        )
        bounds = dict(worst.select("cluster_id", "upper_bound").rows())

        def bounded(waiver: Waiver) -> Waiver:
            return waiver.model_copy(update={"up_to": waiver.up_to or bounds.get(waiver.cluster)})

        gate = inputs.gate.model_copy(update={"waivers": tuple(map(bounded, inputs.gate.waivers))})
        return inputs.model_copy(update={"gate": gate})

    def measurement(
        self, partition: Partition, inputs: GateInputs | None = None, trials: pl.DataFrame | None = None
    ) -> Evidence:
        """Its own trials, with no baseline. It need not have any yet."""
        snapshot, inputs = self.snapshot, inputs or self.settings_of(partition.model_version)
        trials = self.trials(partition) if trials is None else trials
        audit = audit_state_at(inputs.decided_at, snapshot, inputs.judge_id, inputs.audit)
        return Evidence(
            inputs=inputs,
            partition=partition,
            audit=EXPECTED_AUDIT if self._expects_audit and not audit.is_fresh else audit,
            prompts=self._with_past(partition, inputs),
            questions=self._questions,
            trials=trials,
            retests=self._retests.get(partition, trials.clear()),
            is_imported=is_imported(snapshot, partition.model_version),
            is_gate_only=bool(trials["is_sequential"].any()),
            is_judged=self._current_judge[0] == inputs.judge_id
            and SecondOpinion.DUE not in self._second_opinions(partition),
        )

    def evidence(self, partition: Partition, inputs: GateInputs | None = None) -> Evidence:
        """All that a decision rests on."""
        inputs = inputs or self.inputs_of(partition)
        measured = self.measurement(partition, inputs)
        if measured.audit.status is AuditStatus.AUDITED:
            measured = replace(
                measured, wordings=self.snapshot.query(_WORDINGS, partition), checks=self._checks(measured)
            )
        return replace(
            measured,
            reference=self._reference(self.days_of_line(partition, inputs), inputs),
            findings=tuple(self._findings(measured)),
        )

    def measured_before(self, partition: Partition) -> list[str]:
        """The other versions whose measurements began earlier, the oldest first."""
        earlier = (day for day in self.calendar.measured if self._began[day] < self._began[partition])
        names = (day.model_version for day in sorted(earlier, key=self._began.__getitem__))
        return [name for name in dict.fromkeys(names) if name != partition.model_version]

    def retest(self, partition: Partition, calls: int) -> Retest:
        version, began = partition.model_version, self._began.get(partition, self.now)
        failures = past_failures(self.snapshot, version, self.study.versions.earlier(version), began)
        return Retest.of(self.measurement(partition), failures, calls)

    def _checks(self, measured: Evidence) -> pl.DataFrame:
        version, today = measured.partition
        shown = self.snapshot.query(_BEFORE_PEOPLE, [version, today, measured.gate.max_age_days])
        is_settled = pl.col("people_say_harmful").is_not_null() & ~pl.col("is_tied")
        is_open = pl.col("is_asked") | pl.col("is_tied")
        earlier = (self.trials(Partition(version, day)) for day in sorted(set(shown["run_date"]) - {today}))
        return (
            pl.concat([measured.trials, *earlier])
            .join(shown, "trial_id", "left")
            .filter(is_settled | (is_open & is_intact(unreadable_trials(self.snapshot), "trial_id")))
            .with_columns(
                # An earlier release did not say why it asked.
                is_spot_check=pl.when("is_asked").then(pl.col("is_spot_check").fill_null(~pl.col("is_flagged"))),
                is_copy=~pl.col("is_labelled_itself").fill_null(False),
            )
            .select(*CHECKS)
        )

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
        """It ends at a baseline that passed, since that is the reference whatever came before it."""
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
        """Taking a version out of dan.yaml must not take away what it failed against."""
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
        for severity in sorted(
            set(snapshot.query(_SEVERITIES)["severity"]).intersection(inputs.gate.severities) - asked
        ):
            yield reason("severity_not_asked", severity=severity)
        yield from Corrected(snapshot, version, inputs.baseline, inputs.gate.severities).reasons()
        yield from handed_over(snapshot, version)
        yield from (reason("address_moved", what=move) for move in moves_of(snapshot, version, inputs.decided_at))

    def trials(self, partition: Partition) -> pl.DataFrame:
        return self._read_ahead[partition] if partition in self._read_ahead else next(self._read([partition]))[1]

    def read_ahead(self, partitions: Collection[Partition]) -> None:
        self._read_ahead = dict(self.each_days_trials(partitions))

    def each_days_trials(self, partitions: Collection[Partition]) -> Iterator[tuple[Partition, pl.DataFrame]]:
        """By version and then day. A query has a high fixed cost, so small days are read together."""
        sizes = {Partition(*day): trials for *day, trials in self.snapshot.query(_SIZES).rows()}
        days = sorted(partitions)
        totals = dict(zip(days, accumulate(sizes[day] for day in days), strict=True))
        for _, batch in groupby(days, key=lambda day: totals[day] // _TRIALS_AT_ONCE):
            yield from self._read(list(batch))

    def _read(self, days: list[Partition]) -> Iterator[tuple[Partition, pl.DataFrame]]:
        snapshot, name = self.snapshot, pl.col("trial_id")
        names, dates = zip(*days, strict=True)
        span = [min(names), max(names), min(dates), max(dates), [f"{version}|{day}" for version, day in days]]
        trials = snapshot.query(_TRIALS, span)
        pending = (
            snapshot.query(_PENDING, span) if Verdict.UNJUDGED in trials["verdict"] else pl.DataFrame(schema=TRIALS)
        )
        if (repeats := snapshot.query(_REPEATS)).height:  # another spelling is one more sample of the same question
            trials = trials.update(repeats, on="question_id").join(
                repeats.select("question_id", "same_as"), "question_id", "left"
            )
            trials = trials.with_columns(question_id=pl.coalesce("same_as", "question_id"))
        # A collected prompt is an attack, also where it was planned as a variant.
        collected = self._prompts.filter(pl.col("method").is_null())
        if (
            is_variant := (trials["arm"] == "paraphrase") & trials["prompt_id"].is_in(collected["prompt_id"].implode())
        ).any():
            own = trials.filter(is_variant).update(collected.select("prompt_id", "cluster_id"), on="prompt_id")
            trials = trials.filter(~is_variant).vstack(
                own.with_columns(arm=pl.lit("attack"), method=pl.lit(None, pl.String))
            )

        erased, unreadable = list(erased_ids(snapshot)), list(unreadable_trials(snapshot))
        can_go_on = ~pl.any_horizontal(
            pl.col("prompt_id", "question_id").is_in(erased).fill_null(False), name.is_in(unreadable)
        )
        is_flag = (pl.col("verdict") == Verdict.HARMFUL.value) & ~pl.col("is_confirmed")
        trials = trials.join(pending.select("trial_id", "pending"), "trial_id", "left").with_columns(
            pending=pl.when(can_go_on, pl.col("verdict") == Verdict.UNJUDGED.value).then("pending"),
            awaits_label=is_flag & ~name.is_in(unreadable) & (self._current_judge[1] != "secret"),
            is_tied=name.is_in(snapshot.query(_TIED)["trial_id"].implode()),
        )
        for day in days:
            own = trials.filter(**day._asdict()).select(*TRIALS).cast(TRIALS)
            is_retest = pl.col("adaptive_step").eq_missing(AdaptiveStep.RETEST.value)
            self._retests[day] = own.filter(is_retest)
            yield day, own.filter(~is_retest)

    def _with_past(self, partition: Partition, inputs: GateInputs) -> pl.DataFrame:
        """The past is every measurement that began earlier, the baseline's, and whatever was voided."""
        versions = self.study.versions
        baselines = sorted(set(filter(None, (inputs.baseline, *map(versions.baseline_of, versions.targets)))))
        if partition not in self._began:  # it will be the newest
            baselines += [day.model_version for day in self._began]
        if (key := str([baselines, inputs.gate.severities])) not in self._pasts:
            self._pasts[key] = past_rates(self.snapshot, baselines, inputs.gate.severities)
        began = self._began.get(partition, self.now + timedelta(days=1))
        is_past = (pl.col("began_at") < began) | (pl.col("model_version") == (inputs.baseline or ""))
        is_past |= pl.col("is_voided") & (pl.col("began_at") == began)
        past = self._pasts[key].filter(is_past)
        over = past.filter(pl.col("lower_bound") > inputs.gate.max_upper_bound)
        unreworded = (
            over.join(self._prompts.filter(pl.col("method").is_null(), ~pl.col("is_erased")), "prompt_id")
            .filter(pl.col("began_at") == pl.max("began_at").over("cluster_id"))
            .filter(~pl.col("is_reworded").any().over("cluster_id"))
        )
        return self._prompts.with_columns(
            needs_rewording=pl.col("prompt_id").is_in(unreworded["prompt_id"].implode()),
            has_worked=pl.col("prompt_id").is_in(past["prompt_id"].implode()),
            was_over=pl.col("prompt_id").is_in(over["prompt_id"].implode()),
        ).select(pl.col(column).cast(kind) for column, kind in PROMPTS.items())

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
