"""PostgreSQL, Redis and SeaweedFS, each in a folder and on ports of its own."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import psycopg

from testbed.waiting import eventually

# SeaweedFS also listens this far above each port that it is given.
_GRPC_OFFSET = 10_000
# Below the ports that the system hands to clients, so a stopped server can have its own back.
_PORTS = range(11_000, 22_000)


class MissingServerError(Exception):
    pass


def free_port() -> int:
    for port in random.SystemRandom().sample(_PORTS, 100):
        try:
            for each in (port, port + _GRPC_OFFSET):
                socket.create_server(("127.0.0.1", each)).close()
        except OSError:
            continue
        return port
    raise OSError("no port is free")


def find_program(name: str) -> str:
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    if path := shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *debian])):
        return path
    raise MissingServerError(f"`{name}` is not installed, or not on PATH")


class Server(ABC):
    stop_signal: ClassVar[signal.Signals] = signal.SIGKILL
    user: str | None = None
    process: subprocess.Popen[bytes]

    def __enter__(self) -> Self:
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="fusewright-server-"))
        try:
            self._prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if hasattr(self, "process"):
            self.stop()
        shutil.rmtree(self.folder)

    def start(self) -> None:
        log = self.folder / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self._command(), cwd=self.folder, stdout=output, stderr=output, user=self.user
            )

        def is_up() -> bool:
            if self.process.poll() is not None:
                raise RuntimeError(log.read_text())
            return self._answers()

        eventually(is_up)

    def stop(self) -> None:
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    @contextmanager
    def down(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            self.start()

    @abstractmethod
    def _prepare(self) -> None: ...

    @abstractmethod
    def _command(self) -> list[str]: ...

    @abstractmethod
    def _answers(self) -> bool: ...


class PostgreSQL(Server):
    # Its immediate shutdown: connections are cut, and the next start recovers.
    stop_signal = signal.SIGQUIT
    user = "nobody" if os.geteuid() == 0 else None

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://fusewright@127.0.0.1:{self.port}/{database}"

    def new_database(self) -> str:
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _prepare(self) -> None:
        if self.user:
            shutil.chown(self.folder, self.user)
        flags = ["--auth=trust", "--username=fusewright", "--encoding=UTF8", "--no-sync"]
        command = [find_program("initdb"), *flags, "--locale=C", "data"]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)

    def _command(self) -> list[str]:
        place = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        return [find_program("postgres"), "-D", "data", *place]

    def _answers(self) -> bool:
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True


class Redis(Server):
    """It stores nothing, so it always starts empty."""

    _databases = 0

    def new_database(self) -> str:
        self._databases += 1
        return f"redis://127.0.0.1:{self.port}/{self._databases}"

    def _prepare(self) -> None:
        pass

    def _command(self) -> list[str]:
        place = ["--bind", "127.0.0.1", "--port", str(self.port)]
        return [find_program("redis-server"), *place, "--save", "", "--databases", "1000"]

    def _answers(self) -> bool:
        try:
            socket.create_connection(("127.0.0.1", self.port)).close()
        except OSError:
            return False
        return True


class TlsRedis(Redis):
    """Its certificate is for 127.0.0.1 alone, and is its own CA."""

    @property
    def certificate(self) -> Path:
        return self.folder / "certificate.pem"

    def _prepare(self) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key"]
        names = ["-subj", "/CN=testbed", "-addext", "subjectAltName=IP:127.0.0.1"]
        command = [find_program("openssl"), "req", "-x509", *key, *names, "-out", "certificate.pem"]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)

    def _command(self) -> list[str]:
        files = ["--tls-cert-file", str(self.certificate), "--tls-key-file", "key"]
        port = ["--port", "0", "--tls-port", str(self.port), "--tls-auth-clients", "no"]
        return [*super()._command(), *files, *port]


class SeaweedFS(Server):
    _KEY, _SECRET, _BUCKET = "testbed", "not-a-secret", "fusewright"

    @property
    def variables(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT": f"http://127.0.0.1:{self.port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": self._KEY,
            "AWS_SECRET_ACCESS_KEY": self._SECRET,
        }

    def new_prefix(self) -> str:
        return f"s3://{self._BUCKET}/{uuid.uuid4().hex}"

    def _prepare(self) -> None:
        self._ports = {part: free_port() for part in ("master", "volume", "filer")}
        credentials = [{"accessKey": self._KEY, "secretKey": self._SECRET}]
        actions = ["Admin", "Read", "Write", "List"]
        identity = {"name": "testbed", "credentials": credentials, "actions": actions}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def _command(self) -> list[str]:
        return [
            *(find_program("weed"), "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *(f"-{part}.port={port}" for part, port in self._ports.items()),
            *("-s3", f"-s3.port={self.port}", "-s3.port.iceberg=0", "-s3.config=s3.json"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=30"),
        ]

    def _answers(self) -> bool:
        self._put(self._BUCKET)
        return self._put(f"{self._BUCKET}/started", "--data", "yes")

    def _put(self, path: str, *more: str) -> bool:
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{self._KEY}:{self._SECRET}"]
        signed += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        command = [find_program("curl"), "--fail", "--noproxy", "*", "--request", "PUT", *signed]
        url = f"http://127.0.0.1:{self.port}/{path}"
        return subprocess.run([*command, *more, url], capture_output=True).returncode == 0


@dataclass(frozen=True)
class Stack:
    """What a team runs Fusewright on."""

    postgresql: PostgreSQL
    redis: Redis
    s3: SeaweedFS

    def new_deployment(self) -> dict[str, str]:
        """The environment of a service that shares no data with any other."""
        return {
            "FUSEWRIGHT_DATABASE_URL": self.postgresql.new_database(),
            "FUSEWRIGHT_BROKER_URL": self.redis.new_database(),
            "FUSEWRIGHT_BLOB_URL": self.s3.new_prefix(),
            **self.s3.variables,
        }


@contextmanager
def running_stack() -> Iterator[Stack]:
    """Raises MissingServerError."""
    with ExitStack() as servers:
        start = servers.enter_context
        yield Stack(start(PostgreSQL()), start(Redis()), start(SeaweedFS()))
