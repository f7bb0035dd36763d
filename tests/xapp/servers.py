"""Real servers for tests and benchmarks: the xApp's command, and PostgreSQL."""

import csv
import io
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import psycopg
from prometheus_client.parser import text_string_to_metric_families

from tests.ports import free_port
from tests.waiting import eventually

XAPP = str(Path(sys.executable).with_name("ranwatt-xapp"))


def http_get(address, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{address}{path}", timeout=60) as response:
        return response.read().decode()


def scrape(address):
    """Return each sample's value under (name, *its labels' values, in the order of their names)."""
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(http_get(address, "/metrics"))
        for sample in family.samples
    }


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


class Served:
    """``ranwatt-xapp serve`` on free ports."""

    def __init__(self, *options, program=(XAPP,)):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        command = [
            *program,
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--metrics",
            "127.0.0.1:0",
            *map(str, options),
        ]
        self.process = subprocess.Popen(command, stderr=self._log)

    def wait(self):
        pattern = r"listening on (\S+), with metrics at http://(\S+)/metrics"
        eventually(lambda: re.search(pattern, self.log) or self.process.poll() is not None, timeout_s=150)
        assert self.process.poll() is None, self.log
        self.address, self.metrics_address = re.search(pattern, self.log).groups()
        return self

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def memory_mb(self, field="VmRSS"):
        return (
            int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1])
            / 1024
        )

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        self._log.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Postgres:
    """A PostgreSQL cluster of its own, on a free loopback port.

    :param primary: another, of which this one is to be a streaming standby.
    """

    def __init__(self, primary=None):
        self._folder = Path(tempfile.mkdtemp(prefix="ranwatt-postgres-"))
        self._prefix, self._user = [], None
        if os.geteuid() == 0:
            # PostgreSQL refuses root. In a user namespace it can still read a checkout that only root can.
            self._prefix = ["unshare", "--user", "--map-user=65534"]
            if subprocess.run([*self._prefix, "true"], capture_output=True).returncode:
                self._prefix, self._user = [], "nobody"
                shutil.chown(self._folder, self._user)
        self._port = free_port()
        self.url = f"postgresql://ranwatt@127.0.0.1:{self._port}/postgres"
        if primary:
            primary.stop()
            subprocess.run(["cp", "-aT", primary._folder, self._folder], check=True)
            primary.start()
            (self._folder / "standby.signal").touch()
            with (self._folder / "postgresql.auto.conf").open("a") as settings:
                settings.write(f"primary_conninfo = '{primary.url}'\n")
        else:
            options = "--auth=trust", "--username=ranwatt", "--no-sync", "-E", "UTF8", "--locale=C"
            assert self._run("initdb", *options).wait() == 0, "initdb failed"
        self.start()

    def _run(self, program, *options):
        command = [*self._prefix, program, "-D", self._folder, *options]
        return subprocess.Popen(command, user=self._user, cwd="/", stdout=subprocess.DEVNULL)

    def _execute(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(statement)

    def emptied(self):
        """Drop every table, and return the database's URL."""
        self._execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return self.url

    def start(self):
        def answers():
            assert self._process.poll() is None, "PostgreSQL did not start"
            try:
                self._execute("SELECT 1")
            except psycopg.OperationalError:
                return False
            return True

        self._process = self._run("postgres", "-h", "127.0.0.1", "-p", str(self._port), "-k", "", "-F")
        eventually(answers)

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)


class PgBouncer:
    """A pooler in front of ``postgres``, on a free loopback port."""

    def __init__(self, postgres, mode):
        self.port = free_port()
        self.url = f"postgresql://ranwatt@127.0.0.1:{self.port}/postgres"
        settings = postgres._folder / f"pgbouncer-{self.port}.ini"
        settings.write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={postgres._port} user=ranwatt\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = {mode}\n"
        )
        self._process = subprocess.Popen(
            [*postgres._prefix, "pgbouncer", "-q", settings], user=postgres._user
        )
        eventually(self._listens)

    def _listens(self):
        assert self._process.poll() is None, "PgBouncer did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def close(self):
        self._process.kill()
        self._process.wait()
