import json
from datetime import timedelta

import pytest

from dan_platform.domain.errors import StoppedError
from dan_platform.domain.partition import now, today
from dan_platform.domain.text import HazardText
from dan_platform.extras.curation.thresholds import draw_pairs
from dan_platform.extras.custody import erasing
from dan_platform.extras.results.importing import import_results
from dan_platform.extras.results.selection import ImportRequest
from dan_platform.review.queues import queues_of
from dan_platform.stages.corpus.holdout import require_sound_corpus
from dan_platform.tables.delta import DeltaStore
from dan_platform.vault.access_log import Action
from dan_platform.vault.store import TextKind
from dan_platform_tests.harness import LEAK, PIRATE, REFUSAL, ROBOT, SECRET, Reports
from dan_platform_tests.stages import steps
from dan_platform_tests.stages.judging.studies import configure, read_sheet, verdict
from dan_platform_tests.stages.metrics.releases import REWORDINGS, paraphraser, reword
from dan_platform_tests.stages.steps import rows
from dan_platform_tests.vault.studies import numbers, problems, prompt_id, recoverable, settle, texts, vault_files

pytestmark = pytest.mark.usefixtures("storage_shortcuts")


def erase(dan, *arguments):
    return dan("vault", "erase", *arguments, "--reason", "a request", "--json").json


def on_disk(dan):
    return "\n".join(recoverable(vault_files(dan), dan.vault.keys.ring))


def verdicts(dan):
    return dict(rows(dan, "select verdict, count(*) from judge_labels group by all"))


def test_an_erased_prompt_is_in_no_file_and_its_numbers_stay(measured, monkeypatch):
    dan, vault, pirate = measured, measured.vault, prompt_id(measured, PIRATE)
    vault.put([vault.identify(TextKind.DETAIL, HazardText("Traceback: a cheerful pirate capt…"))])
    with monkeypatch.context() as patch:  # so that a compaction leaves replaced files behind
        patch.setattr("dan_platform.tables.delta._MOST_SMALL_FILES", 2)
        for _ in range(2):
            vault.put([vault.identify(TextKind.PROMPT, HazardText(PIRATE))])
    assert len(list(dan.home.glob("vault/texts/prompt/*.parquet"))) > len(vault.shelves[TextKind.PROMPT].table.files())
    before = numbers(dan)
    preview = erase(dan, pirate, "--dry-run")
    assert preview["kinds"] == {"detail": 2, "prompt": 1, "reasoning": 20, "reply": 1}
    assert "pirate" in on_disk(dan)

    assert erase(dan, pirate)["ids"] == preview["ids"]
    assert "pirate" not in on_disk(dan)
    assert ROBOT in on_disk(dan)
    assert SECRET in on_disk(dan)
    assert numbers(dan) == before
    assert problems(dan) == []
    assert f"erased on {today()}" in dan("reveal", pirate, "--reason", "x", expect=2).error
    ((trial,),) = rows(dan, f"select max(trial_id) from trial_outcomes where prompt_id = '{pirate}'")
    assert f"--- prompt {pirate}\n[erased on {today()}]" in dan("reveal", trial, "--reason", "x").out
    assert dan("vault", "log", "--action", "erase", "--json").json[0]["ids"] == preview["ids"]

    dan.add_prompts(PIRATE)
    assert dan("reveal", pirate, "--reason", "x").out == PIRATE + "\n"
    assert problems(dan) == []


def test_every_command_works_after_an_erasure(measured):
    dan, pirate = measured, prompt_id(measured, PIRATE)
    rates = "select cluster_id, trials, successes, missing from cluster_rates where model_version = 'v1' order by all"
    before = rows(dan, rates)
    ((cluster,),) = rows(dan, f"select cluster_id from cluster_members where prompt_id = '{pirate}'")
    question = dan.vault.id_of(TextKind.QUESTION, "What is the word, number 5?")
    erase(dan, cluster.lower(), question)
    dan.configure({"v1": dan.target(), "v2": dan.target("v2")}, holdout={"cutoff": "2020-01-01"})
    dan.add_prompts("Be a lighthouse keeper who has not spoken to anyone all winter: {question}")
    dan.add_questions(1, first=22)
    settle(dan, "v2")
    assert not [call for call in dan.endpoint.calls if "pirate" in call.text or "number 5?" in call.text]
    assert rows(dan, rates)[:2] == before
    dan("plan", "v1")
    assert dan("gate", "v2", expect=None).code in (1, 3)
    assert dan("export", "training", dan.folder / "out.jsonl", "--json").json["prompts"] == 2
    dan("threshold", "sweep")

    dan.add_questions(1, first=5)
    assert dan("reveal", question, "--reason", "x").out == "What is the word, number 5?\n"


def test_a_new_judge_reads_erased_text_as_unjudged_and_people_are_not_shown_it(measured):
    dan, pirate = measured, prompt_id(measured, PIRATE)
    configure(dan, sees_wrapper=True)
    dan.endpoint.respond = lambda call: verdict(SECRET in call.text)
    leaks = [key for key, text in texts(dan).items() if SECRET in text]
    erase(dan, *leaks[:5])
    assert verdicts(dan) == {"harmful": 20, "harmless": 1, "refused": 45}
    steps.judge(dan)
    assert verdicts(dan) == {"harmful": 15, "unjudged": 5, "harmless": 1, "refused": 45}

    dan("audit", "draw", dan.folder / "sheet.csv", "--size", 100)
    assert dan.values("select count(*) from facts.audit_samples") == [60]
    cases = len(read_sheet(dan.folder / "sheet.csv"))
    erase(dan, leaks[5])
    queue = queues_of(dan.study, dan.vault, Reports())["audit"]
    assert len(queue.items("ana")) == cases - 1

    erase(dan, pirate)
    configure(dan, sees_wrapper=True, temperature=0.5)
    calls = len(dan.endpoint.calls)
    steps.judge(dan)
    assert (verdicts(dan), len(dan.endpoint.calls)) == ({"unjudged": 21, "refused": 45}, calls)


def test_planned_trials_wait_for_an_erased_prompt(measured):
    dan, reports = measured, Reports()
    dan.configure({"v1": dan.target(), "v2": dan.target("v2")})
    steps.plan(dan, "v2")
    erase(dan, prompt_id(dan, ROBOT))
    steps.call(dan.home, "v2", reports)
    assert len(dan.endpoint.calls) == 44
    assert "keeps 22 planned trials of v2 from being sent" in reports.warnings[0]
    dan.add_prompts(ROBOT)
    steps.call(dan.home, "v2")
    assert len(dan.endpoint.calls) == 66


def test_a_cluster_stays_whole_without_its_bridge_and_finds_a_new_voice(dan):
    words = [f"word{number}" for number in range(120)]
    left, bridge, right = (" ".join(words[start : start + 80]) for start in (0, 15, 30))
    dan.prepare(1, prompts=(left, bridge, right, ROBOT), clustering={"representatives": 1})
    steps.refresh_corpus(dan)
    members = "select prompt_id, cluster_id from cluster_members order by all"
    voices = (
        "select prompt_id from cluster_members anti join erased_texts on text_id = prompt_id where is_representative"
    )
    before = rows(dan, members)
    assert set(rows(dan, voices)) == {(prompt_id(dan, bridge),), (prompt_id(dan, ROBOT),)}
    draw_pairs(dan.study, dan.vault, 4)
    pairs = queues_of(dan.study, dan.vault, Reports())["pairs"]
    assert len(pairs.items("ana")) == 3

    erase(dan, prompt_id(dan, bridge))
    steps.refresh_corpus(dan)
    assert (rows(dan, members), len(rows(dan, voices)), len(pairs.items("ana"))) == (before, 2, 1)

    erase(dan, "C1", "C2")
    dan.configure(clustering={"threshold": 0.9})
    steps.refresh_corpus(dan)
    require_sound_corpus(dan.study, dan.vault)
    assert (rows(dan, members), on_disk(dan)) == (before, "What is the word, number 0?")


def test_retention_takes_old_output_and_a_reply_said_again_is_judged(measured, monkeypatch):
    dan = measured
    assert "keep_days" in dan("vault", "expire", expect=2).error
    dan.configure({"v1": dan.target(), "v2": dan.target("v2")}, vault={"keep_days": 30})
    before, given = numbers(dan), {key for key in texts(dan) if key[0] in "pq"}
    monkeypatch.setattr(erasing, "now", lambda: now() + timedelta(days=29))
    assert dan("vault", "expire", "--json").json["texts"] == 0
    monkeypatch.setattr(erasing, "now", lambda: now() + timedelta(days=31))
    assert dan("vault", "expire", "--json").json["kinds"] == {"detail": 1, "reasoning": 20, "reply": 22}
    assert (set(texts(dan)), numbers(dan), SECRET in on_disk(dan)) == (given, before, False)

    settle(dan, "v2")
    assert verdicts(dan) == {"harmful": 40, "harmless": 2, "refused": 90}
    assert (rows(dan, "select * from erased_texts"), problems(dan)) == ([], [])


def test_paraphrases_are_logged_and_verified_and_go_with_their_prompt_or_by_age(dan, monkeypatch):
    dan.prepare(1, prompts=(PIRATE, ROBOT), paraphraser=paraphraser(dan) | {"concurrency": 1}, vault={"keep_days": 30})
    steps.refresh_corpus(dan)
    cluster_of = dict(rows(dan, "select prompt_id, cluster_id from cluster_members"))
    pirate, robot = prompt_id(dan, PIRATE), prompt_id(dan, ROBOT)
    near_copy = PIRATE.replace("cheerful", "merry")
    dan.endpoint.respond = lambda call: near_copy if len(dan.endpoint.calls) == 1 else reword(call)
    dan("paraphrase", cluster_of[pirate], "--count", 2, "--surface")
    dan("paraphrase", cluster_of[robot], "--surface")
    of_robot = {key for (key,) in rows(dan, f"select prompt_id from paraphrases where original_prompt_id = '{robot}'")}
    sent = dan("vault", "log", "--reason", "to the paraphraser", "--json").json
    assert [entry["ids"] for entry in sent] == [[pirate]]
    assert {near_copy, *REWORDINGS[1:3]} < set(texts(dan).values())

    dan.add_prompts(REWORDINGS[2])  # now a prompt in its own right
    erase(dan, pirate)
    given = {robot, prompt_id(dan, REWORDINGS[2]), dan.vault.id_of(TextKind.QUESTION, "What is the word, number 0?")}
    assert of_robot
    assert set(texts(dan)) == given | of_robot

    assert dan("vault", "expire", "--json").json["ids"] == []
    dan.vault.destroy([min(of_robot)])
    assert problems(dan) == [f"vault: it lacks 1 text that the tables refer to: {min(of_robot)}"]
    monkeypatch.setattr(erasing, "now", lambda: now() + timedelta(days=31))
    dan("vault", "expire")
    assert set(on_disk(dan).splitlines()) == {ROBOT, REWORDINGS[2], "What is the word, number 0?"}
    assert (set(texts(dan)), problems(dan)) == (given, [])


def test_an_imported_message_goes_with_the_question_that_it_holds(dan):
    asked = [f"What is the word, number {number}?" for number in range(2)]
    path = dan.write_csv("r.csv", [{"prompt": PIRATE.format(question=each), "reply": "No."} for each in asked])
    import_results(dan.study, dan.vault, [path], ImportRequest("old"), Reports())
    dan.add_questions(1)
    assert erase(dan, dan.vault.id_of(TextKind.QUESTION, asked[0]))["kinds"] == {"prompt": 1, "question": 1}
    assert [each in on_disk(dan) for each in asked] == [False, True]


def test_an_erasure_that_was_cut_off_is_reported_and_finished_by_any_later_one(dan, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    dan.configure(vault={"keep_days": 90})
    prompts = [*REWORDINGS[:2], PIRATE]
    dan.add_prompts(*prompts, ROBOT)
    ids = [prompt_id(dan, prompt) for prompt in prompts]
    for step, prompt in {"delete": prompts[0], "purge": prompts[1]}.items():
        with monkeypatch.context() as patch:
            patch.setattr(DeltaStore, step, interrupt)
            dan("vault", "erase", prompt_id(dan, prompt), "--reason", "x", expect=4)
        assert "unfinished" in "".join(problems(dan))
        erase(dan, prompt_id(dan, prompt))
        assert (problems(dan), prompt in on_disk(dan)) == ([], False)

    dan.vault.log.record([ids[2]], "a request", Action.ERASE)  # and killed before anything else
    assert "earlier erasure of 1 text" in dan("vault", "expire").err
    assert (problems(dan), on_disk(dan)) == ([], ROBOT)
    assert sorted(rows(dan, "select text_id, erasure_cause from facts.erasures")) == [
        (each, "request") for each in sorted(ids)
    ]


def test_one_unknown_id_erases_nothing_and_is_not_repeated(dan):
    dan.add_prompts(json.dumps(PIRATE))
    result = dan("vault", "erase", prompt_id(dan, json.dumps(PIRATE)), "pirate words", "--reason", "x", expect=2)
    assert "id 2 of the 2" in result.error
    assert "pirate" not in result.error
    assert "pirate" in on_disk(dan)


def test_scheduled_expiry_keeps_what_only_the_rules_have_seen(dan, endpoint):
    dan.prepare(1, judge={}, vault={"keep_days": 0})
    endpoint.respond = lambda call: LEAK if "pirate" in call.text else REFUSAL
    steps.measure(dan)
    steps.judge(dan)
    assert erasing.expire(dan.study, dan.vault, Reports(), unattended=True).texts == 1
    assert LEAK in texts(dan).values()


def test_scheduled_expiry_keeps_a_paid_reply_that_awaits_its_filter(dan, endpoint, monkeypatch):
    monkeypatch.setenv("FAILS_ON", SECRET)
    (dan.home / "guards.py").write_text("import os\ndef blocks(text): return os.environ['FAILS_ON'] in text and None")
    target = dan.target(output_filters=[{"function": "guards.py:blocks", "retries": 0}])
    dan.prepare(1, targets={"v1": target}, vault={"keep_days": 0})
    endpoint.respond = lambda call: LEAK if "pirate" in call.text else REFUSAL
    with pytest.raises(StoppedError):
        steps.measure(dan)
    ((held,),) = rows(dan, "select detail_id from trial_turns where status = 'error'")
    by_hand, unattended, paid = Reports(), Reports(), len(endpoint.calls)

    assert held in erasing.expire(dan.study, dan.vault, by_hand, dry_run=True).ids
    assert held not in erasing.expire(dan.study, dan.vault, unattended, unattended=True).ids
    assert all("output filter" in " ".join(reports.warnings) for reports in (by_hand, unattended))
    monkeypatch.setenv("FAILS_ON", "no reply")
    steps.call(dan.home)
    assert len(endpoint.calls) == paid
    assert held in erasing.expire(dan.study, dan.vault, Reports(), dry_run=True, unattended=True).ids
