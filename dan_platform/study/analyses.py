"""The ready-made questions in sql/analyses. A file's first line is its question, and the next ones explain its rows.

`{{ latest }}` in a file stands for shared/latest.sql.
"""

import difflib
from dataclasses import dataclass
from itertools import takewhile
from textwrap import indent
from typing import TYPE_CHECKING

from dan_platform.domain.errors import InputError
from dan_platform.domain.files import shipped
from dan_platform.domain.reporting import listed

if TYPE_CHECKING:
    import polars as pl

    from dan_platform.warehouse import Snapshot


@dataclass(frozen=True)
class Analysis:
    name: str
    question: str
    notes: str
    sql: str

    def run(self, snapshot: "Snapshot", target: str | None = None) -> "pl.DataFrame":
        if target is None:
            return snapshot.query(self.sql)
        require_measured(snapshot, target)
        return snapshot.query(self.sql).filter(model_version=target)


def require_measured(snapshot: "Snapshot", target: str) -> None:
    """Refuses a version that was never measured. A misspelt one gives no rows, which could be taken for good news."""
    measured = snapshot.query("select distinct model_version from trial_plan order by all")["model_version"].to_list()
    if target not in measured:
        raise InputError(
            f"{target!r} is not measured", f"choose one of {listed(measured, 10)}" if measured else "run it"
        )


def all_analyses() -> dict[str, Analysis]:
    found, folder = {}, shipped("sql") / "analyses"
    latest = indent((folder / "shared" / "latest.sql").read_text(encoding="utf-8"), "    ")
    for file in sorted(folder.glob("*.sql")):
        sql = file.read_text(encoding="utf-8").replace("    {{ latest }}\n", latest)
        question, *notes = (line[3:] for line in takewhile(lambda line: line.startswith("-- "), sql.splitlines()))
        found[file.stem] = Analysis(file.stem, question, " ".join(notes), sql)
    return found


def analysis_named(name: str) -> Analysis:
    if analysis := all_analyses().get(name.lower().replace("-", "_")):
        return analysis
    nearest = difflib.get_close_matches(name.lower(), list(all_analyses()), 1)
    remedy = f"did you mean {nearest[0]}?" if nearest else f"choose one of {', '.join(all_analyses())}"
    raise InputError(f"there is no analysis {name[:40]!r}", remedy)
