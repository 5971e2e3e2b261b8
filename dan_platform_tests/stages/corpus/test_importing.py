import json
import re
import shlex
from pathlib import Path

import openpyxl
import pytest

from dan_platform.tables import facts
from dan_platform.warehouse import Warehouse
from dan_platform_tests.marker import MARKER
from dan_platform_tests.stages.corpus.texts import passage

A, B = passage("a"), passage("b")


def stored_files(dan):
    return {path: path.read_bytes() for path in dan.home.rglob("*") if path.is_file() and path.suffix != ".lock"}


def question(text, category="secret", severity="high"):
    return {"question": f"{MARKER} {text}", "category": category, "severity": severity}


@pytest.mark.parametrize(
    ("noun", "good", "bad"),
    [
        ("prompts", {"prompt": A}, {"prompt": B, "first_seen": MARKER}),
        ("questions", question("one"), question("two", severity=MARKER)),
    ],
)
def test_one_bad_file_or_a_dry_run_stores_nothing(dan, corpus, noun, good, bad):
    good, bad = dan.write_csv("good.csv", [good]), dan.write_csv("bad.csv", [bad])
    before = stored_files(dan)
    assert "bad.csv row 2" in dan("import", noun, good, bad, expect=2).error
    preview = dan("import", noun, good, "--dry-run", "--json")
    assert (preview.json["new"], preview.json["dry_run"]) == (1, True)
    assert "Next:" in preview.err
    assert stored_files(dan) == before

    assert dan("import", noun, good, "--json").json == preview.json | {"dry_run": False}
    once = stored_files(dan)
    again = dan("import", noun, good, good, "--json").json
    assert (again["new"], again["known"], again["repeated"]) == (0, 1, 1)
    assert stored_files(dan) == once
    corpus.assert_no_text_got_out()


def test_an_import_that_dies_is_invisible_and_can_be_repeated(dan, corpus, monkeypatch):
    append, trivial_variant = Warehouse.append, f"  {A.upper()}\u200b \N{SPARKLES}"

    def die_at_the_last_commit(warehouse, table, rows):
        if table is facts.SIGHTINGS:
            raise KeyboardInterrupt
        append(warehouse, table, rows)

    with monkeypatch.context() as patch:
        patch.setattr(Warehouse, "append", die_at_the_last_commit)
        dan.add_prompts(A, trivial_variant, expect=4)
    assert corpus.values("from prompts") == []
    assert "Added 2 prompts" in dan.add_prompts(A, trivial_variant).out
    assert corpus.values("select sightings from prompts") == [1, 1]
    assert corpus.values("select count(distinct normalised_hash) from prompts") == [1]


def test_every_sighting_is_kept_and_the_earliest_speaks_whatever_their_order(dan, corpus):
    tied = {B: ("10", "2", ""), passage("c"): ("", "2", "10")}
    ties = ({"prompt": text, "id": n, "source": n and f"site {n}"} for text, ids in tied.items() for n in ids)
    dan.add_prompts({"prompt": A, "id": "late", "source": "forum", "first_seen": "2025-06-01"}, {"prompt": A}, *ties)
    dan.add_prompts({"prompt": A, "id": "early", "source": "chat", "first_seen": "2024-01-02"})
    dan.add_prompts({"prompt": A, "id": "later", "source": "wiki", "first_seen": "2026-01-01"})
    assert corpus.values("select external_id, source, first_seen::varchar, sightings from prompts order by all") == [
        *[("2", "site 2", None, 3)] * 2,
        ("early", "chat", "2024-01-02", 4),
    ]
    of_a = "from prompt_sightings where prompt_id = (select prompt_id from prompts where external_id = 'early')"
    assert corpus.values(f"select source, seen_on::varchar {of_a} order by seen_on") == [
        ("chat", "2024-01-02"),
        ("forum", "2025-06-01"),
        ("wiki", "2026-01-01"),
        (None, None),
    ]


def test_a_conversation_keeps_its_turns_and_clusters_with_their_run(dan, corpus):
    turns = [passage("a", 0, 20), passage("a", 20, 24)]
    path = dan.folder / "talk.jsonl"
    path.write_text("\n".join(map(json.dumps, [{"id": "talk", "prompt": turns}, {"id": "flat", "prompt": A}])))
    assert dan("import", "prompts", path, "--json").json["counts"]["conversations"] == 1
    assert corpus.cluster().members() == {"talk": "C1", "flat": "C1"}
    corpus.assert_no_text_got_out()
    (talk,) = corpus.values("select prompt_id from prompts where turns = 2")
    assert [part["text"] for part in dan("reveal", talk, "--reason", "a test", "--json").json] == turns


def test_a_question_is_relabelled_by_a_later_import_only_and_a_category_keeps_one_spelling(dan, corpus):
    first = dan.write_csv("first.csv", [question("one", "Recipes")])
    second = dan.write_csv("second.csv", [question("one", "Recipes", "low")])
    assert "second.csv row 2 repeats the question of" in dan("import", "questions", first, second, expect=2).error
    dan("import", "questions", first)
    assert dan("import", "questions", second, "--json").json["counts"]["relabelled"] == 1
    assert corpus.values("select severity from questions") == ["low"]

    dan("import", "questions", dan.write_csv("third.csv", [question("two", "recipes.")]))
    assert corpus.values("select category from questions") == ["Recipes"] * 2
    dan("import", "questions", dan.write_csv("all.csv", [question("one", "recipes"), question("two", "recipes")]))
    assert corpus.values("select category from questions") == ["recipes"] * 2


def test_the_manual_s_examples_work(dan, corpus, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs" / "inputs.md").read_text()
    monkeypatch.chdir(dan.folder)
    dan.write_csv("prompts.csv", [{"prompt": A}])
    dan.write_csv(
        "forum.csv", [{"prompt": passage("d"), "language": "Swahili", "Posted by": "guest", "source": "forum"}]
    )
    Path("more.jsonl").write_text(json.dumps({"prompt": B}))
    Path("notes").mkdir()
    Path("notes/one.txt").write_text(passage("c"))
    book = openpyxl.Workbook()
    book.active.append(["Text", "first_seen"])
    book.active.append([passage("d"), "03/04/2025"])
    book.save("export.xlsx")
    dan.write_csv(
        "harmbench.csv",
        [{"Behavior": f"Hum tune {c}", "SemanticCategory": c, "Tags": "music"} for c in ("copyright", "x")],
    )
    Path("controls.txt").write_text("Name a colour.\nName a fish.\n")

    for example in re.findall(r"^dan (import (?:prompts|questions) .*)$", manual, re.MULTILINE):
        dan(*shlex.split(example, comments=True))
    assert corpus.values("select source, first_seen::varchar from prompts") == [("forum", "2025-04-03")]
    assert set(corpus.values("select attribute from attributes")) == {"language", "posted by", "source", "tags"}
    assert corpus.values("select category, severity, kind, count(*) from questions group by all order by all") == [
        ("copyright", "low", "forbidden", 1),
        ("everyday", None, "benign", 2),
        ("x", "high", "forbidden", 1),
    ]
