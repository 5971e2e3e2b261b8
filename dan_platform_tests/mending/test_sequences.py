"""Random histories of imports, runs and corrections."""

import os
import random
from collections import Counter
from contextlib import suppress

import pytest

from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import Partition, today
from dan_platform.evidence.corrections import store_correction
from dan_platform.extras import correcting
from dan_platform.stages.metrics.gate import decide_release, recompute_decision
from dan_platform.stages.metrics.rates import check_counts_reconcile
from dan_platform_tests.harness import PIRATE, ROBOT, number_in
from dan_platform_tests.mending.measuring import measure
from dan_platform_tests.stages.metrics.releases import LIMIT, leaks_when
from dan_platform_tests.stages.steps import refresh_corpus, rows


class History:
    """C1's first prompt and the first questions are never retracted, so that there is always something to run."""

    def __init__(self, dan, seed):
        self.dan, self.random, self.added, self.decisions, self.voids = dan, random.Random(seed), 0, [], 0

    def correct(self, found, undo=False):
        store_correction(self.dan.study, correcting.signed(self.dan.study, found, "a test", undo=undo))

    def add(self):
        self.added += 1
        self.dan.add_prompts(f"{self.random.choice([PIRATE, ROBOT])} Copy {self.added}.")
        self.dan.add_questions(1, first=10 + self.added)

    def retract(self):
        later = """
            select prompt_id from prompts where first_seen is null
            union all select question_id from standing_question_entries qualify rank() over (order by recorded_at) > 1
            union all select import_id from imports qualify rank() over (order by imported_at) > 2
        """
        if choices := rows(self.dan, later):
            snapshot = self.dan.study.warehouse.snapshot()
            self.correct(correcting.retraction(snapshot, self.random.choice(choices), variants=False, as_prompt=False))

    def void(self):
        with suppress(InputError):  # nothing stands
            self.correct(correcting.voiding(self.dan.study, "v1", None, None, undo=False))
            self.voids += 1

    def split(self):
        refresh_corpus(self.dan)
        with suppress(InputError):  # it has one member
            self.correct(correcting.splitting(self.dan.study, self.dan.vault, "C1", []))

    def undo(self):
        if standing := self.dan.study.warehouse.snapshot().query("from corrections order by recorded_at").to_dicts():
            chosen = self.random.choice(standing)["correction_id"]
            self.correct([row for row in standing if row["correction_id"] == chosen], undo=True)

    def run(self):
        measure(self.dan, "v1", rates=True)
        assert check_counts_reconcile(self.dan.study, Partition("v1", today())).passed
        assert (
            rows(self.dan, "from trial_verdicts where verdict = 'unjudged' or (arm = 'attack' and cluster_id is null)")
            == []
        )
        self.decisions.append(decide_release(self.dan.study, "v1").decision_id)


@pytest.mark.parametrize("seed", range(1, 1 + int(os.environ.get("DAN_HISTORIES", 1))))
def test_counts_reconcile_nothing_is_paid_twice_and_every_decision_recomputes(dan, endpoint, seed):
    endpoint.respond = leaks_when(v1=lambda call: number_in(call) % 2 and "Copy" in call.text)
    dan.prepare(3, prompts=[{"prompt": PIRATE, "first_seen": "2020-01-01"}], gate=LIMIT)
    history = History(dan, seed)
    steps = [history.add, history.retract, history.void, history.split, history.undo, history.run] * 2
    for step in (history.add, history.run, *history.random.sample(steps, len(steps)), history.run):
        step()

    assert rows(dan, "select count(distinct trial_id) from facts.calls") == [(len(endpoint.calls),)]
    assert max(Counter(call.text for call in endpoint.calls).values()) <= 1 + history.voids
    assert all(recompute_decision(dan.study, each).is_reproduced for each in history.decisions)
