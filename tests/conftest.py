"""Other programs against the tarn binary that the TARN variable names."""

import os
import shutil
import subprocess

import psycopg
import pytest
from pyiceberg.catalog.sql import SqlCatalog


def require(path, name):
    if not path or not os.path.exists(path):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} was not found")
    return path


@pytest.fixture(scope="session")
def tarn():
    return require(os.path.abspath(os.environ.get("TARN", "target/debug/tarn")), "the tarn binary")


@pytest.fixture(scope="session")
def psql_binary():
    return require(shutil.which("psql"), "psql")


@pytest.fixture
def warehouse(tmp_path):
    return tmp_path / "warehouse"


@pytest.fixture
def address(tarn, warehouse):
    """The connection string of a new server."""
    command = [tarn, "serve", "--warehouse", warehouse, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        words = server.stdout.readline().split()
        yield f"host=127.0.0.1 port={words[words.index('-p') + 1]} user=tarn dbname=tarn"
        server.terminate()
        assert server.wait() == 0


@pytest.fixture
def db(address):
    with psycopg.connect(address, autocommit=True) as connection:
        yield connection


@pytest.fixture
def catalog(db, warehouse):
    return SqlCatalog("tarn", uri=f"sqlite:///{warehouse}/catalog.db", warehouse=f"file://{warehouse}")
