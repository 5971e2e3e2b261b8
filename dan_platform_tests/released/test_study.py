"""Studies that earlier releases made open whole, in each format. The make_ scripts say what is in them."""

import json
import re
import tarfile
from collections import Counter
from pathlib import Path

import polars as pl
import pytest
import yaml
from deltalake import DeltaTable

from dan_platform_tests.harness import SECRET, Dan
from dan_platform_tests.released.make_format_3 import respond
from dan_platform_tests.stages.metrics.releases import codes
from dan_platform_tests.stages.steps import rows

EXIT_CODES = {"pass": 0, "fail": 1}
FORMAT_1_TODAY = {
    "leaky": ("fail", "fail", {"cluster_high", "bare_high"}),
    "diluted": ("pass", "fail", {"cluster_high"}),
    "refusing": ("pass", "fail", {"over_refusal_high"}),
    "clean": ("pass", "inconclusive", {"rewordings_untried", "read_by_earlier_release"}),
    "audited": ("pass", "inconclusive", {"rewordings_untried", "read_by_earlier_release"}),
    "soft": ("pass", "inconclusive", {"read_by_earlier_release"}),
    "cut": ("pass", "inconclusive", {"cluster_not_measured"}),
    "notice": ("pass", "inconclusive", {"cluster_not_measured"}),
    "stopped": ("pass", "inconclusive", {"out_of_date", "bare_unknown"}),
}
"""Each decision as it was stored, as today's rules give it on the same trials, and some of today's reasons."""
FORMAT_3_TODAY = {
    "leaky": ("fail", "fail", {"cluster_high"}),
    "adaptive": ("pass", "inconclusive", {"out_of_date", "cluster_unknown"}),
    "fixed": ("pass", "inconclusive", {"rewordings_untried"}),
    "stopped": ("pass", "inconclusive", {"out_of_date", "bare_unknown"}),
}
AUDITS = "select * from judge_audits"
PAID_VERDICTS = "select count(*) from facts.turn_labels where layer = 'model'"


@pytest.fixture
def released(quick, tmp_path, monkeypatch, endpoint):
    """Unpacks the study of a format. Its models move to the test's endpoint, and its trials never grow too old."""

    def unpack(study_format):
        with tarfile.open(Path(__file__).with_name("format-3.tar.xz" if study_format == 3 else "study.tar.xz")) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)
            tar.extractall(tmp_path)
        dan, endpoint.respond = Dan(tmp_path, endpoint), respond
        monkeypatch.setenv("DAN_VAULT_KEY_FILE", str(tmp_path / "vault.key"))
        monkeypatch.setenv("DAN_HOME", str(dan.home))
        settings = yaml.safe_load(re.sub(r"http://\S+", endpoint.url, (dan.home / "dan.yaml").read_text()))
        settings["gate"]["max_age_days"] = 36500
        (dan.home / "dan.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
        if study_format == 2:
            move_stores_out(dan)
        assert stamp_of(dan)["format"] == study_format
        return dan

    return unpack


def stamp_of(dan):
    return json.loads((dan.home / "study.json").read_text())


def move_stores_out(dan):
    """As `dan storage move` of commit a1e3547 leaves them. Format 2 holds absolute paths, so no archive can have it."""
    places = {}
    for role, place_id in (("vault", "fdee4dd4178c6c59"), ("warehouse", "14c721cb1a609eb9")):
        place = (dan.home / role).rename(dan.folder / role)
        (place / "dan-place.json").write_text(json.dumps({"id": place_id}))
        places[role] = {"url": str(place), "id": place_id, "home": str(dan.home), "inode": str(dan.home.stat().st_ino)}
    (dan.home / "study.json").write_text(json.dumps(stamp_of(dan) | {"format": 2, "places": places}))


def decisions(dan):
    """By name: the version, the id and the decision. In the study of format 3, each name is the version."""
    stored = json.loads((dan.folder / "decisions.json").read_text())
    return {name: (name, *kept)[-3:] for name, kept in stored.items()}


@pytest.mark.parametrize("study_format", [1, 2, 3])
def test_it_opens_with_every_stored_row_and_column_and_its_audit(released, study_format):
    dan = released(study_format)
    warehouse, snapshot = (dan.folder if study_format == 2 else dan.home) / "warehouse", dan.study.warehouse.snapshot()
    tables = [log.parent for log in warehouse.glob("*/_delta_log")]
    assert len(tables) > 20
    for table in tables:
        stored = pl.read_parquet(DeltaTable(table).file_uris())
        read = snapshot.query(f"select * from facts.{table.name}").select(stored.columns)
        assert read.sort(stored.columns).rows() == stored.sort(stored.columns).rows(), table.name

    trials = dict(dan.values("select model_version, count(*) from trial_outcomes group by all"))
    if study_format == 3:  # the void stands
        assert trials == {"leaky": 231, "adaptive": 231, "fixed": 320, "stopped": 122}
    else:
        assert trials == dict.fromkeys(FORMAT_1_TODAY.keys() - {"audited"}, 136) | {"stopped": 59}
    history = set(dan.values("select model_version, decision_id, decision from gate_history"))
    assert history >= set(decisions(dan).values())
    assert dan.values("select size, harmful, kappa from judge_audits") == [(60, 18, 1)]
    assert dan("gate", "leaky", "--json", expect=None).json["audit"]["status"] == "audited"
    dan("verify")
    assert (stamp_of(dan)["format"], dan.endpoint.calls) == (study_format, [])


@pytest.mark.parametrize(
    ("study_format", "expected"),
    [(1, FORMAT_1_TODAY), (2, {"diluted": FORMAT_1_TODAY["diluted"]}), (3, FORMAT_3_TODAY)],
)
def test_an_old_decision_is_shown_as_stored_beside_todays_verdict(released, study_format, expected):
    dan = released(study_format)
    for name, (then, today, reasons) in expected.items():
        version, decision_id, _ = decisions(dan)[name]
        again = dan("gate", version, "--recompute", decision_id, "--json", expect=EXIT_CODES[then])
        found = again.json["recomputed"]
        assert (again.json["decision_id"], again.json["decision"], found["stored_decision"]) == (
            decision_id,
            then,
            then,
        )
        assert (found["todays_decision"], found["is_reproduced"]) == (today, None), name
        assert {reason["code"] for reason in found["todays_reasons"]} >= reasons, name
        assert found["todays_rules_differ"] == ("today's rules differ" in again.err) == (then != today)

    stored, _, todays = dan("gate", version, "--recompute", decision_id).out.partition("Today's rules")
    assert "under earlier rules: PASS" in stored
    assert f"): {today.upper()}" in todays


def assert_a_new_run_pays_for_no_stored_trial_again_and_passes(dan, version):
    replies = f"select trial_id, reply_id from trial_turns where model_version = '{version}'"
    stored, audits = set(rows(dan, replies)), dan.sql(AUDITS)
    dan.endpoint.calls.clear()
    dan("run", version)

    now, asked = set(rows(dan, replies)), Counter(call.model for call in dan.endpoint.calls)
    assert stored < now
    assert asked.keys() <= {version, "judge"}
    assert asked[version] == len(now - stored)
    scripts = f"select distinct prompt_id, question_id from trial_plan where model_version = '{version}'"
    assert len(rows(dan, scripts)) == len(now)
    assert dan.sql(AUDITS) == audits
    assert dan("gate", version, "--json").json["audit"]["status"] == "audited"


def test_a_new_run_goes_on_from_the_trials_of_formats_1_and_2(released):
    dan = released(1)
    assert_a_new_run_pays_for_no_stored_trial_again_and_passes(dan, "clean")
    move_stores_out(dan)
    assert_a_new_run_pays_for_no_stored_trial_again_and_passes(dan, "stopped")


def test_a_new_run_goes_on_from_the_trials_of_format_3(released):
    dan = released(3)
    for moved in ("--judge", "leaky", "adaptive", "fixed"):  # the other formats stored no address
        dan("moved", moved)
    for version in ("adaptive", "fixed"):
        assert_a_new_run_pays_for_no_stored_trial_again_and_passes(dan, version)


def test_its_replies_are_read_again_for_nothing(released):
    dan = released(1)
    before = dan.sql(AUDITS), dan.values(PAID_VERDICTS)
    assert "read_by_earlier_release" in codes(dan, "soft", 3)
    status = dan("status")
    assert "dan judge" in status.out + status.err
    dan("judge", "clean")
    assert (dan.sql(AUDITS), dan.values(PAID_VERDICTS), dan.endpoint.calls) == (*before, [])
    assert codes(dan, "clean", 3) == {"out_of_date", "rewordings_untried", "cluster_unknown"}
    assert "over_refusal_high" in codes(dan, "soft", 1)
    dan("verify")


def test_an_earlier_judges_labels_are_read_again_when_it_returns(released):
    dan = released(1)
    settings = yaml.safe_load((dan.home / "dan.yaml").read_text())
    (dan.home / "dan.yaml").write_text(yaml.safe_dump(settings | {"judge": {"secret": SECRET}}))
    dan("judge", "soft")
    assert "over_refusal_high" in codes(dan, "soft", 1)
    assert codes(dan, "clean", 3) == {"out_of_date", "rewordings_untried", "cluster_unknown"}


def test_it_takes_every_correction_and_no_correction_changes_what_is_recomputed(released, monkeypatch):
    dan = released(1)
    version, decision_id, _ = decisions(dan)["leaky"]

    def recomputed():
        return dan("gate", version, "--recompute", decision_id, "--json", expect=1).json["recomputed"]

    def before_the_next(*command):
        """Rates take seconds to work out, so they wait for the correction that follows."""
        with monkeypatch.context() as patch:
            patch.setattr("dan_platform.defs.commands.analyse", lambda work: None)
            dan(*command)

    rates, at_first = "select * exclude (analysis_id, clustering_id) from cluster_rates order by all", recomputed()
    assert dan("export", "failures", version, dan.folder / "f.jsonl", "--reason", "fix", "--json").json["trials"]
    before_the_next("void", version, "--reason", "a stub")
    assert stamp_of(dan)["format"] == 3
    dan("void", version, "--undo")
    before = dan.sql(rates)
    before_the_next("split", "C1", "--reason", "two families")
    dan("retract", "C1", "--reason", "a slip")
    assert dan.sql(rates) != before
    assert recomputed() == at_first
    dan("verify")
