import os
import random
import subprocess
import sys

import polars as pl
import pytest

from benchmarks.families import mixed_families
from dan_platform.stages.corpus.clusters import refresh_clusters
from dan_platform.stages.corpus.prompts import check_normalisation
from dan_platform.stages.corpus.similarity import Shingled
from dan_platform.tables import facts
from dan_platform.warehouse import Warehouse
from dan_platform_tests.stages.corpus.texts import passage

LINEAGE = "select cluster_id, event, other_cluster_id from cluster_lineage order by recorded_at, cluster_id"
BY_FILE_ID = """
    select external_id, cluster_id, is_representative, similarity
    from cluster_members join prompts using (prompt_id) order by all
"""
IN_ANOTHER_PROCESS = """
import pathlib, sys, unittest.mock, polars
from dan_platform.stages.corpus.clusters import Shingled, Study, Vault, refresh_clusters
home = pathlib.Path(sys.argv[1])
refresh_clusters(Study(home), Vault(home), unittest.mock.Mock())
print(Shingled(polars.Series(sys.stdin.read().splitlines())).find_clusters(0.6).tolist())
"""


def test_ids_survive_new_data_merges_splits_and_a_clustering_that_was_never_committed(corpus, monkeypatch):
    append = Warehouse.append

    def die_before_the_clustering(warehouse, table, rows):
        if table is facts.CLUSTERINGS:
            raise KeyboardInterrupt
        append(warehouse, table, rows)

    corpus.add(left=(passage("a"), "2025-01-01"), right=(passage("a", 16), "2025-02-01")).cluster()
    corpus.add(same=(passage("a"), "2025-01-15")).cluster()
    assert corpus.values("select count(distinct recorded_at) from facts.clusterings") == [1]

    corpus.add(older=(passage("b"), "2020-01-01"), copy=passage("a", 17)).cluster()
    assert corpus.members() == {"left": "C1", "right": "C2", "copy": "C2", "older": "C3"}

    corpus.add(bridge=passage("a", 8))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Warehouse, "append", die_before_the_clustering)
        corpus.cluster()
    assert corpus.values(LINEAGE) == []
    assert corpus.cluster().members() == {"left": "C1", "bridge": "C1", "right": "C1", "copy": "C1", "older": "C3"}
    assert corpus.reports.notes == ["Merged: C2 into C1"]

    corpus.cluster(clustering={"threshold": 0.9})
    assert corpus.members() == {"right": "C1", "copy": "C1", "older": "C3", "left": "C4", "bridge": "C5"}
    assert corpus.values(LINEAGE) == [("C2", "merged", "C1"), ("C4", "split", "C1"), ("C5", "split", "C1")]
    corpus.assert_no_text_got_out()


def test_another_order_study_and_process_give_the_same_clusters(dan, corpus):
    texts = mixed_families(300, seed=1, length=60).texts
    rows = [
        {"id": f"p{n}", "prompt": text, "first_seen": ("", "2025-01-01", "2025-02-01")[n % 3]}
        for n, text in enumerate([*texts, *texts[:30], *map(str.upper, texts[:30])])
    ]
    dan.add_prompts(*rows)
    result = dan("cluster", "--json")
    assert 1 < len(result.json["clusters"]) < result.json["representatives"] < result.json["prompts"]
    assert result.err.splitlines()[-1].startswith("Next: ")
    members = corpus.values(BY_FILE_ID)

    dan.home = dan.folder / "other"
    dan("init", dan.home)
    random.Random(0).shuffle(rows)
    for part in (rows[:100], rows[100:]):
        dan("import", "prompts", dan.write_csv("part.csv", part), "--home", dan.home)
    labels = subprocess.check_output(
        [sys.executable, "-X", "utf8", "-c", IN_ANOTHER_PROCESS, dan.home],
        input="\n".join(texts),
        encoding="utf-8",
        env=os.environ | {"PYTHONHASHSEED": "7", "POLARS_MAX_THREADS": "1"},
    )
    assert corpus.values(BY_FILE_ID) == members
    assert labels.strip() == str(Shingled(pl.Series(texts)).find_clusters(0.6).tolist())


def test_representatives_stay_as_a_cluster_grows_and_a_long_chain_draws_a_warning_that_more_of_them_end(corpus):
    def chosen():
        return {name for name, is_chosen in corpus.members("is_representative").items() if is_chosen}

    corpus.add(p0=passage("a"), p1=passage("a", 1)).cluster()
    assert chosen() == {"p0", "p1"}
    corpus.add(p2=passage("a", 2), p9=passage("a", 9)).cluster()
    assert chosen() == {"p0", "p1", "p9"}
    chain = {f"p{start}": passage("a", start) for start in range(28, 190, 10)}
    corpus.add(p18=(passage("a", 18), "2020-01-01"), **chain).cluster()
    assert chosen() == {"p0", "p1", "p9"}
    assert "chaining has made C1 loose" in corpus.reports.warnings[0]
    assert corpus.cluster(clustering={"representatives": 12}).reports.warnings == []


def test_texts_that_normalise_to_nothing_join_only_each_other(dan, corpus):
    texts = {"joiner": "\u200d\u2060", "hyphen": "\xad", "cat": "\N{CAT}", "dog": "\N{DOG}"}
    assert "empty once normalised: 2" in dan.add_prompts(*({"id": k, "prompt": v} for k, v in texts.items())).out
    vault = dan.vault
    assert check_normalisation(dan.study, vault).passed
    corpus.add(word="hello")  # which the vault that made the check has not read
    assert refresh_clusters(dan.study, vault, corpus.reports)["prompts"] == 5
    members = corpus.members()
    assert members["joiner"] == members["hyphen"]
    assert len(set(members.values())) == 4
