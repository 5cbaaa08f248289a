"""Other programs against the tarn binary that the TARN variable names.

With TARN_TESTS_ON_POSTGRES=1 the same tests talk to a new PostgreSQL, to prove that what they expect is what it does.
"""

import os
import shutil
import subprocess
from contextlib import contextmanager
from time import monotonic, sleep

import psycopg
import pytest
from pyiceberg.catalog.sql import SqlCatalog

ON_POSTGRES = os.environ.get("TARN_TESTS_ON_POSTGRES") == "1"
# No test may find the keys or the address of a real store.
for variable in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
    del os.environ[variable]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_runtest_setup(item):
    if ON_POSTGRES and (item.get_closest_marker("tarn_only") or {"tarn", "catalog"} & set(item.fixturenames)):
        pytest.skip("PostgreSQL has no such feature")


def missing(name):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} was not found")


def require(path, name):
    if not path or not os.path.exists(path):
        missing(name)
    return path


def program(name):
    return require(shutil.which(name), name)


def need_conda():
    if not shutil.which("micromamba"):
        pytest.skip("micromamba was not found, and it installs this test's server")


def eventually(check, seconds=30):
    deadline = monotonic() + seconds
    while not (outcome := check()):
        assert monotonic() < deadline
        sleep(0.02)
    return outcome


def refused(db, sql, code, words=""):
    with pytest.raises(psycopg.Error) as caught:
        db.execute(sql)
    assert caught.value.sqlstate == code and words in str(caught.value), (caught.value.sqlstate, caught.value)


def address_of(port):
    return f"host=127.0.0.1 port={port} user=tarn dbname=tarn"


def empty_database(port):
    """Of a PostgreSQL."""
    with psycopg.connect(address_of(port), dbname="postgres", autocommit=True) as connection:
        connection.execute("DROP DATABASE tarn WITH (FORCE)")
        connection.execute("CREATE DATABASE tarn")


@contextmanager
def running_tarn(binary, warehouse, *flags, **variables):
    """The loopback port of a new server."""
    command = [binary, "serve", "--warehouse", warehouse, "--listen", "127.0.0.1:0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | variables) as server:
        try:
            words = server.stdout.readline().split()
            assert "-p" in words, "tarn did not start"
            yield int(words[words.index("-p") + 1])
        finally:
            server.terminate()
        assert server.wait() == 0


@pytest.fixture(scope="session")
def tarn():
    return require(os.path.abspath(os.environ.get("TARN", "target/debug/tarn")), "the tarn binary")


@pytest.fixture(scope="session")
def psql_binary():
    if ON_POSTGRES:
        # The system's psql may be too old to describe this server.
        from postgres import programs

        return programs() / "psql"
    return program("psql")


@pytest.fixture(scope="session")
def postgres_port(tmp_path_factory):
    """Of a PostgreSQL that holds catalogs, or takes tarn's place."""
    from postgres import running_postgres

    with running_postgres(tmp_path_factory.mktemp("postgres")) as port:
        yield port


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    from stores import running_seaweedfs

    need_conda()
    with running_seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as store:
        yield store


@pytest.fixture
def mock(tmp_path):
    """An Iceberg REST catalog."""
    from rest_mock import running_mock

    with running_mock(tmp_path / "tables") as mock:
        yield mock


@pytest.fixture
def warehouse(tmp_path):
    return tmp_path / "warehouse"


@pytest.fixture
def port(request, warehouse):
    """The port of a server with an empty database."""
    if ON_POSTGRES:
        port = request.getfixturevalue("postgres_port")
        empty_database(port)
        with psycopg.connect(address_of(port), autocommit=True) as connection:
            connection.execute("ALTER SCHEMA public OWNER TO tarn")
        yield port
    else:
        with running_tarn(request.getfixturevalue("tarn"), warehouse) as port:
            yield port


@pytest.fixture
def address(port):
    """The connection string of that server."""
    return address_of(port)


@pytest.fixture
def db(address):
    with psycopg.connect(address, autocommit=True) as connection:
        yield connection


@pytest.fixture
def catalog(db, warehouse):
    return SqlCatalog("tarn", uri=f"sqlite:///{warehouse}/catalog.db", warehouse=f"file://{warehouse}")


@pytest.fixture(scope="session")
def jdbc(tmp_path_factory):
    """The command that runs clients/Jdbc.java."""
    driver = require(os.environ.get("TARN_JDBC_JAR", "/usr/share/java/postgresql.jar"), "pgJDBC")
    source, classes = os.path.join(os.path.dirname(__file__), "clients/Jdbc.java"), tmp_path_factory.mktemp("classes")
    subprocess.run([program("javac"), "-encoding", "UTF-8", "-cp", driver, "-d", classes, source], check=True)
    return [program("java"), "-XX:TieredStopAtLevel=1", "-cp", f"{driver}:{classes}", "Jdbc"]


@pytest.fixture
def postgres(tmp_path):
    from postgres import running_postgres

    with running_postgres(tmp_path) as port:
        address = f"host=127.0.0.1 port={port} user=tarn"
        with psycopg.connect(address, dbname="tarn", autocommit=True) as connection:
            # Like tarn, this sorts by code point and knows the case of every letter.
            connection.execute("CREATE DATABASE unicode TEMPLATE template0 LC_CTYPE 'C.UTF-8'")
        with psycopg.connect(address, dbname="unicode", autocommit=True, options="-c jit=off") as connection:
            yield connection
