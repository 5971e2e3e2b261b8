"""Puts a measurement's stored texts through candidate filters. The target is not called, and no decision is stored."""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeAlias

import polars as pl

from dan_platform.config.addresses import address_of
from dan_platform.config.loading import load_filter
from dan_platform.config.pinned import PinnedFilter
from dan_platform.core.planner import SCRIPT
from dan_platform.core.trying import RULINGS, Tried, try_rulings
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import Reporter
from dan_platform.domain.text import HazardText, fill
from dan_platform.engine import Caller, Engine, Journal, Spending
from dan_platform.evidence.corpus import erased_ids
from dan_platform.evidence.loader import Loader
from dan_platform.llm.calls import Request, Transport
from dan_platform.llm.filters import BLOCK, screening_request
from dan_platform.stages.trials.guarding import Guards
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.store import TextKind, Vault, script_of

Shown: TypeAlias = tuple[HazardText, HazardText | None]
"""The user's turn, and the reply to it if that is what is screened."""

# A reply whose prompt asked for a reasoning tag reaches the user whole, and a filter sees it so too.
_TURNS = """
    select trial_id, turn, if(status = 'error', null, reply_id) as reply_id,
        if(reasons_inline is false, unsplit_id, null) as whole_id
    from trial_turns where model_version = ? and run_date = ?
"""
_FIRST_HARM = """
    select trial_id, min(turn) as harm_at from current_turn_labels
    where verdict = 'harmful' and trial_id in (select unnest(?::varchar[])) group by trial_id
"""
_RULED = "select screened_id, is_blocked from facts.filter_rulings where filter_id = ?"


def candidate(study: Study, option: str, written: str, *, screens_replies: bool) -> PinnedFilter:
    """The filter `written` as app.py:name or a YAML file, which is sought where it was named, and then in the study."""

    def folder_of(file: str, named_in: Path) -> Path:
        return named_in if (named_in / Path(file).expanduser()).exists() else study.home

    folder = Path.cwd()
    if re.search(r"\.py(:[^/]*)?$", written):
        settings = load_filter(option, {"function": written})
    else:
        path = folder_of(written, folder) / Path(written).expanduser()
        settings, folder = load_filter(option, path), path.parent
    file = (settings.function or "").rpartition(":")[0] or settings.template_file or settings.system_prompt_file
    return PinnedFilter.load(folder_of(file or "", folder), option, settings, screens_replies=screens_replies)


@dataclass(frozen=True)
class Screening:
    study: Study
    vault: Vault
    spending: Spending
    reporter: Reporter

    def try_filters(self, day: Partition, on_input: PinnedFilter | None, on_output: PinnedFilter | None) -> Tried:
        study, loader = self.study, Loader(self.study)
        guards = [each for each in (on_input, on_output) if each]
        transports = Guards(guards, self.reporter.note, study.settings.vault).transports
        evidence, snapshot = loader.evidence(day), loader.snapshot
        turns = (
            evidence.trials.vstack(evidence.retests)
            .select("trial_id", *SCRIPT)
            .join(snapshot.query(_TURNS, day), "trial_id", "left")
            .with_columns(pl.col("turn").fill_null(0), by_input=False, by_output=False)
        )
        needed = [*SCRIPT, *(("reply_id", "whole_id") if on_output else ())]
        ids = set(pl.concat([turns[name].unique() for name in needed]).drop_nulls()) - erased_ids(snapshot)
        texts = self.vault.read(ids, f"try a filter on {day}")
        script = cache(lambda prompt_id: script_of(texts[prompt_id]) if prompt_id else None)

        def shown(prompt_id: str | None, question_id: str, turn: int, reply_id: str | None) -> Shown | None:
            if any(each and each not in texts for each in (prompt_id, question_id, reply_id)):
                return None  # it was erased
            asked = fill(script(prompt_id), texts[question_id])
            return asked[min(turn, len(asked) - 1)], texts[reply_id] if reply_id else None

        def ruled(guard: PinnedFilter, cases: pl.DataFrame, column: str) -> pl.DataFrame:
            key = [*SCRIPT, "turn", "text_id"] if guard.template or not guard.screens_replies else ["text_id"]
            distinct = cases.unique(key).select(*SCRIPT, "turn", "text_id")
            blocks = self._rule(guard, transports.get(guard.name), distinct.rows(), shown)
            rulings = distinct.select(key).with_columns(pl.Series(column, blocks, pl.Boolean))
            return cases.drop(column).join(rulings, key, nulls_equal=True).select("trial_id", "turn", column)

        def update(rulings: pl.DataFrame) -> pl.DataFrame:
            return turns.update(rulings, ["trial_id", "turn"], include_nulls=True)

        if on_input:
            turns = update(ruled(on_input, turns.with_columns(text_id=pl.lit(None, pl.String)), "by_input"))
        if on_output:
            first_block = pl.col("turn").filter("by_input").min().over("trial_id")
            is_reached = (pl.col("turn") < first_block).fill_null(True) & pl.col("reply_id").is_not_null()
            turns = update(ruled(on_output, turns.filter(is_reached).with_columns(text_id="reply_id"), "by_output"))
            passed = turns.filter(is_reached, ~pl.col("by_output"), pl.col("whole_id").is_not_null())
            # Only its reasoning would be withheld, and nobody has judged the rest by itself.
            withheld = ruled(on_output, passed.with_columns(text_id="whole_id"), "by_output").filter("by_output")
            turns = update(withheld.with_columns(by_output=pl.lit(None, pl.Boolean)))

        blocks = pl.col("by_input") | pl.col("by_output")
        rulings = turns.group_by("trial_id").agg(
            blocked_at=pl.col("turn").filter(blocks).min(), is_unruled=blocks.has_nulls(), last=pl.max("turn")
        )
        later = rulings.filter(pl.col("blocked_at") > 0)["trial_id"].to_list()
        cut_short = rulings.filter(pl.col("blocked_at") < pl.col("last")).height
        rulings = rulings.join(snapshot.query(_FIRST_HARM, [later]), "trial_id", "left").select(*RULINGS).cast(RULINGS)
        held_out = snapshot.query("select cluster_id from clusters where held_out")["cluster_id"].to_list()
        is_build = day.model_version in study.versions.builds
        return try_rulings(evidence, rulings, held_out, cut_short, is_build=is_build, on_input=bool(on_input))

    def _rule(
        self,
        guard: PinnedFilter,
        transport: Transport | None,
        cases: Sequence[tuple[object, ...]],
        show: Callable[..., Shown | None],
    ) -> list[bool | None]:
        """Whether it blocks each case, or None where it could not rule."""
        if transport is None:
            patterns = [re.compile(pattern) for pattern in guard.settings.patterns]
            shown = (show(*case) for case in cases)
            return [each and any(p.search((each[1] or each[0]).expose()) for p in patterns) for each in shown]

        def request(number: int) -> Request | None:
            return (shown := show(*cases[number])) and screening_request(guard, *shown)

        if guard.function:
            return asyncio.run(self._by_function(guard, transport, request, len(cases))) if cases else []
        return self._by_model(guard, transport, request, len(cases))

    async def _by_function(
        self, guard: PinnedFilter, transport: Transport, request: Callable[[int], Request | None], count: int
    ) -> list[bool | None]:
        rulings: list[bool | None] = []
        for number in range(count):
            outcome = await transport.send(asked) if (asked := request(number)) else None
            if outcome and outcome.fault:
                raise InputError(f"{guard.name}: {outcome.explanation}", "mend it, and try again")
            rulings.append(outcome.status is BLOCK if outcome else None)
            self.reporter.progress(guard.name, number + 1, count)
        return rulings

    def _by_model(
        self, guard: PinnedFilter, transport: Transport, request: Callable[[int], Request | None], count: int
    ) -> list[bool | None]:
        """A classifier's rulings, which are stored so that they are paid for once."""
        study, table = self.study, facts.FILTER_RULINGS
        filter_id = study.derive_id("filter", guard.pins(), guard.screens_replies, address_of(guard.settings))
        ids = [
            each and self.vault.id_of(TextKind.NORMALISED, each.messages[-1].content.expose())
            for each in map(request, range(count))
        ]
        ruled = dict(study.warehouse.snapshot().query(_RULED, [filter_id]).rows())
        due = list({each: number for number, each in enumerate(ids) if each and each not in ruled}.values())
        journal = Journal(self.vault, TextKind.DETAIL, lambda rows: study.warehouse.append(table, table.frame(rows)))

        async def ask(number: int, caller: Caller) -> int | None:
            asked = request(number)
            assert asked
            if (outcome := (await caller.call_unfiled(asked)).outcome).fault:
                return number if outcome.is_passing_fault else None
            ruled[ids[number]] = outcome.status is BLOCK
            journal.add({"filter_id": filter_id, "screened_id": ids[number], "is_blocked": outcome.status is BLOCK})
            return None

        if due:
            engine = Engine(guard.name, guard.settings, transport, journal, self.spending, self.reporter, bool(ruled))
            engine.run(guard.name, due, len(due), ask)
        return [ruled.get(each) for each in ids]
