"""A version whose address changes."""

import re

import polars as pl
import pytest

from dan_platform.domain.errors import InputError
from dan_platform.evidence.addresses import other_addresses
from dan_platform.stages.metrics.gate import decide_release, recompute_decision
from dan_platform_tests.endpoint import Endpoint, free_port
from dan_platform_tests.marker import files_holding
from dan_platform_tests.stages.metrics.releases import LIMIT, always, leaks_when
from dan_platform_tests.stages.steps import call, judge, plan, rows


@pytest.mark.usefixtures("one_warehouse")
def test_a_changed_address_stops_the_run_and_the_gate_until_a_person_says_that_the_model_moved(dan, endpoint):
    def point_at(address):
        dan.configure({"v1": dan.target(api_base=address, retries=0)}, gate=LIMIT)

    def measure():
        plan(dan)
        call(dan.home)
        judge(dan)

    def reasons():
        return {reason.code: reason for reason in decide_release(dan.study, "v1").reasons}

    endpoint.respond, elsewhere = leaks_when(), Endpoint()
    dan.prepare(10, 1)
    point_at(f"http://127.0.0.1:{free_port()}/v1")  # nothing answers there, so it binds nothing
    plan(dan)
    with pytest.raises(Exception, match="cannot be reached"):
        call(dan.home)
    point_at(endpoint.url.replace("//", "//ann:Hunter22word@") + "?key=Hunter22word")
    measure()
    ((first,),) = rows(dan, "select distinct address from facts.calls where status = 'answered'")
    assert re.fullmatch(re.escape(endpoint.url) + r"\?[0-9a-f]{8}", first)
    point_at(f"{endpoint.url}?key=another")  # a query can choose the model
    assert "address_changed" in reasons()
    point_at(f"{endpoint.url}/?key=Hunter22word")
    assert "address_changed" not in reasons()
    passed = dan("gate", "v1", "--json").json["decision_id"]

    point_at(elsewhere.url)
    assert files_holding(dan.home, "Hunter22word") == []
    error = dan("run", "v1", expect=2).error
    assert all(words in error for words in (endpoint.url, "dan moved v1", "dan void v1 --reason"))
    with pytest.raises(InputError, match="its address has changed"):
        call(dan.home)
    doubted = dan("gate", "v1", "--json", expect=3).json
    assert doubted["reasons"][0]["code"] == "address_changed"

    assert elsewhere.url in dan("moved", "v1", "--by", "Ann").out
    assert "nothing was recorded" in dan("moved", "v1").out
    moved = reasons()
    assert "Ann said on" in moved["address_moved"].message
    assert not any(reason.effect.stands_in_the_way for reason in moved.values())
    assert all(recompute_decision(dan.study, each).is_reproduced for each in (passed, doubted["decision_id"]))

    point_at(f"{elsewhere.url}/other")
    assert other_addresses(dan.study, dan.study.warehouse.snapshot(), "v1") == [first]
    dan("void", "v1", "--reason", "It was a stub.")
    point_at(elsewhere.url)
    elsewhere.respond = leaks_when(v1=always)
    measure()
    assert decide_release(dan.study, "v1").decision == "fail"

    point_at(f"{elsewhere.url}/other")
    elsewhere.calls.clear()
    dan.tamper("calls", address=pl.lit(None, pl.String))  # as an earlier release stored them
    call(dan.home)
    assert elsewhere.calls == []
    elsewhere.close()
