//! Words that PostgreSQL gives a meaning to, for telling a mistake from something not built yet.

fn listed(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == word)
}

const RESERVED: &str =
    "all analyse analyze and any array as asc asymmetric both case cast check collate column constraint create
         current_catalog current_date current_role current_time current_timestamp current_user default deferrable
         desc distinct do else end except false fetch for foreign from grant group having in initially intersect into
         lateral leading limit localtime localtimestamp not null offset on only or order placing primary references
         returning select session_user some symmetric table then to trailing true union unique user using variadic
         when where window with";

/// Words that need quotes to be a name.
pub fn is_reserved(word: &str) -> bool {
    listed(RESERVED, word)
}

/// Those, and the words that only a function or a type may have for its name.
pub fn keywords() -> impl Iterator<Item = &'static str> {
    let others =
        "authorization binary collation concurrently cross current_schema freeze full ilike inner is isnull join
                  left like natural notnull outer overlaps right similar tablesample verbose";
    RESERVED.split_ascii_whitespace().chain(others.split_ascii_whitespace())
}

/// The first words of the statements, PostgreSQL's and tarn's own, that are not built.
pub fn starts_statement(word: &str) -> bool {
    listed("alter call checkpoint cluster do import listen load lock notify reassign refresh reindex security", word)
}

/// The words that can follow `CREATE` or `DROP`.
pub fn starts_object_kind(word: &str) -> bool {
    listed(
        "access aggregate cast collation constraint conversion database default domain event extension external
         foreign function global group index language local masking materialized operator owned policy procedure
         publication recursive role routine rule sequence server statistics subscription tablespace temp temporary
         text transform trigger type unique unlogged user",
        word,
    )
}

pub fn is_postgres_type(word: &str) -> bool {
    listed(
        "bigserial bit box cidr circle daterange inet int4range int8range jsonpath line lseg macaddr money
         numrange path point polygon record regconfig regoper regprocedure serial serial2 serial4
         serial8 smallserial timetz tsquery tsrange tstzrange tsvector varbit xid xml",
        word,
    )
}

pub fn is_postgres_function(word: &str) -> bool {
    ["json", "pg_", "regexp_", "array_", "to_", "has_", "make_", "justify_", "xml", "ts_", "regr_", "txid_"]
        .iter()
        .any(|prefix| word.starts_with(prefix))
        || listed(
            "bit_count convert cosd crc32 currval current_time date_add date_subtract daterange erf factorial get_bit
             hashtext inet_client_addr inet_server_addr inet_server_port int4range int8range lastval
             min_scale nextval normalize numrange random random_normal row_to_json scale set_bit set_byte setseed setval
             sind tand timeofday trim_array tsrange tstzrange unistr uuidv7 width_bucket",
            word,
        )
}

pub fn is_postgres_setting(name: &str) -> bool {
    ["enable_", "log_", "tcp_", "max_parallel", "jit", "default_", "lc_", "idle_", "transaction_"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
        || listed(
            "array_nulls backslash_quote check_function_bodies effective_cache_size escape_string_warning
             lock_timeout maintenance_work_mem plan_cache_mode random_page_cost role row_security seq_page_cost
             session_replication_role synchronous_commit temp_buffers work_mem xmloption tarn.distribute",
            name,
        )
}

/// Splits a list of names as SQL reads them: folded to lower case unless quoted.
pub fn split_names(text: &str, separator: char) -> Option<Vec<String>> {
    let mut names = vec![String::new()];
    let mut quoted = false;
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '"' if quoted && chars.next_if_eq(&'"').is_some() => names.last_mut()?.push('"'),
            '"' => quoted = !quoted,
            c if quoted => names.last_mut()?.push(c),
            c if c == separator => names.push(String::new()),
            c if c.is_whitespace() => {}
            c => names.last_mut()?.push(c.to_ascii_lowercase()),
        }
    }
    (!quoted).then_some(names)
}
