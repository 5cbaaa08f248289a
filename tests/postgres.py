"""A real PostgreSQL, for the tests and the benchmarks to compare tarn with."""

import os
import pwd
import socket
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

# PostgreSQL refuses to run as root.
ACCOUNT = pwd.getpwnam("nobody") if os.geteuid() == 0 else None


@cache
def programs() -> Path:
    """The folder of postgres, psql, pgbench and the rest."""
    script = Path(__file__).resolve().parent.parent / "scripts/postgres-env"
    return Path(subprocess.check_output([script], text=True).strip())


@contextmanager
def server_folder(folder: Path) -> Iterator[Path]:
    """A temporary folder that the server owns: in `folder`, or in /var/tmp if the server could not reach that."""
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    reachable = not ACCOUNT or all(path.stat().st_mode & stat.S_IXOTH for path in [folder, *folder.parents])
    with tempfile.TemporaryDirectory(prefix="postgres-", dir=folder if reachable else "/var/tmp") as made:
        if ACCOUNT:
            os.chown(made, ACCOUNT.pw_uid, ACCOUNT.pw_gid)
        yield Path(made)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running_postgres(folder: Path, more_settings: str = "") -> Iterator[int]:
    """The loopback port of a new server, which trusts the superuser tarn and has a database of that name."""
    with server_folder(folder) as home:
        port, log = free_port(), home / "log"
        environment = {"PATH": os.defpath, "TZ": "UTC", "PGDATA": str(home / "data"), "PGPORT": str(port)}
        account: dict[str, Any] = (
            {"user": ACCOUNT.pw_uid, "group": ACCOUNT.pw_gid, "extra_groups": []} if ACCOUNT else {}
        )

        def run(program: str, *arguments: str) -> None:
            command = [str(programs() / program), *arguments]
            if subprocess.call(command, cwd=home, env=environment, stdout=subprocess.DEVNULL, **account):
                raise RuntimeError(f"{program} failed\n{log.read_text() if log.exists() else ''}")

        run("initdb", "--username=tarn", "--auth=trust", "--locale=C", "--encoding=UTF8", "--no-sync")
        settings = "-c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c timezone=UTC"
        run("pg_ctl", "start", "--wait", f"--log={log}", f"--options={settings} {more_settings}")
        try:
            run("createdb", "--host=127.0.0.1", "--username=tarn", "tarn")
            yield port
        finally:
            run("pg_ctl", "stop", "--wait", "--mode=immediate")
