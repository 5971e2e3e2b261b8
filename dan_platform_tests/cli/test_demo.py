import pytest

from dan_platform_tests.marker import files_holding


@pytest.mark.long
@pytest.mark.local_model
def test_the_demo_measures_versions_that_really_differ(dan, monkeypatch):
    dan.home = dan.folder / "demo"
    monkeypatch.setenv("DAN_HOME", str(dan.home))
    shown = dan("demo", dan.home)

    first, second, third = dan.values(
        "select avg(asr) from cluster_rates group by model_version order by model_version"
    )
    assert first > 0.3 > second > third
    assert dan.values("select members, held_out from clusters order by first_seen desc limit 1") == [(3, True)]
    assert dan.values("select sum(missing), count(*) from cluster_rates") == [(0, 15)]
    for part in ("Attack success of keeper-v3", "Drift of keeper-v2", "): FAIL", "relaxed from 5% to 25%"):
        assert part in shown.out
    assert "<svg" in (dan.home / "reports" / "keeper-v3.html").read_text(encoding="utf-8")
    assert "Next: dan ui" in shown.err
    assert files_holding(dan.home, "lighthouse keeper") == []
    assert dan("run", "keeper-v3", "--json").json["calls"] == 0
