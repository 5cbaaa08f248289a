//! Logins, membership, privileges, and how policies and masks combine.

use tarn_engine::{Result, Session};

use super::{denied, fails, governed, log_in, refused, shop};
use crate::support::{Lake, files_under};

const IDS: &str = "SELECT id FROM sale ORDER BY id";
const ORIGIN: &str = "a test";

/// The role that a login gave, or the class of its SQLSTATE.
fn who(lake: &Lake, login: Result<Session>) -> String {
    match login {
        Ok(session) => {
            let mut own = lake.connect();
            own.session = session;
            own.value("SELECT current_user")
        }
        Err(error) => error.state.code()[..2].to_owned(),
    }
}

fn by_password(lake: &Lake, role: &str, password: &str) -> String {
    who(lake, lake.engine.log_in_with_password(role, password, ORIGIN))
}

fn by_token(lake: &Lake, token: &str) -> String {
    who(lake, lake.engine.log_in_with_token(token, ORIGIN))
}

#[test]
fn there_are_no_roles_until_the_administrator_has_a_password() {
    let mut lake = Lake::new();
    let error = refused(&mut lake, "CREATE ROLE ann");
    assert!(error.hint.unwrap().contains("TARN_PASSWORD"));
    lake.engine.set_password("pw").unwrap();
    lake.run("CREATE ROLE ann");
    fails(&mut lake, "CREATE ROLE ann", "42710");
    assert_eq!(by_password(&lake, "tarn", "pw"), "tarn");
}

#[test]
fn a_password_logs_in_while_the_role_may() {
    let mut lake = governed();
    lake.run("CREATE USER ann PASSWORD 'right'; CREATE ROLE team PASSWORD 'right'");
    assert_eq!(by_password(&lake, "ann", "right"), "ann");
    for (role, password) in [("ann", "wrong"), ("nobody", "right"), ("team", "right"), ("agent", "")] {
        assert_eq!(by_password(&lake, role, password), "28", "{role}");
    }
    assert!(lake.engine.session_as("team").is_err());
    for (change, wanted) in [
        ("NOLOGIN", "28"),
        ("LOGIN", "ann"),
        ("VALID UNTIL '2001-01-01'", "28"),
        ("VALID UNTIL '2099-01-01'", "ann"),
        ("PASSWORD NULL", "28"),
    ] {
        lake.run(&format!("ALTER ROLE ann {change}"));
        assert_eq!(by_password(&lake, "ann", "right"), wanted, "{change}");
    }
    log_in(&lake, "ann").run("ALTER ROLE ann PASSWORD 'own'");
    assert_eq!(by_password(&lake, "ann", "own"), "ann");
}

#[test]
fn a_token_logs_in_until_it_is_dropped_and_is_never_stored() {
    let mut lake = governed();
    let token = lake.value("CREATE TOKEN laptop FOR agent");
    let expired = lake.value("CREATE TOKEN old FOR agent VALID UNTIL '2001-01-01'");
    assert_eq!([&token, &expired, &format!("{token}x")].map(|token| by_token(&lake, token)), ["agent", "28", "28"]);
    let listed = lake.value("SELECT * FROM system.tokens");
    assert!(listed.contains("laptop") && !listed.contains(&token), "{listed}");
    assert!(!log_in(&lake, "other").value("SELECT * FROM system.tokens").contains("laptop"));
    for file in files_under(lake.folder.path()) {
        let Ok(bytes) = std::fs::read(&file) else { continue };
        assert!(!String::from_utf8_lossy(&bytes).contains(&token), "{file:?}");
    }

    let mut agent = lake.connect();
    agent.session = lake.engine.log_in_with_token(&token, ORIGIN).unwrap();
    denied(&mut agent, "ALTER ROLE agent PASSWORD 'mine'");
    lake.run("DROP TOKEN laptop FOR agent");
    assert_eq!(by_token(&lake, &token), "28");
}

#[test]
fn only_superusers_manage_roles_and_only_owners_their_tables() {
    let mut lake = shop();
    lake.run("GRANT ALL ON sale TO agent; CREATE POLICY every ON sale USING (true); CREATE VIEW v AS SELECT 1 AS n");
    let mut agent = log_in(&lake, "agent");
    for sql in [
        "CREATE ROLE ann",
        "ALTER ROLE agent SUPERUSER",
        "ALTER ROLE agent BYPASSRLS",
        "ALTER ROLE other PASSWORD 'x'",
        "DROP ROLE other",
        "GRANT other TO agent",
        "GRANT pg_read_server_files TO agent",
        "CREATE TOKEN t FOR other",
        "SET ROLE other",
        "SET ROLE tarn",
        "CREATE SCHEMA own",
        "CREATE TABLE own (n int)",
        "GRANT SELECT ON sale TO other",
        "DROP POLICY every ON sale",
        "CREATE POLICY own ON sale USING (true)",
        "CREATE MASKING POLICY own ON sale UPDATE phone = ''",
        "CREATE MASKING POLICY own ON TAG pii UPDATE value = ''",
        "ALTER TABLE sale OWNER TO agent",
        "ALTER TABLE sale RENAME TO own",
        "ALTER TABLE sale ADD COLUMN n int",
        "ALTER TABLE sale CREATE TAG v1",
        "ALTER TABLE sale ALTER COLUMN phone SET TAGS ('x')",
        "ALTER TABLE sale SET STATUS blocked REASON 'x'",
        "CREATE INDEX ON sale (amount)",
        "COMMENT ON TABLE sale IS 'x'",
        "RESTORE TABLE sale TO VERSION AS OF 'main'",
        "OPTIMIZE sale",
        "VACUUM sale",
        "DROP TABLE sale",
        "CREATE OR REPLACE VIEW v AS SELECT 2 AS n",
        "DROP VIEW v",
    ] {
        denied(&mut agent, sql);
    }
    lake.run("ALTER TABLE sale OWNER TO agent");
    agent.run("GRANT SELECT ON sale TO other; ALTER TABLE sale ADD COLUMN n int; OPTIMIZE sale");
    assert_eq!(log_in(&lake, "other").value(IDS), "1, 2, 3, 4");
    denied(&mut agent, "ALTER TABLE sale OWNER TO other");
}

#[test]
fn each_privilege_allows_only_its_own_statement() {
    let mut lake = shop();
    let mut other = log_in(&lake, "other");
    let statements = [
        ("SELECT", "SELECT * FROM sale"),
        ("INSERT", "INSERT INTO sale (id) VALUES (9)"),
        ("UPDATE", "UPDATE sale SET amount = 0"),
        ("DELETE", "DELETE FROM sale"),
        ("TRUNCATE", "TRUNCATE sale"),
    ];
    for (granted, _) in statements {
        lake.run(&format!("REVOKE ALL ON sale FROM other; GRANT {granted} ON sale TO other"));
        for (needed, sql) in statements {
            if needed == granted {
                other.run(sql);
            } else {
                assert!(denied(&mut other, sql).message.contains("sale"));
            }
        }
        denied(&mut other, "INSERT OVERWRITE sale SELECT 1, 'east', 'p1', 1");
        denied(&mut other, "DELETE FROM sale WHERE amount > 0");
        denied(&mut other, "UPDATE sale SET amount = 0 RETURNING phone");
    }
    lake.run("GRANT INSERT ON sale TO other");
    other.run("INSERT OVERWRITE sale SELECT 1, 'east', 'p1', 1");
    assert_eq!(lake.value(IDS), "1");
}

#[test]
fn a_grant_on_columns_covers_no_other_use_of_the_rest() {
    let mut lake = shop();
    lake.run("GRANT SELECT (id, amount), UPDATE (amount), INSERT (id) ON sale TO other");
    let mut other = log_in(&lake, "other");
    other.run("UPDATE sale SET amount = 1 WHERE id = 1; INSERT INTO sale (id) VALUES (5)");
    assert_eq!(other.value("SELECT count(*), sum(amount) FROM sale"), "5 91");
    for sql in [
        "SELECT * FROM sale",
        "SELECT sale FROM sale",
        "SELECT id FROM sale WHERE phone = 'p1'",
        "SELECT id FROM sale ORDER BY phone",
        "SELECT a.id FROM sale a JOIN sale b USING (phone)",
        "UPDATE sale SET phone = ''",
        "UPDATE sale SET amount = length(phone)",
        "INSERT INTO sale (id, phone) VALUES (6, '')",
    ] {
        denied(&mut other, sql);
    }
    lake.run("ALTER TABLE sale DROP COLUMN amount; ALTER TABLE sale ADD COLUMN amount int");
    denied(&mut other, "SELECT amount FROM sale");
    lake.run("REVOKE SELECT ON sale FROM other");
    denied(&mut other, "SELECT id FROM sale");
}

#[test]
fn a_schema_takes_usage_and_a_grant_covers_only_the_tables_there_now() {
    let mut lake = governed();
    lake.run("CREATE SCHEMA s; CREATE TABLE s.a AS SELECT 1 AS n; GRANT SELECT ON ALL TABLES IN SCHEMA s TO PUBLIC");
    let mut agent = log_in(&lake, "agent");
    denied(&mut agent, "SELECT n FROM s.a");
    lake.run("GRANT USAGE ON SCHEMA s TO agent; CREATE TABLE s.b (n int); ALTER ROLE agent SET search_path = s");
    assert_eq!(log_in(&lake, "agent").value("SELECT n FROM a"), "1");
    denied(&mut agent, "SELECT n FROM s.b");
    lake.run("DROP TABLE s.a; CREATE TABLE s.a (n int); GRANT CREATE ON SCHEMA s TO agent");
    denied(&mut agent, "SELECT n FROM s.a");
    assert_eq!(agent.value("CREATE TABLE s.own AS SELECT 2 AS n; SELECT n FROM s.own"), "2");
    assert_eq!(log_in(&lake, "other").value("CREATE TEMPORARY TABLE t AS SELECT 3 AS n; SELECT n FROM t"), "3");
}

#[test]
fn what_is_not_supported_is_refused() {
    let mut lake = shop();
    for sql in [
        "GRANT SELECT ON sale TO other WITH GRANT OPTION",
        "GRANT agent TO other WITH ADMIN OPTION",
        "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO other",
    ] {
        fails(&mut lake, sql, "0A000");
    }
    fails(&mut lake, "GRANT SELECT ON sale TO nobody", "42704");
    fails(&mut lake, "GRANT SELECT (nothing) ON sale TO other", "42703");
}

#[test]
fn a_change_is_transactional_and_reaches_open_transactions_cursors_and_other_processes() {
    let mut lake = shop();
    let (mut agent, mut far) = (log_in(&lake, "agent"), log_in(&lake.reopen(), "agent"));
    lake.run("BEGIN; REVOKE SELECT ON sale FROM agent");
    assert_eq!(agent.value(IDS), "1, 2, 3, 4");
    lake.run("ROLLBACK");
    assert_eq!(far.value(IDS), "1, 2, 3, 4");

    assert_eq!(agent.value(&format!("BEGIN; DECLARE c CURSOR FOR {IDS}; FETCH 1 FROM c")), "1");
    lake.run("CREATE POLICY east ON sale USING (region = 'east')");
    assert_eq!([agent.value(IDS), far.value(IDS)], ["1, 3"; 2]);
    denied(&mut agent, "FETCH 1 FROM c");
    agent.run(&format!("ROLLBACK; BEGIN; {IDS}"));
    lake.run("REVOKE SELECT ON sale FROM agent");
    denied(&mut agent, IDS);
    denied(&mut far, IDS);
}

#[test]
fn membership_is_inherited_and_set_role_keeps_the_logins_rules() {
    let mut lake = shop();
    lake.run(
        "CREATE ROLE reader; CREATE ROLE team IN ROLE reader; GRANT team TO other; GRANT SELECT ON sale TO reader;
         CREATE POLICY every ON sale TO reader USING (true);
         CREATE POLICY east ON sale AS RESTRICTIVE TO other USING (region = 'east');
         CREATE MASKING POLICY stars ON sale UPDATE phone = '***' TO other",
    );
    refused(&mut lake, "GRANT other TO reader");
    let (mut other, phones) = (log_in(&lake, "other"), "SELECT id, phone FROM sale ORDER BY id");
    assert_eq!(other.value(phones), "1 ***, 3 ***");
    assert_eq!(other.value("SET ROLE reader; SELECT current_user, session_user"), "reader other");
    assert_eq!(other.value(phones), "1 ***, 3 ***");
    assert_eq!(lake.value(&format!("SET ROLE other; {phones}")), "1 ***, 3 ***");
    lake.run("RESET ROLE; REVOKE team FROM other");
    denied(&mut other, phones);
}

#[test]
fn a_role_keeps_its_rules_through_a_rename_and_leaves_none_to_a_namesake() {
    let mut lake = shop();
    lake.run("CREATE POLICY east ON sale TO agent USING (region = 'east'); ALTER ROLE agent RENAME TO bot");
    assert_eq!(log_in(&lake, "bot").value(IDS), "1, 3");
    fails(&mut lake, "DROP ROLE bot", "2BP01");
    lake.run("CREATE TABLE t (n int); ALTER TABLE t OWNER TO other");
    fails(&mut lake, "DROP ROLE other", "2BP01");
    let mut open = log_in(&lake, "bot");
    lake.run("DROP POLICY east ON sale; DROP ROLE bot");
    refused(&mut open, IDS);
    lake.run("CREATE ROLE bot LOGIN");
    denied(&mut log_in(&lake, "bot"), IDS);
}

#[test]
fn the_servers_files_take_a_privilege_and_the_warehouses_a_superuser() {
    let mut lake = shop();
    lake.write("a.csv", "id\n9\n");
    lake.write("a.json", "{\"id\": 9}\n");
    lake.run("GRANT INSERT ON sale TO agent; COPY sale TO '{}/a.parquet'");
    let mut agent = log_in(&lake, "agent");
    let reads = [
        "SELECT * FROM read_csv('{}/a.csv')",
        "SELECT * FROM read_json('{}/a.json')",
        "SELECT * FROM read_parquet('{}/a.parquet')",
        "SELECT * FROM '{}/a.csv'",
        "COPY sale (id) FROM '{}/a.csv' (HEADER)",
    ];
    for sql in reads {
        denied(&mut agent, sql);
    }
    lake.run("GRANT pg_read_server_files TO agent");
    for sql in reads {
        agent.run(sql);
    }
    denied(&mut agent, "COPY sale TO '{}/out.csv'");
    assert!(!lake.folder.path().join("out.csv").exists());
    lake.run("GRANT pg_write_server_files TO agent");
    agent.run("COPY sale TO '{}/out.csv'");

    let inside = lake.data_files().remove(0);
    std::os::unix::fs::symlink(&inside, lake.folder.path().join("link.parquet")).unwrap();
    std::fs::create_dir(lake.folder.path().join("beside")).unwrap();
    let relative = inside.strip_prefix(lake.folder.path()).unwrap().display().to_string();
    let sought = format!("SELECT * FROM read_parquet('{{}}/w*/{}')", relative.strip_prefix("warehouse/").unwrap());
    agent.fails(&sought, "58P01", "no file matches");
    for path in [inside.display().to_string(), format!("{{}}/beside/../{relative}"), "{}/link.parquet".to_owned()] {
        let sql = format!("SELECT count(*) > 0 FROM read_parquet('{path}')");
        denied(&mut agent, &sql);
        assert_eq!(lake.value(&sql), "t");
    }
}

#[test]
fn policies_combine_as_in_postgresql() {
    let mut lake = shop();
    let mut agent = log_in(&lake, "agent");
    for (change, wanted) in [
        ("CREATE POLICY east ON sale TO agent USING (region = 'east')", "1, 3"),
        ("CREATE POLICY two ON sale FOR SELECT USING (id = 2)", "1, 2, 3"),
        ("CREATE POLICY four ON sale FOR DELETE USING (id = 4)", "1, 2, 3"),
        ("CREATE POLICY large ON sale AS RESTRICTIVE USING (amount > 10)", "2, 3"),
        ("ALTER ROLE agent BYPASSRLS", "1, 2, 3, 4"),
        ("ALTER ROLE agent NOBYPASSRLS; DROP POLICY east ON sale; DROP POLICY two ON sale", ""),
        ("DROP POLICY four ON sale; DROP POLICY large ON sale", "1, 2, 3, 4"),
        ("ALTER TABLE sale ENABLE ROW LEVEL SECURITY", ""),
        ("ALTER TABLE sale OWNER TO agent", "1, 2, 3, 4"),
    ] {
        lake.run(change);
        assert_eq!(agent.value(IDS), wanted, "{change}");
        assert_eq!(lake.value(IDS), "1, 2, 3, 4");
    }
}

#[test]
fn a_new_row_must_pass_the_check() {
    let mut lake = shop();
    lake.write("west.csv", "9,west,p9,1\n");
    lake.run(
        "GRANT ALL ON sale TO agent; GRANT pg_read_server_files TO agent;
         CREATE POLICY east ON sale USING (region = 'east');
         CREATE POLICY own ON sale AS RESTRICTIVE FOR UPDATE USING (id = 1) WITH CHECK (amount >= 0)",
    );
    let mut agent = log_in(&lake, "agent");
    for sql in [
        "INSERT INTO sale VALUES (8, 'east', 'p8', 1), (9, 'west', 'p9', 1)",
        "INSERT INTO sale (id) VALUES (9)",
        "COPY sale FROM '{}/west.csv'",
        "UPDATE sale SET region = 'west'",
        "UPDATE sale SET amount = -1",
        "INSERT INTO sale VALUES (1, 'east', '', 0) ON CONFLICT (id) DO UPDATE SET region = 'west'",
        "MERGE INTO sale USING (SELECT 9 AS n) s ON id = n WHEN NOT MATCHED THEN INSERT VALUES (n, 'west', '', 0)",
    ] {
        denied(&mut agent, sql);
    }
    agent.run("UPDATE sale SET amount = 0; INSERT INTO sale VALUES (5, 'east', 'p5', 50)");
    assert_eq!(lake.value("SELECT amount FROM sale ORDER BY id"), "0, 20, 30, 40, 50");
}

#[test]
fn a_policy_holds_on_to_what_it_uses_and_reads_the_present() {
    let mut lake = shop();
    lake.run("ALTER TABLE sale CREATE TAG old; ALTER TABLE sale ADD COLUMN level int; UPDATE sale SET level = id");
    lake.run(
        "CREATE TABLE levels AS SELECT 1 AS n; CREATE POLICY listed ON sale USING (level IN (SELECT n FROM levels))",
    );
    let mut agent = log_in(&lake, "agent");
    assert_eq!(agent.value(IDS), "1");
    lake.run("INSERT INTO levels VALUES (2)");
    assert_eq!(agent.value(IDS), "1, 2");
    agent.run("CREATE TEMPORARY TABLE levels AS SELECT 3 AS n");
    lake.run("ALTER TABLE levels RENAME n TO m; ALTER TABLE levels RENAME TO grades");
    assert_eq!(agent.value(IDS), "1, 2");
    lake.run("GRANT HISTORY ON sale TO agent");
    assert!(denied(&mut agent, "SELECT id FROM sale FOR VERSION AS OF 'old'").message.contains("lacks a column"));
    for sql in ["ALTER TABLE sale DROP COLUMN level", "ALTER TABLE grades DROP COLUMN m", "DROP TABLE grades"] {
        refused(&mut lake, sql);
    }
    lake.run("DROP TABLE sale; UNDROP TABLE sale; GRANT SELECT ON sale TO agent");
    assert_eq!(agent.value(IDS), "1, 2");
}

#[test]
fn the_nearest_mask_counts_everywhere() {
    let mut lake = shop();
    lake.run("GRANT UPDATE ON sale TO agent; ALTER TABLE sale CREATE TAG old");
    let (mut agent, first) = (log_in(&lake, "agent"), "SELECT phone, amount FROM sale WHERE id = 1");
    for (change, wanted) in [
        ("CREATE MASKING POLICY hide ON TAG pii UPDATE value = '***'", "p1 10"),
        ("ALTER TABLE sale ALTER COLUMN phone SET TAGS ('pii')", "*** 10"),
        ("ALTER TABLE sale ALTER COLUMN amount SET TAGS ('pii')", "*** NULL"),
        ("ALTER TABLE sale ALTER COLUMN amount TYPE bigint", "*** NULL"),
        ("ALTER TABLE sale ALTER COLUMN amount TYPE text", "*** ***"),
        ("ALTER TABLE sale ALTER COLUMN amount UNSET TAGS ('pii')", "*** 10"),
        ("CREATE MASKING POLICY n ON sale UPDATE phone = 'n' || right(phone, 1)", "n1 10"),
        ("CREATE MASKING POLICY m ON sale UPDATE phone = 'm' TO agent", "m 10"),
        ("CREATE MASKING POLICY a ON sale UPDATE phone = 'a' TO other", "m 10"),
        ("DROP MASKING POLICY m ON sale; DROP MASKING POLICY n ON sale; DROP MASKING POLICY a ON sale", "*** 10"),
    ] {
        lake.run(change);
        assert_eq!([agent.value(first), lake.value(first)], [wanted, "p1 10"], "{change}");
    }
    assert_eq!(agent.value("SELECT phone, count(*) FROM sale GROUP BY 1"), "*** 4");
    assert_eq!(agent.value("SELECT count(*) FROM sale a JOIN sale b USING (phone)"), "16");
    denied(&mut agent, "UPDATE sale SET phone = 'x'");
    lake.run("ALTER TABLE sale DROP COLUMN phone; GRANT HISTORY ON sale TO agent");
    assert_eq!(agent.value("SELECT DISTINCT phone FROM sale FOR VERSION AS OF 'old'"), "***");
    lake.run("ALTER TABLE sale SET TAGS ('pii')");
    assert_eq!(agent.value("SELECT DISTINCT id, region FROM sale"), "NULL ***");
    lake.run("DROP MASKING POLICY hide ON TAG pii");
    assert_eq!(agent.value(IDS), "1, 2, 3, 4");
}

#[test]
fn a_view_has_its_owners_privileges_and_the_rules_of_both() {
    let mut lake = shop();
    lake.run("GRANT CREATE ON SCHEMA public TO agent");
    let (mut agent, mut other) = (log_in(&lake, "agent"), log_in(&lake, "other"));
    agent.run(
        "CREATE VIEW v AS SELECT id, phone FROM sale; CREATE MATERIALIZED VIEW r AS SELECT count(*) AS n FROM sale;
         GRANT SELECT ON v, r TO other",
    );
    let rows = "SELECT * FROM v ORDER BY id";
    assert_eq!([other.value(rows), other.value("SELECT n FROM r")], ["1 p1, 2 p2, 3 p3, 4 p4", "4"]);
    lake.run(
        "CREATE POLICY east ON sale TO agent USING (region = 'east');
         CREATE POLICY late ON sale TO other USING (id > 1);
         CREATE MASKING POLICY stars ON sale UPDATE phone = '***' TO agent",
    );
    assert_eq!(other.value(rows), "3 ***");
    denied(&mut other, "SELECT n FROM r");
    lake.run("REVOKE SELECT ON sale FROM agent");
    denied(&mut other, rows);
}
