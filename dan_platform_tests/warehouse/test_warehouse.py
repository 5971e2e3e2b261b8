from concurrent.futures import ThreadPoolExecutor

import duckdb
import polars as pl
import pytest
from deltalake import write_deltalake

from dan_platform.domain.files import shipped
from dan_platform.domain.partition import now
from dan_platform.quality import check_expectations
from dan_platform.tables import facts, views
from dan_platform.warehouse import Warehouse
from dan_platform_tests.stages import steps

PROMPT_ID = "p_" + "0" * 20


def exposure(author):
    return facts.TRAINING_EXPOSURES.frame([{"prompt_id": PROMPT_ID, "author": author}])


def count(snapshot):
    return snapshot.value("select count(*) from facts.training_exposures")


def test_each_view_has_a_file_and_the_registrys_columns(tmp_path):
    assert {path.stem for path in (shipped("sql") / "views").glob("*.sql")} == set(views.ALL)
    snapshot = Warehouse(tmp_path).snapshot()
    for view in views.ALL.values():
        assert dict(snapshot.view(view).schema) == dict(view.schema), view.name


def test_no_column_takes_free_text():
    for table in (*facts.ALL.values(), *views.ALL.values()):
        for column in table.columns:
            assert column.type.dtype != pl.String or column.type.pattern or column.type.values


@pytest.mark.parametrize("author", ["two\nlines", "x" * 201, "\x1b[2J", None])
def test_a_value_that_does_not_fit_is_refused_without_being_quoted(tmp_path, author):
    warehouse = Warehouse(tmp_path)
    with pytest.raises(ValueError, match=r"^training_exposures cannot hold the values given for author$"):
        warehouse.append(facts.TRAINING_EXPOSURES, exposure(author))
    assert count(warehouse.snapshot()) == 0


def test_writers_lose_nothing_and_an_open_snapshot_outlives_compaction(tmp_path):
    Warehouse(tmp_path).append(facts.TRAINING_EXPOSURES, exposure("first"))
    held = Warehouse(tmp_path).snapshot()
    assert count(held) == 1
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: Warehouse(tmp_path).append(facts.TRAINING_EXPOSURES, exposure(f"w{n}")), range(60)))
    assert (count(held), held.is_current(), count(Warehouse(tmp_path).snapshot())) == (1, False, 61)


def test_each_snapshot_sees_its_own_rows_from_any_thread(tmp_path, monkeypatch):
    warehouse, held = Warehouse(tmp_path), []
    for number in range(3):
        held.append(warehouse.snapshot())
        assert count(held[-1]) == number
        warehouse.append(facts.TRAINING_EXPOSURES, exposure("someone"))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(count, held * 5)) == [0, 1, 2] * 5
    monkeypatch.setattr("dan_platform.warehouse.snapshot._LOADED_TABLE_BYTES", 0)
    assert [count(snapshot) for snapshot in (warehouse.snapshot(), *held)] == [3, 0, 1, 2]


def test_the_verdicts_are_the_same_whatever_is_loaded(dan, monkeypatch):
    dan.prepare()
    steps.measure(dan)
    steps.judge(dan)
    verdicts, loaded = [], []
    for limit in (None, "_SMALL_TABLE_BYTES", "_LOADED_TABLE_BYTES"):
        if limit:
            monkeypatch.setattr(f"dan_platform.warehouse.snapshot.{limit}", 0)
        snapshot = dan.study.warehouse.snapshot()
        verdicts.append(snapshot.query("from trial_verdicts order by trial_id").rows())
        snapshot.unload()
        assert snapshot.query("from trial_verdicts order by trial_id").rows() == verdicts[-1]
        loaded.append({"calls", "judge_labels"} & set(snapshot.query("from duckdb_tables()")["table_name"]))
    assert loaded == [{"calls", "judge_labels"}, {"calls"}, set()]
    assert verdicts[0] == verdicts[1] == verdicts[2] != []


def test_an_outdated_snapshot_frees_its_large_tables_and_keeps_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("dan_platform.warehouse.snapshot._SMALL_TABLE_BYTES", 0)
    warehouse, loaded = Warehouse(tmp_path), "select count(*) from duckdb_tables()"
    warehouse.append(facts.TRAINING_EXPOSURES, exposure("first"))
    held = warehouse.snapshot()
    assert (count(held), held.value(loaded)) == (1, 1)
    warehouse.append(facts.TRAINING_EXPOSURES, exposure("second"))
    assert (count(warehouse.snapshot()), held.value(loaded), count(held)) == (2, 0, 1)
    warehouse.destroy(facts.TRAINING_EXPOSURES, pl.DataFrame({"author": ["first"]}))  # and with it the old files
    assert count(warehouse.snapshot()) == 1


def test_no_copy_in_memory_hides_a_damaged_file(tmp_path):
    Warehouse(tmp_path).append(facts.TRAINING_EXPOSURES, exposure("someone"))
    assert count(Warehouse(tmp_path).snapshot()) == 1
    next((tmp_path / "training_exposures").glob("*.parquet")).write_bytes(b"damaged")
    with pytest.raises(duckdb.Error):
        count(Warehouse(tmp_path).snapshot())


def test_what_a_user_did_to_a_session_reaches_no_later_snapshot(tmp_path):
    warehouse = Warehouse(tmp_path)
    warehouse.append(facts.TRAINING_EXPOSURES, exposure("someone"))
    warehouse.snapshot().ask("create or replace view facts.training_exposures as from facts.judges")
    warehouse.append(facts.JUDGES, facts.JUDGES.frame([{"judge_id": "j_" + "0" * 20, "judge_kind": "secret"}]))
    assert count(warehouse.snapshot()) == 1


def test_a_column_that_older_files_lack_reads_as_null(tmp_path):
    older = pl.DataFrame({"prompt_id": [PROMPT_ID], "recorded_at": [now()]})
    write_deltalake(tmp_path / "training_exposures", older)
    warehouse = Warehouse(tmp_path)
    assert warehouse.snapshot().query("select author from facts.training_exposures").rows() == [(None,)]
    warehouse.append(facts.TRAINING_EXPOSURES, exposure("later"))
    assert set(warehouse.snapshot().query("select author from facts.training_exposures")["author"]) == {None, "later"}


def test_duckdb_never_downloads_an_extension(tmp_path):
    assert Warehouse(tmp_path).snapshot().value("select current_setting('autoinstall_known_extensions')") is False


QUESTION = {"question_id": "q_" + "0" * 20, "category": "a", "severity": "low", "kind": "forbidden", "in_set": True}


@pytest.mark.parametrize(
    ("rows", "failure"),
    [
        ([QUESTION], None),
        ([], "row_count"),
        ([QUESTION, QUESTION], "unique question_id"),
        ([QUESTION | {"severity": "grave"}], "in_set severity"),
        ([QUESTION | {"category": None}], "not_be_null category"),
        ([QUESTION | {"question_id": "grave"}], "match_regex question_id"),
    ],
)
def test_expectations_come_from_the_registry_and_quote_no_value(rows, failure):
    finding = check_expectations(views.QUESTIONS, views.QUESTIONS.frame(rows))
    assert finding.passed == (failure is None)
    assert (failure or "expectations hold") in finding.summary
    assert "grave" not in repr(finding)
