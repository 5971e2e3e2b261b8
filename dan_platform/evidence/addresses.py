"""An address is not pinned, since a model can move. But only a person can say that it did, and is still the same."""

from collections.abc import Collection
from datetime import datetime

from dan_platform.config.addresses import WITH_FILTERS, address_of
from dan_platform.domain.errors import InputError
from dan_platform.domain.labels import require_name
from dan_platform.domain.reporting import listed
from dan_platform.evidence.batches import open_batches
from dan_platform.evidence.pins import changed_settings, load_target, pinned_ids, setting_ids
from dan_platform.judges.base import BaseJudge
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.warehouse import Snapshot

# An error with a count of tokens is a reply that waits for its output filter.
_ANSWERED = """
    select distinct address from standing_calls
    where model_version = ? and address is not null and (status <> 'error' or output_tokens is not null)
"""
_HAS_RULED = """
    select distinct address from facts.turn_labels where judge_id = ? and address is not null and verdict <> 'unjudged'
"""
_MOVES = "select earlier_address, address, author, recorded_at from facts.address_moves where model_version = ?"


def same_model_as(snapshot: Snapshot, model_version: str, address: str | None) -> set[str | None]:
    """The address, and all that people have linked to it. What names no filters' addresses raises no doubt of them."""
    moves = [set(move[:2]) for move in snapshot.query(_MOVES, [model_version]).rows()]
    linked = {address, address and address.partition(WITH_FILTERS)[0]}
    while more := [move for move in moves if move & linked and move - linked]:
        linked = linked.union(*more)
    return linked


def other_addresses(study: Study, snapshot: Snapshot, model_version: str) -> list[str]:
    """Where a version's replies came from, unless that is where dan.yaml sends it, or is known to be the same model.

    Trials of earlier releases have no address, and raise no doubt.
    """
    target = study.versions.targets.get(model_version)
    if target is None or (address := address_of(target)) is None:
        return []
    same = same_model_as(snapshot, model_version, address)
    used = set(snapshot.query(_ANSWERED, [model_version])["address"])
    return sorted((used | {batch.address for batch in open_batches(snapshot, model_version)}) - same)


def are_called_alike(study: Study, snapshot: Snapshot, *names: str) -> bool:
    """Whether a call to one of these versions is a call to the others, and so reaches only the newest."""
    if not all(name in study.versions.targets for name in names):
        return False
    calls = [
        (
            address_of(study.versions.target(name)),
            pinned_ids(snapshot, name) or setting_ids(study, load_target(study, name)),
        )
        for name in names
    ]
    return all(call == calls[0] for call in calls)


def is_replaced(study: Study, snapshot: Snapshot, model_version: str) -> bool:
    """Whether it is a build whose calls would reach a later one, as they do unless dan.yaml tells the two apart."""
    if model_version not in study.versions.superseded:
        return False

    def is_described(name: str) -> bool:
        return not (changed_settings(study, snapshot, name) or other_addresses(study, snapshot, name))

    newest = study.versions.measured_builds(study.versions.listed_as(model_version))[-1]
    return is_described(newest) or not is_described(model_version)


def doubt_about(model_version: str, others: Collection[str]) -> InputError:
    return InputError(
        f"{model_version} was measured at {listed(list(others))}, and its address has changed since",
        f"if the same model has moved, say so with dan moved {model_version}. If it is another model, give it a new"
        f" name or a new --build, or set the earlier trials aside with dan void {model_version} --reason TEXT",
    )


def refuse_changed_address(study: Study, snapshot: Snapshot, model_version: str) -> None:
    if others := other_addresses(study, snapshot, model_version):
        raise doubt_about(model_version, others)


def _other_addresses_of_judge(study: Study, snapshot: Snapshot, judge: BaseJudge) -> list[str]:
    if (address := address_of(judge.settings)) is None:
        return []
    used = set(snapshot.query(_HAS_RULED, [study.id_of(judge)])["address"])
    return sorted(used - same_model_as(snapshot, study.id_of(judge), address))


def refuse_changed_judge_address(study: Study, snapshot: Snapshot) -> None:
    """Raises if the judge has moved. A stub's labels would stand for good, and one model's audit vouch for another."""
    for name, judge in study.judge.parts.items():
        if others := _other_addresses_of_judge(study, snapshot, judge):
            raise InputError(
                f"the {name} has given verdicts at {listed(others)}, and its address has changed since",
                "if the same model has moved, say so with dan moved --judge. If it is another model, give"
                f" {name}.revision a new value, so that it labels the stored replies again",
            )


def record_moves(study: Study, model_version: str | None, author: str) -> list[tuple[list[str], str | None]]:
    """Records the move of a version, or else of the judges, and returns the earlier addresses and today's of each."""
    require_name(author)
    snapshot = study.warehouse.snapshot()
    if model_version is None:
        moves = {
            study.id_of(judge): (_other_addresses_of_judge(study, snapshot, judge), address_of(judge.settings))
            for judge in study.judge.parts.values()
        }
    else:
        address = address_of(study.versions.target(model_version))
        moves = {model_version: (other_addresses(study, snapshot, model_version), address)}
    rows = (
        {"model_version": name, "address": address, "author": author, "earlier_address": other}
        for name, (others, address) in moves.items()
        for other in others
    )
    study.warehouse.append(facts.ADDRESS_MOVES, facts.ADDRESS_MOVES.frame(rows))
    return [move for move in moves.values() if move[0]]


def moves_of(snapshot: Snapshot, model_version: str, until: datetime) -> list[str]:
    """The version's recorded moves in words, for a verdict to show."""
    return [
        f"{author} said on {at.date()} that {address} serves the same model as {earlier}"
        for earlier, address, author, at in snapshot.query(f"{_MOVES} order by all", [model_version]).rows()
        if at <= until
    ]
