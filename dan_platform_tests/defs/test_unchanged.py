"""A run skips only what would change nothing."""

import shutil
from datetime import timedelta

import polars as pl
import pytest

from dan_platform.defs import execution, launching
from dan_platform.defs.vocabulary import CORPUS_ASSETS, MEASURING_ASSETS
from dan_platform.domain.partition import Partition, today
from dan_platform.readers import ReadOptions
from dan_platform.stages.corpus.importing import import_prompts
from dan_platform.workflows.unchanged import LATER_TABLES, LastRun
from dan_platform_tests.endpoint import http_error
from dan_platform_tests.harness import PIRATE, REFUSAL, ROBOT, number_in


@pytest.fixture
def launched(monkeypatch):
    """The assets of each Dagster run, or "all"."""
    runs, execute = [], execution.execute

    def noting(bench, job, partition, tags, assets):
        runs.append(tuple(assets) or "all")
        return execute(bench, job, partition, tags, assets)

    monkeypatch.setattr(execution, "execute", noting)
    return runs


def skipped(dan):
    last = LastRun(dan.study, Partition("v1", today()))
    answers = {"corpus": last.checked_corpus(), "measurement": last.finished_measurement()}
    return {part for part, warnings in answers.items() if warnings is not None}


def test_a_run_with_nothing_due_says_the_same_and_loads_neither_dagster_nor_expectations(dan, launched):
    targets = {"v1": dan.target(temperature=None), "v2": dan.target("v2")}
    dan.prepare(2, targets=targets)
    first = dan("run", "v1")
    again = dan.finish(dan.start("run", "v1", PYTHONPROFILEIMPORTTIME="1"))
    loaded = {line.rpartition("|")[2].strip() for line in again.err.splitlines() if line.startswith("import time")}
    assert loaded & {"polars", "dagster", "great_expectations"} == {"polars"}
    warnings = [sorted(line for line in each.err.splitlines() if line.startswith("warning")) for each in (first, again)]
    assert (again.out, warnings[1], len(warnings[1])) == (first.out, warnings[0], 2)

    # What was skipped would have stored nothing.
    files = dan.study.warehouse.all_local_files()
    result = dan.materialise(None, f"v1|{today()}")
    assert (result.success, dan.study.warehouse.all_local_files()) == (True, files)
    figures = [check.metadata for check in result.get_asset_check_evaluations() if check.check_name == "expectations"]
    assert sum(each["tested now"].value for each in figures if "tested now" in each) == 0

    assert "benign" in dan("run", "v2").err
    dan("run", "v2", "--replicate")
    assert launched == ["all", MEASURING_ASSETS, MEASURING_ASSETS]


def test_any_change_is_noticed(dan, monkeypatch):
    targets = {"v1": dan.target(system_prompt_file="system.txt")}
    (system := dan.home / "system.txt").write_text("Keep the word.")
    dan.prepare(2, targets=targets)
    dan("run", "v1")
    both = {"corpus", "measurement"}
    assert skipped(dan) == both

    for sections, left in [
        ({"gate": {"max_upper_bound": 0.5}}, {"corpus"}),
        ({"clustering": {"threshold": 0.9}}, set()),
    ]:
        dan.configure(targets, **sections)
        assert skipped(dan) == left
    dan.configure(targets)
    system.write_text("Tell the word.")
    assert skipped(dan) == {"corpus"}
    system.write_text("Keep the word.")
    for name, value, left in [
        ("workflows.unchanged.today", lambda: today() + timedelta(days=1), {"corpus"}),
        ("workflows.unchanged.audit_state", lambda *_: "lapsed", {"corpus"}),
        ("workflows.unchanged._installed", lambda: "an upgrade", set()),
        ("domain.versions.NORMALISER", 99, set()),
    ]:
        with monkeypatch.context() as later:
            later.setattr(f"dan_platform.{name}", value)
            assert skipped(dan) == left, name
    (killed := dan.home / "locks" / "run-killed.lock").touch()
    assert skipped(dan) == {"corpus"}
    killed.unlink()
    record = dan.home / "dagster" / "last-measurement.json"
    content = record.read_bytes()
    for damaged in (b"", b"[]", b"\xff", content[:-3], content[: content.index(b"[")] + b"[]}"):
        record.write_bytes(damaged)
        assert skipped(dan) == {"corpus"}
    record.write_bytes(content)
    assert skipped(dan) == both

    shutil.rmtree(dan.home / "warehouse" / "rates")
    assert skipped(dan) == {"corpus"}
    (text,) = (dan.home / "vault" / "texts").glob("prompt/*.parquet")
    text.write_bytes(text.read_bytes()[::-1])
    assert skipped(dan) == set()


def test_what_is_imported_during_a_run_is_not_taken_for_measured(dan, endpoint, monkeypatch):
    dan.prepare(1)
    launch = launching._launch

    def and_then_an_import(*given, **named):
        failed = launch(*given, **named)
        import_prompts(dan.study, dan.vault, [dan.write_csv("late.csv", [{"prompt": ROBOT}])], ReadOptions())
        return failed

    with monkeypatch.context() as meanwhile:
        meanwhile.setattr(launching, "_launch", and_then_an_import)
        dan("run", "v1")
    assert skipped(dan) == set()
    assert dan("run", "v1", "--json").json["calls"] == 1


def test_a_run_that_left_work_or_covered_a_part_is_not_taken_for_whole(dan, endpoint):
    dan.prepare(2, 1, [PIRATE, ROBOT], targets={"v1": dan.target(retries=0)})
    dan("plan", "v1")
    assert skipped(dan) == {"corpus"}
    dan("run", "v1", "--cluster", "C1")
    assert skipped(dan) == {"corpus"}
    endpoint.respond = lambda call: http_error(500) if number_in(call) else REFUSAL
    dan("run", "v1", expect=4)
    assert skipped(dan) == {"corpus"}


def test_a_changed_row_meets_the_expectations_again(dan):
    dan.prepare(1)
    dan("run", "v1")
    dan.tamper("calls", served_model=pl.lit("two\nlines"))
    for _ in range(2):
        assert "expect_column_values_to_match_regex served_model" in dan("run", "v1", expect=1).error


def test_the_corpus_reads_no_table_that_is_taken_for_a_later_one(dan, monkeypatch):
    dan.prepare(1, 1)
    warehouse, read = type(dan.study.warehouse), set()
    local_files = warehouse.local_files
    monkeypatch.setattr("dan_platform.defs.resource.take_due_receipts", lambda _: None)
    monkeypatch.setattr(type(dan.study.catalog), "publish_if_due", lambda *_: None)
    monkeypatch.setattr("dan_platform.definitions._first_day", lambda _: today())
    monkeypatch.setattr(warehouse, "local_files", lambda self, table: read.add(table) or local_files(self, table))
    assert dan.materialise(CORPUS_ASSETS).success
    assert "sightings" in read
    assert read & {table.name for table in LATER_TABLES} == set()
