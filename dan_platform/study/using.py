"""The span of a command or a run: no store moves during it, and the receipts and the catalog follow what it stored."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from dan_platform.study.folder import Study
from dan_platform.tables.locks import stores_held


@contextmanager
def using(study: Study, warn: Callable[[str], None]) -> Iterator[Study]:
    with stores_held(study.home):
        try:
            yield study
        finally:
            with suppress(KeyboardInterrupt):  # the user will not wait, and the rows are stored
                if study.written:
                    _take_receipts(study)
                if study.written or study.catalog.was_moved():
                    study.catalog.publish_or(warn)


def _take_receipts(study: Study) -> None:
    """Takes the receipts if it can. Without the key, or after a failure, the next verification takes them."""
    from polars.exceptions import PanicException

    from dan_platform.study.receipts import take_receipts
    from dan_platform.vault.store import Vault

    with suppress(Exception, PanicException):
        take_receipts(study, Vault(study.home))
