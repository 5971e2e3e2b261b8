"""Whether a worker sees the daemon's study: the very same folder, or the same buckets with the same settings."""

import json
import time
from pathlib import Path
from typing import NamedTuple

from dan_platform.config.loading import digests_of_files
from dan_platform.config.servers import redis_of
from dan_platform.config.team import Team
from dan_platform.defs.liveness import QUEUE, file_of_run
from dan_platform.domain.errors import InputError, StoppedError
from dan_platform.domain.reporting import listed
from dan_platform.study.folder import Study
from dan_platform.tables.folders import Role
from dan_platform.tables.locations import STAMP, StudyLocation
from dan_platform.tables.locks import folder_id

_KEY = "dan:study"
_LONGEST_WAIT_SECONDS = 120


class Identity(NamedTuple):
    folder: str
    is_in_buckets: bool
    files: dict[str, str]
    """A salted digest under each file's name."""

    @classmethod
    def of(cls, study: Study) -> "Identity":
        parts = [StudyLocation(study.home, role) for role in Role]
        stores = [(part.record() or {}).get("id") for part in parts]
        files = {STAMP: stores, **digests_of_files(study.home, study.settings)}
        salted = {name: study.derive_id("file", digest) for name, digest in files.items()}
        return cls(folder_id(study.home), not any(part.local_path for part in parts), salted)


def announce(study: Study) -> Identity:
    """The identity, once Redis has it. The daemon renews it at each tick and run, since dan.yaml may change."""
    identity = Identity.of(study)
    with redis_of(study.settings.team) as client:
        client.set(_KEY, json.dumps(identity))
    return identity


def announced(team: Team) -> Identity | None:
    with redis_of(team) as client:
        return Identity(*json.loads(stored)) if (stored := client.get(_KEY)) else None


def queue_of(folder: str) -> str:
    """The queue that only the workers in one folder take runs from."""
    return f"{QUEUE}-{folder}"


def require_the_daemons_study(home: Path, team: Team, run_id: str | None = None) -> None:
    """Raises unless this folder stands for the daemon's study.

    For a run it waits two ticks, since a change to dan.yaml does not reach two machines at the same moment.
    """
    began = time.monotonic()
    while daemon := announced(team):
        # A cloned disk has the folder's id too, but no file that the daemon made since.
        if folder_id(home) == daemon.folder and (run_id is None or file_of_run(home, run_id).exists()):
            return
        if not daemon.is_in_buckets:
            cause = f"{home} is not the daemon's folder, where the study's locks and stores lie"
            raise InputError(cause, "start the worker in that folder, or move both stores to a bucket")
        study = Study(home)
        if not (names := sorted({name for name, _ in Identity.of(study).files.items() ^ daemon.files.items()})):
            return
        patience = min(2 * study.settings.automation.check_seconds, _LONGEST_WAIT_SECONDS) if run_id else 0
        if time.monotonic() - began >= patience:
            cause = f"{home} differs from the daemon's study in {listed([STAMP] if STAMP in names else names, 5)}"
            raise InputError(cause, "give both the same files, and start the daemon before this worker")
        time.sleep(1)
    if run_id:
        raise StoppedError(f"Redis at {team.redis} does not say which study the daemon has", "restart the daemon")
