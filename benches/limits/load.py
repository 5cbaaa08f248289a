"""Many connections of reads and writes, some of which vanish, stall or cancel. Every answer is checked."""

import asyncio
import os
import random
import socket
import struct
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import psycopg
from engines import CORES, Tarn

CONNECTIONS, FEWER, RAMP_SECONDS = 200, [4, 16, 64], 15
VACUUM_SECONDS = 10
ROWS, ACCOUNTS, BALANCE = 2_000_000, 64, 1000
SETUP = [
    f"CREATE TABLE facts AS SELECT n, n % 100 AS k, 'fact ' || n AS s FROM generate_series(1::bigint, {ROWS}) n",
    (
        "CREATE TABLE accounts WITH ('write.update.mode' = 'merge-on-read') AS"
        f" SELECT n AS id, {BALANCE} AS balance FROM generate_series(1, {ACCOUNTS}) n"
    ),
    "CREATE TABLE events (id bigint)",
]
# How often each thing is done.
MIX = {"look_up": 560, "add_up": 300, "audit": 80, "append": 30, "transfer": 15, "cancel": 8, "vanish": 5, "stall": 2}
LONG = "SELECT count(*) FROM facts a JOIN facts b ON a.k = b.k WHERE a.n + b.n < 0"
Connection = psycopg.AsyncConnection


class Load:
    def __init__(self, tarn: Tarn) -> None:
        self.address, self.done = tarn.connection.info.dsn, Counter[str]()
        self.appended: list[int] = []

    async def rows(self, db: Connection, sql: str) -> list[tuple[object, ...]]:
        return await (await db.execute(sql.encode(), prepare=False)).fetchall()

    async def look_up(self, db: Connection, dice: random.Random) -> None:
        n = dice.randint(1, ROWS)
        assert await self.rows(db, f"SELECT k, s FROM facts WHERE n = {n}") == [(n % 100, f"fact {n}")]

    async def add_up(self, db: Connection, dice: random.Random) -> None:
        first = 100 * dice.randrange(ROWS // 100 - 1000)
        sql = f"SELECT k, sum(n) FROM facts WHERE n > {first} AND n <= {first + 100_000} GROUP BY k ORDER BY k LIMIT 2 OFFSET 1"
        assert await self.rows(db, sql) == [(k, sum(range(first + k, first + 100_001, 100))) for k in (1, 2)]

    async def audit(self, db: Connection, _: random.Random) -> None:
        acknowledged = len(self.appended)
        sql = f"SELECT count(*), sum(balance), (SELECT count(*) >= {acknowledged} FROM events) FROM accounts"
        assert await self.rows(db, sql) == [(ACCOUNTS, ACCOUNTS * BALANCE, True)]

    async def append(self, db: Connection, dice: random.Random) -> None:
        await db.execute("INSERT INTO events VALUES (%s)", [event := dice.getrandbits(62)])
        self.appended.append(event)

    async def transfer(self, db: Connection, dice: random.Random) -> None:
        a, b = dice.sample(range(1, ACCOUNTS + 1), 2)
        change = f"balance + CASE id WHEN {a} THEN 1 ELSE -1 END"
        await db.execute(f"UPDATE accounts SET balance = {change} WHERE id IN ({a}, {b})".encode())

    async def cancel(self, db: Connection, _: random.Random) -> None:
        query = asyncio.create_task(self.rows(db, LONG))
        while not query.done():
            await asyncio.wait([query], timeout=0.02)
            await db.cancel_safe()
        assert isinstance(query.exception(), psycopg.errors.QueryCanceled)

    async def vanish(self, db: Connection, _: random.Random) -> None:
        """In a transaction that has written, and in the middle of a query."""
        await db.execute("BEGIN; INSERT INTO events VALUES (-1)")
        db.pgconn.send_query(LONG.encode())
        await asyncio.sleep(0.01)
        with socket.socket(fileno=os.dup(db.fileno())) as raw:
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            raw.shutdown(socket.SHUT_RDWR)
        await db.close()

    async def stall(self, db: Connection, _: random.Random) -> None:
        """It reads nothing of a large result, on a connection of its own, and then leaves."""
        stalled = await Connection.connect(self.address, autocommit=True)
        stalled.pgconn.send_query(b"SELECT * FROM facts")
        asyncio.get_running_loop().call_later(20, stalled.pgconn.finish)

    async def vacuum(self) -> None:
        """Without this, each commit would rewrite a list of every snapshot so far."""
        async with await Connection.connect(self.address, autocommit=True) as db:
            while True:
                await asyncio.sleep(VACUUM_SECONDS)
                for table in ["events", "accounts"]:
                    await db.execute(f"VACUUM {table} RETAIN 0 HOURS".encode())

    async def client(self, seed: int, until: float) -> None:
        dice = random.Random(seed)
        while time.monotonic() < until:
            async with await Connection.connect(self.address, autocommit=True) as db:
                while time.monotonic() < until and not db.closed:
                    [action] = dice.choices(list(MIX), list(MIX.values()))
                    await getattr(self, action)(db, dice)
                    self.done[action] += 1

    async def rate(self, connections: int, seconds: float, pid: int) -> float:
        """Actions a second. It prints the state of the server at each tenth of a long run."""
        started, before = time.monotonic(), self.done.total()
        clients = asyncio.gather(*(self.client(before + own, started + seconds) for own in range(connections)))
        for tenth in range(1, 11 if seconds > RAMP_SECONDS else 0):
            last = self.done.total()
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(clients), started + seconds * tenth / 10 - time.monotonic())
            resident = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20
            rate, files = (self.done.total() - last) / (seconds / 10), len(os.listdir(f"/proc/{pid}/fd"))
            print(f"| {seconds * tenth / 10:.0f} s | {rate:.0f} a second | {resident} MB | {files} files |", flush=True)
        await asyncio.wait([clients], timeout=started + seconds - time.monotonic())
        done = self.done.total() - before
        await clients
        return done / seconds

    async def peak_rate(self, pid: int) -> float:
        rates = {count: await self.rate(count, RAMP_SECONDS, pid) for count in [*FEWER, CONNECTIONS]}
        print("Actions a second, by connections:", ", ".join(f"{count}: {rate:.0f}" for count, rate in rates.items()))
        return max(rates.values())


async def run(tarn: Tarn, seconds: float) -> None:
    load, pid = Load(tarn), tarn.server.pid
    upkeep = asyncio.create_task(load.vacuum())
    await load.rate(FEWER[0], 3, pid)
    before = await load.peak_rate(pid)
    held = await load.rate(CONNECTIONS, seconds, pid)
    # The tables have grown since, so this tells the cost of connections apart from that of rows.
    after = await load.peak_rate(pid)
    print(f"{CONNECTIONS} connections held: {held:.0f} a second, {held / max(held, before, after):.0%} of the peak")
    print(f"That is {held / before:.0%} of the peak before, and {held / after:.0%} of the peak after")
    assert not upkeep.done(), upkeep.exception()
    assert sorted(event for (event,) in tarn.run("SELECT id FROM events")[1]) == sorted(load.appended)
    print(f"Every answer was right, in {dict(load.done)}.")


def report(binary: Path, scratch: Path, seconds: float) -> None:
    with closing(Tarn(binary, scratch / "load", CORES, flags=["--memory-limit", "1GB"])) as tarn:
        for sql in SETUP:
            tarn.execute(sql)
        asyncio.run(run(tarn, seconds))
