"""Real PostgreSQL and Redis set up from the files in deploy/, hosts, and the services that `dan team` starts."""

import base64
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import zlib
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import redis

from dan_platform_tests.conftest import program
from dan_platform_tests.endpoint import free_port

DEPLOY = Path(__file__).parents[2] / "deploy"
PASSWORDS = {"DAN_POSTGRES_PASSWORD": "pg:p@ss/w%rd'Quokka", "DAN_REDIS_PASSWORD": "redis:p@ss/w%rdQuokka"}
IN_BOTH_PASSWORDS = "Quokka"


def wait_until(condition, seconds=240, explain=lambda: ""):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.5)
    return found


def is_listening(host, port):
    with suppress(OSError), socket.create_connection((host, port)):
        return True
    return False


class Hosts:
    """Network namespaces, each joined to this one by a veth pair. The servers listen on `address`."""

    def __init__(self, *names):
        self._ip, tag = program("ip"), os.getpid()
        self._prefix = f"10.213.{tag % 256}"
        self.address, self.network = f"{self._prefix}.1", f"{self._prefix}.0/24"
        self._spaces = {name: f"dan{tag}{name}" for name in names}

    @contextmanager
    def running(self):
        assert not self._run("route show root", self.network), f"this machine uses {self.network}"
        with ExitStack() as made:
            for number, space in enumerate(self._spaces.values()):
                near, far = (f"{self._prefix}.{4 * number + end}" for end in (1, 2))
                self._run("netns add", space)
                made.callback(self._run, "netns delete", space)
                self._run(f"link add {space} type veth peer name eth0 netns {space}")
                made.callback(self._run, "link delete", space)
                self._run(f"address add {near}/30 dev {space}")
                self._run(f"link set {space} up")
                for step in (f"address add {far}/30 dev eth0", "link set eth0 up", "link set lo up"):
                    self._run("-netns", space, step)
                self._run("-netns", space, f"route add {self.address}/32 via {near}")
            yield self

    def on(self, name):
        """What makes a command run on that host."""
        return [self._ip, "netns", "exec", self._spaces[name]]

    def _run(self, *words):
        return subprocess.check_output([self._ip, *" ".join(words).split()])


class Postgres:
    def __init__(self, host="127.0.0.1", network="127.0.0.1/32"):
        initdb = program("initdb", *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)))
        self.bin, self.port = Path(initdb).resolve().parent, free_port()
        self.host, self.network, self.url = host, network, f"postgresql://dan@{host}:{self.port}/dan"

    @contextmanager
    def running(self):
        # It will not run as root, and another user cannot enter pytest's folders.
        with tempfile.TemporaryDirectory(prefix="dan-pg-") as self.folder:
            owner = {"cwd": self.folder} | ({"user": "nobody"} if os.geteuid() == 0 else {})
            if "user" in owner:
                shutil.chown(self.folder, "nobody")
            trust = ["--username=postgres", "--auth-local=trust", "--auth-host=md5"]
            initdb = [self.bin / "initdb", "--no-sync", "--encoding=UTF8", "--no-locale", *trust, "data"]
            subprocess.run(initdb, check=True, capture_output=True, **owner)
            with Path(self.folder, "data", "pg_hba.conf").open("a") as rules:
                rules.write(f"host dan dan {self.network} md5\n")
            self._owner = owner
            try:
                self.start()
                self.client("psql", "--file", DEPLOY / "postgres.sql")
                yield self
            finally:
                self._server.send_signal(signal.SIGQUIT)
                self._server.wait()

    def start(self):
        command = [self.bin / "postgres", "-D", "data", "-F", "-h", self.host, "-p", str(self.port), "-k", self.folder]
        command += [
            "-c",
            "password_encryption=md5",
        ]  # the daemon logs in for each statement, and SCRAM is slow by design
        self._server = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._owner)
        wait_until(lambda: self.client("pg_isready", check=False).returncode == 0, 60)

    def stop(self):
        self._server.send_signal(signal.SIGINT)  # it cuts every connection, as a restart does
        self._server.wait()

    def client(self, name, *arguments, check=True):
        command = [self.bin / name, "-h", self.folder, "-p", str(self.port), "-U", "postgres", *arguments]
        return subprocess.run(command, check=check, capture_output=True, env=os.environ | PASSWORDS)

    def contents(self):
        """Every value of every table, with what Dagster keeps compressed unpacked."""
        dump = self.client("pg_dump", "dan").stdout
        packed = (bytes.fromhex(digits.decode()) for digits in re.findall(rb"\\\\x(78[0-9a-f]+)", dump))
        return dump + b"".join(map(zlib.decompress, packed))


class Redis:
    def __init__(self, folder, host="127.0.0.1"):
        self.folder, self.host, self.port = folder, host, free_port()
        self.url = f"redis://{host}:{self.port}/0"

    @contextmanager
    def running(self):
        self.folder.mkdir()
        command = [program("redis-server"), DEPLOY / "redis.conf", "--bind", self.host, "--port", str(self.port), "-"]
        server = subprocess.Popen(command, cwd=self.folder, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)
        try:
            server.stdin.write(f"requirepass {PASSWORDS['DAN_REDIS_PASSWORD']}\n")
            server.stdin.close()
            wait_until(lambda: is_listening(self.host, self.port), 60)
            yield self
        finally:
            server.kill()
            server.wait()

    def contents(self):
        """Everything that was ever written to it, with the tasks' bodies decoded."""
        with redis.Redis(port=self.port, host=self.host, password=PASSWORDS["DAN_REDIS_PASSWORD"]) as client:
            client.ping()  # what came before is in the file by the time that this is answered
        written = b"".join(path.read_bytes() for path in self.folder.rglob("*.aof"))
        return written + b"".join(map(base64.b64decode, re.findall(rb'"body": "([\w+/=]+)"', written)))


class Services:
    """Each has a process group of its own, so that it can be killed with all that it started."""

    def __init__(self, folder):
        self.folder, self.processes = folder, {}
        folder.mkdir()

    def start(self, name, home, *arguments, on=()):
        with (self.folder / f"{name}.log").open("ab") as log:
            command = [*on, sys.executable, "-m", "dan_platform", "team", *arguments, "--home", home]
            self.processes[name] = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)

    def start_worker(self, name, home, on=()):
        self.start(name, home, "worker", "--name", name, on=on)

    def send(self, name, number):
        os.killpg(self.processes[name].pid, number)

    def kill(self, name):
        process = self.processes.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def logs(self):
        return "\n".join(f"== {path.name}\n{path.read_text()}" for path in sorted(self.folder.iterdir()))

    def wait_until(self, condition, seconds=240):
        def checked():
            assert all(process.poll() is None for process in self.processes.values()), self.logs()
            return condition()

        return wait_until(checked, seconds, explain=self.logs)

    def close(self):
        for name in list(self.processes):
            self.kill(name)
