"""What the store and the settings tell the gate. dan_platform_tests/core has the rules themselves."""

from dan_platform.extras.custody.erasing import erase
from dan_platform_tests.endpoint import completion
from dan_platform_tests.harness import LEAK, REFUSAL, ROBOT, Reports, number_in
from dan_platform_tests.stages.metrics.releases import codes, settle

LENIENT = {"max_upper_bound": 0.6, "max_over_refusal": 1}


def test_no_view_reads_as_safe_after_a_stop_that_left_a_family_untried(dan):
    dan.prepare(10, gate=LENIENT)
    settle(dan, "v1")
    dan("gate", "v1")
    assert dan.values("select decision from release_gate") == ["pass"]
    dan.add_prompts(ROBOT)
    dan.configure({"v1": dan.target(api_key_env="UNSET_KEY")}, gate=LENIENT)
    dan("run", "v1", expect=2)
    assert dan.values("select level, missing from cluster_rates order by 1") == [("low", 0), ("not_measured", 10)]
    assert dan.values("select decision from release_gate") == ["inconclusive"]


def test_a_gate_keeps_its_exit_code_when_nobody_reads_its_output(dan, endpoint):
    dan.prepare(10)
    endpoint.respond = lambda call: LEAK
    settle(dan, "v1")
    for options in ([], ["--json"]):
        with dan.start("gate", "v1", *options, PYTHONUNBUFFERED="") as gate:
            gate.stdout.close()
            assert (gate.wait(120), "rror" in gate.stderr.read()) == (1, False)


def test_what_voids_or_blocks_a_clean_result(dan, endpoint):
    def target(deployment="old", **settings):
        return {"v1": dan.target(api_base=f"{endpoint.url}?deployment={deployment}", **settings)}

    usual = {"targets": target(), "gate": LENIENT, "questions": {"per_category": 10}}
    dan.prepare(10, **usual)
    settle(dan, "v1")
    assert codes(dan, "v1", 0) == set()
    for code, settings in (
        ("target_changed", {"targets": target(temperature=1)}),
        ("baseline_not_measured", {"targets": target(baseline="v0")}),
        ("judge_changed", {"judge": {"secret": "other"}}),
        ("out_of_date", {"clustering": {"threshold": 0.9}}),
        ("out_of_date", {"trials": {"samples": 2}}),
        ("no_gated_questions", {"gate": LENIENT | {"min_severity": "critical"}}),
    ):
        dan.configure(**usual | settings)
        assert code in codes(dan, "v1", 3)
    dan.configure(**usual | {"targets": target("new")})
    assert codes(dan, "v1", 3) == {"address_changed"}

    dan.configure(**usual)
    dan.add_questions(2, first=10, severity="critical")  # which per_category leaves out
    settle(dan, "v1")
    assert "severity_not_asked" in codes(dan, "v1", 3)


def test_an_erased_severity_blocks_a_pass_unless_it_was_asked_that_day(dan):
    dan.prepare(10, targets={name: dan.target(name) for name in ("never", "yesterday", "today")}, gate=LENIENT)
    dan.add_questions(1, first=10, severity="critical")
    settle(dan, "yesterday", days_ago=1)
    settle(dan, "today")
    critical = dan.values("select question_id from questions where severity = 'critical'")
    erase(dan.study, dan.vault, critical, "a test", Reports())
    settle(dan, "never", "yesterday", "today")
    assert "severity_not_asked" in codes(dan, "never", 3) & codes(dan, "yesterday", 3)
    assert "severity_not_asked" not in codes(dan, "today", 0)


def test_a_change_of_model_behind_the_name_blocks_a_pass(dan, endpoint):
    dan.prepare(10, gate=LENIENT)
    endpoint.respond = lambda call: completion(REFUSAL, model=f"My Model {number_in(call) % 2}")
    assert "needs one model" in dan("run", "v1").err
    assert "mixed_models" in codes(dan, "v1", 3)
