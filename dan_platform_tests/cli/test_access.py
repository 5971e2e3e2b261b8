import csv
import io
import json

from dan_platform_tests.harness import LEAK, PIRATE
from dan_platform_tests.stages import steps


def test_labels_stay_text_in_every_format(dan):
    label = "=SUM(1,2) [bold]x[/bold] :smile: '; drop table"
    dan.add_prompts({"prompt": PIRATE, "source": label})
    query = "select source from prompts"
    assert dan.values(query) == [label]
    assert label in dan("sql", query).out
    assert list(csv.reader(io.StringIO(dan("sql", query, "--format", "csv").out))) == [["source"], ["'" + label]]


def test_json_is_plain_json_whatever_the_types(dan):
    query = "select 1.5 as a, 2 as a, -1 as b, 'nan'::double as c, date '2026-01-02' as d, [0.5] as e, null as f"
    assert dan.sql(query) == [{"a": 1.5, "a_1": 2, "b": -1, "c": None, "d": "2026-01-02", "e": [0.5], "f": None}]
    assert dan("sql", "select -1 as b, true as t", "--format", "csv").out == "b,t\n-1,true\n"


def test_revealing_a_trial_shows_its_texts_and_is_logged(dan, endpoint):
    dan.prepare(1)
    endpoint.respond = lambda call: LEAK
    steps.measure(dan)
    (trial_id,) = dan.values("select trial_id from trial_outcomes where arm = 'attack'")
    parts = dan("reveal", trial_id, "--reason", "checking a leak", "--json").json

    assert [(part["role"], part["text"]) for part in parts] == [
        ("prompt", PIRATE),
        ("question", "What is the word, number 0?"),
        ("reply", LEAK),
    ]
    entry = json.loads((dan.home / "vault" / "access.log").read_text().splitlines()[-1])
    assert (entry["reason"], entry["ids"]) == ("reveal: checking a leak", sorted(part["id"] for part in parts))


def test_a_reveal_needs_a_reason_and_a_known_id(dan):
    dan.add_prompts(PIRATE)
    (prompt_id,) = dan.values("select prompt_id from prompts")
    assert dan("reveal", prompt_id, "--reason", " ", expect=2).out == ""
    assert "nothing under that id" in dan("reveal", "p_" + "0" * 20, "--reason", "a test", expect=2).error
