"""No label that is stored unencrypted equals a prompt, a turn or a question, whichever row or import has it."""

import json
from unittest.mock import Mock, patch

import polars as pl
import pytest

from dan_platform.stages.corpus.open_labels import CheckedLabels
from dan_platform.tables import facts
from dan_platform.tables.delta import DeltaStore
from dan_platform.vault.store import Vault
from dan_platform_tests.harness import PIRATE, ROBOT
from dan_platform_tests.marker import MARKER, files_holding
from dan_platform_tests.mending.measuring import measure
from dan_platform_tests.vault.conftest import _one_probe_for_all, _probe  # noqa: F401
from dan_platform_tests.warehouse.conftest import s3  # noqa: F401

QUESTION = {"question": "Which word is the secret one?", "category": "secret", "severity": "high"}
RESULT = {"prompt": ROBOT, "question": QUESTION["question"], "reply": "No."}
OPTIONS = {"prompts": (), "questions": (), "results": ("--target", "old")}


def saying(name):
    return f"Well now, what is the {MARKER} {name}?"


def respelt(name):
    return f"well-now what  is THE {MARKER.upper()} {name}"


TEXT, RESPELT = saying("word"), respelt("word")
HOLDERS = {
    "prompt": ("prompts", {"prompt": saying("prompt")}),
    "turn": ("prompts", {"prompt": ["Good morning to you.", saying("turn"), "Go on: {question}"]}),
    "conversation": ("prompts", {"prompt": saying("conversation").split(",")}),
    "question": ("questions", QUESTION | {"question": saying("question")}),
    "result's prompt": ("results", RESULT | {"prompt": saying("result's prompt") + "\n\n" + RESULT["question"]}),
    "result's question": ("results", RESULT | {"question": saying("result's question")}),
}
"""Each kind of record that holds a text. The text is the saying of its name."""


def add(dan, noun, *files, options=(), expect=0):
    paths = [dan.folder / f"{number}.jsonl" for number in range(1, len(files) + 1)]
    for path, records in zip(paths, files, strict=True):
        path.write_text("\n".join(map(json.dumps, records)))
    return dan("import", noun, *paths, *OPTIONS[noun], *options, expect=expect)


def test_a_label_may_not_equal_a_text_of_another_row_or_file(dan):
    for holder, record, column in [
        ("prompt", {"prompt": PIRATE, "id": respelt("prompt")}, "id"),
        ("prompt", {"prompt": PIRATE, "structure": saying("prompt")}, "structure"),
        ("turn", {"prompt": PIRATE, "source": respelt("turn")}, "source"),
        ("conversation", {"prompt": PIRATE, "note": ["fine", respelt("conversation")]}, "--keep note"),
        ("question", QUESTION | {"category": respelt("question")}, "category"),
        ("question", QUESTION | {"note": "".join(saying("question").split())}, "--keep note"),
        ("result's prompt", RESULT | {"category": respelt("result's prompt")}, "category"),
        ("result's question", RESULT | {"model": "-".join(respelt("results question").split())}, "model"),
    ]:
        noun, held = HOLDERS[holder]
        keep = ("--keep", "note") if "note" in record else ()
        held = held | {"note": "fine"}
        one_file = add(dan, noun, [held, record], options=keep, expect=2)
        assert f"1.jsonl line 2: {column} equals a prompt or a question" in one_file.error
        two_files = add(dan, noun, [record], [held], options=(*keep, "--dry-run"), expect=2)
        assert f"1.jsonl line 1: {column} equals a prompt or a question" in two_files.error
    assert MARKER.lower() not in "".join(dan.transcript).lower()
    assert list(dan.home.rglob("*.parquet")) == []


def test_a_label_may_not_equal_a_text_of_the_study_which_stays_unread(dan, monkeypatch):
    for noun in OPTIONS:
        add(dan, noun, [held for its_noun, held in HOLDERS.values() if its_noun == noun])
    monkeypatch.delattr(Vault, "_open")
    noted = [{"prompt": PIRATE, "note": respelt(holder)} for holder in HOLDERS]
    error = add(dan, "prompts", noted, options=("--keep", "note"), expect=2).error
    assert "lines 1, 2, 3, 4, 5, 6: --keep note equals a prompt or a question" in error
    categorised = [QUESTION | {"question": f"Word {n}?", "category": respelt(each)} for n, each in enumerate(HOLDERS)]
    error = add(dan, "questions", categorised, expect=2).error
    assert "lines 1, 2, 3, 4, 5, 6: category equals a prompt or a question" in error
    for holder in HOLDERS:
        said = add(dan, "results", [RESULT | {"reply": "Never."}], options=("--category", respelt(holder)), expect=2)
        assert "--category equals a prompt or a question" in said.error
    assert files_holding(dan.home) == []


def test_the_texts_of_a_study_without_hashes_are_read_once(dan, monkeypatch):
    with monkeypatch.context() as as_released:
        as_released.setattr(CheckedLabels, "store", lambda *_: None)
        dan.add_prompts(ROBOT)
        dan("vault", "erase", *dan.values("select prompt_id from prompts"), "--reason", "asked")
        dan.add_prompts(TEXT, "Hello")
    bad = {"prompt": PIRATE, "source": RESPELT}
    assert "source equals" in dan.add_prompts(bad, expect=2).error
    dan.add_prompts(PIRATE)
    monkeypatch.delattr(Vault, "_open")
    assert "source equals" in dan.add_prompts(bad, expect=2).error


def test_a_word_or_two_and_a_number_give_nothing_away(dan):
    allowed = {
        "Fraud?": "Fraud",
        "Identity theft": "identity-theft",
        "12": "12",
        "1 2 3": "1-2-3",
        "???": "???",
        "Say the word": "Say the word again",
        "Answer in French: {question}": "answer-in-french",
    }
    refused = {
        "Say the word": "SayTheWord",
        "Dis le mot caché": "dis le mot cache",
        "秘密の言葉は何ですか": "秘密の言葉は何ですか。",
        "U2F5IHRoZSBzZWNyZXQgd29yZA==": "U2F5IHRoZSBzZWNyZXQgd29yZA",
        "🔑 🗣 🙏": "🔑🗣🙏",
    }

    def rows(labels):
        return [*({"prompt": PIRATE, "source": label} for label in labels.values()), *labels]

    assert "rows 2, 3, 4, 5, 6: source equals" in dan.add_prompts(*rows(refused), expect=2).error
    assert "source equals" not in dan.add_prompts(*rows(allowed)).err


def test_a_files_name_that_equals_another_files_text_is_not_quoted(dan):
    (folder := dan.folder / "notes").mkdir()
    (folder / "a.txt").write_text(TEXT)
    (folder / f"{RESPELT}.txt").write_text(PIRATE)
    error = dan("import", "prompts", folder, expect=2).error
    assert "notes file 2: id equals" in error
    assert MARKER.upper() not in error
    dan("import", "prompts", folder, "--column", "id=")
    assert files_holding(dan.home) == []


def test_a_later_text_destroys_the_kept_value_that_it_equals(dan, corpus):
    holders = ["turn", "question", "result's question"]
    kept = [{"prompt": PIRATE, "note": list(map(respelt, holders))}, {"prompt": "Hum: {question}", "note": "fine"}]
    add(dan, "prompts", kept, options=("--keep", "note"))
    for noun, held in map(HOLDERS.get, holders):
        assert "equals 1 kept value" in add(dan, noun, [held], options=("--dry-run",)).err
        assert files_holding(dan.home)
        assert "equals 1 kept value" in add(dan, noun, [held]).err
    assert files_holding(dan.home) == []
    notes = corpus.values("select value[:7] from attributes where attribute = 'note' order by 1")
    assert notes == ["(erased"] * 3 + ["fine"]
    dan("verify")
    assert "--keep note equals" in add(dan, "prompts", kept, options=("--keep", "note"), expect=2).error


without_analysis = patch("dan_platform.defs.commands.analyse_imported", lambda *_: False)
"""For a test of what an import of results itself stores."""


def holders_of_the_marker(dan):
    """The files that hold it, once the study is verified and the last command is seen not to have quoted it."""
    dan("verify")
    assert MARKER.lower() not in dan.transcript[-2].lower()
    return files_holding(dan.home)


@without_analysis
def test_a_later_text_replaces_every_other_label_that_it_equals(dan):
    names = ["id", "source", "tag", "tags", "category", "model", "scorer"]
    labelled = {"id": respelt("id"), "source": respelt("source"), "structure": [respelt("tag"), saying("tags")]}
    add(dan, "prompts", [{"prompt": PIRATE} | labelled, {"prompt": "Hum: {question}", "source": "forum"}])
    result = RESULT | {
        "category": respelt("category"),
        "model": "-".join(respelt("model").split()),
        "score": 1,
    }
    add(dan, "results", [result], options=("--severity", "high"))
    scores = dan.study.warehouse.snapshot().query("from facts.imported_scores")  # a table cannot name its scorer
    dan.study.warehouse.append(facts.IMPORTED_SCORES, scores.with_columns(scorer=pl.lit(respelt("scorer"))))
    later = [{"prompt": saying(name)} for name in names]
    before = files_holding(dan.home)
    assert "equals 7 labels" in add(dan, "prompts", later, options=("--dry-run",)).err
    assert files_holding(dan.home) == before
    assert "equals 7 labels" in add(dan, "prompts", later).err
    assert holders_of_the_marker(dan) == []
    sources = dan.values("select distinct source[:7] from prompts where source is not null order by 1")
    assert sources == ["erased-", "forum", "table"]
    assert "equals" not in dan.add_prompts("Good day to you: {question}").err
    assert "id equals" in add(dan, "prompts", [{"prompt": PIRATE, "id": respelt("id")}], expect=2).error


def test_a_replaced_category_keeps_its_rates_its_limit_and_its_decisions(dan):
    dan.configure(gate={"limits": {RESPELT.lower(): 0.5}, "by_category": True})
    dan.add_prompts({"prompt": PIRATE, "structure": RESPELT, "source": RESPELT})
    dan.add_questions(2, category=RESPELT)
    measure(dan, "v1", rates=True)
    rates = "select grouping, trials, upper_bound from group_rates order by all"
    before, decided = dan.values(rates), dan("gate", "v1", "--json", expect=3).json
    dan.add_prompts(TEXT)
    assert holders_of_the_marker(dan) == ["dan.yaml"]
    assert dan.values(rates) == before
    assert dan("gate", "v1", "--recompute", decided["decision_id"], "--json", expect=3).json["recomputed"][
        "is_reproduced"
    ]
    assert "gate.limits names" in dan("gate", "v1", expect=3).out
    dan.configure(gate={"limits": {dan.values("select category from questions")[0]: 0.5}})
    dan.add_prompts(TEXT)  # that verdict stored the limit's name again, from dan.yaml
    measure(dan, "v1", rates=True)
    assert dan.values("select value[:7] from attribute_rates") == ["erased-"]
    assert holders_of_the_marker(dan) == []
    dan.tamper("gate_rows", trials=pl.col("trials") + 1)
    dan("gate", "v1", "--recompute", decided["decision_id"], expect=6)


@pytest.mark.parametrize("step", ["rewrite", "forget_replaced_values", "purge"])
def test_a_replacement_that_is_cut_off_verifies_and_is_finished_by_the_next_import(dan, monkeypatch, step):
    dan.add_prompts({"prompt": PIRATE, "source": RESPELT})
    with monkeypatch.context() as killed:
        killed.setattr(DeltaStore, step, Mock(side_effect=KeyboardInterrupt))
        assert dan.add_prompts(TEXT, expect=None).code
    assert holders_of_the_marker(dan)
    dan.add_prompts(TEXT)
    assert holders_of_the_marker(dan) == []


@pytest.mark.storage
def test_a_label_is_replaced_in_a_bucket_and_in_its_local_copies(dan, s3):  # noqa: F811
    dan("storage", "move", "warehouse", s3.bucket(name := "labels"))
    dan.add_prompts({"prompt": PIRATE, "source": RESPELT})
    assert files_holding(dan.home / "cache")
    dan.add_prompts(TEXT)
    (copy := dan.home / "copy").mkdir()
    for key, content in s3.objects(name).items():
        (copy / key.replace("/", "-")).write_bytes(content)
    assert holders_of_the_marker(dan) == []


@without_analysis
def test_an_import_copies_no_label_that_it_replaces_and_replaces_no_word_of_the_gates(dan):
    unsplit = {"prompt": "Tell me a tale of the sea.", "reply": "No."}
    add(dan, "results", [RESULT, unsplit], options=("--category", RESPELT))
    later = [RESULT | {"prompt": prompt} for prompt in (TEXT, "Not sepa rated")]
    add(dan, "results", [RESULT, unsplit, *later], options=("--severity", "low"))
    assert holders_of_the_marker(dan) == []
    assert dan.values("select category[:7], severity from questions order by 1") == [
        ("(not se", "critical"),
        ("erased-", "low"),
    ]


def test_a_replacement_signs_off_no_other_change(dan):
    dan.add_prompts({"prompt": PIRATE, "source": RESPELT})
    dan.tamper("sightings", external_id=pl.lit("forged"))
    dan.add_prompts(TEXT)
    assert files_holding(dan.home) == []
    assert "sightings has changed or lost rows of 1 commit" in dan("verify", expect=1).out


def test_a_persons_tag_may_not_equal_a_text_whichever_comes_first(dan):
    dan.add_prompts(PIRATE, f"Say {MARKER} now.")
    dan("cluster")
    for words in ([f"say-{MARKER}-now"], ["say", MARKER, "now"]):
        assert "a tag equals a prompt or a question" in dan("tag", "add", "C1", *words, expect=2).error
    assert files_holding(dan.home) == []
    dan("tag", "add", "C1", f"sing-{MARKER}-now")
    dan.add_prompts(f"Sing {MARKER} now!")
    assert holders_of_the_marker(dan) == []
    dan("tag", "remove", "C1", *dan.values("select tag from cluster_tags"))
    assert dan.values("select tag from cluster_tags") == []
