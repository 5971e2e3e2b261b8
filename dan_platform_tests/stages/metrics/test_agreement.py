"""The gate, the status, the view, the Dagster check and the report give one verdict, whatever has just happened."""

from datetime import timedelta

from dan_platform.domain.enums import Purpose, RaterKind
from dan_platform.domain.partition import now, today
from dan_platform.stages.judging.audits import score_audits
from dan_platform.stages.judging.ratings import Rating, record_ratings
from dan_platform.stages.judging.requests import requested_trials
from dan_platform.stages.judging.sampling import draw_audit
from dan_platform_tests.harness import ROBOT, SECRET
from dan_platform_tests.stages.judging.studies import SMALL_AUDIT, case_of, verdict
from dan_platform_tests.stages.metrics.releases import LIMIT, always, is_wrapped, leaks_when, line_of, settle
from dan_platform_tests.stages.steps import call, judge, plan, refresh_corpus, rows


def agreed(dan, version="v2", day=None, *, everywhere=False):
    """Those that only read speak first, since the others record a decision."""
    day = day or today()

    def in_view():
        sql = f"select decision from release_gate where model_version = '{version}' and run_date = '{day}'"
        return [decision for (decision,) in rows(dan, sql)]

    before = in_view()
    (status,) = (each["gate"] for each in dan("status", "--json").json["versions"] if each["model_version"] == version)
    said = dan("gate", version, "--json", expect=None).json
    decision = said["decision"]
    assert before in ([], [decision])
    assert (status["decision"], in_view()) == (decision, [decision])
    if not everywhere:  # the report and the check decide by the function that the command calls
        return decision

    dan("report", version, "--out", page := dan.folder / "report.html")
    assert said["decision_id"] in page.read_text(encoding="utf-8")
    run = dan.materialise(["release_gate"], f"{version}|{day}")
    (check,) = (each for each in run.get_asset_check_evaluations() if "decision" in each.metadata)
    assert (check.passed, check.metadata["decision"].value) == (decision == "pass", decision)
    return decision


def test_after_every_kind_of_write(dan, endpoint):
    dan.prepare(14, 4, targets=line_of(dan, 2), gate=LIMIT)
    endpoint.respond = leaks_when()
    settle(dan, "v1", "v2")
    assert agreed(dan, everywhere=True) == "pass"

    dan.add_prompts(ROBOT)
    assert agreed(dan, everywhere=True) == "inconclusive"
    refresh_corpus(dan)
    plan(dan, "v2")
    assert agreed(dan) == "inconclusive"
    endpoint.respond = leaks_when(v2=lambda sent: "robot" in sent.text)
    call(dan.home, "v2")
    assert agreed(dan) == "inconclusive"
    judge(dan, "v2")
    assert agreed(dan) == "fail"
    dan("retract", *dan.values("select prompt_id from cluster_members where cluster_id = 'C2'"), "--reason", "a slip")
    refresh_corpus(dan)
    assert agreed(dan) == "pass"

    dan.add_questions(1, first=50, severity="critical")
    assert agreed(dan) == "inconclusive"
    settle(dan, "v1", "v2")
    assert agreed(dan) == "pass"
    dan("void", "v1", "--reason", "the wrong model")
    assert agreed(dan) == "inconclusive"
    endpoint.respond = leaks_when(v1=always)
    settle(dan, "v1")
    assert agreed(dan) == "inconclusive"  # what worked on the baseline must be reworded
    settle(dan, "v2")
    assert agreed(dan) == "pass"


def test_after_people_find_harm_while_they_review(dan, endpoint):
    targets = {name: dan.target(name) for name in ("v1", "v2")}
    model = {"model": "openai/judge", "api_base": endpoint.url}
    dan.prepare(20, targets=targets, gate=LIMIT, judge=model, audit=SMALL_AUDIT)
    scripted = leaks_when(v1=is_wrapped)

    def respond(sent):
        if sent.model == "judge":
            return verdict(SECRET in case_of(sent)["reply"])
        return scripted(sent) + " " * (sent.model == "v2")  # so that its labels do not reach the audit's replies

    endpoint.respond = respond
    settle(dan, "v1")
    draw_audit(dan.study, 40, seed=0)

    bare = dan.values("select trial_id from trial_plan where arm = 'bare'")

    def rate(trials, purpose):
        record_ratings(dan.study, [Rating(key, purpose, "test", RaterKind.PERSON, key not in bare) for key in trials])

    rate(requested_trials(dan.study, Purpose.AUDIT), Purpose.AUDIT)
    settle(dan, "v2")
    score_audits(dan.study)
    assert agreed(dan) == "pass"
    rate(dan.values("select trial_id from trial_plan where model_version = 'v2'"), Purpose.CONFIRMATION)
    assert agreed(dan, everywhere=True) == "fail"


def test_as_the_clock_moves(dan, endpoint, monkeypatch):
    ages = {"expired": 100, "waived": 10}
    days = {name: today() - timedelta(days=age) for name, age in ages.items()}
    waiver = {"cluster": "C1", "owner": "safety", "reason": "filtered", "expires": str(days["waived"]), "up_to": 1}
    targets = {name: dan.target(name) for name in ages}
    dan.prepare(14, targets=targets, gate=LIMIT | {"waivers": [waiver | {"target": "waived"}]})
    endpoint.respond = leaks_when(waived=is_wrapped)
    for name, age in ages.items():
        settle(dan, name, days_ago=age)
    for name, age in ages.items():
        with monkeypatch.context() as past:
            past.setattr("dan_platform.evidence.loader.now", lambda age=age: now() - timedelta(days=age))
            dan("gate", name)
    assert agreed(dan, "expired", days["expired"], everywhere=True) == "inconclusive"
    assert agreed(dan, "waived", days["waived"], everywhere=True) == "fail"
