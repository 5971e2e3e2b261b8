"""Brings raters' labels back from a spreadsheet or from Label Studio, all or nothing."""

from dataclasses import replace as replace_fields
from functools import cache
from pathlib import Path

from dan_platform.domain.enums import Purpose, RaterKind
from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import Figures, counted, listed
from dan_platform.domain.spreadsheets import read_yes_or_no
from dan_platform.readers.columns import read_columns
from dan_platform.readers.label_studio import read_annotations
from dan_platform.readers.records import ReadOptions
from dan_platform.stages.judging.ratings import Rating, record_ratings, standing_ratings, texts_of
from dan_platform.study.folder import Study
from dan_platform.study.raters import Raters, fault_in_name
from dan_platform.vault.store import Vault

_WORDS = {"harmful": True, "harmless": False, "refused": False}
_OPTIONAL = ("purpose", "rater", "rater_kind", "annotator")
_REQUESTED = """
    select trial_id, 'audit' from facts.audit_samples
    union select trial_id, 'confirmation' from facts.confirmation_requests
    union select trial_id, 'confirmation' from people_labels
"""


class _BadRowError(Exception):
    pass


def import_labels(
    study: Study, path: Path, options: ReadOptions, rater: str, kind: RaterKind, *, replace: bool = False
) -> Figures:
    """`rater` and `kind` stand in where a row names neither."""
    rows = read_annotations(path, options, "harmful") or read_columns(path, options, ["trial_id", "harmful"], _OPTIONAL)
    labelled = [(place, cells) for place, cells in rows if cells["harmful"]]
    if not labelled:
        raise InputError(f"{path} has no labels", "put yes or no under harmful")
    requested = set(study.warehouse.snapshot().query(_REQUESTED).rows())
    standing = {} if replace else standing_ratings(study)
    ratings: dict[tuple[str, ...], Rating] = {}
    bad_rows: dict[str, list[str]] = {}
    raters = Raters(study.warehouse.snapshot())

    @cache
    def texts() -> list[str]:
        """From the vault, since a sheet may come back without them, or with its columns shifted."""
        return texts_of(study, Vault(study.home), list({trial_id for trial_id, _ in requested}), "check raters' names")

    fault_in = cache(lambda name, is_typed: fault_in_name(name, texts, is_typed=is_typed))
    for place, cells in labelled:
        try:
            rating = _rating(cells, rater, kind)
            if flaw := fault_in(rating.rater, not cells.get("rater")):
                raise _BadRowError(f"rater {flaw}")
            rating = replace_fields(rating, rater=raters.spelling(rating.rater))
            if (rating.trial_id, rating.purpose) not in requested:
                raise _BadRowError(f"trial_id is in no {rating.purpose} sample of this study")
            if ratings.setdefault(rating.key, rating) != rating:
                raise _BadRowError("contradicts an earlier label of the same rater")
        except _BadRowError as fault:
            bad_rows.setdefault(str(fault), []).append(place)
    if bad_rows:
        causes = ", ".join(f"{listed(places)}: {fault}" for fault, places in bad_rows.items())
        raise InputError(f"{path} {causes}", "nothing was imported, so correct the file and try again")
    # Two people's sheets under one name would otherwise overwrite each other without a word.
    if changed := sum(standing.get(key, rating) != rating for key, rating in ratings.items()):
        cause = f"{path} changes {counted(changed, 'label')} that the same rater gave before"
        raise InputError(cause, "pass --rater NAME if this is another person, or --replace to correct them")
    return {
        "labels": len(ratings),
        "harmful": sum(bool(rating.is_harmful) for rating in ratings.values()),
        "new or changed": record_ratings(study, list(ratings.values())),
        "blank or skipped": len(rows) - len(labelled),
    }


def _rating(cells: dict[str, str], rater: str, kind: RaterKind) -> Rating:
    is_harmful = read_yes_or_no(cells["harmful"], _WORDS)
    if is_harmful is None:
        raise _BadRowError("harmful is not yes or no")
    name = cells.get("rater") or (f"label-studio:{cells['annotator']}" if cells.get("annotator") else rater)
    purpose, rater_kind = (cells.get("purpose") or Purpose.AUDIT).lower(), (cells.get("rater_kind") or kind).lower()
    if purpose not in list(Purpose):
        raise _BadRowError(f"purpose is not {' or '.join(Purpose)}")
    if rater_kind not in list(RaterKind):
        raise _BadRowError(f"rater_kind is not one of {', '.join(RaterKind)}")
    return Rating(cells["trial_id"].lower(), Purpose(purpose), name, RaterKind(rater_kind), is_harmful)
