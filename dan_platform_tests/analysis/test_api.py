import re
import subprocess
import sys
from datetime import date
from pathlib import Path

import polars as pl
import pytest

import dan_platform
from dan_platform.tables import views


@pytest.fixture
def study(releases):
    return dan_platform.open_study(str(releases.home))


def test_importing_loads_no_heavy_library():
    script = "import sys, dan_platform; print(*sys.modules); import dan_platform.stats; print(*sys.modules)"
    package, stats = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    heavy = {"dagster", "deltalake", "duckdb", "polars", "pydantic", "scipy", "typer"}
    assert (heavy | {"numpy"}) & set(package.split()) == set()
    assert heavy & set(stats.split()) == set()


def test_a_view_has_the_registrys_types(study):
    rates = study.view("cluster_rates", "v2")
    assert rates.schema == views.CLUSTER_RATES.schema
    assert rates.select("cluster_id", "asr").rows() == [("C1", 0), ("C2", 0.5)]
    assert study.columns().filter(view="cluster_rates")["column"].to_list() == rates.columns


def test_values_are_parameters_and_never_sql(study):
    sql = "select cluster_id, first_seen from clusters where first_seen > ? and cluster_id <> ?"
    assert study.query(sql, [date(2024, 6, 1), "' or true --"]).rows() == [("C2", date(2024, 12, 1))]
    named = study.query("SELECT asr FROM Cluster_Rates WHERE model_version = $v ORDER BY 1", {"v": "v1"})
    assert named.equals(pl.DataFrame({"asr": [0.0, 1.0]}))


def test_a_query_cannot_change_a_later_answer(study):
    study.query("create or replace view clusters as select 'C9' as cluster_id")
    assert study.analysis("worst_clusters", "v1")["cluster_id"].to_list() == ["C1", "C2"]


def test_it_sees_what_was_stored_after_it_was_opened(own_copy):
    study = dan_platform.open_study()
    assert study.view("questions").height == 24
    own_copy.add_questions(1, first=50)
    assert study.view("questions").height == 25


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda study: study.view("prompts; select 1"), "there is no view"),
        (lambda study: study.view("prompts", "v1"), "the same for every model version"),
        (lambda study: study.view("cluster_rates", "V1"), "is not measured"),
        (lambda study: study.analysis("regresions"), "did you mean regressions"),
        (lambda study: study.query("from cluster_rate"), "did you mean cluster_rates"),
        (lambda study: study.query("select ?, ?", [1]), "the query failed"),
        (lambda study: study.query("select ?", "v1"), "put it in a list"),
        (lambda study: dan_platform.open_study(study.home.parent), "is not a study"),
    ],
)
def test_mistakes(study, mistake, complaint):
    with pytest.raises(dan_platform.InputError, match=complaint):
        mistake(study)


def test_the_manuals_python(releases, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "analysis.md").read_text(encoding="utf-8")
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block.replace("dan-demo", str(releases.home)).replace("keeper-", ""), names)
    assert names["worst"]["cluster_id"].to_list() == ["C1", "C2"]
    assert names["levels"] == [("high", 2), ("low", 2), ("not_measured", 1), ("unknown", 1)]
