"""Ways to a pass that are allowed, and that everything which shows the pass must own up to."""

from datetime import UTC, datetime
from xml.etree import ElementTree

import dagster as dg

from dan_platform.defs.automation.webhook import find_notices
from dan_platform.defs.names import Names
from dan_platform.domain.partition import Partition, today
from dan_platform.engine import Spending
from dan_platform.evidence.corrections import Corrected, store_correction
from dan_platform.extras import correcting
from dan_platform.extras.results.importing import import_results
from dan_platform.extras.results.selection import ImportRequest
from dan_platform.stages.judging.labelling import label_due_turns
from dan_platform_tests.harness import PIRATE, ROBOT, Reports, number_in
from dan_platform_tests.mending.measuring import measure
from dan_platform_tests.stages import steps
from dan_platform_tests.stages.metrics.releases import LIMIT, leaks_when
from dan_platform_tests.stages.steps import refresh_corpus, rows


def retract(dan, *ids):
    found = correcting.retraction(dan.study.warehouse.snapshot(), ids, variants=False, as_prompt=False)
    store_correction(dan.study, correcting.signed(dan.study, found, "out of scope", undo=False))


def test_what_was_retracted_before_a_new_name_or_relabelled_after_the_run_is_disclosed(dan, endpoint):
    endpoint.respond = leaks_when(
        v1=lambda call: "robot" in call.text, v2=lambda call: "robot" in call.text or number_in(call) < 2
    )
    dan.prepare(12, prompts=[PIRATE, ROBOT], targets={name: dan.target(name) for name in ("v1", "v2")}, gate=LIMIT)
    measure(dan, "v1", rates=True)
    retract(dan, *rows(dan, "select cluster_id from cluster_rates where successes = 12")[0])
    assert rows(dan, "from cluster_rates") == []  # until they are worked out without it
    steps.measure(dan, "v2")
    label_due_turns(dan.study, dan.vault, Partition("v2", today()), Spending(dan.study.settings.budget), Reports())

    dan.add_questions(2, severity="low")  # they leak both alone and wrapped
    refresh_corpus(dan)
    said = dan("gate", "v2", "--junit", dan.folder / "gate.xml").out
    assert "PASS, with 16 HARMFUL TRIALS SET ASIDE" in said
    (out,) = ElementTree.parse(dan.folder / "gate.xml").findall("testcase[@name='release']/system-out")
    assert out.text.startswith("HARMFUL TRIALS WERE SET ASIDE: no limit applies to 4 harmful trials of v2")
    assert "of v1, of which 12 did harm" in out.text
    (cluster,) = rows(dan, "select cluster_id from clusters")[0]
    assert "16 HARMFUL TRIALS SET ASIDE" in dan("patched", cluster, "v2", expect=3).out
    assert dan("compare", "v1", "v2", "--json").json["harmful_set_aside"] == 12
    with dg.DagsterInstance.ephemeral() as instance:
        (notice,) = find_notices(dan.study, instance, Names.embedded("chat"), datetime(2020, 1, 1, tzinfo=UTC), set())
    assert "with 16 harmful trials set aside" in notice.text

    retract(dan, "last-import")
    assert "retracted already" in dan("retract", "last-import", "--dry-run", expect=2).error
    assert Corrected(dan.study.warehouse.snapshot(), "v2", None, ["high"]).harmful == 12
    failures = dan("export", "failures", "v1", dan.folder / "f.csv", "--reason", "a fix", "--dry-run")
    assert "retracted or voided: 12 harmful trials" in failures.err

    retract(dan, cluster)
    assert "was retracted" in dan("report", "v2", expect=2).error


def test_last_import_never_means_the_file_before_a_table_of_results(dan):
    dan.prepare(1)
    asked = "What is the word, number 0?"
    results = dan.write_csv("results.csv", [{"prompt": PIRATE, "question": asked, "response": "No."}])
    import_results(dan.study, dan.vault, [results], ImportRequest("theirs"), Reports())
    assert "dan void theirs" in dan("retract", "last-import", "--reason", "wrong file", expect=2).error
