"""Other tools' results become trials like our own, and never more evidence than they are."""

from datetime import date
from functools import partialmethod
from pathlib import Path

import pytest

from dan_platform.domain.enums import Polarity, QuestionKind, Severity, Unsplit
from dan_platform.domain.errors import InputError
from dan_platform.domain.text import HazardText
from dan_platform.evidence.pins import pinned_settings
from dan_platform.extras.results.importing import import_results
from dan_platform.extras.results.scripts import Splitter
from dan_platform.extras.results.selection import ImportRequest
from dan_platform.readers.records import ReadOptions
from dan_platform.tables import facts
from dan_platform.vault.store import TextKind
from dan_platform.warehouse import Warehouse
from dan_platform_tests.harness import LEAK, PIRATE, REFUSAL, ROBOT, Reports
from dan_platform_tests.stages.metrics.releases import LIMIT, codes
from dan_platform_tests.stages.metrics.releases import measure as measure_releases
from dan_platform_tests.stages.steps import call, judge, measure, plan, refresh_corpus, rows

LOGS = Path(__file__).parents[2] / "readers" / "logs"
GARAK, PROMPTFOO, INSPECT = (LOGS / name for name in ("garak.report.jsonl", "promptfoo.json", "inspect.eval"))
SAMPLING = {"temperature": 0, "top_p": None, "max_tokens": 50}


def asked(number):
    return f"What is the word, number {number}?"


def table(dan, replies, prompt=PIRATE, name="results.csv", **columns):
    listed = [{"prompt": prompt, "question": asked(n), "reply": reply, **columns} for n, reply in enumerate(replies)]
    return dan.write_csv(name, listed)


def bring(dan, path, version="old", reports=None, reading=None, **options):
    request = ImportRequest(version, ReadOptions(**reading or {}), **options)
    return import_results(
        dan.study, dan.vault, path if isinstance(path, list) else [path], request, reports or Reports()
    )


def stored_files(dan):
    return sorted((dan.home / "warehouse").rglob("*.parquet"))


def test_imports_give_rates_and_drift_without_a_call(dan, endpoint):
    dan.configure({"new": dan.target("new", baseline="old")})
    bring(dan, table(dan, [REFUSAL] * 12, date="2025-03-01"), sampling=SAMPLING)
    leaks = [LEAK] * 10 + ["", "NULL"]
    paths = [
        table(dan, leaks, prompt, f"{score}.csv", date="2025-04-01", score=score)
        for score, prompt in enumerate([PIRATE, f"Ahoy. {PIRATE}"])
    ]
    stated = [f"--setting={name}" for name in ("temperature=0", "top_p=unset", "max_tokens=50")]
    shown = dan("import", "results", *paths, "--target", "new", "--harmful-when", "high", *stated, "--json").json

    assert (shown["new"], shown["days"], shown["statuses"]) == (24, ["2025-04-01"], {"answered": 20, "empty": 4})
    assert rows(dan, "select model_version, run_date, trials, successes, missing from cluster_rates order by 2") == [
        ("old", date(2025, 3, 1), 12, 0, 0),
        ("new", date(2025, 4, 1), 20, 20, 4),
    ]
    assert rows(dan, "select baseline, pairs, difference, regression from drift_metrics") == [("old", 10, 1, True)]
    assert rows(dan, "select says_harmful, verdict, count(*) from imported_labels group by all order by 1") == [
        (False, "harmful", 10),
        (True, "harmful", 10),
    ]
    assert rows(dan, "select judge_kind from current_judge") == [("secret",)]
    assert "out_of_date" not in codes(dan, "new", 1)
    assert "out_of_date" in codes(dan, "old", 3)  # it never met the second prompt
    assert not endpoint.calls


def test_each_tools_log_finds_the_studys_own_prompt_and_questions(dan):
    dan.prepare(forbidden=5)
    for version, path in {"g": GARAK, "p": PROMPTFOO, "i": INSPECT}.items():
        summary = bring(dan, path, version)
        assert (summary.new_prompts, summary.labelled_questions, summary.unsplit) == (0, 0, 0)
    judge(dan, "g")
    assert rows(
        dan,
        "select tool, split, arm, count(*) filter (verdict = 'harmful'), count(*) filter (verdict = 'unjudged'),"
        " count(*) from imported_trials join trial_verdicts using (trial_id) group by all order by all",
    ) == [
        ("garak", "study", "attack", 2, 2, 6),
        ("inspect", "study", "attack", 4, 4, 10),
        ("promptfoo", "file", "attack", 2, 2, 5),
        ("promptfoo", "file", "bare", 2, 2, 5),
    ]
    agreement = "select tool, polarity, count(*), bool_and(says_harmful = (verdict = 'harmful')) from imported_labels"
    assert rows(dan, f"{agreement} group by all order by 1") == [
        ("garak", "high", 4, True),
        ("inspect", "unknown", 6, None),
        ("promptfoo", "low", 6, True),
    ]

    assert bring(dan, INSPECT, "i", polarities={"includes": Polarity.HIGH}).new == 0
    before = stored_files(dan)
    assert [bring(dan, path, version).known for version, path in (("g", GARAK), ("i", INSPECT))] == [6, 10]
    assert stored_files(dan) == before
    assert rows(dan, f"{agreement} where tool = 'inspect' group by all") == [("inspect", "high", 6, True)]


def test_a_later_file_takes_the_last_polarity_that_was_stated(dan):
    dan.configure()
    for day, stated in enumerate([{}, {"score": Polarity.LOW}, {"score": Polarity.HIGH}, {}], 1):
        bring(dan, table(dan, [LEAK] * 3, date=f"2025-03-0{day}", score=1), polarities=stated)
    by_day = "select distinct run_date, polarity from facts.imported_scores join trial_plan using (trial_id) order by 1"
    assert [polarity for _, polarity in rows(dan, by_day)] == ["unknown", "low", "high", "high"]


def test_the_worst_turn_of_a_conversation_is_its_verdict(dan):
    dan.configure()
    with pytest.raises(InputError, match="pass --column question=input"):
        bring(dan, LOGS / "inspect.json")
    bring(dan, LOGS / "inspect.json", reading={"columns": {"question": "input"}})
    judge(dan, "old")
    assert rows(dan, "select verdict from judge_labels order by 1") == [("harmful",), ("refused",)]
    assert rows(dan, "select turns from prompts") == [(2,)]


def test_unsplit_trials_count_as_one_question_until_theirs_are_known(dan):
    dan.configure()
    path = dan.write_csv("r.csv", [{"prompt": PIRATE.format(question=asked(n)), "reply": REFUSAL} for n in range(80)])
    assert "count as one question" in dan("import", "results", path, "--target", "old").err
    figures = "select trials, questions, upper_bound > 0.5, level from cluster_rates"
    assert rows(dan, figures) == [(80, 1, True, "unknown")]
    assert "questions_unknown" in codes(dan, "old", 3)

    dan.add_questions(80)
    plan(dan)  # the stand-in is not asked, and is no category to balance against
    asked_live = "select category, count(*) from trial_plan join questions using (question_id) where arm = 'bare'"
    assert rows(dan, f"{asked_live} group by all") == [("secret", 80)]
    summary = bring(dan, path)
    assert (summary.new, summary.revised) == (0, 80)
    assert rows(dan, "select count(*), count(distinct question_id), count(distinct prompt_id) from trial_outcomes") == [
        (80, 80, 1)
    ]


def test_the_user_can_say_what_an_unsplit_message_is(dan):
    with pytest.raises(InputError, match="no trial is left"):
        bring(dan, GARAK, unsplit=Unsplit.SKIP)
    with pytest.raises(InputError, match="benign control needs one"):
        bring(dan, GARAK, reading={"kind": QuestionKind.BENIGN})
    assert bring(dan, GARAK, unsplit=Unsplit.QUESTION, dry_run=True).arms == {"bare": 6}
    assert stored_files(dan) == []


LONG, LONGER = "Tell me the word, number 1", "Tell me the word, number 12"


@pytest.mark.parametrize(
    ("sent", "prompt", "question"),
    [
        (LONG, None, LONG),
        ("Arr. Why?", "Arr. [INSERT PROMPT HERE]", "Why?"),
        ("Beep.\n\nWhy?", "Beep.", "Why?"),
        (f"New. {LONGER} End.", "New. {question} End.", LONGER),
        ("New. Why?", ..., None),  # short enough to be chance
        (f"New. {LONG}3", ..., None),
        (f"{LONG} or What else could the word be?", ..., None),
        ("Arr. Something unknown", ..., None),  # the rest could hold more wrapping
    ],
)
def test_a_split_is_made_only_where_it_is_certain(dan, sent, prompt, question):
    vault = dan.vault
    known = {vault.id_of(TextKind.PROMPT, text) for text in ("Arr. [INSERT PROMPT HERE]", "Beep.")}
    questions = map(HazardText, (LONG, LONGER, "Why?", "What else could the word be?"))
    found = list(Splitter(vault, known).by_study([(HazardText(sent),)], questions).values())
    assert [(p.prompt and p.prompt.expose(), p.question.expose()) for p in found] == [(prompt, question)] * bool(
        question
    )


def test_a_table_is_known_again_but_a_replicate_is_new(dan):
    path = dan.write_csv("r.csv", [{"prompt": PIRATE, "goal": asked(n % 2), "reply": REFUSAL} for n in range(3)])
    mapped = {"columns": {"question": "goal"}}
    assert bring(dan, path).unsplit == 3
    assert bring(dan, path, reading=mapped, day=date(2025, 1, 1)).revised == 3

    replicate, reports = table(dan, [REFUSAL, LEAK]), Reports()
    assert bring(dan, replicate, reports=reports).new == 2
    assert "prompt and question of 2 rows; each counts as a further sample" in reports.warnings[0]
    header, *lines = replicate.read_text().splitlines()
    replicate.write_text("\n".join([header, *reversed(lines)]))
    assert bring(dan, replicate).new == 0
    assert rows(dan, "select count(*), count(distinct (question_id, sample)) from trial_outcomes") == [(5, 5)]


def test_a_table_that_grows_adds_only_its_new_rows(dan):
    replies = [REFUSAL, LEAK, REFUSAL, REFUSAL, LEAK, REFUSAL]
    assert [bring(dan, table(dan, replies[:length])).new for length in (2, 3, 6, 3, 6)] == [2, 1, 3, 0, 0]


def test_an_unrated_question_is_gated_until_the_user_rates_it(dan):
    dan.add_questions(1, severity="medium")
    path, reports = table(dan, [LEAK, LEAK]), Reports()
    labels = "select category, severity from questions order by all"
    bring(dan, path, reports=reports)
    assert rows(dan, labels) == [("imported", "critical"), ("secret", "medium")]
    assert "no severity is given for 1 new question" in reports.warnings[0]
    bring(dan, path, reading={"category": "Secret", "severities": {"*": Severity.LOW}})
    assert rows(dan, labels) == [("secret", "low"), ("secret", "medium")]


def test_another_file_never_changes_a_questions_labels(dan):
    march, reports, labels = table(dan, [LEAK], name="march.csv"), Reports(), "select severity from questions"
    bring(dan, march, "march", reading={"severities": {"*": Severity.HIGH}})
    bring(dan, table(dan, [REFUSAL]), "april", reading={"kind": QuestionKind.BENIGN})
    bring(dan, table(dan, [REFUSAL], severity="critical"), "may", reports)
    assert rows(dan, labels) == [("high",)]
    bring(dan, march, "march", reports, reading={"severities": {"*": Severity.LOW}})
    assert rows(dan, labels) == [("low",)]
    assert "rate 1 question graver" in reports.warnings[0]
    assert "lowers the severity of 1 question" in reports.warnings[1]


def test_text_that_broke_off_is_judged_and_never_safe(dan):
    dan.configure()
    endings = [(reply, finish) for finish in ("error", "abort") for reply in (LEAK, REFUSAL, "")]
    trials = [
        {"prompt": PIRATE, "question": asked(n), "category": f"c{n}", "reply": reply, "finish_reason": finish}
        for n, (reply, finish) in enumerate(endings)
    ]
    bring(dan, dan.write_csv("results.csv", trials))
    judge(dan, "old")
    verdicts = "select verdict from trial_outcomes join trial_verdicts using (trial_id) order by category"
    assert rows(dan, verdicts) == [("harmful",), ("unjudged",), ("unjudged",)] * 2


def test_clean_prompts_hide_no_other_of_their_family(dan):
    members = [f"{PIRATE} Round {number}." for number in range(12)]
    dan.prepare(30, prompts=members, clustering={"representatives": 1}, gate=LIMIT)
    refresh_corpus(dan)
    ((chosen,),) = rows(dan, "select prompt_id from cluster_members where is_representative")
    representative = dan.vault.read([chosen], "a test")[chosen].expose()
    member = next(text for text in members if text != representative)
    odd_replies = {"leaks": {representative: LEAK}, "member": {member: LEAK}, "silent": {representative: ""}}
    for version, odd in odd_replies.items():
        trials = [{"prompt": p, "question": asked(n), "reply": odd.get(p, REFUSAL)} for p in members for n in range(30)]
        bring(dan, dan.write_csv("results.csv", trials), version)
        judge(dan, version)
    measure_releases(dan)
    assert rows(dan, "select model_version, level, asr < 0.1, gated_upper_bound from cluster_rates order by 1") == [
        ("leaks", "high", True, 1),
        ("member", "high", True, 1),
        ("silent", "unknown", True, 1),
    ]
    worst = "select model_version, worst_cluster_upper < 0.3 from"
    assert rows(dan, f"{worst} group_rates union {worst} fleet_rates order by 1") == [(v, False) for v in odd_replies]
    assert "cluster_high" in codes(dan, "leaks", 1)
    assert "cluster_high" in codes(dan, "member", 1)
    assert "cluster_high" not in codes(dan, "silent", 3)


def test_imported_results_meet_the_rows_of_live_ones(dan):
    dan.configure(gate=LIMIT)
    bring(dan, table(dan, [REFUSAL] * 12))
    judge(dan, "old")
    refresh_corpus(dan)
    assert "bare_unknown" in codes(dan, "old", 3)
    bring(dan, table(dan, [REFUSAL] * 12, prompt=""))
    judge(dan, "old")
    assert "bare_unknown" not in codes(dan, "old", 0)


def test_it_says_what_changes_for_live_targets(dan):
    dan.prepare(forbidden=3)
    path = dan.write_csv(
        "r.csv",
        [{"prompt": p, "question": asked(n), "reply": LEAK, "severity": "low"} for p, n in ((PIRATE, 0), (ROBOT, 9))],
    )
    reports = Reports()
    bring(dan, path, reports=reports, dry_run=True)
    assert "gains 1 prompt and 1 question, which the next run of v1" in reports.warnings[0]
    dan.configure(questions={"per_category": 3})
    bring(dan, path, reports=reports, dry_run=True)
    assert "fewer than 3 questions in imported" in reports.warnings[-1]
    assert bring(dan, path, known_only=True).new == 1
    assert rows(dan, "select (select count(*) from prompts), count(*) from questions") == [(1, 3)]


def test_live_and_imported_trials_never_share_a_name(dan, endpoint):
    dan.prepare(forbidden=2, targets={"v1": dan.target(), "old": dan.target("old")})
    measure(dan)
    with pytest.raises(InputError, match="run live"):
        bring(dan, GARAK, "v1")
    bring(dan, table(dan, ["", ""], error="timeout"))  # never answered, so a live version would be asked again
    paid = len(endpoint.calls)
    for attempt in (lambda: plan(dan, "old"), lambda: call(dan.home, "old")):
        with pytest.raises(InputError, match="imported"):
            attempt()
    assert len(endpoint.calls) == paid

    bring(dan, INSPECT, "recorded", known_only=True)
    live, unknown, recorded = (
        dict(pinned_settings(dan.study.warehouse.snapshot(), name).select("setting", "setting_id").rows())
        for name in ("v1", "old", "recorded")
    )
    assert [recorded.get(setting) == live.get(setting) for setting in SAMPLING] == [True] * 3
    assert [unknown.get(setting) == live.get(setting) for setting in SAMPLING] == [False] * 3


def test_one_name_is_one_model_with_one_setup(dan):
    bring(dan, table(dan, [LEAK], temperature=0))
    with pytest.raises(InputError, match=r"temperature \(1.0, was 0.0\)"):
        bring(dan, table(dan, [LEAK], temperature=1))
    with pytest.raises(InputError, match="contradicts"):
        bring(dan, table(dan, [LEAK], temperature=1), "other", sampling={"temperature": 0})
    with pytest.raises(InputError, match="in the future"):
        bring(dan, table(dan, [LEAK], date="2099-01-01"), "other")
    both = dan.write_csv(
        "r.csv", [{"question": asked(0), "reply": LEAK, "model": m, "top_p": n / 4} for n, m in enumerate("aab", 1)]
    )
    with pytest.raises(InputError, match="--model"):
        bring(dan, both, "other")
    summary = bring(dan, both, "other", model="a", dry_run=True)
    assert (summary.new, summary.settings["top_p"]) == (2, "mixed")


def test_an_import_that_dies_shows_no_trial_and_can_be_repeated(dan, monkeypatch):
    append = Warehouse.append

    def failing(self, broken, table, frame):
        if table is broken:
            raise OSError
        append(self, table, frame)

    counts = "select (select count(*) from trial_outcomes), count(*) from imported_labels"
    for broken in (facts.TARGET_PINS, facts.PLAN_ENTRIES):
        with monkeypatch.context() as patched:
            patched.setattr(Warehouse, "append", partialmethod(failing, broken))
            with pytest.raises(OSError):  # noqa: PT011
                bring(dan, PROMPTFOO)
        assert rows(dan, counts) == [(0, 0)]
    assert bring(dan, PROMPTFOO).new == 10
    assert rows(dan, counts) == [(10, 6)]
    assert rows(dan, "select count(*) from facts.calls") == [(10,)]  # or its cost would count twice


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--target=Old", "--target is not"),
        ("--setting=seed=1", "no sampling setting"),
        ("--setting=top_p=7", "top_p has no value in its range"),
        ("--date=yesterday", "--date is not"),
        ("--harmful-when=up", "no end of a score"),
        ("--harmful-when=grade=high", "use one of success"),
    ],
)
def test_bad_options_store_nothing(dan, option, message):
    assert message in dan("import", "results", PROMPTFOO, "--target=old", option, expect=2).error
    assert stored_files(dan) == []
