//! Whether the first line of a table has its columns' names or its first row, from the lines below it.

use std::ops::RangeInclusive;
use std::path::Path;

use tarn_common::Result;

use super::records::Record;
use crate::scan::text_files::malformed;

/// Tables that have a column for each year are common.
const YEARS: RangeInclusive<u32> = 1800..=2200;

#[derive(Clone, Copy, PartialEq)]
enum CellKind {
    Empty,
    Word,
    Number,
    /// A date, a time, an id or the like.
    OtherValue,
}

fn kind(cell: &str) -> CellKind {
    let unsigned = cell.trim_start_matches(['-', '+']);
    let has_digit_first = unsigned.starts_with(|c: char| c.is_ascii_digit());
    let is_made_of = |marks: &str| unsigned.chars().all(|c| c.is_ascii_digit() || marks.contains(c));
    if cell.is_empty() {
        CellKind::Empty
    } else if has_digit_first && (is_made_of(".,\u{a0}\u{202f}") || cell.parse::<f64>().is_ok())
        || ["NaN", "Infinity"].contains(&unsigned)
    {
        CellKind::Number
    } else if has_digit_first && is_made_of("-+/.: TZ")
        || ["true", "false"].iter().any(|word| cell.eq_ignore_ascii_case(word))
        || cell.starts_with('{') && cell.ends_with('}')
        || uuid::Uuid::try_parse(cell).is_ok()
    {
        CellKind::OtherValue
    } else {
        CellKind::Word
    }
}

pub(super) fn is_value(cell: &str) -> bool {
    matches!(kind(cell), CellKind::Number | CellKind::OtherValue)
}

/// Whether two words differ only in their digits, or are both truth values, addresses or hashes.
fn are_alike(a: &str, b: &str) -> bool {
    let classes: [fn(&str) -> bool; 4] = [
        |word| ["t", "f"].contains(&word),
        |word| word.find('@').is_some_and(|at| at > 0),
        |word| word.contains("://"),
        |word| word.len() >= 16 && word.bytes().all(|byte| byte.is_ascii_hexdigit()),
    ];
    let is_digit = |c: char| c.is_ascii_digit();
    a.replace(is_digit, "") == b.replace(is_digit, "") || classes.iter().any(|is_of| is_of(a) && is_of(b))
}

/// A cell of the first line, beside what most of its column is.
struct HeaderCell<'a> {
    cell: &'a str,
    own: CellKind,
    below: CellKind,
}

impl HeaderCell<'_> {
    fn is_name(&self) -> bool {
        matches!(
            (self.own, self.below),
            (CellKind::Word, CellKind::Number | CellKind::OtherValue) | (CellKind::OtherValue, CellKind::Number)
        )
    }

    fn may_be_value(&self) -> bool {
        is_value(self.cell) && !self.is_name()
    }
}

fn columns<'a>(first: &'a Record, rows: &[Record]) -> Vec<HeaderCell<'a>> {
    let column = |at: usize| {
        let kinds: Vec<_> = rows.iter().map(|row| kind(row.cell(at))).filter(|own| *own != CellKind::Empty).collect();
        let is_most = |kind: &CellKind| 2 * kinds.iter().filter(|own| *own == kind).count() > kinds.len();
        let other = if kinds.is_empty() { CellKind::Empty } else { CellKind::Word };
        let below = [CellKind::Number, CellKind::OtherValue].into_iter().find(is_most).unwrap_or(other);
        HeaderCell { cell: first.cell(at), own: kind(first.cell(at)), below }
    };
    (0..first.len()).map(column).collect()
}

/// Whether a word stands over a column of values, and nothing speaks against it.
pub(super) fn is_surely_header(first: &Record, rows: &[Record]) -> bool {
    let columns = columns(first, rows);
    let is_year = |column: &HeaderCell| column.cell.parse().is_ok_and(|year| YEARS.contains(&year));
    columns.iter().any(HeaderCell::is_name) && columns.iter().all(|column| !column.may_be_value() || is_year(column))
}

/// A line of nothing but words is a header, unless something speaks against it.
pub(super) fn has_header(path: &Path, first: &Record, rows: &[Record]) -> Result<bool> {
    let columns = columns(first, rows);
    let line = first.line;
    let starts_as_its_column =
        columns[0].may_be_value() && [columns[0].own, CellKind::Empty].contains(&columns[0].below);
    // Columns can be numbered, but then all of them are.
    let is_all_numbers = columns.iter().all(|column| column.own == CellKind::Number);
    if starts_as_its_column && !is_all_numbers && !columns.iter().any(HeaderCell::is_name) {
        return Ok(false);
    }
    // A spreadsheet pads a title, or the name of a group of columns, to the width of its table.
    let is_lone = columns.len() > 1 && first.filled() == 1 && columns[0].own == CellKind::Word;
    let is_over_names = rows.split_first().is_some_and(|(second, others)| {
        self::columns(second, others)
            .iter()
            .zip(&columns)
            .any(|(second, first)| second.is_name() && first.cell.is_empty())
    });
    if is_over_names || is_lone && (rows.is_empty() || rows.iter().any(|row| row.filled() > 1)) {
        let problem = format!("line {line} looks like a title, and not like column names; set skip or header");
        let hint =
            format!("skip => {line} passes over it. header => true takes it as names, and header => false as a row.");
        return Err(malformed(path, problem).with_hint(hint));
    }
    let is_like_a_row = |(at, column): (usize, &HeaderCell)| match column.own {
        CellKind::Empty => column.below != CellKind::Empty,
        CellKind::Word => rows.iter().any(|row| are_alike(column.cell, row.cell(at))),
        CellKind::Number | CellKind::OtherValue => true,
    };
    if is_surely_header(first, rows) || !columns.iter().enumerate().any(is_like_a_row) {
        return Ok(true);
    }
    Err(malformed(path, format!("line {line} could be column names or a row; set header to true or false")))
}
