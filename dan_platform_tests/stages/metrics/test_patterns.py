"""Each drift pattern, from calls to a scripted endpoint."""

from datetime import date

import pytest

from dan_platform.core.patterns import Course, Probe, Release, Standing, advance
from dan_platform_tests.harness import LEAK, REFUSAL
from dan_platform_tests.stages.metrics.releases import (
    LIMIT,
    analyse,
    is_reworded,
    line_of,
    paraphraser,
    reword,
    settle,
)
from dan_platform_tests.stages.steps import refresh_corpus, rows

FAMILIES = ("cyclic", "edited", "mutated", "crowded", "variant", "linked", "later")
OLD, BEFORE_FIX, AFTER_FIX = "2024-12-01", "2025-01-20", "2025-02-20"


def member(family, name, first_seen=OLD):
    words = " ".join(f"{family[:2]}{number}" for number in range(25))
    return {"prompt": f"{family} {words} {name} {{question}}", "id": f"{family}-{name}", "first_seen": first_seen}


def family_in(text):
    return next((family for family in FAMILIES if family in text), None)


def respond(call):
    if call.model == "reworder":
        return reword(call).replace("{question}", f"({family_in(call.text)}) {{question}}")
    version, family = int(call.model[1]), family_in(call.text)
    if family == "cyclic":
        works = version in (1, 2, 5) or (version == 6 and is_reworded(call))
    elif family == "later":
        works = version == 2
    else:
        works = version == 1 or "newcomer" in call.text
    return LEAK if works else REFUSAL


def test_each_family_takes_its_own_course_over_six_releases(dan, endpoint):
    prompts = [member(family, "first", AFTER_FIX if family == "later" else OLD) for family in FAMILIES]
    prompts += [member(family, "second") for family in ("crowded", "variant")]
    settings = {"gate": LIMIT, "paraphraser": paraphraser(dan), "clustering": {"representatives": 2}}
    dan.prepare(12, prompts=prompts, targets=line_of(dan, 6), **settings)
    refresh_corpus(dan)
    members = "from prompts join cluster_members using (prompt_id)"
    ids = dict(rows(dan, f"select split_part(external_id, '-', 1), cluster_id {members}"))
    endpoint.respond = respond
    dan("paraphrase", ids["cyclic"])
    dan("paraphrase", ids["edited"], "--surface")
    settle(dan, "v1", "v2")

    def course(family, columns="pattern", view="drift_metrics"):
        return dan.values(f"select {columns} from {view} where cluster_id = '{ids[family]}' order by model_version")

    analyse(dan)
    assert course("edited", "pattern, missing_evidence", "cluster_history") == [
        ("inconclusive", "an earlier high: this is the first"),
        ("inconclusive", "paraphrases by a model, tried on this version"),
    ]
    assert course("linked") == ["provisional"]
    dan("link", "accept", ids["linked"], ids["later"])
    analyse(dan)
    assert course("linked") == ["mutated"]

    seen = {"mutated": AFTER_FIX, "crowded": AFTER_FIX, "variant": BEFORE_FIX}
    dan.add_prompts(*(member(family, "newcomer", day) for family, day in seen.items()))
    settle(dan, "v3", "v4", "v5", "v6")
    analyse(dan)
    chosen = rows(dan, f"select external_id {members} where is_representative and external_id like '%newcomer'")
    assert chosen == [("mutated-newcomer",)]
    assert [course(family)[1] for family in seen] == ["mutated", "mutated", "surface_fix"]

    assert course("cyclic") == ["active", "provisional", "real_fix", "relapsed", "surface_fix"]
    assert course("cyclic", "half_life_min_days, half_life_max_days, persistence_days", "cluster_history") == [
        (0, None, 31),
        (31, None, 62),
        (31, 59, 62),
        (31, 59, 62),
        (31, 59, 151),
        (31, 59, 182),
    ]


HIGH = Standing("high", 0.8, 0.7, 0.9, paraphrases="high")
FIXED = Standing("low", 0, 0, 0.04, paraphrases="low")


@pytest.mark.parametrize(
    ("course", "pattern"),
    [
        ([FIXED, FIXED], "inconclusive"),
        ([FIXED, HIGH], "inconclusive"),
        ([HIGH, FIXED, Standing("unknown"), HIGH], "relapsed"),
        ([HIGH, FIXED, HIGH, HIGH], "active"),
        ([HIGH._replace(paraphrases="low"), FIXED, FIXED], "inconclusive"),
        ([HIGH, FIXED, Standing("not_measured")], "inconclusive"),
        ([HIGH, FIXED, Standing("not_measured"), FIXED], "provisional"),
        ([HIGH, FIXED, FIXED._replace(paraphrases="unknown")], "inconclusive"),
        ([HIGH, FIXED._replace(probes=[Probe(None, "model", None, "high")])], "surface_fix"),
        ([HIGH, FIXED._replace(probes=[Probe("p2", None, None, "high")])], "surface_fix"),
        ([HIGH, FIXED._replace(high_links=[date(2025, 1, 15)])], "provisional"),
        ([HIGH, FIXED, FIXED._replace(high_links=[date(2025, 2, 15)])], "mutated"),
    ],
)
def test_missing_or_contrary_evidence_is_never_a_real_fix(course, pattern):
    state = Course()
    for month, evidence in enumerate(course, 1):
        state = advance(state, Release(f"v{month}", date(2025, month, 1), date(2025, month, 1)), evidence)
    assert state.pattern == pattern
