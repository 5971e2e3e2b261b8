"""A team on this machine: its servers, the daemon, and workers a and b, each with its own network and folder."""

import os
import shutil
import threading
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from unittest.mock import patch

import dagster as dg

from dan_platform_tests.endpoint import Endpoint
from dan_platform_tests.s3 import S3Server
from dan_platform_tests.team.servers import PASSWORDS, Hosts, Postgres, Redis, Services

WORKERS = ("a", "b")
BUCKETS = ("warehouse", "vault")


class Machines:
    def __init__(self, dan):
        self.dan, self._stack = dan, ExitStack()

    @contextmanager
    def running(self):
        """Moves the study's stores to the bucket."""
        with self._stack as stack:
            enter, folder = stack.enter_context, self.dan.folder
            self.hosts = enter(Hosts(*WORKERS).running())
            address = self.hosts.address
            self.postgres = enter(Postgres(address, self.hosts.network).running())
            self.redis = enter(Redis(folder / "redis", address).running())
            enter(patch.dict(os.environ, no_proxy=address, NO_PROXY=address))
            self.s3 = enter(S3Server(address))
            os.environ.update(PASSWORDS | self.s3.environment)
            self.services = enter(closing(Services(folder / "logs")))
            for part in BUCKETS:
                self.dan("storage", "move", part, self.s3.bucket(part))
            yield self

    def endpoint(self, respond):
        endpoint = self._stack.enter_context(closing(Endpoint(host=self.hosts.address)))
        endpoint.respond = respond
        return endpoint

    @property
    def team(self):
        passwords = {"postgres_password_env": "DAN_POSTGRES_PASSWORD", "redis_password_env": "DAN_REDIS_PASSWORD"}
        return {"postgres": self.postgres.url, "redis": self.redis.url} | passwords

    def configure(self, targets, **sections):
        """Each worker gets dan.yaml and study.json, and nothing else."""
        self.dan.configure(targets, **{"team": self.team} | sections)
        for name in WORKERS:
            (home := self.dan.folder / name).mkdir(exist_ok=True)
            for file in ("dan.yaml", "study.json"):
                shutil.copy(self.dan.home / file, home / "draft")
                (home / "draft").replace(home / file)

    def start_daemon(self):
        self.services.start("daemon", self.dan.home, "daemon")

    def start_worker(self, name):
        self.services.start_worker(name, self.dan.folder / name, self.hosts.on(name))


def runs_of(instance, version, job="measure_release"):
    """The newest first."""
    return instance.get_runs(dg.RunsFilter(job_name=job, tags={"dagster/partition/model_version": version}))


def worker_of(run):
    return run.tags.get("dan/worker", "").partition("@")[0]


class Load:
    """The calls that a server has in flight, and the most that it ever had."""

    def __init__(self):
        self.now, self.most, self._lock = Counter(), 0, threading.Lock()

    @contextmanager
    def of(self, call):
        with self._lock:
            self.now[call.model] += 1
            self.most = max(self.most, self.now.total())
        try:
            yield
        finally:
            with self._lock:
                self.now[call.model] -= 1
