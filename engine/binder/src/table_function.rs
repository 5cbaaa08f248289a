//! Functions in `FROM`: the file readers, and those that return sets.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::functions_table::generate_series::{GenSeriesArgs, GenerateSeriesTable};
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr};
use tarn_common::Result;
use tarn_common::error::{fail, unsupported};
use tarn_parser::name_of;
use tarn_sources::scan::text_files::{FileKind, FileName};
use tarn_sources::scan::{CsvOptions, Format, InputFile, ReadOptions, expand, open_files, spelled_part};
use tarn_types::cast::cast;
use tarn_types::functions::{self, sets};
use tarn_types::{SqlType, Typed, nested};

use super::call::{function_name, positional};
use super::expr::ExprScope;
use super::from::{FromItem, Lateral};
use super::relation::Output;
use super::{Binder, Relation};

fn format_named(function: &str) -> Option<Format> {
    Some(match function.strip_suffix("_auto").unwrap_or(function) {
        "read_parquet" => Format::Parquet,
        "read_csv" | "read_tsv" => Format::Csv(CsvOptions::default()),
        "read_json" | "read_ndjson" | "read_jsonl" => Format::Json,
        _ => return None,
    })
}

/// `name => value`, `name := value` or `name = value`.
fn named_argument(argument: &FunctionArg) -> Option<(&ast::Ident, &ast::Expr)> {
    match argument {
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => Some((name, value)),
        FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::BinaryOp {
            left,
            op: ast::BinaryOperator::Eq,
            right,
        })) => {
            if let ast::Expr::Identifier(name) = left.as_ref() {
                Some((name, right))
            } else {
                None
            }
        }
        _ => None,
    }
}

impl<'q> Binder<'q> {
    pub(crate) fn table_function(
        &mut self,
        name: &ast::ObjectName,
        arguments: &'q [FunctionArg],
        (alias, is_numbered): (Option<&'q ast::TableAlias>, bool),
        left: &[Output],
    ) -> Result<FromItem<'q>> {
        let name = function_name(name)?;
        if is_numbered && (name == "table_changes" || format_named(&name).is_some()) {
            return Err(unsupported(format!("{name} WITH ORDINALITY")));
        }
        if name == "table_changes" {
            return self.table_changes(&positional(arguments)?)?.aliased(alias).map(FromItem::Independent);
        }
        let Some(format) = format_named(&name) else {
            return self.set_function(&name, positional(arguments)?, (alias, is_numbered), left);
        };
        let Some((files, options)) = arguments.split_first() else {
            fail!(UNKNOWN_FUNCTION, "{name} needs the path of a file")
        };
        let (mut read, mut seen) = (ReadOptions::new(format), HashSet::new());
        for option in options {
            let Some((option, value)) = named_argument(option) else {
                return Err(unsupported(format!("the argument {option} of {name}")));
            };
            let option = name_of(option);
            if !seen.insert(option.clone()) {
                fail!(SYNTAX_ERROR, "the option {option} is given more than once");
            }
            read.set(&name, &option, &self.constant_texts(value)?.concat())?;
        }
        let patterns = self.constant_texts(positional(std::slice::from_ref(files))?[0])?;
        let files = (patterns.join(", "), self.list_files(&patterns)?);
        self.files(&name, files, read)?.aliased(alias).map(FromItem::Independent)
    }

    /// A constant as text, or an array constant as its elements' texts.
    fn constant_texts(&mut self, expr: &'q ast::Expr) -> Result<Vec<String>> {
        let value = self.expr(expr, &ExprScope::plain(&[], "functions in FROM"))?;
        let array =
            if matches!(value.ty, SqlType::Array(_)) { value } else { nested::array(self.context, vec![value])? };
        let texts = match cast(self.context, array, &SqlType::array_of(SqlType::Text))?.literal() {
            Some(ScalarValue::List(list)) if !ScalarValue::List(list.clone()).is_null() => {
                list.value(0).as_string_view().iter().map(|text| text.map(str::to_owned)).collect()
            }
            _ => None,
        };
        texts.ok_or_else(|| unsupported("a file's path or option that is NULL, a parameter or computed"))
    }

    /// `FROM 'data.csv'`
    pub(crate) fn file_by_extension(&self, path: &str) -> Result<Relation> {
        let format = match FileName::of(Path::new(path))?.kind {
            Some(FileKind::Csv | FileKind::Tsv) => Format::Csv(CsvOptions::default()),
            Some(FileKind::Json) => Format::Json,
            Some(FileKind::Parquet) => Format::Parquet,
            None => {
                return Err(unsupported(format!("guessing the format of \"{path}\""))
                    .with_hint("Use read_parquet, read_csv or read_json."));
            }
        };
        let stem = Path::new(path).file_stem().unwrap_or_default().to_string_lossy();
        self.files(&stem, (path.to_owned(), self.list_files(&[path.to_owned()])?), ReadOptions::new(format))
    }

    /// A wildcard finds nothing that the caller may not read, so that it cannot tell what the warehouse holds.
    pub(crate) fn list_files(&self, patterns: &[String]) -> Result<Vec<InputFile>> {
        self.check_may_read_files()?;
        let warehouse = self.environment.read_view.transaction.warehouse();
        let store = warehouse.store().for_plain_files();
        let check = |location: &str| self.rules().check_may_read_path(self.rights.holder, location, warehouse);
        let may_read = |file: &InputFile| check(&file.stored.location).is_ok();
        let each = patterns.iter().map(|pattern| {
            check(spelled_part(pattern))?;
            self.context.interrupt.wait_for(expand(&store, pattern, may_read))
        });
        Ok(tokio::task::block_in_place(|| each.collect::<Result<Vec<_>>>())?.concat())
    }

    /// `files` are from [`Self::list_files`], and come with a label.
    pub(crate) fn files(&self, name: &str, files: (String, Vec<InputFile>), options: ReadOptions) -> Result<Relation> {
        self.context.note_unpinned("a file");
        let open = || open_files(files, options, &self.environment.scan, self.context.zone, &self.context.interrupt);
        let mut relation = self.scan_provider("file", tokio::task::block_in_place(open)?)?.named(Some(name), &[])?;
        relation.columns.iter_mut().for_each(|column| column.ignores_case = true);
        Ok(relation)
    }

    pub(crate) fn set_function(
        &mut self,
        name: &str,
        arguments: Vec<&'q ast::Expr>,
        (alias, is_numbered): (Option<&'q ast::TableAlias>, bool),
        left: &[Output],
    ) -> Result<FromItem<'q>> {
        let arguments = arguments
            .into_iter()
            .map(|argument| self.expr(argument, &ExprScope::plain(left, "functions in FROM")))
            .collect::<Result<Vec<_>>>()?;
        if let Some(series) = self.constant_series(name, &arguments)?.filter(|_| !is_numbered) {
            let column = alias.map_or(name.to_owned(), |alias| name_of(&alias.name));
            let mut series = series.named(Some(name), &[column])?.aliased(alias)?;
            series.columns[0].is_whole_row = true;
            return Ok(FromItem::Independent(series));
        }
        let rows = match sets::returns_set(name) {
            true => sets::set_as_array(self.context, name, arguments)?,
            false => nested::array(self.context, vec![functions::call(self.context, name, arguments)?])?,
        };
        let is_lateral = rows.expr.any_column_refs();
        let lateral = Lateral { rows, function: Some(name.to_owned()), alias, is_numbered };
        Ok(if is_lateral {
            FromItem::Lateral(lateral)
        } else {
            FromItem::Independent(self.join_lateral(Relation::unit()?, lateral, false)?)
        })
    }

    /// `generate_series` over constant integers, which streams.
    fn constant_series(&self, name: &str, arguments: &[Typed]) -> Result<Option<Relation>> {
        let constants: Option<Vec<_>> = arguments
            .iter()
            .map(|argument| argument.literal_integer().filter(|_| argument.ty.is_integer()).map(|value| value as i64))
            .collect();
        let (start, end, step) = match (name, constants.as_deref()) {
            ("generate_series", Some([_, _, 0])) => return Err(sets::zero_step()),
            ("generate_series", Some([start, end])) => (*start, *end, 1),
            ("generate_series", Some([start, end, step])) => (*start, *end, *step),
            _ => return Ok(None),
        };
        let schema = Arc::new(Schema::new(vec![SqlType::Int8.to_field("value").as_ref().clone().with_nullable(false)]));
        let table = GenerateSeriesTable::new(
            schema,
            GenSeriesArgs::Int64Args { start, end, step, include_end: true, name: "generate_series" },
        );
        let series = self.scan("series", Arc::new(table), vec![("value".into(), SqlType::Int8)])?;
        let value = Typed::converted(series.columns[0].value().expr, sets::integer_series_type(arguments));
        self.project(series.plan, vec![(name.to_owned(), value)]).map(Some)
    }
}
