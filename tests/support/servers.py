"""Real servers, started on loopback in temporary folders."""

import importlib.util
import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from glob import glob
from pathlib import Path

import psutil
import sqlalchemy as sa

from tests.support.needs import need

PASSWORD = "open-sesame"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def program(name, package):
    folders = [os.environ["PATH"], "/usr/sbin", *glob("/usr/lib/postgresql/*/bin")]
    path = shutil.which(name, path=os.pathsep.join(folders))
    need(path, f"{name} is not installed (Debian's {package})")
    return path


def module(name):
    need(importlib.util.find_spec(name), f"{name} is not installed (the test extra)")


class Server:
    """Subclasses give the `command`, and a `ping` that raises until the server is up."""

    user = None  # whom it runs as under root
    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port = free_port()
        self.numbers = itertools.count()
        self.user = self.user if os.geteuid() == 0 else None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="bcache-"))
        if self.user:
            shutil.chown(self.folder, self.user)
        self.prepare()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass

    def spawn(self, *command):
        with open(self.folder / "log", "ab") as log:
            return subprocess.Popen(list(map(str, command)), user=self.user, cwd=self.folder, stdout=log, stderr=log)

    def start(self):
        self.process = self.spawn(*self.command())
        deadline = time.monotonic() + 60
        while True:
            try:
                return self.ping()
            except (OSError, sa.exc.DBAPIError):
                assert self.process.poll() is None and time.monotonic() < deadline, (self.folder / "log").read_text()
                time.sleep(0.1)

    def ping(self):
        socket.create_connection(("127.0.0.1", self.port)).close()

    @contextmanager
    def frozen(self):
        """Make the server hang: its port still takes connections and data, and nothing answers."""
        server = psutil.Process(self.process.pid)
        server.suspend()
        family = [server, *server.children(recursive=True)]
        try:
            for child in family:
                with suppress(psutil.NoSuchProcess):
                    child.suspend()
            yield
        finally:
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()


class Database(Server):
    def execute(self, *statements):
        engine = sa.create_engine(self.admin_url(), isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
        with engine.connect() as connection:
            for statement in statements:
                connection.execute(sa.text(statement))

    def ping(self):
        self.execute("SELECT 1")


class PostgreSQL(Database):
    user = "postgres"
    stop_signal = signal.SIGINT

    def __init__(self):
        module("psycopg")
        self.initdb, self.postgres = program("initdb", "postgresql"), program("postgres", "postgresql")
        super().__init__()

    def prepare(self):
        assert self.spawn(self.initdb, "-D", "data", "-U", "bcache", "-A", "trust", "-E", "UTF8", "-N").wait() == 0

    def command(self):
        return [self.postgres, "-D", "data", "-p", self.port, "-h", "127.0.0.1", "-k", self.folder]

    def admin_url(self):
        return f"postgresql+psycopg://bcache@127.0.0.1:{self.port}/postgres"

    def new_url(self):
        name = f"db{next(self.numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        return f"postgresql://bcache:{PASSWORD}@127.0.0.1:{self.port}/{name}"


class MariaDB(Database):
    user = "mysql"

    def __init__(self):
        module("pymysql")
        self.install, self.daemon = (program(name, "mariadb-server") for name in ("mariadb-install-db", "mariadbd"))
        super().__init__()

    def options(self):
        return [
            "--no-defaults",
            f"--datadir={self.folder}/data",
            f"--tmpdir={self.folder}",
            "--innodb-log-file-size=16M",
        ]

    def prepare(self):
        assert (
            self.spawn(
                self.install, *self.options(), "--auth-root-authentication-method=normal", "--skip-test-db"
            ).wait()
            == 0
        )

    def command(self):
        return [
            self.daemon,
            *self.options(),
            f"--port={self.port}",
            "--bind-address=127.0.0.1",
            f"--socket={self.folder}/socket",
        ]

    def admin_url(self):
        return f"mysql+pymysql://root@127.0.0.1:{self.port}"

    def new_url(self):
        name = f"db{next(self.numbers)}"
        self.execute(f"CREATE DATABASE {name}", f"GRANT ALL ON {name}.* TO bcache@localhost IDENTIFIED BY '{PASSWORD}'")
        return f"mysql://bcache:{PASSWORD}@127.0.0.1:{self.port}/{name}"


class Redis(Server):
    def __init__(self):
        module("scrapy_redis")
        self.server = program("redis-server", "redis-server")
        super().__init__()

    def command(self):
        return [self.server, "--port", self.port, "--bind", "127.0.0.1", "--save", "", "--databases", 256]

    def new_url(self):
        return f"redis://127.0.0.1:{self.port}/{next(self.numbers)}"


class S3(Server):
    def __init__(self):
        module("obstore")
        module("moto")
        super().__init__()

    def command(self):
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", self.port]

    def new_url(self):
        endpoint, name = f"http://127.0.0.1:{self.port}", f"bucket{next(self.numbers)}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(urllib.request.Request(f"{endpoint}/{name}", method="PUT")).close()
        return f"s3://key:{PASSWORD}@{name}/prefix?endpoint={endpoint}&region=us-east-1"
