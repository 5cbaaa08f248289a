"""What needs a terminal or another user."""

import os
import pty
import select
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

NOBODY = 65534


class Shell:
    def __init__(self, tarn, warehouse):
        self.terminal, side = pty.openpty()
        environment = {"TERM": "xterm", "TARN_HISTORY": str(warehouse.parent / "history")}
        command = [tarn, "sql", "--warehouse", warehouse]
        self.process = subprocess.Popen(command, stdin=side, stdout=side, stderr=side, env=environment)
        os.close(side)
        self.type("", "tarn=> ")

    def type(self, keys, *expected):
        """Sends keys, and waits for each of the expected texts in turn."""
        os.write(self.terminal, keys.encode())
        screen = b""
        for text in expected:
            while text.encode() not in screen:
                assert select.select([self.terminal], [], [], 60)[0], f"no {text!r} in {screen[-500:]!r}"
                screen = screen[-200:] + os.read(self.terminal, 65536)
            screen = screen.partition(text.encode())[2]

    def quit(self):
        self.type("\\q\r")
        assert self.process.wait(60) == 0


def test_the_shell_takes_several_lines_and_remembers_them(tarn, warehouse):
    shell = Shell(tarn, warehouse)
    shell.type("SELECT 'a;\r", "tarn-> ")
    shell.type("b', 6 * 7;\r", "42", "tarn=> ")
    shell.type("SELEC;\r", "ERROR 42601", "tarn=> ")
    shell.quit()

    shell = Shell(tarn, warehouse)
    shell.type("\x1b[A\x1b[A\r", "42", "tarn=> ")
    shell.quit()


def test_an_interrupt_stops_the_rows_and_not_the_shell(tarn, warehouse):
    shell = Shell(tarn, warehouse)
    shell.type("SELECT * FROM generate_series(1, 1000000000000);\r", "12345")
    shell.process.send_signal(signal.SIGINT)
    shell.type("", "ERROR 57014", "tarn=> ")
    shell.quit()


def test_a_read_only_warehouse_is_read_and_not_written(tarn):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        binary, warehouse = shutil.copy(tarn, folder), folder / "warehouse"

        def sql(text, where=warehouse, user=None):
            command = [binary, "sql", "--format", "csv", "--warehouse", where, "-c", text]
            return subprocess.run(command, capture_output=True, text=True, user=user, cwd=folder, check=False)

        assert sql("CREATE TABLE t AS SELECT 1 AS n").returncode == 0
        subprocess.run(["chmod", "-R", "a+rX,a-w", folder], check=True)
        # Permissions do not bind root.
        user = NOBODY if os.geteuid() == 0 else None
        for text, where, cause in [
            ("INSERT INTO t VALUES (2)", warehouse, "Permission denied"),
            ("CREATE SCHEMA s", warehouse, "read-only"),
            ("SELECT 1", folder / "new", "Permission denied"),
        ]:
            result = sql(text, where, user)
            assert result.returncode != 0 and cause in result.stderr, result.stderr
        assert sql("SELECT * FROM t", user=user).stdout == "n\n1\n"
