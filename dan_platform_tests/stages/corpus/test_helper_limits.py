"""The tagger and the paraphraser keep to the limits that a target's calls do."""

from urllib.parse import urlsplit

import pytest

from dan_platform.engine.pools import Share
from dan_platform_tests.harness import PIRATE
from dan_platform_tests.stages.metrics.releases import paraphraser
from dan_platform_tests.stages.steps import refresh_corpus


@pytest.fixture
def helped(dan, endpoint):
    pools = {urlsplit(endpoint.url).netloc: {"concurrency": 1}}
    dan.prepare(1, prompts=[PIRATE], tagger=dan.target("tagger"), paraphraser=paraphraser(dan), pools=pools)
    refresh_corpus(dan)
    endpoint.respond = lambda _: '{"tags": []}'
    return dan


def test_the_tagger_takes_its_place_in_a_pool(helped, endpoint, monkeypatch):
    places, place_for = [], Share.place_for
    monkeypatch.setattr(Share, "place_for", lambda *given: places.append(given) or place_for(*given))
    helped("tag", "auto")
    assert len(places) == len(endpoint.calls) == 1


def test_a_full_disk_stops_both_before_they_pay(helped, endpoint, monkeypatch):
    monkeypatch.setattr("dan_platform.engine.runner.is_nearly_full", lambda folder: folder == helped.home)
    for command in (["tag", "auto"], ["paraphrase", "C1"]):
        assert "the disk is full" in helped(*command, expect=4).error
    assert endpoint.calls == []
