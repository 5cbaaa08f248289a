"""The manual's SQL runs, its links resolve, and its options are the binary's.

Each page gets a new server, and runs its `sql` blocks and psql transcripts in order. A synopsis is fenced as `text`.
These comments in a block mean something:

    -- The agent              on a line of its own: that role runs what follows
    ...;  -- ERROR 53400      the statement must fail so
    ...;  -- 42               a number, alone or before a comma, is the statement's one value
    EXPLAIN ...;  -- words    the plan has them
"""

import re
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

import psycopg
import pyarrow as pa
import pytest
from conftest import address_of, running_tarn
from deltalake import write_deltalake
from federation.remotes import mariadb_remote, postgres_remote

pytestmark = pytest.mark.tarn_only

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Of the administrator, and of each role that speaks in an example.
PASSWORD = "secret"
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
STATEMENT = re.compile(
    r"""(?P<before>(?:\s|--.*\n)*+)
        (?P<sql>(?:'[^']*'|"[^"]*"|--.*\n|[^;'"])++);
        (?:\ *--\ (?P<comment>.*))?\n""",
    re.VERBOSE,
)


@dataclass
class Example:
    line: int
    sql: str
    comment: str = ""
    role: str | None = None
    rows: str | None = None


def line_at(text, offset):
    return text.count("\n", 0, offset) + 1


def script(text, start, end):
    role = None
    while text[start:end].strip():
        found = STATEMENT.match(text, start, end)
        assert found, f"line {line_at(text, start)} starts no statement that ends its line with a semicolon"
        if speaker := re.search(r"^-- The (\w+)$", found["before"], re.MULTILINE):
            role = None if speaker[1] == "administrator" else speaker[1]
        example = Example(line_at(text, found.start("sql")), found["sql"], found["comment"] or "", role)
        start = found.end()
        if "FROM STDIN" in example.sql:
            stop = text.index("\\.\n", start, end)
            example.rows, start = text[start:stop], stop + 3
        yield example


def examples(page):
    text = page.read_text()
    for block in FENCE.finditer(text):
        if block[1] == "sql":
            yield from script(text, *block.span(2))
        elif block[1] == "console":
            for typed in re.compile(r"^\w+=[#>] ([^;]+);", re.MULTILINE).finditer(text, *block.span(2)):
                yield Example(line_at(text, typed.start()), re.sub(r"\n\w+[-(][#>]", "\n", typed[1]))


@dataclass
class Stage:
    """What a page's examples run on. Its folder is the server's working directory."""

    tarn: str
    folder: Path
    db: psycopg.Connection
    servers: ExitStack
    # Text of the page, and what takes its place: a string, or a function that gives one.
    stand_ins: dict = field(default_factory=dict)

    def value(self, sql):
        return self.db.execute(sql).fetchone()[0]

    def localised(self, sql):
        for text, stand_in in self.stand_ins.items():
            if text in sql:
                sql = sql.replace(text, stand_in() if callable(stand_in) else stand_in)
        for url in re.findall(r"\w+://[^'\s]*", sql):
            parts = urlsplit(url)
            started = url in self.stand_ins.values() and parts.hostname == "127.0.0.1"
            assert started, f"{url} needs a stand-in on loopback"
        for path in re.findall(r"'((?:/|\.\./)[^']+)'", sql):
            assert (self.folder / path).resolve().is_relative_to(self.folder), f"{path} needs a stand-in"
        return sql


def readme(stage):
    command = [stage.tarn, "demo", "--scale", "0.001", "--no-serve", "--warehouse", stage.folder / "warehouse"]
    subprocess.run(command, check=True, capture_output=True, timeout=120)


def access(stage):
    stage.db.execute(
        """CREATE SCHEMA sales;
        CREATE TABLE orders (id int, region text, clerk text, total numeric);
        CREATE TABLE regions (region text, who text);
        CREATE TABLE customers (phone text, email text)"""
    )


def evidence(stage):
    ran = "SELECT query_id FROM system.queries WHERE role = 'agent' AND state = 'succeeded' ORDER BY started_at LIMIT 1"
    stage.stand_ins["that id"] = lambda: str(stage.value(ran))


def external(stage):
    for version in range(3):
        write_deltalake(stage.folder / "orders", pa.table({"id": [version]}), mode="append")
    stage.stand_ins["/lake/orders"] = str(stage.folder / "orders")


def federation(stage):
    shop = stage.servers.enter_context(mariadb_remote(stage.folder))
    shop.run("CREATE TABLE orders (id int); INSERT INTO orders VALUES (1)")
    crm = stage.servers.enter_context(postgres_remote(stage.folder))
    crm.run("CREATE TABLE accounts AS SELECT 1 AS id, 'ann' AS name, 1 AS tier")
    stage.db.execute("CREATE TABLE sales AS SELECT 1 AS account, 10 AS amount")
    stage.stand_ins["postgres://reader:secret@db.example.com/crm"] = crm.url()
    stage.stand_ins["mysql://reader:secret@shop.example.com/shop"] = shop.url()


def tables(stage):
    first = 'SELECT snapshot_id FROM "orders$snapshots" ORDER BY committed_at LIMIT 1'
    stage.stand_ins["5821640937711204315"] = lambda: str(stage.value(first))
    stage.stand_ins["2025-01-15 10:00:00+00"] = lambda: stage.value("SELECT now()::text")


SET_UP = {set_up.__name__: set_up for set_up in [readme, access, evidence, external, federation, tables]}


def run(db, sql, example):
    if refusal := re.match(r"ERROR (\w{5})\b", example.comment):
        with pytest.raises(psycopg.Error) as caught:
            db.execute(sql)
        assert caught.value.sqlstate == refusal[1], caught.value
    elif example.rows is not None:
        with db.cursor().copy(sql) as copy:
            copy.write(example.rows)
    else:
        cursor = db.execute(sql)
        if number := re.match(r"(-?[\d.]+)(,|$)", example.comment):
            assert [[str(value) for value in row] for row in cursor] == [[number[1]]]
        elif sql.startswith("EXPLAIN"):
            assert example.comment in "\n".join(" ".join(map(str, row)) for row in cursor)


def has_sql(page):
    return re.search(r"^ *```sql$|^\w+=[#>] ", page.read_text(), re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(has_sql, PAGES)), ids=lambda page: page.stem)
def test_the_examples_run(page, tarn, warehouse, tmp_path, monkeypatch):
    steps = list(examples(page))
    assert steps
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        port = stack.enter_context(running_tarn(tarn, warehouse, TARN_PASSWORD=PASSWORD))
        sessions = {}

        def session(role):
            if role not in sessions:
                db = psycopg.connect(address_of(port), user=role or "tarn", password=PASSWORD, autocommit=True)
                sessions[role] = stack.enter_context(db)
            return sessions[role]

        stage = Stage(tarn, tmp_path, session(None), stack)
        if set_up := SET_UP.get(page.stem.lower()):
            set_up(stage)
        for text in stage.stand_ins:
            assert any(text in step.sql for step in steps), f"no example has {text}"
        for step in steps:
            try:
                run(session(step.role), stage.localised(step.sql), step)
            except (psycopg.Error, AssertionError, pytest.fail.Exception) as error:
                error.add_note(f"{page.relative_to(ROOT)}:{step.line}: {step.sql}")
                raise


@pytest.mark.parametrize(
    "sql",
    ["ATTACH 'postgres://db.example.com/a' AS a", "TABLE 's3://lake/a.parquet'", "COPY t TO '/a.csv'"],
)
def test_an_example_that_names_an_outside_place_is_not_sent(sql, tmp_path):
    with pytest.raises(AssertionError, match="needs a stand-in"):
        Stage(None, tmp_path, None, None).localised(sql)


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    found = set()
    for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE):
        anchor = slug = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{slug}-{repeats}"
        found.add(anchor)
    return found


def links(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`]*`", "", prose(page))):
        parts = urlsplit(target)
        if not parts.scheme:
            yield (page.parent / unquote(parts.path)).resolve() if parts.path else page, parts.fragment


def test_links_resolve():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    assert not set(PAGES[1:]) - {file for file, _ in links(PAGES[0])}


def test_the_commands_and_options_are_those_of_the_binary(tarn):
    def usage(*command):
        return subprocess.check_output([tarn, *command, "--help"], text=True, timeout=30)

    page = (ROOT / "docs/running.md").read_text()
    commands = set(re.findall(r"^  ([a-z]+)  ", usage(), re.MULTILINE)) - {"help"}
    assert set(re.findall(r"`tarn ([a-z]+)", page)) == commands
    offered = set(re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", "".join(map(usage, commands)), re.MULTILINE))
    # The page has the short forms of the first two.
    assert set(re.findall(r"--[a-z][a-z-]+", page)) == offered - {"--command", "--file", "--help"}
