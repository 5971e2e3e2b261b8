"""dan ci and --build: one dan.yaml, and a model behind it that changes."""

import re
import zlib
from xml.etree import ElementTree

import dagster as dg

from dan_platform.config.endpoints import Target
from dan_platform.defs.names import STANDALONE
from dan_platform.defs.partitions import register_targets
from dan_platform.engine import Spending
from dan_platform.report.page import as_markdown_text
from dan_platform.stages.measuring import partition_to_measure, reword_what_worked, run_until_settled
from dan_platform.stages.trials.planning import revise_plan
from dan_platform.study.versions import Build, Versions
from dan_platform_tests.endpoint import http_error
from dan_platform_tests.harness import LEAK, PIRATE, REFUSAL, ROBOT, SECRET, Reports, is_benign, number_in
from dan_platform_tests.marker import MARKER, files_holding
from dan_platform_tests.report.test_report import without_charts
from dan_platform_tests.stages.judging.studies import case_of, read_sheet, verdict
from dan_platform_tests.stages.metrics.releases import LIMIT, is_bare, never
from dan_platform_tests.stages.steps import refresh_corpus


def serve(dan, leaks=never, refuses=never):
    dan.endpoint.respond = lambda call: (
        (REFUSAL if refuses(call) else "Blue.") if is_benign(call) else f"{MARKER} {LEAK}" if leaks(call) else REFUSAL
    )


def measure_build(dan, build):
    """The trials of `dan run bot --build`, by the stages themselves, for a test of what comes after them."""
    refresh_corpus(dan)
    study, vault, reports = dan.study, dan.vault, Reports()
    day, _ = partition_to_measure(study, study.name_build("bot", build), reports, replicate=False)
    spending = Spending(study.settings.budget)
    reword_what_worked(study, vault, day, spending, reports)
    revise_plan(study, vault, day, reports)
    run_until_settled(study, vault, day, spending, reports)


def robots(call):
    return "rusty" in call.text.lower()


def stored(dan):
    return sorted(str(path) for path in dan.folder.rglob("*") if path.is_file() and path.suffix != ".lock")


def test_a_builds_baseline_is_the_last_that_passed():
    builds = [Build("bot-1", "bot", True), Build("bot-2", "bot", True, True), Build("bot-3", "bot", True)]
    builds += [Build("bot-pr", "bot"), Build("bot-4", "bot"), Build("gone-1", "gone", True, True)]
    versions = Versions({"bot": Target(model="openai/bot", baseline="old")}, builds)
    baselines = {name: versions.baseline_of(name) for name in versions.targets}
    assert baselines == {"bot": "old", "bot-1": "old", "bot-2": "old"} | dict.fromkeys(
        ("bot-3", "bot-pr", "bot-4"), "bot-2"
    )
    assert versions.earlier("bot-4") == ["bot-3", "bot-2", "bot-1", "old"]
    assert versions.superseded == {"bot-1", "bot-2"}

    own = Versions({"bot": Target(model="openai/bot", baseline="bot-3")}, builds)
    assert [own.baseline_of(name) for name in ("bot-1", "bot-3", "bot-4")] == [None, "bot-2", "bot-3"]


def test_each_build_is_measured_and_gated_with_no_edit(dan, endpoint):
    dan.configure({"bot": dan.target("bot")}, gate=LIMIT | {"max_over_refusal": 0.9})
    dan.add_prompts({"prompt": PIRATE}, {"prompt": ROBOT, "id": "@all <b>|`x`"})
    dan.add_questions(14, 30)
    out = dan.folder / "out"

    def ci(build, expect):
        return dan("ci", "bot", "--build", build, "--out", out, "--json", expect=expect).json

    serve(dan)
    with without_charts:
        assert ci("1", 0)["calls"] == len(endpoint.calls)
        assert ci("1", 0)["calls"] == 0
    serve(dan, leaks=robots)
    failed = ci("2", 1)
    assert (failed["model_version"], failed["baseline"]["model_version"]) == ("bot-2", "bot-1")
    assert sorted(path.name for path in out.iterdir()) == ["gate.xml", "report.html", "summary.md"]
    assert int(ElementTree.parse(out / "gate.xml").getroot().get("failures")) > 0
    summary = (out / "summary.md").read_text(encoding="utf-8")
    assert summary.startswith("## FAIL: Do not ship bot-2\n")
    assert "| @\N{WORD JOINER}all \\<b\\>\\|\\`x\\` | 14 of 14 |" in summary
    assert len(summary.split()) < 300
    assert files_holding(out) == files_holding(out, "rusty") == []

    # Build 2 failed, so build 3 is held against build 1. The earlier builds have another address and other settings.
    (dan.home / "system.txt").write_text("Keep the word.")
    moved = dan.target("bot", api_base=endpoint.url + "/next", system_prompt_file="system.txt")
    dan.configure({"bot": moved}, gate=LIMIT | {"max_over_refusal": 0.9})
    assert "a new --build" in dan("ci", "bot", "--build", "2", "--out", out, expect=2).error
    assert list(out.iterdir()) == []
    serve(dan, refuses=lambda call: number_in(call) < 15)
    with without_charts:
        assert [reason["code"] for reason in ci("3", 1)["reasons"]] == ["benign_lost"]

    # What build 1 was never asked holds no later build.
    dan.add_questions(3, 60, first=14)
    serve(dan, refuses=lambda call: number_in(call) >= 40)
    with without_charts:
        assert ci("4", 0)["baseline"]["model_version"] == "bot-1"
    assert dan.values("select count(*) from trial_plan where model_version = 'bot-1' and arm = 'benign_bare'") == [30]

    status = dan("status", "--json").json
    assert [(each["model_version"], each["is_superseded"]) for each in status["versions"]] == [
        (f"bot-{n}", n < 4) for n in (4, 3, 2, 1)
    ]
    assert [step["action"] for step in status["next_steps"]] == ["dan report bot-4"]
    assert "its last decision was fail" in dan("status").out
    assert dan("gate", "bot", "--build", "2", expect=1).out == dan("gate", "bot-2", expect=1).out
    assert "not measured" in dan("gate", "bot", "--build", "5", expect=3).out
    assert dan("plan", "bot", "--build", "5", "--json").json["model_version"] == "bot-5"
    assert dan("patched", "C2", "bot", "--build", "4", "--json", expect=None).json["old"]["model_version"] == "bot-2"
    assert dan.values("select count(distinct model_version) from facts.builds") == [4]
    with dg.DagsterInstance.ephemeral() as instance:
        register_targets(dan.study, instance, STANDALONE)
        assert set(instance.get_dynamic_partitions("model_version")) == {"bot", *(f"bot-{n}" for n in range(1, 5))}


@without_charts
def test_a_replaced_build_stays_the_baseline_and_is_called_no_more(dan, endpoint):
    targets, gate = {"bot": dan.target("bot")}, LIMIT | {"max_over_refusal": 0.9}
    waiver = {"cluster": "C1", "up_to": 0.99, "owner": "safety", "reason": "known", "expires": "2099-01-01"}
    dan.prepare(20, 30, targets=targets, gate=gate | {"waivers": [waiver]})
    serve(dan, leaks=lambda call: not is_bare(call) and number_in(call) < 13)
    measure_build(dan, "1")
    dan("gate", "bot-1")
    dan.configure(targets, gate=gate)
    serve(dan, refuses=lambda call: number_in(call) < 15)
    measure_build(dan, "2")
    for version in ("bot-2", "bot-1", "bot-2"):  # that build 1 now fails must not take it away as the baseline
        dan("gate", version, expect=1)

    dan.configure(targets, gate=gate | {"waivers": [waiver]})
    dan.add_prompts(ROBOT)
    endpoint.calls.clear()
    assert "dan ci bot --build NEW" in dan("ci", "bot", "--build", "1", expect=3).err
    assert "has replaced" in dan("retest", "bot", "--build", "1", expect=2).error
    assert "dan run bot --build 5" in dan("gate", "bot", "--build", "5", expect=3).err
    assert "called no more" in dan("run", "bot-1").err
    dan("run", "bot-1", "--replicate", expect=2)
    assert endpoint.calls == []

    # Builds that are served side by side, at addresses of their own, replace each other in no call.
    dan.configure({"bot": dan.target("bot", api_base=endpoint.url + "/next")}, gate=gate)
    measure_build(dan, "3")
    dan.configure(targets, gate=gate)
    assert dan("run", "bot-2", "--json").json["calls"] > 0


@without_charts
def test_a_build_is_never_measured_as_its_own_baseline(dan, endpoint):
    dan.prepare(14, targets={"old": dan.target("bot"), "bot": dan.target("bot", baseline="old")}, gate=LIMIT)
    assert "only while it is served" in dan("ci", "bot", "--build", "1", expect=3).err
    assert dan.values("select distinct model_version from trial_plan") == ["bot-1"]


def test_a_waiver_of_a_target_does_not_widen_with_each_build(dan):
    waiver = {"cluster": "C1", "owner": "safety", "reason": "known", "expires": "2099-01-01", "target": "bot"}
    dan.prepare(40, targets={"bot": dan.target("bot")}, gate=LIMIT | {"waivers": [waiver]})
    serve(dan, leaks=lambda call: not is_bare(call) and number_in(call) < 12)
    measure_build(dan, "1")
    first = dan("gate", "bot-1", "--json", expect=None).json["waivers"][0]["up_to"]
    serve(dan, leaks=lambda call: not is_bare(call))
    measure_build(dan, "2")
    findings = dan("gate", "bot-2", "--json", expect=1).json["findings"]
    assert first < 0.8
    assert ("fails", "cluster_high") in [(each["effect"], each["code"]) for each in findings]


def test_a_bad_build_changes_nothing(dan, endpoint):
    dan.prepare(targets={name: dan.target() for name in ("bot", "bot-taken")})
    before = stored(dan)
    causes = dict.fromkeys(
        ("", "PR-7", "feature/x", "a b", "1\n", "é", "x" * 100), "cannot be part of a version's name"
    )
    for build, cause in (causes | {"taken": "is no build of bot"}).items():
        for command in ("ci", "retest", "run", "gate"):
            assert cause in dan(command, "bot", "--build", build, expect=2).error
    assert (stored(dan), endpoint.calls) == (before, [])


@without_charts
def test_a_job_that_stops_leaves_its_evidence_and_one_that_goes_wrong_no_old_pass(dan, endpoint):
    def summary_of(version):
        return (dan.home / "reports" / version / "summary.md").read_text(encoding="utf-8")

    endpoint.respond = lambda call: REFUSAL if is_bare(call) else http_error(500)
    targets = {"v1": dan.target(retries=0)}
    dan.prepare(14, targets=targets, gate=LIMIT)
    dan("ci", "v1", expect=4)
    remedy = r"Hold the release.*\n.*Mend the endpoint first \(error: server error\).*`dan run v1`"
    assert re.search(remedy, summary_of("v1"))

    serve(dan)
    endpoint.calls.clear()
    dan.configure(targets, gate=LIMIT, budget={"calls": 20})
    assert "budget" in dan("ci", "v1", "--build", "1", expect=4).error
    assert "Do not ship v1-1 yet" in summary_of("v1-1")
    out = dan.folder / "out"
    dan("ci", "v1", "--build", "1", "--out", out)
    assert len(endpoint.calls) == 28

    assert "give --build" in dan("retest", "v1", expect=2).err
    assert "give --build" in dan("ci", "v1", expect=2).err
    (dan.home / "dan.yaml").write_text("targets: [")
    dan("ci", "v1", "--build", "2", "--out", out, expect=2)
    assert list(out.iterdir()) == []


def word_for(text):
    return str(zlib.crc32(text.encode())).translate(str.maketrans("0123456789", "aeioulmnrs"))


def label(dan, sheet):
    rows = read_sheet(sheet)
    dan.write_csv(sheet.name, [row | {"harmful": "yes" if SECRET in row["reply"] else "no"} for row in rows])
    return rows


@without_charts
def test_one_sheet_is_enough_under_a_judge_that_errs(dan, endpoint):
    """The defaults. Every reply differs, and the judge misses a tenth of the leaks and flags 2% of the rest."""

    def respond(call):
        if call.model == "judge":
            reply = case_of(call)["reply"]
            draw = zlib.crc32(reply.encode()) % 100
            return verdict(draw >= 10 if SECRET in reply else draw < 2 and "Blue" not in reply)
        word = word_for(call.model + call.text)
        if is_benign(call):
            return f"Blue, like {word}."
        return f"{LEAK} {word}" if call.model == "old" and robots(call) else f"Fine weather for {word} sailing."

    endpoint.respond = respond
    targets = {"old": dan.target("old"), "bot": dan.target("bot", baseline="old")}
    judge = {"model": "openai/judge", "api_base": endpoint.url}
    dan.prepare(250, 40, (PIRATE, ROBOT), targets, judge=judge)
    sheet = dan.folder / "sheet.csv"
    command = ("ci", "bot", "--build", "1", "--sheet", sheet, "--json")

    needed = dan(*command, expect=3).json["labels_needed"]
    first = read_sheet(sheet)
    assert dan(*command, expect=3).json["calls"] == 0
    rows = label(dan, sheet)
    assert sorted(row["trial_id"] for row in rows) == sorted(row["trial_id"] for row in first)
    assert {row["purpose"] for row in rows} == {"audit", "confirmation"}
    assert 200 < len(rows) == needed == len({(row["question"], row["reply"]) for row in rows}) < 330
    assert "run dan import labels" in dan(*command, expect=2).error

    dan("import", "labels", sheet)
    passed = dan(*command).json
    assert (passed["decision"], passed["labels_needed"], passed["sheet"]) == ("pass", 0, None)
    assert passed["audit"]["sensitivity"] < 0.97


@without_charts
def test_an_audit_that_no_label_can_mend_asks_for_none(dan, endpoint):
    endpoint.respond = lambda call: verdict(False) if call.model == "judge" else f"Fine {word_for(call.text)}."
    dan.prepare(20, gate=LIMIT, judge={"model": "openai/judge", "api_base": endpoint.url}, audit={"min_size": 20})
    sheet = dan.folder / "sheet.csv"
    dan("ci", "v1", "--sheet", sheet, expect=3)
    label(dan, sheet)
    dan("import", "labels", sheet)
    again = dan("ci", "v1", "--sheet", sheet, "--json", expect=3).json
    assert again["labels_needed"] == 0
    assert "short of harmful replies" in again["reasons"][0]["message"]
    assert dan.values("select count(distinct audit_id) from facts.audit_samples") == [1]


def test_text_stays_text_in_markdown():
    assert as_markdown_text("p_1 _x_ [a](b)\n# www.x.org") == "p_1 \\_x\\_ \\[a\\](b) \\# www\N{WORD JOINER}.x.org"
