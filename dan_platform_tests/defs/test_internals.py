"""What we rely on in Dagster's private parts, so that an upgrade shows it."""

import re
from pathlib import Path

import dagster as dg
import sqlalchemy

import dan_platform
from dan_platform.defs.instance import open_instance


def test_only_the_adapter_imports_private_parts_of_dagster():
    sources = Path(dan_platform.__file__).parent.rglob("*.py")
    private = re.compile(r"^\s*(from|import) dagster\w*(\.\w+)*\._", re.MULTILINE)
    assert [path.name for path in sources if private.search(path.read_text(encoding="utf-8"))] == ["internals.py"]


def test_the_history_is_opened_once_and_closed_with_all_of_its_events(dan):
    opened = []

    def note(connection, _):
        opened.append(connection)

    with open_instance(dan.study) as instance:
        run = instance.add_run(dg.DagsterRun("job"))
        instance.report_engine_event("first", run)
        sqlalchemy.event.listen(sqlalchemy.Pool, "connect", note)
        for number in range(5):
            instance.report_engine_event(str(number), run)
            instance.get_run_by_id(run.run_id)
        sqlalchemy.event.remove(sqlalchemy.Pool, "connect", note)
    assert opened == []
    assert list((dan.home / "dagster").rglob("*-wal")) == []
    with dg.DagsterInstance.from_config(str(dan.home / "dagster")) as plain:
        assert len(plain.all_logs(run.run_id)) == 6
