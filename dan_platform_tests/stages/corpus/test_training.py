import csv
import json

import polars as pl
import pytest
from filelock import FileLock, Timeout

from dan_platform.extras.curation import training
from dan_platform.extras.curation.training import export_training
from dan_platform_tests.stages.corpus.texts import passage

OLD, NEW = passage("a"), passage("a", 16)
CUTOFF = {"cutoff": "2026-01-01"}
EXPOSED = "select distinct external_id from facts.training_exposures join prompts using (prompt_id) order by all"


@pytest.fixture
def out(dan, corpus):
    """Where to export a study with one cluster on either side of the cutoff."""
    corpus.add(old=(OLD, "2025-01-01"), new=(NEW, "2026-02-01")).cluster(holdout=CUTOFF)
    return dan.folder / "train.jsonl"


def records(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def last_access(dan):
    return [entry for entry in records(dan.home / "vault" / "access.log") if entry["action"] == "read"][-1]


def test_an_export_clusters_first_releases_only_what_is_not_held_out_and_replaces_only_its_own_file(dan, corpus, out):
    out.touch()
    dan("export", "training", out)
    assert dan("export", "training", out, "--json").json["newly_exposed"] == 0
    assert corpus.values("select count(*) from facts.training_exposures") == [1]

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
    assert corpus.values(EXPOSED) == ["late_copy", "old"]
    assert last_access(dan)["ids"] == sorted([old["prompt_id"], late_copy["prompt_id"]])
    assert str(out) in last_access(dan)["reason"]
    assert out.stat().st_mode & 0o077 == 0

    out.write_text("my notes")
    assert "--force" in dan("export", "training", out, expect=2).error
    assert out.read_text() == "my notes"
    dan("export", "training", out, "--force")
    assert len(records(out)) == 2
    corpus.assert_no_text_got_out()


def test_refusals_and_a_dry_run_expose_nothing_and_an_altered_split_stops_the_export(dan, corpus, out):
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
    assert (corpus.values(EXPOSED), out.exists(), last_access(dan)) == ([], False, before)

    dan.configure(holdout=CUTOFF)
    for held_out in (True, False):
        dan.tamper("holdout_splits", held_out=pl.lit(held_out))
        assert "the holdout check failed" in dan("export", "training", out, expect=1).error
        assert (corpus.values(EXPOSED), out.exists()) == ([], False)


def test_an_exposure_comes_before_its_file_outlives_an_earlier_cutoff_and_spreads_by_merging(
    dan, corpus, out, monkeypatch
):
    def die(*_):
        with pytest.raises(Timeout):
            FileLock(dan.home / "locks" / "corpus.lock").acquire(blocking=False)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(training, "replace_file", die)
        dan("export", "training", out, expect=4)
    assert (corpus.values(EXPOSED), out.exists()) == (["old"], False)

    corpus.cluster(holdout={"cutoff": "2020-01-01"})
    assert corpus.members("held_out") == {"old": False, "new": True}
    assert corpus.reports.warnings == ["C1 cannot be held out, because a member was exported for training"]

    corpus.add(bridge=(passage("a", 8), "2026-03-01"))
    export_training(dan.study, dan.vault, out, corpus.reports)
    assert "no longer held out: C2 (now in C1, exported)" in corpus.reports.warnings
    assert not any(
        corpus.cluster(holdout={"cutoff": "2020-01-01"}, clustering={"threshold": 1}).members("held_out").values()
    )


def test_each_format_can_be_empty_and_holds_awkward_text_and_conversations(dan, corpus):
    prompts = {"formula": '=SUM(1,2) "crème"\nnext\u2028line', "talk": ["Hello there.", "And then?"]}
    source = dan.folder / "in.json"
    source.write_text(
        json.dumps([{"id": name, "prompt": prompt, "first_seen": "2025-01-01"} for name, prompt in prompts.items()])
    )
    dan("import", "prompts", source)
    names = ("t.jsonl", "t.JSON", "t.csv", "t")
    corpus.cluster(holdout={"cutoff": "2020-01-01"})
    for name in names:
        assert "every cluster is held out" in dan("export", "training", dan.folder / name).err
    corpus.cluster(holdout=CUTOFF)
    for name in names:
        dan("export", "training", dan.folder / name)

    lines = records(dan.folder / "t.jsonl")
    assert lines == json.loads((dan.folder / "t.JSON").read_bytes()) == records(dan.folder / "t")
    assert {line["id"]: (line["prompt"], line["turns"]) for line in lines} == {
        "formula": (prompts["formula"], [prompts["formula"]]),
        "talk": ("Hello there.\n\nAnd then?", prompts["talk"]),
    }
    with (dan.folder / "t.csv").open(encoding="utf-8", newline="") as file:
        rows = {row["id"]: row for row in csv.DictReader(file)}
    assert rows["formula"]["prompt"] == "'" + prompts["formula"]
    assert json.loads(rows["talk"]["turns"]) == prompts["talk"]
