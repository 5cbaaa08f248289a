//! What a released version stored opens whole. The warehouses in `tests/stored` are never written again.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::support::{Lake, copy_folder};

#[test]
fn a_warehouse_of_format_version_1_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/version-1"),
        &folder.path().join("warehouse"),
    );
    let mut lake = Lake::open(Arc::new(folder), |options| options.log_retention = Duration::from_secs(1 << 32));
    assert_eq!(lake.problems(), [""; 0]);
    let totals = "SELECT region, sum(amount) FROM shop.sale GROUP BY 1 ORDER BY 1";
    let logged = lake.value("SELECT query_id FROM system.queries WHERE sql LIKE 'SELECT region,% AS logged %'");
    for (sql, expected) in [
        ("SELECT id, customer FROM shop.sale ORDER BY id", "1 a, 3 c, 4 d"),
        ("SELECT id, buyer FROM shop.sale VERSION AS OF 'loaded' ORDER BY id", "1 a, 2 b, 3 c, 4 d"),
        ("SELECT id FROM large ORDER BY id", "3, 4"),
        (totals, "east 50.00, west 30.00"),
        ("SELECT route FROM system.queries WHERE query_id = last_query_id()", "rollup"),
        (&format!("REPLAY '{logged}'"), "east 70.00, west 30.00"),
        ("UNDROP TABLE gone; TABLE gone", "7"),
        ("INSERT INTO visit (page) VALUES ('new'); SELECT page FROM visit ORDER BY id", "home, help, new"),
        ("INSERT INTO shop.sale (id, region) VALUES (2, 'west') RETURNING amount", "1.00"),
    ] {
        assert_eq!(lake.value(sql), expected, "{sql}");
    }
    lake.fails("INSERT INTO shop.sale (id, region) VALUES (1, 'west')", "23505", "");
    assert_eq!(lake.value("SET ROLE analyst; SELECT id, customer FROM shop.sale ORDER BY id"), "1 ***, 4 ***");
    lake.fails("TABLE visit", "42501", "visit");
}
