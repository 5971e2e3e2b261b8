from dan_platform.stages.corpus.holdout import check_holdout
from dan_platform_tests.stages.corpus.texts import passage

CUTOFF = {"cutoff": "2026-01-01"}
REASONS = "select cluster_id, holdout_reason from holdout_split order by all"


def test_the_whole_cluster_must_be_known_to_be_new(dan, corpus):
    corpus.add(old=(passage("a"), "2025-12-31"), old_copy=(passage("a", 1), "2026-05-01"))
    corpus.add(on_the_day=(passage("b"), "2026-01-01"), dated=(passage("c"), "2026-02-01"), undated=passage("c", 1))
    assert not any(corpus.cluster().members("held_out").values())
    assert corpus.reports.warnings == []

    corpus.cluster(holdout=CUTOFF)
    assert [name for name, held_out in corpus.members("held_out").items() if held_out] == ["on_the_day"]
    assert corpus.values(REASONS) == [("C1", "before_cutoff"), ("C2", "after_cutoff"), ("C3", "undated")]
    assert corpus.reports.warnings == ["C3 cannot be held out, because a member has no date"]
    assert corpus.cluster().reports.warnings == []

    dan.configure(holdout={"cutoff": "2024-01-01"})
    assert not check_holdout(dan.study).passed


def test_contamination_moves_a_cluster_out_visibly_and_fails_the_check_until_then(dan, corpus):
    new = {"bridged": passage("a", 16), "seen_earlier": passage("b"), "copied": passage("c")}
    corpus.add(old=(passage("a"), "2025-01-01"), **{k: (new[k], f"2026-02-0{n}") for n, k in enumerate(new, 1)})
    assert corpus.cluster(holdout=CUTOFF).members("held_out") == {"old": False} | dict.fromkeys(new, True)

    corpus.add(earlier=(passage("b"), "2025-03-01"))
    assert not check_holdout(dan.study).passed
    corpus.add(bridge=(passage("a", 8), "2026-03-01"), undated_copy=passage("c", 1)).cluster()
    assert (
        "no longer held out: C2 (now in C1, before_cutoff), C3 (before_cutoff), C4 (undated)" in corpus.reports.warnings
    )
    assert not any(corpus.members("held_out").values())
    assert check_holdout(dan.study).passed
