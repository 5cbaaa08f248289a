"""ClickHouse reads the same rows as tarn after each kind of change."""

import chdb
import pytest
from changes import CHANGES, new_table


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("mode", ["copy-on-write", "merge-on-read"])
def test_the_same_rows_after_each_kind_of_change(db, catalog, version, mode, tmp_path, monkeypatch):
    # It reads only files under its working folder.
    monkeypatch.chdir(tmp_path)
    db.execute(new_table(version, mode))
    folder = catalog.load_table("public.t").location().removeprefix("file://")
    # It gives NULL for the default that version 3 lends to old rows.
    for change in [change for change in CHANGES if version == 2 or "DEFAULT" not in change]:
        db.execute(change)
        theirs = chdb.query(f"SELECT * FROM icebergLocal('{folder}')", "ArrowTable").flatten()
        # ClickHouse has no NULL tuple, so a struct is compared by its fields.
        ours = db.execute(f"SELECT {', '.join(theirs.column_names)} FROM t ORDER BY id").fetchall()
        # Sorted here, because its ORDER BY is misled by a table whose own order descends.
        assert sorted(tuple(row.values()) for row in theirs.to_pylist()) == ours, change
