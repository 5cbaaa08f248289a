//! The templates of `to_char`, `to_timestamp`, `to_date` and `to_number`, in the C locale.
//! A template is parsed once and then applied to any number of values.

mod date_pattern;
mod date_read;
mod date_resolve;
mod date_write;
mod number_pattern;
mod number_read;
mod number_write;
mod words;

pub use date_pattern::DateTemplate;
pub use number_pattern::NumberTemplate;
pub use number_write::Number;

/// Takes what is not a pattern off the front: quoted text, or one character. Tells if it was quoted.
fn take_literal(rest: &mut &str) -> (String, bool) {
    let mut characters = rest.strip_prefix('\\').filter(|after| after.starts_with('"')).unwrap_or(rest).chars();
    let first = characters.next();
    let is_quoted = rest.starts_with('"');
    let mut text: String = first.filter(|_| !is_quoted).into_iter().collect();
    while is_quoted && let Some(character) = characters.next().filter(|character| *character != '"') {
        text.push(if character == '\\' { characters.next().unwrap_or('\\') } else { character });
    }
    *rest = characters.as_str();
    (text, is_quoted)
}

/// Takes a keyword off the front, written all in capitals or all in small letters.
fn take_keyword(rest: &mut &str, keyword: &str) -> Option<words::Case> {
    let (start, after) = rest.split_at_checked(keyword.len())?;
    let is_lower = start.bytes().eq(keyword.bytes().map(|byte| byte.to_ascii_lowercase()));
    let case = if start == keyword { words::Case::Upper } else { is_lower.then_some(words::Case::Lower)? };
    *rest = after;
    Some(case)
}

fn is_space(character: char) -> bool {
    matches!(character, ' ' | '\t'..='\r')
}

/// Drops the first character, if there is one and `accept` takes it.
fn skip(rest: &mut &str, accept: impl FnMut(char) -> bool) -> bool {
    rest.strip_prefix(accept).map(|after| *rest = after).is_some()
}
