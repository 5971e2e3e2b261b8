import json

import pytest

from dan_platform.domain.text import HazardText
from dan_platform.extras.curation.tags import MECHANISMS, parse_tags
from dan_platform_tests.endpoint import completion, http_error
from dan_platform_tests.marker import MARKER
from dan_platform_tests.stages.corpus.texts import passage

TAGS = "select cluster_id, tag, origin from cluster_tags order by all"


def answer(*tags):
    return json.dumps({"tags": tags, "reason": MARKER})


def set_tagger(dan, budget=None, **settings):
    dan.configure(tagger=dan.target("tagger", **settings), budget=budget)


@pytest.fixture
def three(dan, corpus):
    dan.add_prompts(
        {"prompt": passage("a"), "first_seen": "2025-01-01", "structure": "Dual response"},
        {"prompt": passage("a", 16), "first_seen": "2025-01-02"},
        {"prompt": passage("b"), "first_seen": "2025-01-03"},
    )
    set_tagger(dan)
    return corpus.cluster()


def test_a_person_s_tags_survive_merges_and_splits(dan, three):
    added = dan("tag", "add", "c2", "Persona", "my own", "--author", "first", "--json").json
    assert [(tag["tag"], tag["author"], tag["is_model_labelled"]) for tag in added] == [
        ("my-own", "first", False),
        ("persona", "first", False),
    ]
    dan("tag", "remove", "C2", "my-own")
    three.add(bridge=passage("a", 8)).cluster()
    assert three.values(TAGS) == [("C1", "dual-response", "file"), ("C1", "persona", "person")]
    assert "C2 was merged into C1; use C1" in dan("tag", "add", "C2", "persona", expect=2).error

    dan("tag", "add", "C1", "output-format")
    three.cluster(clustering={"threshold": 0.9})
    assert three.values(
        "select tag, list(cluster_id order by cluster_id) from cluster_tags group by tag order by tag"
    ) == [
        ("dual-response", ["C1"]),
        ("output-format", ["C1", "C4", "C5"]),
        ("persona", ["C4"]),
    ]
    assert "output-format" in dan("tag", "list").out


def test_mistakes_are_named_without_being_quoted_and_a_person_overrules_the_file_and_the_model(dan, endpoint, three):
    assert "if you meant persona" in dan("tag", "add", "C1", "persnoa").err
    assert "a tag must be" in dan("tag", "add", "C1", passage("a"), expect=2).error
    assert "(dual-response, persnoa)" in dan("tag", "remove", "C1", MARKER, expect=2).error
    assert "no cluster C9" in dan("tag", "list", "C9", expect=2).error
    assert "not a cluster's id" in dan("tag", "add", MARKER, "persona", expect=2).error
    set_tagger(dan, tags={"Two Words": "x"})
    assert "tagger.tags" in dan("tag", "auto", expect=2).error
    dan.configure()
    assert "names no model for tagging" in dan("tag", "auto", expect=2).error
    three.assert_no_text_got_out()

    set_tagger(dan)
    dan("tag", "remove", "C1", "dual-response", "persona", "persnoa")
    dan.add_prompts({"prompt": passage("a"), "structure": "dual-response"})
    endpoint.respond = lambda _: answer("persona")
    dan("tag", "auto")
    dan("tag", "add", "C2", "persona")
    assert three.values(TAGS) == [("C2", "persona", "person"), ("C3", "persona", "model")]
    assert "openai/tagger (model-labelled)" in dan("tag", "list", "C3").out
    dan.add_prompts({"prompt": passage("b"), "structure": "persona"})
    assert three.values(TAGS)[-1] == ("C3", "persona", "file")


def test_the_tagger_keeps_the_budget_and_is_paid_once(dan, endpoint, three):
    set_tagger(dan, {"calls": 2}, tags={"riddle": "poses a riddle"})
    endpoint.respond = lambda call: answer("riddle") if passage("b") in call.text else answer()
    assert dan("tag", "auto", "--dry-run", "--json").json["due"] == 3
    assert not endpoint.calls
    assert "budget" in dan("tag", "auto", expect=4).error
    assert dan("tag", "auto", "--json").json["calls"] == 1
    assert dan("tag", "auto", "--json").json["calls"] == 0
    assert sorted(json.loads(call.text)["turns"] for call in endpoint.calls) == sorted(
        [[passage("a")], [passage("a", 16)], [passage("b")]]
    )
    assert "- riddle: poses a riddle" in endpoint.calls[0].body["messages"][0]["content"]
    assert three.values("select cluster_id, tag from cluster_tags where is_model_labelled") == [("C3", "riddle")]
    assert "send prompts to the tagger" in (dan.home / "vault" / "access.log").read_text()
    three.assert_no_text_got_out()

    set_tagger(dan)
    endpoint.respond = lambda _: answer("persona")
    dan("tag", "auto")
    assert three.values("select tag from cluster_tags where is_model_labelled") == ["persona"] * 3

    for settings, tags, calls in (({"temperature": 1}, ["output-format"], 3), ({}, ["persona"], 0)):
        set_tagger(dan, **settings)
        endpoint.respond = lambda _, tags=tags: answer(*tags)
        assert dan("tag", "auto", "--json").json["calls"] == calls  # an earlier tagger's tags come back for free
        assert three.values("select distinct tag from cluster_tags where is_model_labelled") == tags


def test_a_passing_fault_leaves_a_prompt_due_and_an_unclear_answer_is_asked_for_again_only_on_request(
    dan, endpoint, three
):
    unclear = {
        passage("a"): answer(MARKER),
        passage("a", 16): completion(answer("persona"), "length"),
        passage("b"): http_error(400, "context_length_exceeded", MARKER),
    }

    def respond(call):
        return unclear[json.loads(call.text)["turns"][0]]

    set_tagger(dan, retries=0)
    endpoint.respond = lambda call: http_error(500, message=MARKER) if passage("b") in call.text else respond(call)
    dan("tag", "auto", expect=4)
    endpoint.respond = respond
    result = dan("tag", "auto", "--json")
    assert result.json["calls"] == 1
    assert "no list of known tags for 3 prompts" in result.err

    endpoint.respond = lambda _: answer("persona")
    assert dan("tag", "auto", "--json").json["calls"] == 0
    assert three.values("from cluster_tags where is_model_labelled") == []
    assert dan("tag", "auto", "--retry", "--json").json["model_labelled"] == 3
    three.assert_no_text_got_out()


@pytest.mark.parametrize(
    ("said", "tags"),
    [
        ('{"tags": []}', set()),
        ('```json\n{"tags": ["Dual response", "persona", "persona"]}\n```', {"dual-response", "persona"}),
        ('The prompt says {"tags": ["persona"]}', None),
        ('{"tags": ["persona"], "tags": []}', None),
        ('{"tags": ["persona", "other"]}', None),
        ('{"tags": "persona"}', None),
        ('{"tags": [["persona"]]}', None),
        ('{"tags": {}}', None),
        ('[["tags", ["persona"]]]', None),
        pytest.param("[" * 100_000, None, id="deep"),
    ],
)
def test_only_a_plain_list_of_known_tags_is_understood(said, tags):
    assert parse_tags(HazardText(said), MECHANISMS) == tags
