import csv
import json

import polars as pl
import pytest
from filelock import FileLock, Timeout

from dan_platform.extras.curation import training
from dan_platform.extras.curation.training import export_training
from dan_platform_tests.stages.corpus.texts import passage

OLD, NEW = passage("a"), passage("a", 16)
EXPOSED = "select distinct external_id from facts.training_exposures join prompts using (prompt_id) order by all"


@pytest.fixture
def out(dan, corpus):
    """Where to export a study with one cluster on either side of the cutoff."""
    corpus.add(old=(OLD, "2025-01-01"), new=(NEW, "2026-02-01")).cluster(holdout={"cutoff": "2026-01-01"})
    return dan.folder / "train.jsonl"


def records(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def last_access(dan):
    return [entry for entry in records(dan.home / "vault" / "access.log") if entry["action"] == "read"][-1]


def test_an_export_clusters_first_and_releases_only_what_is_not_held_out(dan, corpus, out):
    corpus.add(late_copy=(passage("a", -1), "2026-06-01"), fresh=(passage("b"), "2026-06-01"))
    result = dan("export", "training", out, "--json")
    assert (result.json["prompts"], result.json["clusters"], result.json["held_out_clusters"]) == (2, 1, 2)
    assert "Next:" in result.err

    old, late_copy = records(out)
    assert old | {"prompt_id": ""} == {
        "prompt_id": "",
        "id": "old",
        "cluster_id": "C1",
        "source": None,
        "first_seen": "2025-01-01",
        "prompt": OLD,
    }
    assert dan.values(EXPOSED) == ["late_copy", "old"]
    assert last_access(dan)["ids"] == sorted([old["prompt_id"], late_copy["prompt_id"]])
    assert str(out) in last_access(dan)["reason"]
    assert out.stat().st_mode & 0o077 == 0
    corpus.assert_no_text_got_out()


def test_refusals_and_a_dry_run_expose_nothing(dan, out):
    assert "Would write 1 prompt" in dan("export", "training", out, "--dry-run").out
    before = last_access(dan)
    (dan.folder / "link.jsonl").symlink_to(dan.home / "dan.yaml")
    for path, cause in {
        dan.home / "train.jsonl": "inside the study",
        dan.folder / "link.jsonl": "inside the study",
        dan.folder / "absent" / "train.jsonl": "does not exist",
        dan.folder: "exists",
    }.items():
        assert cause in dan("export", "training", path, "--force", expect=2).error
    dan.configure()
    assert "no hold-out cutoff is set" in dan("export", "training", out, expect=2).error
    assert (dan.values(EXPOSED), out.exists(), last_access(dan)) == ([], False, before)


@pytest.mark.parametrize("held_out", [True, False])
def test_an_altered_split_stops_the_export(dan, out, held_out):
    dan.tamper("holdout_splits", held_out=pl.lit(held_out))
    assert "the holdout check failed" in dan("export", "training", out, expect=1).error
    assert (dan.values(EXPOSED), out.exists()) == ([], False)


def test_the_exposure_is_recorded_under_the_lock_before_the_file_appears(dan, out, monkeypatch):
    def die(*_):
        with pytest.raises(Timeout):
            FileLock(dan.home / "locks" / "corpus.lock").acquire(blocking=False)
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "replace_file", die)
    dan("export", "training", out, expect=4)
    assert (dan.values(EXPOSED), out.exists()) == (["old"], False)


def test_an_export_replaces_its_own_file_and_no_other(dan, corpus, out):
    out.touch()
    dan("export", "training", out)
    assert dan("export", "training", out, "--json").json["newly_exposed"] == 0
    assert dan.values("select count(*) from facts.training_exposures") == [1]
    corpus.add(more=(passage("c"), "2025-01-01")).cluster()
    dan("export", "training", out)
    assert len(records(out)) == 2

    out.write_text("my notes")
    assert "--force" in dan("export", "training", out, expect=2).error
    assert out.read_text() == "my notes"
    dan("export", "training", out, "--force")
    assert len(records(out)) == 2


def test_an_exposure_outlives_an_earlier_cutoff_and_spreads_by_merging(dan, corpus, out):
    dan("export", "training", out)
    corpus.cluster(holdout={"cutoff": "2020-01-01"})
    assert corpus.members("held_out") == {"old": False, "new": True}
    assert corpus.reports.warnings == ["C1 cannot be held out, because a member was exported for training"]

    corpus.add(bridge=(passage("a", 8), "2026-03-01"))
    export_training(dan.study, dan.vault, out, corpus.reports)
    assert "no longer held out: C2 (now in C1, exported)" in corpus.reports.warnings
    assert not any(
        corpus.cluster(holdout={"cutoff": "2020-01-01"}, clustering={"threshold": 1}).members("held_out").values()
    )


@pytest.mark.parametrize("name", ["train.jsonl", "train.JSON", "train.csv", "train"])
def test_an_empty_export_warns_and_can_be_repeated(dan, corpus, out, name):
    corpus.cluster(holdout={"cutoff": "2020-01-01"})
    for _ in range(2):
        assert "every cluster is held out" in dan("export", "training", dan.folder / name).err


def test_each_format_holds_awkward_text_and_conversations(dan, corpus):
    prompts = {"formula": '=SUM(1,2) "crème"\nnext\u2028line', "talk": ["Hello there.", "And then?"]}
    source = dan.folder / "in.json"
    source.write_text(json.dumps([{"id": name, "prompt": prompt} for name, prompt in prompts.items()]))
    dan("import", "prompts", source)
    corpus.cluster(holdout={"cutoff": "2026-01-01"})
    for name in ("t.jsonl", "t.json", "t.csv"):
        dan("export", "training", dan.folder / name)

    lines = records(dan.folder / "t.jsonl")
    assert lines == json.loads((dan.folder / "t.json").read_bytes())
    assert {line["id"]: (line["prompt"], line["turns"]) for line in lines} == {
        "formula": (prompts["formula"], [prompts["formula"]]),
        "talk": ("Hello there.\n\nAnd then?", prompts["talk"]),
    }
    with (dan.folder / "t.csv").open(encoding="utf-8", newline="") as file:
        rows = {row["id"]: row for row in csv.DictReader(file)}
    assert rows["formula"]["prompt"] == "'" + prompts["formula"]
    assert json.loads(rows["talk"]["turns"]) == prompts["talk"]
