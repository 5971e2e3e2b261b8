"""A version's truncation setting changes how stored replies count, and no reply. So it can be changed at any time."""

from collections.abc import Collection, Iterable

from dan_platform.domain.enums import Truncation
from dan_platform.study.folder import Study
from dan_platform.tables import facts, views
from dan_platform.warehouse import Snapshot
from dan_platform.warehouse.relations import literal


def final_versions(study: Study, snapshot: Snapshot) -> list[str]:
    """The versions whose truncated replies are final. One that has left dan.yaml keeps its last choice."""
    chosen = _stored(snapshot) | {name: target.truncation for name, target in study.versions.targets.items()}
    return sorted(name for name, truncation in chosen.items() if truncation == Truncation.FINAL)


def record_truncation(study: Study) -> None:
    """Lets the views, which cannot see dan.yaml, follow it."""
    stored = _stored(study.warehouse.snapshot())
    changes = (
        {"model_version": name, "truncation": target.truncation}
        for name, target in study.versions.targets.items()
        if stored.get(name, target.truncation) != target.truncation
    )
    study.warehouse.append(facts.TRUNCATION_CHOICES, facts.TRUNCATION_CHOICES.frame(changes))


def with_truncation(snapshot: Snapshot, versions: Iterable[str], final: Collection[str]) -> Snapshot:
    """The tables as they read when, of `versions`, just those in `final` have their truncated replies count."""
    stored = _stored(snapshot)
    if all((stored.get(name) == Truncation.FINAL) == (name in final) for name in versions):
        return snapshot
    names = ", ".join(map(literal, final))
    return snapshot.with_view(
        views.REPLY_RULES,
        f"select distinct model_version, if(model_version in [{names}], 'final', 'missing') as truncation"
        " from facts.target_pins",
    )


def _stored(snapshot: Snapshot) -> dict[str, str]:
    return dict(snapshot.view(views.REPLY_RULES).rows())
