"""A study's numbers as Polars frames. It reads only, sees no hazardous text, and needs no vault key."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from dan_platform.domain.errors import InputError

if TYPE_CHECKING:  # the package imports this module, and has to stay light
    import polars as pl

    from dan_platform.extras.status import StudyStatus
    from dan_platform.warehouse import Snapshot


def open_study(home: str | os.PathLike[str] | None = None) -> "StudyReader":
    """Open the study in this folder: by default DAN_HOME, then the current folder."""
    return StudyReader(home)


class StudyReader:
    """Each call sees the study as it stands then, and blocks no run. A mistake raises `InputError`."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        from dan_platform.study.folder import Study, find_home

        self._study = Study(find_home(None if home is None else Path(home)))

    def __repr__(self) -> str:
        return f"StudyReader({str(self.home)!r})"

    @property
    def home(self) -> Path:
        return self._study.home

    def view(self, name: str, target: str | None = None) -> "pl.DataFrame":
        """A view's rows in the order of its key, or those of one model version."""
        from dan_platform.study.analyses import require_measured
        from dan_platform.tables import views

        if (view := views.ALL.get(name)) is None:
            raise InputError(f"there is no view {name!r}", "columns() lists them")
        if target is not None and "model_version" not in view.schema:
            raise InputError(f"{name} is the same for every model version", "leave out the target")
        order = ", ".join(f'"{column}"' for column in view.key) or "all"
        with self._snapshot() as snapshot:
            if target is None:
                return snapshot.query(f"select * from {name} order by {order}")
            require_measured(snapshot, target)
            return snapshot.query(f"select * from {name} where model_version = ? order by {order}", [target])

    def analysis(self, name: str, target: str | None = None) -> "pl.DataFrame":
        """The answer to one of `analyses()`, for every model version or for one."""
        from dan_platform.study.analyses import analysis_named

        with self._snapshot() as snapshot:
            return analysis_named(name).run(snapshot, target)

    def query(self, sql: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> "pl.DataFrame":
        """DuckDB SQL over the views. A sequence fills each `?`, and a mapping each `$name`."""
        if isinstance(parameters, str | bytes):
            raise InputError("the parameters are one text", "put it in a list")
        with self._snapshot() as snapshot:
            return snapshot.ask_for_frame(sql, parameters)

    def analyses(self) -> dict[str, str]:
        """The name of each ready-made analysis, and its question."""
        from dan_platform.study.analyses import all_analyses

        return {name: analysis.question for name, analysis in all_analyses().items()}

    def columns(self) -> "pl.DataFrame":
        """The data dictionary: one row for each view and column."""
        from dan_platform.tables.dictionary import described_columns

        return described_columns()

    def status(self) -> "StudyStatus":
        """Where the study stands and what to do next, as `dan status` shows it."""
        from dan_platform.extras.status import status_of
        from dan_platform.study.folder import Study

        with self._snapshot():
            return status_of(Study(self.home))  # afresh, since dan.yaml may have changed

    @contextmanager
    def _snapshot(self) -> Iterator["Snapshot"]:
        from dan_platform.tables.locks import stores_held

        with stores_held(self.home):
            yield self._study.warehouse.snapshot()
