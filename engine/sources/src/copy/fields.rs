//! Splitting one row into its fields' texts.

use std::borrow::Cow;

use tarn_common::error::fail;
use tarn_common::{Result, SqlState};
use tarn_types::binary::to_text;
use tarn_types::json;
use tarn_types::json_values::input_text;

use super::decode::LoadedColumn;
use super::{BINARY_TRAILER, Options};
use crate::scan::csv::{escaped_field_length, unescaped};

/// `None` is NULL.
pub(super) type Field<'a> = Option<Cow<'a, str>>;

pub(super) fn without_line_end(row: &str) -> &str {
    row.strip_suffix('\n').map_or(row, |row| row.strip_suffix('\r').unwrap_or(row))
}

/// Fields are mostly too short for a vectorized search to pay.
fn find_either(text: &str, a: u8, b: u8) -> usize {
    text.bytes().position(|byte| byte == a || byte == b).unwrap_or(text.len())
}

impl Options {
    /// `nulls` says, for each column, whether the NULL text is NULL there without quotes, and with them.
    /// It stops at one field more than that.
    pub(super) fn split_csv<'a>(
        &self,
        mut rest: &'a str,
        nulls: &[[bool; 2]],
        fields: &mut Vec<Field<'a>>,
    ) -> Result<()> {
        loop {
            let end = find_either(rest, self.delimiter, self.quote);
            let is_quoted = rest.as_bytes().get(end) == Some(&self.quote);
            let (text, end) = if is_quoted { self.unquoted(rest)? } else { (rest[..end].into(), end) };
            let is_null =
                text == self.null && nulls.get(fields.len()).is_some_and(|nulls| nulls[usize::from(is_quoted)]);
            fields.push((!is_null).then_some(text));
            let Some(after) = rest.get(end + 1..).filter(|_| fields.len() <= nulls.len()) else { return Ok(()) };
            rest = after;
        }
    }

    /// The first field's value, and its length as written.
    fn unquoted<'a>(&self, rest: &'a str) -> Result<(Cow<'a, str>, usize)> {
        let bytes = rest.as_bytes();
        let mut value = Cow::Borrowed("");
        let mut at = 0;
        let mut is_quoted = false;
        loop {
            let end = at + find_either(&rest[at..], if is_quoted { self.escape } else { self.delimiter }, self.quote);
            value += &rest[at..end];
            at = end + 1;
            match bytes.get(end) {
                None if is_quoted => fail!(BAD_FILE_FORMAT, "unterminated CSV quoted field"),
                Some(byte)
                    if is_quoted
                        && *byte == self.escape
                        && bytes.get(at).is_some_and(|next| [self.quote, self.escape].contains(next)) =>
                {
                    value += &rest[at..=at];
                    at += 1;
                }
                Some(byte) if *byte == self.quote => is_quoted = !is_quoted,
                Some(_) if is_quoted => value += &rest[end..at],
                _ => return Ok((value, end)),
            }
        }
    }

    /// It stops at one field more than `columns`.
    pub(super) fn split_text<'a>(&self, mut rest: &'a str, columns: usize, fields: &mut Vec<Field<'a>>) -> Result<()> {
        loop {
            let (end, has_escapes) = escaped_field_length(rest, self.delimiter);
            fields.push(match &rest[..end] {
                text if text == self.null => None,
                text if has_escapes => Some(unescaped(text.as_bytes())?.into()),
                text => Some(text.into()),
            });
            let Some(after) = rest.get(end + 1..).filter(|_| fields.len() <= columns) else { return Ok(()) };
            rest = after;
        }
    }
}

/// False for the trailer, which is no row.
pub(super) fn split_binary(row: &[u8], columns: &[LoadedColumn], fields: &mut Vec<Field>) -> Result<bool> {
    let cut_off = || SqlState::BAD_FILE_FORMAT.error("unexpected end of the COPY data");
    let (count, mut rest) = row.split_first_chunk().ok_or_else(cut_off)?;
    if count == BINARY_TRAILER {
        return Ok(false);
    }
    if usize::from(u16::from_be_bytes(*count)) != columns.len() {
        fail!(BAD_FILE_FORMAT, "row field count is {}, expected {}", i16::from_be_bytes(*count), columns.len());
    }
    for column in columns {
        let (length, after) = rest.split_first_chunk().ok_or_else(cut_off)?;
        rest = after;
        fields.push(match usize::try_from(i32::from_be_bytes(*length)) {
            Ok(length) => Some(to_text(rest.split_off(..length).ok_or_else(cut_off)?, &column.ty)?.into()),
            Err(_) => None,
        });
    }
    Ok(true)
}

/// A key that the object lacks is NULL. Gives the column of a value that does not fit, with the error.
pub(super) fn split_json(
    row: &str,
    columns: &[LoadedColumn],
    fields: &mut Vec<Field>,
) -> Result<(), (Option<usize>, tarn_common::Error)> {
    json::walk_with_nan(row, |_, _| Ok(())).map_err(|error| (None, error))?;
    if !row.starts_with('{') {
        return Err((None, SqlState::BAD_FILE_FORMAT.error("each row must be a JSON object")));
    }
    fields.resize(columns.len(), None);
    for (key, value) in json::members(row).map_err(|error| (None, error))? {
        let exact = columns.iter().position(|column| column.name == key);
        let Some(at) = exact.or_else(|| columns.iter().position(|column| column.name.eq_ignore_ascii_case(&key)))
        else {
            let error = SqlState::BAD_FILE_FORMAT.error(format!("the key \"{key}\" is not among the columns"));
            return Err((None, error.with_hint("To load only some keys, INSERT from read_json.")));
        };
        fields[at] = input_text(value, &columns[at].ty).map_err(|error| (Some(at), error))?.map(Cow::Owned);
    }
    Ok(())
}
