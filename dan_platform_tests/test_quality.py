"""Great Expectations tests whatever it has not seen hold, and nothing else."""

import subprocess
import sys

import polars as pl
import pytest

from dan_platform import quality
from dan_platform.tables.folders import Folder
from dan_platform.tables.schema import ID, LABEL, SHARE, Column, Table

TABLE = Table("t", "", (Column("id", ID, ""), Column("label", LABEL, ""), Column("share", SHARE, "")), ("id",))
ROWS = TABLE.frame({"id": f"p_{n:020x}", "label": "a", "share": n / 4} for n in range(3))


@pytest.fixture
def check(tmp_path, monkeypatch):
    def in_a_new_process(rows):
        monkeypatch.setattr(quality, "_held_in_this_process", set())
        finding = quality.check_expectations(TABLE, rows, memory=Folder(tmp_path))
        return finding.passed, finding.figures["tested now"]

    assert in_a_new_process(ROWS) == (True, 9)
    return in_a_new_process


def test_only_what_changed_is_tested_again(check):
    assert check(ROWS.reverse()) == (True, 0)
    assert check(ROWS.with_columns(label=pl.lit("b"))) == (True, 2)
    assert check(ROWS) == (True, 0)


@pytest.mark.parametrize(
    "spoilt",
    [
        pl.concat([ROWS, ROWS.head(1)]),
        ROWS.clear(),
        ROWS.drop("label"),
        ROWS.drop("id"),
        ROWS.with_columns(more=1),
        ROWS.with_columns(label=pl.Series(["a", "a", None])),
        ROWS.with_columns(label=pl.Series(["a", "a", "a\na"])),
        ROWS.with_columns(share=pl.Series([0.0, 0.25, float("nan")])),
        ROWS.with_columns(share=pl.Series([0.0, 0.25, 1 + 1e-15])),
    ],
)
def test_spoilt_rows_fail_each_time_though_sound_ones_held(check, spoilt):
    assert [check(spoilt)[0], check(spoilt)[0], check(ROWS)] == [False, False, (True, 0)]


def test_a_damaged_memory_or_another_release_of_the_library_tests_all_again(check, tmp_path, monkeypatch):
    (tmp_path / quality.MEMORY_FILE).write_bytes(b"\xff\0")
    assert check(ROWS) == (True, 9)
    monkeypatch.setattr(quality, "_library_version", lambda: "2")
    assert check(ROWS) == (True, 9)


def test_what_a_library_would_drag_in_is_loaded_only_when_it_is_used():
    program = """
import sys
from dan_platform import quality
from dan_platform.domain.loading import postponing
quality._whole_frame()
with postponing("scipy.integrate:quad"):
    import datasketch
print(sorted({"scipy.integrate", *quality._NOT_REACHED} & set(sys.modules)))
from great_expectations.expectations.core.expect_column_kl_divergence_to_be_less_than import stats
print(datasketch.MinHashLSH(0.5).b > 1, stats.entropy([1]), hasattr(sys.modules["scipy.stats"], "__file__"))
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == ["[]", "True 0.0 True"]
