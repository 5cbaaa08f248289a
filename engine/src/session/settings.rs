//! Settings: which exist, what each accepts, and one connection's values.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::datatypes::TimestampMicrosecondType;
use tarn_common::access::ADMINISTRATOR;
use tarn_common::access::secrets::is_secret_setting;
use tarn_common::error::{fail, unsupported};
use tarn_common::{Result, SqlState, units, words};
use tarn_storage::Transaction;
use tarn_types::cast::printed;
use tarn_types::catalog::SERVER_VERSION;
use tarn_types::datetime::Zone;
use tarn_types::{SqlType, input, quote_name};
use tokio::sync::OnceCell;

enum Accepts {
    Nothing,
    /// Only spellings of the default, which is the one behaviour built.
    Only(&'static [&'static str]),
    OneOf(&'static [&'static str]),
    Text,
    Switch,
    /// Gives the value as `SHOW` prints it.
    Parsed(fn(&str) -> Option<String>),
}

struct Definition {
    name: &'static str,
    default: &'static str,
    accepts: Accepts,
    is_announced: bool,
}

const fn setting(name: &'static str, default: &'static str, accepts: Accepts, is_announced: bool) -> Definition {
    Definition { name, default, accepts, is_announced }
}

const DURATION: Accepts = Accepts::Parsed(|text| milliseconds(text).map(units::duration_text));
const SIZE: Accepts = Accepts::Parsed(|text| units::parse_size(text).map(units::exact_size));
pub(super) const ROLE: &str = "role";
pub(super) const LOGIN: &str = "session_authorization";
pub(super) const WORKLOAD: &str = "tarn.workload";

const DEFINITIONS: &[Definition] = &[
    setting("application_name", "", Accepts::Text, true),
    setting("bytea_output", "hex", Accepts::Only(&["hex"]), false),
    // SQL_ASCII asks for no conversion.
    setting("client_encoding", "UTF8", Accepts::Only(&["utf8", "utf-8", "unicode", "sql_ascii", "auto"]), true),
    setting("client_min_messages", "notice", Accepts::OneOf(&["debug", "log", "notice", "warning", "error"]), false),
    setting("DateStyle", "ISO, MDY", Accepts::Only(&["iso", "iso,mdy", "mdy"]), true),
    setting("default_transaction_isolation", "read committed", Accepts::Parsed(isolation_level), false),
    setting("default_transaction_read_only", "off", Accepts::Switch, true),
    // Every positive value means the shortest exact form.
    setting("extra_float_digits", "1", Accepts::OneOf(&["1", "2", "3"]), false),
    setting("check_function_bodies", "on", Accepts::Switch, false),
    setting("default_table_access_method", "iceberg", Accepts::Only(&["iceberg"]), false),
    setting("default_tablespace", "", Accepts::Only(&[""]), false),
    setting("default_transaction_deferrable", "off", Accepts::Only(&["off", "false"]), false),
    setting("idle_in_transaction_session_timeout", "0", DURATION, false),
    setting("jit", "off", Accepts::Only(&["off", "false", "0"]), false),
    setting("lc_collate", "C", Accepts::Nothing, false),
    setting("lc_ctype", "C.UTF-8", Accepts::Nothing, false),
    setting("lc_messages", "C", Accepts::Only(&["c"]), false),
    setting("lock_timeout", "0", Accepts::Only(&["0"]), false),
    setting("max_identifier_length", "255", Accepts::Nothing, false),
    setting("max_index_keys", "32", Accepts::Nothing, false),
    setting("password_encryption", "scram-sha-256", Accepts::Only(&["scram-sha-256"]), false),
    setting(ROLE, "none", Accepts::Text, false),
    // Off allows a commit to be lost, and does not ask for it.
    setting("synchronous_commit", "on", Accepts::OneOf(&["on", "off", "local"]), false),
    setting("in_hot_standby", "off", Accepts::Nothing, true),
    setting("integer_datetimes", "on", Accepts::Nothing, true),
    setting("IntervalStyle", "postgres", Accepts::Only(&["postgres"]), true),
    setting("is_superuser", "on", Accepts::Nothing, true),
    setting(
        "search_path",
        "\"$user\", public",
        Accepts::Parsed(|text| words::split_names(text, ',').map(|_| text.to_owned())),
        false,
    ),
    setting("server_encoding", "UTF8", Accepts::Nothing, true),
    setting("server_version", SERVER_VERSION, Accepts::Nothing, true),
    setting("server_version_num", "150000", Accepts::Nothing, false),
    setting(LOGIN, ADMINISTRATOR, Accepts::Text, true),
    setting("standard_conforming_strings", "on", Accepts::Only(&["on", "true"]), true),
    setting("statement_timeout", "0", DURATION, false),
    setting("tarn.as_of", "", Accepts::Text, false),
    setting("tarn.branch", "", Accepts::Text, false),
    setting("tarn.column_cache", "on", Accepts::Switch, false),
    setting("tarn.distribute", "auto", Accepts::OneOf(&["auto", "always", "never"]), false),
    setting("tarn.latency_budget", "0", DURATION, false),
    setting("tarn.max_memory", "0", SIZE, false),
    setting(
        "tarn.max_result_rows",
        "0",
        Accepts::Parsed(|text| text.trim().parse::<u64>().ok().map(|rows| rows.to_string())),
        false,
    ),
    setting("tarn.max_scan_bytes", "0", SIZE, false),
    setting("tarn.pruning", "on", Accepts::Switch, false),
    setting("tarn.read_only", "off", Accepts::Switch, false),
    setting("tarn.ready_tables_only", "off", Accepts::Switch, false),
    setting("tarn.result_cache", "on", Accepts::Switch, false),
    setting("tarn.rollups", "on", Accepts::Switch, false),
    setting("tarn.tuned_operators", "on", Accepts::Switch, false),
    setting(WORKLOAD, "", Accepts::Text, false),
    setting(
        "TimeZone",
        "UTC",
        Accepts::Parsed(|text| Zone::parse_setting(text).ok().map(|zone| zone.to_string())),
        true,
    ),
    setting("transaction_isolation", "read committed", Accepts::Parsed(isolation_level), false),
    setting("transaction_read_only", "off", Accepts::Switch, false),
];

/// What holds for one transaction. Each starts as the setting of its name after `default_`.
pub(super) const MODES: [&str; 2] = ["transaction_isolation", "transaction_read_only"];
const AS_OF: &str = "tarn.as_of";

fn isolation_level(text: &str) -> Option<String> {
    let levels = ["read uncommitted", "read committed", "repeatable read", "serializable"];
    levels.into_iter().find(|level| level.eq_ignore_ascii_case(text)).map(str::to_owned)
}

#[derive(Clone)]
pub(super) enum AsOf {
    /// In milliseconds.
    Time(i64),
    /// A time would not do: a commit that is under way has an earlier one, and would appear later.
    Present(Arc<OnceCell<Transaction>>),
}

/// The value, and its text for `SHOW`.
fn as_of(text: &str, zone: Zone) -> Result<(Option<AsOf>, String)> {
    let (as_of, time): (_, ArrayRef) = match text.trim() {
        "" => return Ok((None, String::new())),
        word if word.eq_ignore_ascii_case("now") => {
            let now = TimestampMicrosecondArray::from(vec![chrono::Utc::now().timestamp_micros()]);
            (AsOf::Present(Arc::default()), Arc::new(now))
        }
        _ => {
            let time = input::parse(&vec![text].into(), &SqlType::Timestamptz, zone)?;
            (AsOf::Time(time.as_primitive::<TimestampMicrosecondType>().value(0).div_euclid(1000)), time)
        }
    };
    Ok((Some(as_of), printed(&time, &SqlType::Timestamptz, Zone::UTC)?.value(0).to_owned()))
}

pub(super) fn milliseconds(text: &str) -> Option<u64> {
    units::parse_duration(text).map(|duration| duration.as_millis() as u64).filter(|count| *count <= i32::MAX as u64)
}

/// `None` for a name of the user's own, which has a dot and holds any text.
fn definition(name: &str) -> Result<Option<&'static Definition>> {
    match DEFINITIONS.iter().find(|definition| definition.name.eq_ignore_ascii_case(name)) {
        None if words::is_postgres_setting(name) => Err(unsupported(format!("the setting \"{name}\""))),
        None if !name.contains('.') || name.starts_with("tarn.") => Err(unrecognized(name)),
        found => Ok(found),
    }
}

fn unrecognized(name: &str) -> tarn_common::Error {
    SqlState::UNKNOWN_OBJECT.error(format!("unrecognized configuration parameter \"{name}\""))
}

fn checked(name: &str, text: &str) -> Result<String> {
    let Some(definition) = definition(name)? else { return Ok(text.to_owned()) };
    let folded = text.to_lowercase().replace([' ', '\''], "");
    let value = match definition.accepts {
        Accepts::Nothing => fail!(CANNOT_CHANGE_SETTING, "parameter \"{name}\" cannot be changed"),
        Accepts::Only(spellings) if spellings.contains(&folded.as_str()) => Some(definition.default.to_owned()),
        Accepts::OneOf(choices) if choices.contains(&folded.as_str()) => Some(folded),
        Accepts::Only(_) | Accepts::OneOf(_) => return Err(unsupported(format!("{} = '{text}'", definition.name))),
        Accepts::Text => Some(text.to_owned()),
        Accepts::Switch => input::boolean(text).map(|on| if on { "on" } else { "off" }.to_owned()),
        Accepts::Parsed(parse) => parse(text),
    };
    value.ok_or_else(|| {
        SqlState::INVALID_PARAMETER.error(format!("invalid value for parameter \"{}\": \"{text}\"", definition.name))
    })
}

/// By name in lower case.
type Values = Arc<BTreeMap<String, String>>;

#[derive(Clone)]
pub(super) struct Settings {
    values: Values,
    defaults: Values,
    as_of: Option<AsOf>,
    default_as_of: Option<AsOf>,
}

static DEFAULTS: LazyLock<Values> = LazyLock::new(|| {
    Arc::new(DEFINITIONS.iter().map(|own| (own.name.to_lowercase(), own.default.to_owned())).collect())
});

impl Default for Settings {
    fn default() -> Self {
        Self { values: DEFAULTS.clone(), defaults: DEFAULTS.clone(), as_of: None, default_as_of: None }
    }
}

/// Whether it says who runs a statement and how, and not what the statement means.
fn is_about_the_run(name: &str) -> bool {
    name.starts_with("tarn.")
        || name.contains("transaction_")
        || is_secret_setting(name)
        || [ROLE, LOGIN, "is_superuser", "statement_timeout"].contains(&name)
}

impl Settings {
    pub(super) fn of_login(name: &str) -> Self {
        let mut settings = Self::default();
        settings.put(LOGIN, name);
        Self { defaults: settings.values.clone(), ..settings }
    }

    /// With no `values`, puts the default back.
    pub(super) fn set(&mut self, name: &str, values: Option<&[String]>) -> Result<()> {
        let text = match (name, values) {
            (_, None) => {
                definition(name)?;
                self.copy(name, &self.at_defaults());
                return Ok(());
            }
            ("search_path", Some(values)) => {
                values.iter().map(|schema| quote_name(schema)).collect::<Vec<_>>().join(", ")
            }
            ("datestyle", Some(values)) | (_, Some(values @ [_])) => values.join(", "),
            _ => fail!(INVALID_PARAMETER, "SET {name} takes only one argument"),
        };
        self.set_text(name, &text)
    }

    /// With the value as one text, as `SHOW` prints it.
    pub(super) fn set_or_reset(&mut self, name: &str, text: Option<&str>) -> Result<()> {
        match text {
            Some(text) => self.set_text(name, text),
            None => self.set(name, None),
        }
    }

    /// Tells what a setting would hold, for `set_config`.
    pub(super) fn into_trial(self) -> impl Fn(&str, Option<&str>) -> Result<String> {
        move |name, text| {
            let mut changed = self.clone();
            changed.set_or_reset(name, text).map(|()| changed.get(name).to_owned())
        }
    }

    fn set_text(&mut self, name: &str, text: &str) -> Result<()> {
        let mut value = checked(name, text)?;
        if name == AS_OF {
            (self.as_of, value) = as_of(text, self.zone())?;
        }
        Arc::make_mut(&mut self.values).insert(name.to_owned(), value);
        Ok(())
    }

    pub(super) fn set_default(&mut self, name: &str, text: &str) -> Result<()> {
        let name = if MODES.contains(&name) { format!("default_{name}") } else { name.to_owned() };
        self.set_text(&name, text)?;
        let mut defaults = self.at_defaults();
        defaults.copy(&name, self);
        defaults.restore_default_modes();
        (self.defaults, self.default_as_of) = (defaults.values, defaults.as_of);
        self.restore_default_modes();
        Ok(())
    }

    fn at_defaults(&self) -> Self {
        Self { values: self.defaults.clone(), as_of: self.default_as_of.clone(), ..self.clone() }
    }

    pub(super) fn copy(&mut self, name: &str, from: &Self) {
        Arc::make_mut(&mut self.values).insert(name.to_owned(), from.get(name).to_owned());
        if name == AS_OF {
            self.as_of.clone_from(&from.as_of);
        }
    }

    /// Leaves the transaction's modes as they are.
    pub(super) fn reset_all(&mut self) {
        let before = std::mem::replace(self, self.at_defaults());
        self.copy_modes(&before, "");
    }

    pub(super) fn copy_modes(&mut self, from: &Self, prefix: &str) {
        for mode in MODES {
            let value = from.get(&format!("{prefix}{mode}"));
            if self.get(mode) != value {
                Arc::make_mut(&mut self.values).insert(mode.to_owned(), value.to_owned());
            }
        }
    }

    pub(super) fn restore_default_modes(&mut self) {
        self.copy_modes(&self.clone(), "default_");
    }

    pub(super) fn as_of(&self) -> Option<&AsOf> {
        self.as_of.as_ref()
    }

    pub(super) fn branch(&self) -> Option<String> {
        Some(self.get("tarn.branch").to_owned()).filter(|branch| !branch.is_empty())
    }

    pub(super) fn is_serializable(&self) -> bool {
        self.get("transaction_isolation") == "serializable"
    }

    /// The column names and rows of `SHOW`.
    pub(super) fn show(&self, name: Option<&str>) -> Result<(Vec<String>, Vec<Vec<String>>)> {
        let spelled =
            |name: &str| Result::<_>::Ok(definition(name)?.map_or(name, |definition| definition.name).to_owned());
        let Some(name) = name else {
            let rows = self.values.iter().map(|(name, value)| Ok(vec![spelled(name)?, value.clone()]));
            return Ok((vec!["name".into(), "setting".into()], rows.collect::<Result<_>>()?));
        };
        Ok((vec![spelled(name)?], vec![vec![self.values.get(name).ok_or_else(|| unrecognized(name))?.clone()]]))
    }

    pub(super) fn announced(&self) -> Vec<(&'static str, String)> {
        DEFINITIONS
            .iter()
            .filter(|definition| definition.is_announced)
            .map(|definition| (definition.name, self.get(&definition.name.to_lowercase()).to_owned()))
            .collect()
    }

    pub(super) fn get(&self, name: &str) -> &str {
        self.values.get(name).map_or("", String::as_str)
    }

    pub(super) fn values(&self) -> Values {
        self.values.clone()
    }

    pub(super) fn is_on(&self, switch: &str) -> bool {
        self.get(switch) == "on"
    }

    pub(super) fn zone(&self) -> Zone {
        Zone::parse(self.get("timezone")).unwrap_or(Zone::UTC)
    }

    pub(super) fn search_path(&self) -> Vec<String> {
        words::split_names(self.get("search_path"), ',').unwrap_or_default()
    }

    /// For a value that has been checked.
    pub(super) fn put(&mut self, name: &str, value: &str) {
        if self.get(name) != value {
            Arc::make_mut(&mut self.values).insert(name.to_owned(), value.to_owned());
        }
    }

    /// These, but with the meaning that the settings `then` gave a statement.
    pub(super) fn for_replay(&self, then: &BTreeMap<String, String>) -> Self {
        let kept = self.values.iter().filter(|(name, _)| is_about_the_run(name));
        let values = DEFAULTS.iter().chain(kept).chain(then).map(|(name, value)| (name.clone(), value.clone()));
        let mut settings = Self { values: Arc::new(values.collect()), ..Self::default() };
        [(AS_OF, ""), ("tarn.branch", ""), ("tarn.result_cache", "off")]
            .into_iter()
            .for_each(|(name, value)| settings.put(name, value));
        settings
    }

    /// What [`Self::for_replay`] needs of these.
    pub(super) fn to_replay(&self) -> BTreeMap<String, String> {
        let mut defaults = DEFAULTS.iter().peekable();
        // Both are in order, and these have every name that the defaults have.
        let changed = self
            .values
            .iter()
            .filter(|(name, value)| defaults.next_if(|own| own.0 == *name).is_none_or(|own| own.1 != *value));
        changed.filter(|(name, _)| !is_about_the_run(name)).map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    pub(super) fn wants_notices(&self) -> bool {
        !matches!(self.get("client_min_messages"), "warning" | "error")
    }
}
