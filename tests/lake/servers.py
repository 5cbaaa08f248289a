"""What the tests of buckets and catalogs share."""

import os
import subprocess
from contextlib import contextmanager

import psycopg
from conftest import address_of, running_tarn


@contextmanager
def serving(tarn, warehouse, *flags, **variables):
    """A connection to a new server."""
    with (
        running_tarn(tarn, warehouse, *map(str, flags), **variables) as port,
        psycopg.connect(address_of(port), autocommit=True, password=variables.get("TARN_PASSWORD")) as connection,
    ):
        yield connection


def command(tarn, *arguments, **variables):
    """The exit code, and all that it printed."""
    done = subprocess.run(
        [tarn, *map(str, arguments)], env=os.environ | variables, capture_output=True, text=True, check=False
    )
    return done.returncode, done.stdout + done.stderr


def values(db, sql):
    return [row[0] for row in db.execute(sql).fetchall()]
