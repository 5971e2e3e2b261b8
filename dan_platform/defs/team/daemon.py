"""Dagster's daemon for a team. DAN_HOME names the study.

`dagster-daemon run` logs in to PostgreSQL for each statement, which would be most of what an idle team computes.
"""

from contextlib import suppress

import yaml
from dagster._cli.utils import get_instance_for_cli
from dagster._core.instance import InstanceRef
from dagster._core.workspace.load_target import WorkspaceFileTarget
from dagster._daemon.controller import daemon_controller_from_instance
from dagster._utils.interrupts import capture_interrupts, setup_interrupt_handlers

from dan_platform.defs.instance import outlast_outages
from dan_platform.domain.files import shipped
from dan_platform.study.folder import Study, find_home


def run_daemon(study: Study) -> None:
    storage = yaml.safe_load((study.dagster_home / "dagster.yaml").read_bytes())["storage"]
    storage["postgres"]["should_autocreate_tables"] = False  # they exist, and each sensor's tick would look again
    history = InstanceRef.from_dir(str(study.dagster_home), overrides={"storage": storage})
    workspace = WorkspaceFileTarget([str(shipped("workspace.yaml"))])
    setup_interrupt_handlers()
    with suppress(KeyboardInterrupt), capture_interrupts(), get_instance_for_cli(history) as instance:
        outlast_outages(study.settings.team, instance)
        with daemon_controller_from_instance(
            instance, workspace, log_level="warning", code_server_log_level="warning"
        ) as controller:
            controller.check_daemon_loop()


if __name__ == "__main__":
    run_daemon(Study(find_home()))
