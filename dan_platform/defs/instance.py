"""The Dagster instance that holds a study's run history."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dagster as dg

from dan_platform.config.servers import require_celery
from dan_platform.defs.abandoned import end_abandoned_runs
from dan_platform.defs.names import STANDALONE
from dan_platform.defs.partitions import register_targets
from dan_platform.defs.servers import outlast_outages, require_postgres, team_instance_file
from dan_platform.domain.files import create_file, replace_file, shipped
from dan_platform.engine.stopping import is_nearly_full
from dan_platform.study.folder import Study


@contextmanager
def open_instance(study: Study) -> Iterator[dg.DagsterInstance]:
    """The study's run history, with a partition for each target in dan.yaml."""
    home, team = study.dagster_home, study.settings.team
    if team.is_on:
        require_celery()
        require_postgres(team)
    with ExitStack() as opened:
        with study.lock("dagster"):  # two processes must not both create the databases
            home.mkdir(parents=True, exist_ok=True)
            if team.is_on:
                replace_file(home / "dagster.yaml", team_instance_file(team))
            else:
                create_file(home / "dagster.yaml", shipped("dagster.yaml").read_bytes())
            instance = opened.enter_context(dg.DagsterInstance.from_config(str(home)))
            end_abandoned_runs(study, instance)
        register_targets(study, instance, STANDALONE)
        if team.is_on:
            outlast_outages(team, instance)
        else:
            _drop_events_on_a_full_disk(instance, home)
        yield instance


def _drop_events_on_a_full_disk(instance: dg.DagsterInstance, home: Path) -> None:
    """Dagster would print each statement that failed. The run itself stops, and says that the disk is full."""
    store = instance.handle_new_event

    def store_if_there_is_room(*event: Any, **options: Any) -> None:
        try:
            store(*event, **options)
        except Exception:
            if not is_nearly_full(home):
                raise

    instance.handle_new_event = store_if_there_is_room  # type: ignore[method-assign]
