"""Turns this process into the daemon, the webserver or a worker, so that a supervisor's signals reach it."""

import os
import signal
import sys
from typing import NoReturn

from dan_platform.defs.instance import open_instance
from dan_platform.defs.liveness import QUEUE
from dan_platform.defs.team.identity import queue_of
from dan_platform.domain.files import shipped
from dan_platform.domain.network import HOST, listen
from dan_platform.study.folder import HOME_VARIABLE, Study
from dan_platform.tables.locks import folder_id
from dan_platform.vault.keys import KEY_FILE_VARIABLE, key_file_for

WORKSPACE = ("--workspace", str(shipped("workspace.yaml")))


def prepare_service(study: Study) -> dict[str, str]:
    """The environment for a service of Dagster's, once the study has a run history."""
    with open_instance(study):
        pass
    # A shell starts a background job with Ctrl-C ignored. Dagster would inherit that, and never stop.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return os.environ | {
        HOME_VARIABLE: str(study.home),
        KEY_FILE_VARIABLE: str(key_file_for(study.home).resolve()),
        "DAGSTER_HOME": str(study.dagster_home),
        # `dagster dev` warns that `dg dev` supersedes it, but that needs a checkout and a wheel has none.
        "PYTHONWARNINGS": "ignore",
    }


def become_daemon(study: Study) -> NoReturn:
    _become(study, "dagster._daemon", "run", *WORKSPACE, "--log-level", "warning")


def become_webserver(study: Study, port: int, *, read_only: bool = False) -> NoReturn:
    listen(port).close()
    options = ["--host", HOST, "--port", str(port), *(["--read-only"] if read_only else [])]
    _become(study, "dagster_webserver", *WORKSPACE, *options)


def become_worker(study: Study, name: str, runs: int) -> NoReturn:
    options = ["--hostname", f"{name}@%h", "--concurrency", str(runs)]
    options += ["--queues", f"{QUEUE},{queue_of(folder_id(study.home))}"]
    alone = ["--without-gossip", "--without-mingle"]
    _become(study, "celery", "--quiet", "--app", "dan_platform.defs.team.worker", "worker", *options, *alone)


def _become(study: Study, module: str, *arguments: str) -> NoReturn:
    environment = prepare_service(study)
    os.chdir(study.dagster_home)
    os.execve(sys.executable, [sys.executable, "-m", module, *arguments], environment)
