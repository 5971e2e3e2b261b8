"""One process at a time changes the corpus."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from dan_platform.domain.reporting import Reporter
from dan_platform.study.folder import Study

_locked_home: ContextVar[Path | None] = ContextVar("locked_home", default=None)


@contextmanager
def corpus_lock(study: Study, reporter: Reporter | None = None) -> Iterator[None]:
    """Holds the corpus. It may be taken again inside itself, so that an export can hold it over several steps."""
    if _locked_home.get() == study.home:
        yield
        return
    with study.lock("corpus", reporter):
        token = _locked_home.set(study.home)
        try:
            yield
        finally:
            _locked_home.reset(token)
