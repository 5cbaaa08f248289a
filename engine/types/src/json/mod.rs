//! `json` and `jsonb`, both held as text: `json` as it was written, `jsonb` as PostgreSQL prints it.
//!
//! Only [`validate`] and [`normalise`] take arbitrary text. The rest expect valid text and answer with
//! slices of it where they can, so `json` keeps its spelling and a part of a `jsonb` is a `jsonb`.

mod access;
mod compare;
mod edit;
mod print;
mod strings;
mod syntax;

use tarn_common::Result;
use tarn_common::error::fail;

pub use access::{as_text, at_path, element, elements, field, jsonb_element, kind, members};
pub use compare::{contains, has_key, sort_key};
pub use edit::{concat, insert, set, without_index, without_keys, without_path};
pub use print::{normalise, pretty, strip_json_nulls, strip_jsonb_nulls};
pub use strings::{check_escapes, quote};
pub use syntax::{TokenKind, validate, walk_with_nan};

const DEEPEST: usize = 1000;

fn check_depth(depth: usize) -> Result<()> {
    if depth > DEEPEST {
        fail!(TOO_COMPLEX, "JSON is nested more than {DEEPEST} levels deep");
    }
    Ok(())
}

/// The order of the keys of a `jsonb` object.
fn key_rank(key: &str) -> (usize, &str) {
    (key.len(), key)
}
