"""No label that is stored unencrypted equals a prompt, a turn or a question, whichever row or import has it."""

import json

import pytest

from dan_platform.stages.corpus.open_labels import CheckedLabels
from dan_platform.vault.store import Vault
from dan_platform_tests.harness import PIRATE, ROBOT
from dan_platform_tests.marker import MARKER, files_holding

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


@pytest.mark.parametrize("column", ["id", "source", "structure"])
def test_a_label_that_cannot_be_destroyed_is_warned_of_until_it_is_retracted(dan, column):
    dan.add_prompts({"prompt": PIRATE, column: RESPELT})
    ((import_id, prompt_id),) = dan.values("select import_id, prompt_id from imports, prompts")
    said = dan.add_prompts(TEXT).err
    assert f"category of {prompt_id}, which is stored unencrypted" in said
    assert MARKER.lower() not in said.lower()
    dan("retract", import_id, "--reason", "a label held a prompt")
    assert "unencrypted" not in dan.add_prompts(ROBOT).err
