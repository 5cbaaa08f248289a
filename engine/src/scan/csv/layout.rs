//! Where a CSV file's table starts, and what separates its fields, from a sample of its first lines.

use std::collections::BTreeMap;

use super::CsvOptions;
use super::records::{Record, Records};

const SAMPLE_RECORDS: usize = 200;
/// Of equally good ones, the last wins.
const DELIMITERS: &[u8] = b"|\t;,";

pub(super) struct Layout {
    pub delimiter: u8,
    /// Before the table.
    pub title_lines: usize,
}

fn sample(head: &[u8], delimiter: u8, quote: u8, line_end: u8) -> Vec<Record> {
    let mut records = Records { input: head, delimiter, quote, line_end, lines_read: 0, buffer: Vec::new() };
    let each = std::iter::from_fn(|| {
        let mut record = Record::default();
        matches!(records.read(&mut record), Ok(true)).then_some(record)
    });
    each.take(SAMPLE_RECORDS).collect()
}

/// How many records have the commonest number of fields, and that number.
fn usual_width(records: &[Record]) -> (usize, usize) {
    let mut counts = BTreeMap::<usize, usize>::new();
    records.iter().filter(|record| record.len() > 1).for_each(|record| *counts.entry(record.len()).or_default() += 1);
    counts.into_iter().map(|(width, count)| (count, width)).max().unwrap_or((0, 1))
}

fn has_digit_first(text: Option<&str>) -> bool {
    text.is_some_and(|text| text.trim_start_matches([' ', '-', '+']).starts_with(|c: char| c.is_ascii_digit()))
}

/// The lines before the header, if they are surely a title: a blank line follows them, or the header
/// has a word above a column of figures.
fn title_lines(records: &[Record]) -> Option<usize> {
    let width = usual_width(records).1;
    let is_title = |record: &Record| {
        record.len() < width || 2 * record.filled() <= width && record.values("").last().flatten().is_none()
    };
    let start = records.iter().position(|record| !is_title(record)).filter(|start| *start > 0)?;
    let (header, rows) = (&records[start], &records[start + 1..]);
    let has_figures = |column: usize| rows.iter().any(|row| has_digit_first(row.values("").nth(column).flatten()));
    let is_clear =
        records[start - 1].filled() == 0 || !header.values("").any(has_digit_first) && (0..width).any(has_figures);
    is_clear.then_some(header.line - 1)
}

impl CsvOptions {
    /// `head` starts after the lines that the options skip.
    pub(super) fn layout(&self, head: &[u8], line_end: u8) -> Layout {
        // Excel's way to name it.
        if let [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] = head
            && delimiter.is_ascii()
        {
            return Layout { delimiter: self.delimiter.unwrap_or(*delimiter), title_lines: 1 };
        }
        let candidates = self.delimiter.as_ref().map_or(DELIMITERS, std::slice::from_ref);
        let layouts = candidates.iter().map(|delimiter| {
            let records = sample(head, *delimiter, self.quote, line_end);
            let title_lines = title_lines(&records).filter(|_| self.header).unwrap_or(0);
            let table: Vec<_> =
                records.iter().filter(|record| record.line > title_lines && record.filled() > 0).collect();
            let width = table.first().map_or(1, |first| first.len());
            let is_even = table.iter().all(|record| record.len() == width);
            (
                (width > 1 && is_even, title_lines == 0 && width > 1, width),
                Layout { delimiter: *delimiter, title_lines },
            )
        });
        let best = layouts.max_by_key(|(rank, _)| *rank).map(|(_, layout)| layout);
        best.unwrap_or(Layout { delimiter: b',', title_lines: 0 })
    }
}
