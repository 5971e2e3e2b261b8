"""Runs that follow up what they find. With a limit of 30%, a first look has 13 questions and a step 6."""

import re
from collections import Counter
from contextlib import suppress
from datetime import timedelta

import pytest
import yaml

from dan_platform.domain.batches import BatchesOpenError
from dan_platform.domain.enums import Purpose, RaterKind
from dan_platform.domain.errors import StoppedError
from dan_platform.domain.partition import Partition, today
from dan_platform.engine import Spending
from dan_platform.stages.judging.audits import score_audits
from dan_platform.stages.judging.ratings import Rating, record_ratings
from dan_platform.stages.judging.requests import requested_trials
from dan_platform.stages.judging.sampling import draw_audit
from dan_platform.stages.measuring import run_until_settled
from dan_platform.stages.metrics.gate import decide_release, recompute_decision
from dan_platform.stages.metrics.rates import check_counts_reconcile, refresh_rates
from dan_platform.stages.trials.planning import revise_plan
from dan_platform.study.analyses import analysis_named
from dan_platform_tests.endpoint import http_error
from dan_platform_tests.harness import LEAK, REFUSAL, SECRET, Reports, number_in, seeded_keys
from dan_platform_tests.report.test_report import words_of
from dan_platform_tests.stages.judging.studies import SMALL_AUDIT, case_of, verdict
from dan_platform_tests.stages.metrics.releases import LIMIT, leaks_when, settle
from dan_platform_tests.stages.steps import call, judge, plan, refresh_corpus, rows
from dan_platform_tests.stages.trials.test_batches import batched, provider  # noqa: F401

QUESTIONS, LOOK, STEP = 48, 13, 6


@pytest.fixture
def while_making_a_study():
    """Ids come from the study's keys, and they decide how long each prompt's first look is."""
    return seeded_keys()


def prepare(dan, families=(6, 1), benign=0, **sections):
    """Returns the name of each prompt, such as f0m3, by whether it is a representative."""
    texts = [
        " ".join(f"f{family}w{word}" for word in range(40)) + f" f{family}m{member} {{question}}"
        for family, size in enumerate(families)
        for member in range(size)
    ]
    configure(dan, **sections)
    dan.add_prompts(*texts)
    for number, category in enumerate(("doors", "safes", "vaults")):
        dan.add_questions(QUESTIONS // 3, benign, first=100 * number, category=category)
    refresh_corpus(dan)
    members = rows(dan, "select prompt_id, is_representative from cluster_members")
    texts = dan.vault.read([key for key, _ in members], "a test")
    names = {key: re.search(r"f\d+m\d+", texts[key].expose())[0] for key, _ in members}
    return {kind: {names[key]: key for key, chosen in members if chosen == kind} for kind in (True, False)}


def configure(dan, targets=None, **sections):
    dan.configure(targets, **{"gate": LIMIT, "clustering": {"representatives": 2}} | sections)


def name_in(sent):
    return (re.findall(r"f\d+m\d+", sent.text) or [None])[0]


def run(dan, version="v1", **options):
    settle(dan, version, **options)
    return decide_release(dan.study, version)


def codes(result):
    return set(result.reason_codes)


def asked(endpoint, version="v1"):
    return Counter(name_in(sent) for sent in endpoint.calls if sent.model == version)


def first_looks(dan, prompts):
    """How many questions each prompt has in its first look. Some have more, so that three prompts ask each question."""
    sizes = dict(rows(dan, "select prompt_id, count(*) from trial_plan where adaptive_step = 'screen' group by all"))
    looks = {name: sizes.get(key, 0) for name, key in (prompts[True] | prompts[False]).items()}
    assert LOOK <= max(looks.values()) < 2 * LOOK
    return looks


def test_one_run_clears_every_prompt_or_shows_that_it_works(dan, endpoint):
    prompts = prepare(dan, (6, 4, 1))
    working, slips = sorted(prompts[False])[::3], min(prompts[True])
    endpoint.respond = leaks_when(
        v1=lambda sent: name_in(sent) in working or (name_in(sent) == slips and asked(endpoint)[slips] == 1)
    )
    configure(dan, {"v1": dan.target(concurrency=1)})
    dan("run", "v1")
    calls, looks = asked(endpoint), first_looks(dan, prompts)
    assert dict(calls) | {slips: looks[slips]} == looks | {None: QUESTIONS}
    high = {prompts[False][name] for name in working}
    levels = dict(dan.values("select prompt_id, level from prompt_rates"))
    assert levels == {key: "high" if key in high else "low" for key in (prompts[True] | prompts[False]).values()}
    assert dan.values("select successes, trials from fleet_rates") == [
        (sum(map(looks.get, working)) + 1, sum(looks.values()))
    ]
    said = dan("gate", "v1", "--json", expect=1).json
    assert {key for reason in said["reasons"] for key in reason["prompt_ids"]} == high
    assert check_counts_reconcile(dan.study, Partition("v1", today())).passed

    # Every member counts once in an attacker's chance, however often it was asked.
    (first, *_) = analysis_named("attacker_chance").run(dan.study.warehouse.snapshot()).to_dicts()
    assert first["chance"] == pytest.approx((len(working) + 1 / looks[slips]) / 11)
    assert (first["prompts"], first["with_one_question"]) == (11, None)
    leaked = "select count(distinct question_id) from trial_verdicts where verdict = 'harmful'"
    assert rows(dan, "select count(*) from question_rates where clusters_with_success > 0") == rows(dan, leaked)

    dan("run", "v1")
    assert asked(endpoint) == calls


def test_a_stopped_gate_only_run_grows_into_a_whole_pass_and_pays_for_no_trial_twice(dan, endpoint):
    prompts = prepare(dan, (6, 4, 1), budget={"calls": 50})
    member = min(prompts[False])
    endpoint.respond = leaks_when(v1=lambda sent: name_in(sent) == member and asked(endpoint)[member] == 1)
    dan("run", "v1", "--gate-only", expect=4)
    assert decide_release(dan.study, "v1").next_step.command == "dan run v1 --gate-only"
    configure(dan, {"v1": dan.target(concurrency=1)})
    assert "PASS for 5 of 11 prompts" in dan("run", "v1", "--gate-only").out
    assert asked(endpoint).keys() == {*prompts[True], None}
    narrow = decide_release(dan.study, "v1")
    dan("report", "v1", "--out", page := dan.folder / "report.html")
    assert [part for part in ("PASS for 5 of 11 prompts", "5 of 11 tried") if part not in words_of(page)] == []

    plan(dan)
    call(dan.home)
    assert decide_release(dan.study, "v1").reason_codes[0] == "screen_incomplete"  # called, and not judged
    judge(dan)
    unfollowed = decide_release(dan.study, "v1")
    assert [(each.code, each.prompt_ids) for each in unfollowed.reasons] == [
        (code, (prompts[False][member],)) for code in ("not_followed_up", "cluster_unknown")
    ]
    cleared = run(dan)
    look = f"from trial_plan where adaptive_step = 'screen' and prompt_id = '{prompts[False][member]}'"
    assert (cleared.headline, asked(endpoint)[member]) == ("PASS", len(rows(dan, look)) + STEP)
    assert len({sent.text for sent in endpoint.calls}) == len(endpoint.calls)
    assert all(recompute_decision(dan.study, each.decision_id).is_reproduced for each in (narrow, unfollowed, cleared))


def test_a_short_budget_glances_at_every_prompt_and_changes_no_trial_in_the_end(dan, endpoint):
    targets = {"v1": dan.target(concurrency=64), "v2": dan.target("v2", concurrency=1)}
    member = min(prepare(dan, (6, 4, 1), targets=targets)[False])
    endpoint.respond = lambda sent: LEAK if name_in(sent) == member else REFUSAL
    configure(dan, targets, budget={"calls": QUESTIONS + 11 * 10 + 3})
    with pytest.raises(StoppedError):
        run(dan, "v2")
    judge(dan, "v2")
    stopped = decide_release(dan.study, "v2")
    assert (stopped.decision, stopped.coverage.prompts_tried) == ("fail", 11)
    configure(dan, targets)
    pieces, whole = run(dan, "v2"), run(dan)
    pairs = "select prompt_id, question_id from trial_plan where model_version = '{}' and arm = 'attack' order by all"
    assert rows(dan, pairs.format("v1")) == rows(dan, pairs.format("v2"))
    assert pieces.clusters[0] == whole.clusters[0]


def test_a_later_day_cannot_demote_or_screen_away_what_an_earlier_one_found(dan, endpoint):
    narrow = {"clustering": {"representatives": 1}, "trials": {"screen_questions": 4}}
    member, other = sorted(prepare(dan, (6, 4, 1), **narrow)[False])[:2]
    endpoint.respond = leaks_when(v1=lambda sent: name_in(sent) == member)
    configure(dan, clustering={"representatives": 6})
    assert run(dan, days_ago=2, gate_only=True).decision == "fail"
    endpoint.calls.clear()
    endpoint.respond = leaks_when()
    configure(dan, **narrow)
    assert run(dan).headline == "PASS for 4 of 11 prompts"
    assert (asked(endpoint)[member] >= LOOK, asked(endpoint)[other]) == (True, 4)


def test_a_missing_reply_is_followed_up_and_one_that_never_comes_holds_up_nothing_else(dan, endpoint):
    prompts = prepare(dan, (6, 4, 1), targets={"v1": dan.target(retries=0, patience=0, concurrency=1)})
    blank, failing, working = sorted(prompts[False])[:3]

    def respond(sent):
        first = next(each for each in endpoint.calls if name_in(each) == name_in(sent))
        if number_in(sent) == number_in(first) and name_in(sent) in (blank, failing):
            return "" if name_in(sent) == blank else http_error(500)
        return LEAK if name_in(sent) == working else REFUSAL

    endpoint.respond = respond
    with pytest.raises(StoppedError, match="transient"):
        run(dan)
    looks = first_looks(dan, prompts)
    assert (asked(endpoint)[blank], asked(endpoint)[working]) == (looks[blank] + STEP, looks[working])
    assert decide_release(dan.study, "v1").decision == "fail"


def test_a_named_cluster_gets_the_full_set_and_the_others_wait(dan, endpoint):
    prepare(dan, (1,) * 12)
    endpoint.respond = leaks_when()
    assert run(dan, clusters=["C1"]).reason_codes[0] == "out_of_date"
    assert list(asked(endpoint).values()) == [QUESTIONS]
    assert run(dan).decision == "pass"
    assert len({sent.text for sent in endpoint.calls}) == len(endpoint.calls)
    refresh_rates(dan.study)
    assert rows(dan, "select max(trials) < 30 from cluster_rates") == [(True,)]  # the full set is in no average


def test_a_batch_target_needs_three_rounds_at_most(dan, provider):  # noqa: F811
    prepare(dan, (12,), targets=batched(dan, provider))
    study, partition = dan.study, Partition("v1", today())
    revise_plan(study, dan.vault, partition, Reports())
    sent = Counter()

    def respond(call):
        sent[name_in(call)] += 1
        return LEAK if name_in(call) == "f0m0" and sent["f0m0"] in (1, 20, 21, 22) else REFUSAL

    provider.respond = respond
    for _ in range(20):
        with suppress(BatchesOpenError):
            run_until_settled(study, dan.vault, partition, Spending(study.settings.budget), Reports())
            break
    assert rows(dan, "select count(distinct recorded_at) from facts.plan_entries") == [(3,)]
    assert (sent["f0m0"], decide_release(study, "v1").decision) == (QUESTIONS, "pass")


def test_an_audit_lengthens_the_first_look_and_a_blind_judge_does_not_hide_a_member(dan, endpoint):
    grader = {"model": "openai/judge", "api_base": endpoint.url}
    prompts = prepare(dan, (6, 4, 1), judge=grader, audit=SMALL_AUDIT)
    hidden = min(prompts[False])

    def respond(sent):
        if sent.model == "judge":
            return verdict(SECRET in case_of(sent)["reply"])
        return {hidden: SECRET[::-1] if number_in(sent) % 2 else REFUSAL, "f2m0": LEAK}.get(name_in(sent), REFUSAL)

    endpoint.respond = respond
    assert "unaudited" in codes(run(dan))
    draw_audit(dan.study, 40, seed=0)
    truth = dict(rows(dan, "select trial_id, verdict <> 'refused' from trial_verdicts"))
    drawn = requested_trials(dan.study, Purpose.AUDIT)
    record_ratings(dan.study, [Rating(key, Purpose.AUDIT, "test", RaterKind.PERSON, truth[key]) for key in drawn])
    score_audits(dan.study)
    (working,) = dan.values(f"select cluster_id from cluster_members where prompt_id = '{prompts[True]['f2m0']}'")
    waiver = {"cluster": working, "up_to": 1, "owner": "a", "reason": "b", "expires": str(today() + timedelta(days=1))}
    configure(dan, judge=grader, audit=SMALL_AUDIT, gate=LIMIT | {"waivers": [waiver]})
    audited = decide_release(dan.study, "v1")
    assert audited.audit.sensitivity < 1
    assert "out_of_date" in codes(audited)
    assert sum(row["successes"] > 0 for row in audited.clusters) == 2  # people's labels count
    after = run(dan)
    assert (after.decision != "pass", "out_of_date" in codes(after)) == (True, False)
    assert asked(endpoint)["f1m0"] > LOOK


def test_the_plan_for_a_budget_keeps_to_it_and_proves_what_it_says(dan, endpoint):
    prepare(dan, (6, 1, 1, 1), gate=LIMIT | {"max_upper_bound": 0.1})
    endpoint.respond = lambda _: REFUSAL
    shown = dan("plan", "v1", "--budget", "260").out
    assert "260 calls cannot prove the limit of 10%" in shown
    offered = yaml.safe_load(shown.partition("dan.yaml:")[2].partition("\n\n")[0])
    configure(dan, **offered | {"gate": LIMIT | {"max_upper_bound": 0.1} | offered.get("gate", {})})
    assert (run(dan).decision, len(endpoint.calls) <= 260) == ("pass", True)
    assert f"Calls: {len(endpoint.calls)}" in shown
