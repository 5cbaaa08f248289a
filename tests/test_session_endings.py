"""`pg_terminate_backend` and `idle_in_transaction_session_timeout`. test_governance.py has who may terminate whom."""

from concurrent.futures import ThreadPoolExecutor
from time import sleep

import psycopg
import pytest
from conftest import eventually, refused

SLOW = "SELECT pg_sleep(30)"
TIMEOUT = "idle_in_transaction_session_timeout"


@pytest.fixture
def client(db, address):
    """A second connection, beside an empty table."""
    db.execute("CREATE TABLE t (n int)")
    with psycopg.connect(address, autocommit=True) as connection:
        yield connection


def value(db, sql):
    return db.execute(sql).fetchone()[0]


def wait_until_gone(db, pid):
    eventually(lambda: value(db, f"SELECT count(*) FROM pg_stat_activity WHERE pid = {pid}") == 0)


def test_terminating_an_idle_session_rolls_it_back(db, client):
    pid = value(client, "SELECT pg_backend_pid()")
    client.execute("BEGIN; INSERT INTO t VALUES (1)")
    assert value(db, f"SELECT pg_terminate_backend({pid})")
    wait_until_gone(db, pid)
    refused(client, "COMMIT", "57P01", "administrator command")
    assert client.closed
    assert value(db, "SELECT count(*) FROM t") == 0
    assert value(db, f"SELECT pg_terminate_backend({pid})") is False


def test_terminating_a_session_stops_its_statement(db, client):
    pid = value(client, "SELECT pg_backend_pid()")
    active = f"SELECT count(*) FROM pg_stat_activity WHERE pid = {pid} AND state = 'active' AND query = '{SLOW}'"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(client.execute, SLOW)
        eventually(lambda: value(db, active))
        assert value(db, f"SELECT pg_terminate_backend({pid})")
        assert isinstance(running.exception(timeout=10), psycopg.errors.AdminShutdown)
    wait_until_gone(db, pid)


def test_a_session_terminates_itself(db, client):
    pid = value(client, "SELECT pg_backend_pid()")
    refused(client, "SELECT pg_terminate_backend(pg_backend_pid())", "57P01")
    wait_until_gone(db, pid)


@pytest.mark.parametrize("has_failed", [False, True])
def test_a_session_that_idles_in_a_transaction_is_ended(db, client, has_failed):
    pid = value(client, "SELECT pg_backend_pid()")
    client.execute(f"SET {TIMEOUT} = '500ms'")
    client.execute("BEGIN; INSERT INTO t VALUES (1)")
    if has_failed:
        refused(client, "SELECT 1 / 0", "22012")
    wait_until_gone(db, pid)
    refused(client, "COMMIT", "25P03", "idle-in-transaction timeout")
    assert client.closed
    assert value(db, "SELECT count(*) FROM t") == 0


def test_only_one_pause_within_a_transaction_counts(db, client):
    client.execute(f"SET {TIMEOUT} = '1s'")
    assert value(client, f"SHOW {TIMEOUT}") == "1s"
    sleep(1.2)
    client.execute("BEGIN")
    client.execute("SELECT pg_sleep(1.2)")
    for n in range(6):
        client.execute(f"INSERT INTO t VALUES ({n})")
        sleep(0.2)
    client.execute(f"SET LOCAL {TIMEOUT} = 0")
    sleep(1.2)
    client.execute("COMMIT")
    assert value(db, "SELECT count(*) FROM t") == 6


@pytest.mark.parametrize("setting", ["-1", "soon"])
def test_a_bad_timeout_is_refused(db, setting):
    refused(db, f"SET {TIMEOUT} = '{setting}'", "22023")
