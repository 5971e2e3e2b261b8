"""Runs Dagster's webserver and daemon on a study."""

import contextlib
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import IO

from dan_platform.defs.names import GROUPS
from dan_platform.defs.team.services import WORKSPACE, prepare_service
from dan_platform.domain.errors import InternalError
from dan_platform.domain.network import HOST, listen
from dan_platform.study.folder import Study

_SECONDS_TO_STOP_BY_ITSELF = 4
_ALL_GROUPS = ",".join(f"global@global:{group}" for group in GROUPS)  # the graph opens folded otherwise


def serve(study: Study, port: int, when_ready: Callable[[str], None]) -> None:
    """Serves until it is interrupted."""
    listen(port).close()
    environment = prepare_service(study)
    quiet = ["--log-level", "warning", "--code-server-log-level", "warning"]
    command = [sys.executable, "-m", "dagster", "dev", *WORKSPACE, "--host", HOST, "--port", str(port), *quiet]
    dagster = subprocess.Popen(
        command, env=environment, cwd=study.dagster_home, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    threading.Thread(target=_relay, args=[dagster.stdout], daemon=True).start()
    try:
        if _comes_up(dagster, port):
            when_ready(f"http://{HOST}:{port}/asset-groups?expanded={_ALL_GROUPS}")
        raise InternalError(f"Dagster ended with code {dagster.wait()}", "see its messages above")
    except KeyboardInterrupt:
        # Ctrl-C in a terminal reaches Dagster too, and a second signal would cut its shutdown short.
        with contextlib.suppress(subprocess.TimeoutExpired):
            dagster.wait(_SECONDS_TO_STOP_BY_ITSELF)
    finally:
        dagster.terminate()
        dagster.wait()


def _relay(output: IO[bytes]) -> None:
    """A run prints each of its events, whatever the log level. The UI shows those, so the terminal need not."""
    for line in output:
        if b" - DEBUG - " not in line:
            sys.stderr.write(line.decode(errors="replace"))


def _comes_up(dagster: subprocess.Popen[bytes], port: int) -> bool:
    while dagster.poll() is None:
        with contextlib.suppress(OSError), socket.create_connection((HOST, port), timeout=1):
            return True
        time.sleep(0.25)
    return False
