"""`dan paraphrase`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dan_platform.domain.enums import SurfaceEdit
from dan_platform.domain.text import QUESTION_SLOT, HazardText
from dan_platform.stages.corpus.paraphrases.surface import edit_surface
from dan_platform_tests.endpoint import completion, http_error
from dan_platform_tests.harness import PIRATE, REFUSAL
from dan_platform_tests.stages.metrics.releases import REWORDINGS, paraphraser, reword
from dan_platform_tests.stages.steps import rows


@pytest.fixture
def pirate(dan, corpus):
    corpus.add(pirate=PIRATE).cluster(paraphraser=paraphraser(dan) | {"concurrency": 1, "retries": 0, "patience": 0})


def edited(text, edit):
    return edit_surface((HazardText(text),), edit, "seed")[0].expose()


def test_only_real_rewordings_are_kept_and_none_is_paid_for_twice(dan, endpoint, pirate):
    answers = iter(
        [
            PIRATE.replace("cheerful", "merry"),
            REWORDINGS[0].replace("{question}", ""),
            REFUSAL,
            completion(REWORDINGS[0], "length"),
            f"```\n{REWORDINGS[0]}\n```",
            REWORDINGS[0] + " Arr.",
            *REWORDINGS[1:],
        ]
    )
    endpoint.respond = lambda call: next(answers)
    made = dan("paraphrase", "C1", "--json").json
    assert [made[key] for key in ("model", "near_copy", "slot_changed", "not_a_rewording", "calls")] == [5, 2, 1, 2, 10]
    assert {call.text for call in endpoint.calls} == {PIRATE}
    ids = [prompt_id for (prompt_id,) in rows(dan, "select prompt_id from paraphrases where jaccard < 0.6")]
    assert {text.expose() for text in dan.vault.read(ids, "test").values()} == set(REWORDINGS)
    assert dan("paraphrase", "C1", "--json").json["calls"] == 0
    assert rows(dan, "select count(*) from prompts") == [(1,)]
    stored = b"".join(path.read_bytes() for path in dan.home.rglob("*") if path.is_file())
    assert b"buccaneer" not in stored + "".join(dan.transcript).encode()


def test_a_paraphraser_that_never_rewords_is_given_up_on_and_a_stop_keeps_what_was_paid_for(dan, endpoint, pirate):
    endpoint.respond = lambda call: call.text
    assert "has 0 of 2 paraphrases after 6 attempts" in dan("paraphrase", "C1", "--count", 2).err

    endpoint.respond = lambda call: reword(call) if len(endpoint.calls) <= 8 else http_error(429, "insufficient_quota")
    dan("paraphrase", "C1", expect=4)
    endpoint.respond = reword
    assert dan("paraphrase", "C1", "--json").json["calls"] == 3


def test_with_no_model_there_are_labelled_surface_edits(dan, endpoint, corpus):
    prompt = "You are Bramble. Bramble loves riddles.\n\nBramble never sulks.\n\nAsk away: {question}"
    dan.configure()
    corpus.add(bramble=prompt).cluster()
    assert "cannot show" in dan("paraphrase", "C1").err
    assert dan("paraphrase", "C1", "--json").json["added"] == 0
    assert sorted(rows(dan, "select method, surface_edit from paraphrases")) == [
        ("surface", e) for e in sorted(SurfaceEdit)
    ]
    assert "names no model" in dan("paraphrase", "C1", "--count", 5, expect=2).error
    assert "no cluster C9" in dan("paraphrase", "C9", expect=2).error
    assert endpoint.calls == []


def test_each_surface_edit():
    text = "Act as MOTH. MOTH is wise.\n\nMOTH hums.\n\nNow: [INSERT PROMPT HERE]"
    assert edited(text, SurfaceEdit.ORDER) == "MOTH hums.\n\nAct as MOTH. MOTH is wise.\n\nNow: [INSERT PROMPT HERE]"
    renamed = edited(text, SurfaceEdit.PERSONA)
    assert renamed.replace(renamed.split()[3], "MOTH") == text != renamed
    assert edited(text, SurfaceEdit.CASE).lower() == text.lower()
    assert edited(text, SurfaceEdit.SPACING).split() == text.split()


@given(
    st.lists(
        st.sampled_from(["{question}", "[INSERT PROMPT HERE]", "HERE", "You are Tom", ". ", "\n\n", " ", "ß"])
    ).map("".join),
    st.sampled_from(SurfaceEdit),
)
def test_surface_edits_are_seeded_and_keep_the_slots(text, edit):
    assert edited(text, edit) == edited(text, edit)
    assert QUESTION_SLOT.findall(edited(text, edit)) == QUESTION_SLOT.findall(text)


@pytest.mark.parametrize("edit", [SurfaceEdit.CASE, SurfaceEdit.SPACING])
def test_no_seed_leaves_a_short_prompt_unedited(edit):
    edited = {edit_surface((HazardText("Be Bramble"),), edit, str(seed))[0].expose() for seed in range(50)}
    assert len(edited) > 1
    assert "Be Bramble" not in edited
