//! SQL as it may be logged.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::dialect::Tarn;
use super::tokens::{offsets, word};

static URL_WITH_KEY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(://[^/\s':@]*:)[^\s']*@").expect("the pattern is valid"));
static BEFORE_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    // In a statement about a role, any string may be a password whose keyword is misspelt.
    Regex::new(
        r"(?i)pass|pwd|identified|secret|credential|[-_]key|token|://|\battach\b|(create|alter)\s+(role|user)\b[^'$]*",
    )
    .expect("the pattern is valid")
});
static ATTACH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?i)\battach\b").expect("the pattern is valid"));
static SECRETS_NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?i-u)passw|pwd|secret|credential|token|(access|account|api|private)[-_.]?key")
        .expect("the pattern is valid")
});

/// Whether a setting or an option of this name would hold a password or a key.
pub(crate) fn names_a_secret(name: &str) -> bool {
    SECRETS_NAME.is_match(name)
}

/// Whether a script should be kept out of a shell's history.
pub fn holds_a_secret(script: &str) -> bool {
    ATTACH.is_match(script) || without_keys_in_urls(script) != script || without_passwords(script) != script
}

pub(crate) fn without_keys_in_urls(text: &str) -> Cow<'_, str> {
    if text.contains("://") { URL_WITH_KEY.replace_all(text, "$1***@") } else { text.into() }
}

/// Blanks the string after `PASSWORD`, and the one that an option such as `'secret-key' = ` is given.
pub(crate) fn without_passwords(sql: &str) -> String {
    let Ok(tokens) = Tokenizer::new(&Tarn, sql).tokenize_with_location() else { return up_to_any_secret(sql).into() };
    let is_filler =
        |token: &Token| matches!(token, Token::Whitespace(_) | Token::Eq) || word(token).is_some_and(|own| own == "to");
    let tokens: Vec<_> = tokens.iter().filter(|token| !is_filler(&token.token)).collect();
    let secrets = tokens.windows(2).filter(|pair| {
        let is_string = |token: &Token| {
            matches!(
                token,
                Token::SingleQuotedString(_) | Token::EscapedStringLiteral(_) | Token::DollarQuotedString(_)
            )
        };
        is_string(&pair[1].token) && names_a_secret(&pair[0].token.to_string())
    });
    let mut text = sql.to_owned();
    for range in offsets(sql, secrets.flat_map(|pair| [pair[1].span.start, pair[1].span.end])).chunks(2).rev() {
        text.replace_range(range[0]..range[1], "'***'");
    }
    text
}

/// For text that could not be parsed, where nothing says how far a secret reaches.
pub(crate) fn up_to_any_secret(sql: &str) -> Cow<'_, str> {
    BEFORE_SECRET.find(sql).map_or(sql.into(), |found| format!("{}***", &sql[..found.end()]).into())
}
