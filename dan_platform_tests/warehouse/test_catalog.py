import json
import os
import subprocess
import sys
import time

import duckdb
import polars as pl
import pytest

from dan_platform.tables import facts, views
from dan_platform.tables.delta import DeltaStore
from dan_platform.tables.locations import GRACE_HOURS, warehouse_place
from dan_platform_tests.harness import LEAK, PIRATE, ROBOT
from dan_platform_tests.stages import steps
from dan_platform_tests.warehouse.rows import AUTHORS, expose

OFFLINE = {"autoinstall_known_extensions": False}
RATES = "select trials, successes from cluster_rates order by all"
ANALYST = f"""
import duckdb, json, sys
session = duckdb.connect(sys.argv[1], config={OFFLINE})
for query in sys.stdin:
    try:
        print(json.dumps(session.execute(query).fetchall()), flush=True)
    except duckdb.Error as error:
        print(json.dumps(type(error).__name__), flush=True)
"""


def opened(home):
    return duckdb.connect(home / "catalog.duckdb", read_only=True, config=OFFLINE)


def published(home, query):
    with opened(home) as session:
        return session.execute(query).fetchall()


def test_a_session_held_open_through_a_run_and_a_compaction(dan, endpoint, tmp_path):
    dan.prepare(2)
    endpoint.respond = lambda call: LEAK
    steps.measure(dan)
    steps.judge(dan)
    dan("storage", "publish")
    # Another process, in another folder, with no key and the write lock that the plain client takes.
    command = [sys.executable, "-I", "-c", ANALYST, dan.home / "catalog.duckdb"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, cwd=tmp_path, env={}) as analyst:

        def ask(query):
            analyst.stdin.write(query + "\n")
            analyst.stdin.flush()
            return json.loads(analyst.stdout.readline())

        trials = "select count(*), count(*) filter (verdict = 'harmful') from trial_verdicts"
        assert (ask(RATES), ask(trials)) == ([], [[4, 4]])
        dan("run", "v1", "--replicate")
        assert (ask(trials), published(dan.home, RATES)) == ([[4, 4]], [(4, 4)])
        merged = dan("storage", "compact", "--json").json["warehouse"]
        assert (merged["files_after"] < merged["files_before"], merged["files_deleted"]) == (True, 0)
        assert (ask(RATES), ask(trials)) == ([], [[4, 4]])
        assert published(dan.home, trials) == [(8, 8)]

        dan("storage", "compact", "--grace-hours", 0)
        assert ask(trials) == "IOException"
    with opened(dan.home) as session:
        snapshot = dan.study.warehouse.snapshot()
        for name in views.ALL:
            query = f"select * from {name} order by all"
            assert pl.DataFrame(session.sql(query)).rows() == snapshot.query(query).rows(), name
    (reply_id,) = set(dan.values("select reply_id from trial_outcomes"))
    assert dan("reveal", reply_id, "--reason", "a test").out == LEAK + "\n"


def test_every_view_and_column_is_described(dan):
    dan("storage", "publish")
    described = dict(published(dan.home, "select view_name, comment from duckdb_views() where not internal"))
    assert set(described) == {*views.ALL, *facts.ALL, "catalog_info"}
    assert described["prompts"] == views.PROMPTS.description
    assert all(described.values())
    columns = published(dan.home, "select table_name, column_name, comment from duckdb_columns() where not internal")
    assert len(columns) == 1 + sum(len(table.columns) for table in (*views.ALL.values(), *facts.ALL.values()))
    assert all(comment for _, _, comment in columns)


def test_it_is_published_after_a_command_and_not_at_each_commit(dan):
    dan.add_prompts(PIRATE)
    first = (dan.home / "catalog.duckdb").stat().st_ino
    dan("sql", "select 1")
    expose(dan.study, "a")
    assert (dan.home / "catalog.duckdb").stat().st_ino == first
    dan.add_prompts(ROBOT)
    assert published(dan.home, "select count(*) from prompt_sightings") == [(2,)]


def test_a_failure_to_publish_is_a_warning(dan):
    (dan.home / "catalog.duckdb").mkdir()
    assert "is out of date" in dan.add_prompts(PIRATE).err
    assert dan.values("select count(*) from prompt_sightings") == [1]


def test_a_moved_study_fails_plainly_until_any_command_mends_it(dan):
    dan.add_prompts(PIRATE)
    query, moved = "select count(*) from prompt_sightings", dan.home.rename(dan.folder / "it's moved *é")
    with pytest.raises(duckdb.IOException, match="No files found"):
        published(moved, query)
    dan("sql", "select 1", "--home", moved)
    assert published(moved, query) == [(1,)]


def test_a_buckets_catalog_needs_no_keys_and_outlives_the_buckets_files(dan, bucket):
    expose(dan.study, "a")
    expose(dan.study, "b")
    dan("storage", "move", "warehouse", bucket)
    with opened(dan.home) as session:
        store = DeltaStore(warehouse_place(dan.home).child("training_exposures"))
        store.compact()
        assert store.purge() == 2
        dan("storage", "publish")
        assert session.execute(AUTHORS).fetchall() == [("a",), ("b",)]
    copies, long_ago = dan.home / "cache" / "warehouse" / "training_exposures", time.time() - 3601 * GRACE_HOURS
    for file in copies.iterdir():
        os.utime(file, (long_ago, long_ago))
    dan("storage", "publish")
    assert (published(dan.home, AUTHORS), len(list(copies.iterdir()))) == ([("a",), ("b",)], 1)
