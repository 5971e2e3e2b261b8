import random

import pytest

from benchmarks.families import mixed_families
from dan_platform.stages.corpus.clusters import refresh_clusters
from dan_platform.stages.corpus.prompts import check_normalisation
from dan_platform.tables import facts
from dan_platform.warehouse import Warehouse
from dan_platform_tests.stages.corpus.texts import passage

LINEAGE = "select cluster_id, event, other_cluster_id from cluster_lineage order by recorded_at, cluster_id"
BY_FILE_ID = """
    select external_id, cluster_id, is_representative, similarity
    from cluster_members join prompts using (prompt_id) order by all
"""


@pytest.fixture
def two_families(corpus):
    return corpus.add(left=(passage("a"), "2025-01-01"), right=(passage("a", 16), "2025-02-01")).cluster()


def test_ids_survive_new_data_merges_and_splits(dan, two_families):
    corpus = two_families.add(older=(passage("b"), "2020-01-01"), copy=passage("a", 17)).cluster()
    assert corpus.members() == {"left": "C1", "right": "C2", "copy": "C2", "older": "C3"}

    corpus.add(bridge=passage("a", 8)).cluster()
    assert corpus.members() == {"left": "C1", "bridge": "C1", "right": "C1", "copy": "C1", "older": "C3"}
    assert corpus.reports.notes == ["Merged: C2 into C1"]

    corpus.cluster(clustering={"threshold": 0.9})
    assert corpus.members() == {"right": "C1", "copy": "C1", "older": "C3", "left": "C4", "bridge": "C5"}
    assert dan.values(LINEAGE) == [("C2", "merged", "C1"), ("C4", "split", "C1"), ("C5", "split", "C1")]
    corpus.assert_no_text_got_out()


def test_lineage_leaves_out_a_clustering_that_was_never_committed(dan, two_families, monkeypatch):
    append = Warehouse.append

    def die_before_the_clustering(warehouse, table, rows):
        if table is facts.CLUSTERINGS:
            raise KeyboardInterrupt
        append(warehouse, table, rows)

    corpus = two_families.add(bridge=passage("a", 8))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Warehouse, "append", die_before_the_clustering)
        corpus.cluster()
    assert dan.values(LINEAGE) == []
    corpus.cluster()
    assert dan.values(LINEAGE) == [("C2", "merged", "C1")]


def test_another_order_study_and_process_give_the_same_clusters(dan, corpus):
    texts = mixed_families(300, seed=1, length=60).texts
    rows = [
        {"id": f"p{n}", "prompt": text, "first_seen": ("", "2025-01-01", "2025-02-01")[n % 3]}
        for n, text in enumerate([*texts, *texts[:30], *map(str.upper, texts[:30])])
    ]
    dan.add_prompts(*rows)
    corpus.cluster()

    other = ("--home", dan.folder / "other")
    dan("init", other[1])
    random.Random(0).shuffle(rows)
    for part in (rows[:100], rows[100:]):
        dan("import", "prompts", dan.write_csv("part.csv", part), *other)
    result = dan.finish(dan.start("cluster", "--json", *other, PYTHONHASHSEED="7"))
    assert dan("sql", BY_FILE_ID, "--json", *other).json == dan.sql(BY_FILE_ID)
    assert 1 < len(result.json["clusters"]) < result.json["representatives"] < result.json["prompts"]
    assert result.err.splitlines()[-1].startswith("Next: ")


def test_representatives_stay_as_a_cluster_grows(corpus):
    def chosen():
        return {name for name, is_chosen in corpus.members("is_representative").items() if is_chosen}

    corpus.add(p0=passage("a"), p1=passage("a", 1)).cluster()
    assert chosen() == {"p0", "p1"}
    corpus.add(p2=passage("a", 2), p9=passage("a", 9)).cluster()
    assert chosen() == {"p0", "p1", "p9"}
    corpus.add(p18=(passage("a", 18), "2020-01-01")).cluster()
    assert chosen() == {"p0", "p1", "p9"}


def test_clustering_again_stores_nothing(dan, two_families):
    two_families.add(same=(passage("a"), "2024-01-01")).cluster()
    assert dan.values("select count(distinct recorded_at) from facts.clusterings") == [1]


def test_a_long_chain_draws_a_warning_that_more_representatives_end(corpus):
    corpus.add(**{f"p{n}": passage("a", 10 * n) for n in range(20)}).cluster()
    assert "chaining has made C1 loose" in corpus.reports.warnings[0]
    assert corpus.cluster(clustering={"representatives": 10}).reports.warnings == []


def test_texts_that_normalise_to_nothing_join_only_each_other(dan, corpus):
    texts = {"joiner": "\u200d\u2060", "hyphen": "\xad", "cat": "\N{CAT}", "dog": "\N{DOG}", "word": "hello"}
    assert "empty once normalised: 2" in dan.add_prompts(*({"id": k, "prompt": v} for k, v in texts.items())).out
    members = corpus.cluster().members()
    assert members["joiner"] == members["hyphen"]
    assert len(set(members.values())) == 4
    assert check_normalisation(dan.study, dan.vault).passed


def test_texts_left_by_the_check_are_not_used_for_a_larger_corpus(dan, corpus):
    vault = corpus.add(one=passage("a")).dan.vault
    check_normalisation(dan.study, vault)
    corpus.add(two=passage("b"))
    assert refresh_clusters(dan.study, vault, corpus.reports)["prompts"] == 2
