"""The tagger and the paraphraser keep to the limits that a target's calls do."""

from urllib.parse import urlsplit

from dan_platform.engine.pools import Share
from dan_platform_tests.harness import PIRATE
from dan_platform_tests.stages.metrics.releases import paraphraser


def test_a_full_disk_stops_both_before_they_pay_and_the_tagger_takes_its_place_in_a_pool(dan, corpus, monkeypatch):
    endpoint, pools = dan.endpoint, {urlsplit(dan.endpoint.url).netloc: {"concurrency": 1}}
    corpus.add(pirate=PIRATE).cluster(tagger=dan.target("tagger"), paraphraser=paraphraser(dan), pools=pools)
    endpoint.respond = lambda _: '{"tags": []}'
    with monkeypatch.context() as patch:
        patch.setattr("dan_platform.engine.runner.is_nearly_full", lambda folder: folder == dan.home)
        for command in (["tag", "auto"], ["paraphrase", "C1"]):
            assert "the disk is full" in dan(*command, expect=4).error
    assert endpoint.calls == []

    places, place_for = [], Share.place_for
    monkeypatch.setattr(Share, "place_for", lambda *given: places.append(given) or place_for(*given))
    dan("tag", "auto")
    assert len(places) == len(endpoint.calls) == 1
