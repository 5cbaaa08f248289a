//! SQL as it may be logged.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use tarn_common::access::secrets::{is_secret_setting, names_a_secret, pattern, without_keys_in_urls};

use super::dialect::Tarn;
use super::govern::RoleOption;
use super::tokens::{offsets, word};
use super::{Ast, Govern};

/// In a statement about a role, anything after its name may be a password that is misspelt or misquoted.
static BEFORE_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let role = r"(create|alter)\s+(role|user|group)\b(\s+\w+)?";
    pattern(&format!(
        r"(?i)pass|pwd|identified|secret|credential|[-_.]key|apikey|token|salt|pepper|set_config|://|\b(attach|execute|subscription)\b|{role}"
    ))
});
static UNFIT_FOR_HISTORY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?is)\battach\b|\bsubscription\b.*\bconnection\b|(create|alter)\s+(role|user)\b.*(pas|pwd)")
});
static SET_CONFIG: LazyLock<Regex> = LazyLock::new(|| pattern("(?i-u)set_config"));
static HASH: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\b(md5|sha\d*|digest|hmac|hash\w*)\W*\("));
static SETTING_READ: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)current_setting\W*\(\s*(?:'([^']*)'\s*[,)])?"));

/// Whether a script should be kept out of a shell's history.
pub fn holds_a_secret(script: &str) -> bool {
    let holds_one = |(ast, sql): &(Ast, &str)| without_secrets(ast, sql).is_some();
    UNFIT_FOR_HISTORY.is_match(script)
        || without_keys_in_urls(script) != script
        || without_passwords(script) != script
        || super::parse(script).is_ok_and(|statements| statements.iter().any(holds_one))
}

fn string(token: &Token) -> Option<&str> {
    match token {
        Token::SingleQuotedString(text)
        | Token::EscapedStringLiteral(text)
        | Token::NationalStringLiteral(text)
        | Token::UnicodeStringLiteral(text)
        | Token::HexStringLiteral(text) => Some(text),
        Token::DollarQuotedString(text) => Some(&text.value),
        _ => None,
    }
}

fn is_constant(token: &Token) -> bool {
    string(token).is_some() || matches!(token, Token::Number(..))
}

fn is_assignment(token: &Token) -> bool {
    *token == Token::Eq || word(token).is_some_and(|own| own == "to")
}

/// Blanks each token that `is_secret` says so of. It is given all but the white space, and a position among them.
fn blanked(sql: &str, is_secret: impl Fn(&[Token], usize) -> bool) -> String {
    let Ok(mut tokens) = Tokenizer::new(&Tarn, sql).tokenize_with_location() else {
        return up_to_any_secret(sql).into();
    };
    tokens.retain(|own| !matches!(own.token, Token::Whitespace(_)));
    let (tokens, spans): (Vec<_>, Vec<_>) =
        tokens.into_iter().map(|TokenWithSpan { token, span }| (token, span)).unzip();
    let secrets = (0..tokens.len()).filter(|at| is_secret(&tokens, *at));
    let mut text = String::new();
    let mut copied = 0;
    for range in offsets(sql, secrets.flat_map(|at| [spans[at].start, spans[at].end])).chunks(2) {
        text.extend([&sql[copied..range[0]], "'***'"]);
        copied = range[1];
    }
    text + &sql[copied..]
}

/// Blanks the string after `PASSWORD`, and the one that an option such as `'secret-key' = ` is given.
fn without_passwords(sql: &str) -> String {
    blanked(sql, |tokens, at| {
        let name = || tokens[..at].iter().rfind(|token| !is_assignment(token));
        string(&tokens[at]).is_some() && name().is_some_and(|name| names_a_secret(&name.to_string()))
    })
}

/// The tokens after each `set_config(`.
fn config_arguments(tokens: &[Token]) -> impl Iterator<Item = &[Token]> {
    let is_call = |at: &usize| tokens[at - 1] == Token::LParen && SET_CONFIG.is_match(&tokens[at - 2].to_string());
    (2..tokens.len()).filter(is_call).map(|at| &tokens[at..])
}

/// Whether it calls `set_config` with any name but one that is written out, and is no secret's.
fn may_set_a_secret(sql: &str) -> bool {
    let Ok(mut tokens) = Tokenizer::new(&Tarn, sql).tokenize() else { return true };
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    config_arguments(&tokens).any(|arguments| match arguments {
        [name, Token::Comma, ..] => string(name).is_none_or(is_secret_setting),
        _ => true,
    })
}

/// Whether it calls `current_setting` with any name but one that is written out, and is no secret's.
pub fn may_read_a_secret(sql: &str) -> bool {
    SETTING_READ.captures_iter(sql).any(|call| call.get(1).is_none_or(|name| is_secret_setting(name.as_str())))
}

/// Blanks every string and number but the name in a call of `set_config`.
pub fn without_constants(sql: &str) -> String {
    blanked(sql, |tokens, at| {
        let is_name = config_arguments(&tokens[at.saturating_sub(2)..=at]).next().is_some();
        is_constant(&tokens[at]) && !is_name
    })
}

/// A mask's text. The constants in one that hashes are its salt.
pub fn without_salt(sql: &str) -> String {
    if HASH.is_match(sql) { blanked(sql, |tokens, at| is_constant(&tokens[at])) } else { sql.into() }
}

fn sets_a_secret(ast: &Ast) -> bool {
    let is_secret =
        |option: &RoleOption| matches!(option, RoleOption::Setting(Some(name), _) if is_secret_setting(name));
    match ast {
        Ast::Set { name, .. } => is_secret_setting(name),
        Ast::Govern(statement) => {
            matches!(&**statement, Govern::AlterRole { options, .. } if options.iter().any(is_secret))
        }
        _ => false,
    }
}

/// A statement's text with its secrets blanked, or `None` if it has none, not even in a parameter.
pub fn without_secrets(ast: &Ast, sql: &str) -> Option<String> {
    match ast {
        _ if SET_CONFIG.is_match(sql) && may_set_a_secret(sql) => Some(without_constants(sql)),
        // A setting's value needs no quotes.
        _ if sets_a_secret(ast) => Some(blanked(sql, |tokens, at| tokens[..at].iter().any(is_assignment))),
        Ast::Subscription(_) => {
            let follows_connection = |tokens: &[Token], at: usize| {
                at > 0 && string(&tokens[at]).is_some() && word(&tokens[at - 1]).is_some_and(|own| own == "connection")
            };
            Some(blanked(sql, follows_connection))
        }
        // A query is kept whole, to be replayed, and the strings in a change are rows.
        Ast::Query(_) | Ast::Change(_) | Ast::PreparedOrCursor(_) => None,
        _ => names_a_secret(sql).then(|| without_passwords(sql)).filter(|text| text != sql),
    }
}

/// For text that could not be parsed, where nothing says how far a secret reaches.
pub fn up_to_any_secret(sql: &str) -> Cow<'_, str> {
    BEFORE_SECRET.find(sql).map_or(sql.into(), |found| format!("{}***", &sql[..found.end()]).into())
}
