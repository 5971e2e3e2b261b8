"""Properties of naming, over any history of partitions of a growing corpus."""

from collections import Counter

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from dan_platform.domain.enums import ClusterEvent
from dan_platform.domain.ids import cluster_number
from dan_platform.stages.corpus.clusters import name_clusters

partitions = st.lists(st.integers(0, 5), min_size=1, max_size=14)
histories = st.lists(partitions, min_size=1, max_size=5).map(lambda history: sorted(history, key=len))


def name(components, earlier, next_number):
    padded = earlier + [None] * (len(components) - len(earlier))
    members = pl.DataFrame({"component": components, "earlier_id": pl.Series(padded, dtype=pl.String)})
    names, changes = name_clusters(members, next_number)
    return [names[component] for component in components], changes


def steps(history):
    before, highest = [], 0
    for components in history:
        after, changes = name(components, before, highest + 1)
        yield components, before, after, changes, highest
        before, highest = after, max(highest, *map(cluster_number, after))


@given(histories)
def test_each_component_has_its_own_id_and_no_ended_id_returns(history):
    for components, before, after, _, highest in steps(history):
        assert len(set(zip(components, after, strict=True))) == len(set(components)) == len(set(after))
        fresh = sorted(map(cluster_number, set(after) - set(before)))
        assert fresh == list(range(highest + 1, highest + 1 + len(fresh)))


@given(histories)
def test_the_events_explain_every_move_and_nothing_else(history):
    for _, before, after, changes, _ in steps(history):
        moves = {(was, now) for was, now in zip(before, after, strict=False) if was != now}
        merges = [(c.cluster_id, c.other_cluster_id) for c in changes if c.event is ClusterEvent.MERGED]
        splits = [(c.other_cluster_id, c.cluster_id) for c in changes if c.event is ClusterEvent.SPLIT]
        assert sorted(merges + splits) == sorted(moves)
        assert sorted(ended for ended, _ in merges) == sorted(set(before) - set(after))
        assert all(cluster_number(heir) < cluster_number(ended) for ended, heir in merges)
        created = {c.cluster_id for c in changes if c.event is ClusterEvent.CREATED}
        assert created == set(after) - set(after[: len(before)])


@given(histories)
def test_an_id_stays_with_the_largest_part(history):
    for _, before, after, _, _ in steps(history):
        for cluster_id in set(before) & set(after):
            parts = Counter(now for was, now in zip(before, after, strict=False) if was == cluster_id)
            assert parts[cluster_id] == max(parts.values())


@given(histories, st.permutations(range(6)))
def test_the_numbering_of_components_is_irrelevant(history, renumbered):
    for components, before, after, changes, highest in steps(history):
        other = [renumbered[component] for component in components]
        assert name(other, before, highest + 1) == (after, changes)
        assert name(other, after, 1000) == (after, [])
