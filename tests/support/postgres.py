"""A PostgreSQL server that runs as `nobody`, and listens only on a Unix socket."""

import contextlib
import pwd
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.support import disks
from tests.support.waiting import until

_USER = pwd.getpwnam("nobody")
# With no environment, so that no PG* variable leads a client to another server.
_ISOLATED = {"cwd": "/", "env": {}}
_AS_USER = disks.as_user(_USER.pw_uid, _USER.pw_gid)
_MODULES = ("plpgsql", "dict_snowball", "amcheck")
# Durability is as PostgreSQL ships it: each commit waits for fdatasync.
_SETTINGS = (
    "listen_addresses=",
    "autovacuum=off",  # an idle server would vacuum during the other's turn
    "dynamic_shared_memory_type=sysv",  # the guest has no /dev/shm
)


def make_template(home: Path, scale: int) -> Path:
    """A data directory that holds pgbench's tables, for every contender to start from."""
    home.chmod(0o711)
    data = _give_to_user(home / f"template-{scale}")
    _run("initdb", "--auth=peer", "--no-locale", "--no-sync", data)
    with running(data) as sockets:
        _pgbench(sockets, "--initialize", f"--scale={scale}")
    return data


@contextlib.contextmanager
def running(data: Path) -> Iterator[Path]:
    """Serve this data directory, and yield the directory of the socket."""
    with tempfile.TemporaryDirectory(prefix="moorage-postgres-") as name:
        sockets, settings = _give_to_user(Path(name)), (f"--{one}" for one in _SETTINGS)
        command = [*_AS_USER, _program("postgres"), "-D", data, "-k", sockets, *settings]
        with (sockets / "log").open("w") as log:
            server = subprocess.Popen(command, stderr=log, **_ISOLATED)

        def answers() -> str:
            if server.poll() is not None:
                raise RuntimeError(f"PostgreSQL exited: {(sockets / 'log').read_text()}")
            return _run("pg_isready", "-h", sockets, "-d", "postgres")

        try:
            until(answers, timeout=120)
            yield sockets
        finally:
            server.send_signal(signal.SIGINT)  # a fast shutdown
            server.wait()


@contextlib.contextmanager
def under_load(sockets: Path) -> Iterator[None]:
    """Run pgbench's default transaction without pause. If it stops by itself, that is an error."""
    command = [
        *_AS_USER,
        _program("pgbench"),
        "-h",
        sockets,
        "-n",
        "--client=4",
        "--time=3600",
        "postgres",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, **_ISOLATED) as pgbench:
        try:
            yield
            assert pgbench.poll() is None, pgbench.stderr.read()
        finally:
            pgbench.kill()


def install(root: Path) -> Path:
    """Copy the server, with all that it loads, beneath another root. Returns its programs' path."""
    programs = _program("postgres").parent
    home, version = programs.parent, programs.parent.name
    needed = [*programs.iterdir(), *(home / "lib" / f"{one}.so" for one in _MODULES)]
    libraries = set(re.findall(r"\s(/\S+) \(0x", disks.run("ldd", *needed)))
    for path in map(Path, (*needed, *libraries)):
        (copy := root / path.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    shared = Path("usr/share/postgresql", version)
    shutil.copytree("/" / shared, root / shared, ignore=shutil.ignore_patterns("man"))
    for directory in ("etc", "lib64", "usr/share/zoneinfo"):
        (root / directory).mkdir(exist_ok=True)
    (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\nnogroup:x:65534:\n")
    return programs


def query(sockets: Path, sql: str) -> str:
    return _run("psql", "-h", sockets, "-XAt", "-c", sql, "postgres").strip()


def checked_transactions(sockets: Path) -> int:
    """The number of pgbench's transactions, having checked its tables, indexes and balances."""
    _run("pg_amcheck", "-h", sockets, "--install-missing", "--heapallindexed", "postgres")
    sums = {
        "accounts": "abalance",
        "tellers": "tbalance",
        "branches": "bbalance",
        "history": "delta",
    }
    totals = {
        query(sockets, f"SELECT coalesce(sum({column}), 0) FROM pgbench_{table}")
        for table, column in sums.items()
    }
    assert len(totals) == 1, totals
    return int(query(sockets, "SELECT count(*) FROM pgbench_history"))


def transactions_a_second(sockets: Path, clients: int, seconds: int) -> float:
    """The rate of pgbench's default transaction, which is like TPC-B's."""
    output = _pgbench(sockets, f"--client={clients}", f"--time={seconds}", "--protocol=prepared")
    (rate,) = re.findall(r"^tps = ([\d.]+) \(without", output, re.MULTILINE)
    return float(rate)


def _pgbench(sockets: Path, *flags: str) -> str:
    return _run("pgbench", "-h", sockets, *flags, "postgres")


def _run(program: str, *arguments: object) -> str:
    return disks.run(*_AS_USER, _program(program), *arguments, **_ISOLATED)


def _program(name: str) -> Path:
    """The newest version's program. Debian keeps the server's off PATH."""
    found = Path("/usr/lib/postgresql").glob("*/bin/postgres")
    if server := max(found, key=lambda path: float(path.parts[-3]), default=None):
        return server.with_name(name)
    raise SystemExit("PostgreSQL is missing. Run `make test-packages`.")


def _give_to_user(directory: Path) -> Path:
    directory.mkdir(mode=0o700, exist_ok=True)
    shutil.chown(directory, _USER.pw_uid, _USER.pw_gid)
    return directory
