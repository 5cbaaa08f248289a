//! Function calls, and the special syntax that stands for some.

use std::collections::HashSet;

use datafusion::logical_expr::Expr;
use sqlparser::ast::{
    self, CeilFloorKind, DateTimeField, Expr as Sql, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments,
};
use tarn_common::error::{fail, refuse_any, unsupported};
use tarn_common::{Result, SqlState};
use tarn_parser::{name_of, name_parts};
use tarn_types::aggregates::{self, Modifiers};
use tarn_types::function::Identity;
use tarn_types::functions::{self, sets};
use tarn_types::kernel::call_volatile;
use tarn_types::ordered_sets::{is_ordered_set, ordered_set};
use tarn_types::window::{Over, is_window_only, window_only};
use tarn_types::{SqlType, Typed};

use super::Binder;
use super::expr::ExprScope;
use super::grouping::contains;
use super::query::sort_key;

const DEPENDS_ON_ORDER: &str = "it has an aggregate or a window function that depends on order, without ORDER BY";

pub(crate) fn function_name(name: &ast::ObjectName) -> Result<String> {
    match name_parts(name)?.as_slice() {
        [name] => Ok(name.clone()),
        [schema, name] if schema == "pg_catalog" || schema == "information_schema" && name.starts_with("_pg_") => {
            Ok(name.clone())
        }
        _ => fail!(UNKNOWN_FUNCTION, "function {name} does not exist"),
    }
}

pub(crate) fn positional(arguments: &[FunctionArg]) -> Result<Vec<&Sql>> {
    let exprs = arguments.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
        other => Err(unsupported(format!("the argument {other}"))),
    });
    exprs.collect()
}

/// The function that keyword syntax stands for, and the arguments that are expressions.
pub(crate) fn special_form(expr: &Sql) -> Option<(&'static str, Vec<&Sql>)> {
    const WHOLE: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
    let (name, arguments): (_, Vec<Option<&Sql>>) = match expr {
        Sql::Extract { expr, .. } => ("extract", vec![Some(expr)]),
        Sql::Ceil { expr, field } if *field == WHOLE => ("ceil", vec![Some(expr)]),
        Sql::Floor { expr, field } if *field == WHOLE => ("floor", vec![Some(expr)]),
        Sql::Position { expr, r#in } => ("strpos", vec![Some(r#in), Some(expr)]),
        Sql::AtTimeZone { timestamp, time_zone } => ("timezone", vec![Some(time_zone), Some(timestamp)]),
        Sql::Substring { expr, substring_from, substring_for, shorthand, .. } => (
            if *shorthand { "substr" } else { "substring" },
            vec![Some(expr), substring_from.as_deref(), substring_for.as_deref()],
        ),
        Sql::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
            ("overlay", vec![Some(expr), Some(overlay_what), Some(overlay_from), overlay_for.as_deref()])
        }
        Sql::Trim { trim_where, trim_what, expr, trim_characters } => {
            let name = match trim_where {
                Some(ast::TrimWhereField::Leading) => "ltrim",
                Some(ast::TrimWhereField::Trailing) => "rtrim",
                _ => "btrim",
            };
            (
                name,
                [Some(expr.as_ref()), trim_what.as_deref()]
                    .into_iter()
                    .chain(trim_characters.iter().flatten().map(Some))
                    .collect(),
            )
        }
        _ => return None,
    };
    Some((name, arguments.into_iter().flatten().collect()))
}

/// Under `COLLATE "C"`, PostgreSQL knows the case of ASCII letters alone.
pub(crate) fn refuse_ascii_case(expr: &Sql) -> Result<()> {
    use ast::BinaryOperator::{PGILikeMatch, PGNotILikeMatch, PGRegexIMatch, PGRegexNotIMatch};
    fn is_under_c(operand: &Sql) -> bool {
        match operand {
            Sql::Nested(inner) | Sql::Cast { expr: inner, .. } => is_under_c(inner),
            Sql::Collate { collation, .. } => {
                name_parts(collation).is_ok_and(|parts| parts.last().is_some_and(|name| name == "C" || name == "POSIX"))
            }
            _ => false,
        }
    }
    let is_refused = match expr {
        Sql::ILike { expr: left, pattern: right, .. }
        | Sql::BinaryOp { left, op: PGILikeMatch | PGNotILikeMatch | PGRegexIMatch | PGRegexNotIMatch, right } => {
            is_under_c(left) || is_under_c(right)
        }
        Sql::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) => {
            matches!(list.args.as_slice(), [FunctionArg::Unnamed(FunctionArgExpr::Expr(text))] if is_under_c(text))
                && ["upper", "lower", "initcap"].contains(&function_name(name)?.as_str())
        }
        _ => false,
    };
    if is_refused {
        return Err(unsupported("changing or ignoring case under COLLATE \"C\"")
            .with_hint("Leave the collation out: case follows Unicode."));
    }
    Ok(())
}

/// The parts of a call between its parentheses.
#[derive(Default)]
struct CallArguments<'q> {
    arguments: Vec<&'q Sql>,
    /// Each `table.*` among them, with its position.
    rows: Vec<(usize, &'q ast::ObjectName)>,
    distinct: bool,
    order_by: &'q [ast::OrderByExpr],
    ignores_nulls: bool,
}

fn inside<'q>(function: &'q ast::Function, name: &str) -> Result<CallArguments<'q>> {
    refuse_any(&[
        (!function.within_group.is_empty() && !is_ordered_set(name), &format!("{name} WITHIN GROUP")),
        (function.uses_odbc_syntax || function.parameters != FunctionArguments::None, "this form of function call"),
    ])?;
    let list = match &function.args {
        FunctionArguments::None => return Ok(CallArguments::default()),
        FunctionArguments::List(list) => list,
        FunctionArguments::Subquery(_) => fail!(SYNTAX_ERROR, "a subquery in {name}() needs parentheses of its own"),
    };
    let mut null_treatment = function.null_treatment;
    let order_by = match list.clauses.as_slice() {
        [] => &[],
        [FunctionArgumentClause::IgnoreOrRespectNulls(own)] => {
            null_treatment = Some(*own);
            &[]
        }
        [FunctionArgumentClause::OrderBy(items)] => items.as_slice(),
        [.., other] => return Err(unsupported(format!("{other} in a function call"))),
    };
    if let Some(treatment) = null_treatment
        && !["lag", "lead", "first_value", "last_value", "nth_value"].contains(&name)
    {
        return Err(unsupported(format!("{treatment} with {name}")));
    }
    let ignores_nulls = null_treatment == Some(ast::NullTreatment::IgnoreNulls);
    let distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
    let mut rows = Vec::new();
    let arguments = match list.args.as_slice() {
        [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if name == "count" && !distinct => Vec::new(),
        [] if name == "count" => {
            fail!(WRONG_OBJECT_TYPE, "count(*) must be used to call a parameterless aggregate function")
        }
        arguments => {
            let mut plain = Vec::new();
            for (at, argument) in arguments.iter().enumerate() {
                match argument {
                    FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table)) => rows.push((at, table)),
                    other => plain.extend(positional(std::slice::from_ref(other))?),
                }
            }
            plain
        }
    };
    Ok(CallArguments { arguments, rows, distinct, order_by, ignores_nulls })
}

/// DataFusion computes an aggregate's argument also for the rows that its `FILTER` rejects.
fn only_where(argument: Typed, filter: Option<&Expr>) -> Result<Typed> {
    match filter.filter(|filter| {
        !filter.is_volatile() && contains(&argument.expr, |part| matches!(part, Expr::ScalarFunction(_)))
    }) {
        Some(filter) => {
            Ok(Typed::new(datafusion::logical_expr::when(filter.clone(), argument.expr).end()?, argument.ty))
        }
        None => Ok(argument),
    }
}

impl<'q> Binder<'q> {
    pub(crate) fn special_call(
        &mut self,
        expr: &Sql,
        name: &str,
        arguments: Vec<&'q Sql>,
        place: &ExprScope<'_, 'q>,
    ) -> Result<Typed> {
        let mut arguments = self.exprs(arguments, place)?;
        match expr {
            Sql::Extract { field, .. } => arguments.insert(0, Typed::text(field.to_string().trim_matches(['\'', '"']))),
            Sql::Substring { substring_from: None, substring_for: Some(_), .. } => arguments.insert(1, Typed::int4(1)),
            _ => {}
        }
        functions::call(self.context, name, arguments)
    }

    fn plain_arguments(
        &mut self,
        function: &'q ast::Function,
        name: &str,
        place: &ExprScope<'_, 'q>,
    ) -> Result<Vec<Typed>> {
        if let ("make_interval", FunctionArguments::List(list)) = (name, &function.args) {
            return self.named_arguments(&list.args, &functions::intervals::INTERVAL_PARTS, place);
        }
        let inside = inside(function, name)?;
        let mut arguments = self.exprs(inside.arguments, place)?;
        for (at, table) in inside.rows {
            arguments.insert(at, self.whole_row(place.columns, &name_parts(table)?)?);
        }
        if inside.distinct || !inside.order_by.is_empty() || function.filter.is_some() || function.over.is_some() {
            functions::call(self.context, name, arguments)?;
            fail!(WRONG_OBJECT_TYPE, "{name} is not an aggregate function");
        }
        Ok(arguments)
    }

    /// In the order of `names`, with 0 for those left out.
    fn named_arguments(
        &mut self,
        given: &'q [FunctionArg],
        names: &[&str],
        place: &ExprScope<'_, 'q>,
    ) -> Result<Vec<Typed>> {
        let mut values = vec![None; names.len().max(given.len())];
        for (at, argument) in given.iter().enumerate() {
            let (at, expr) = match argument {
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(expr), .. } => {
                    (names.iter().position(|own| *own == name_of(name)), expr)
                }
                other => (Some(at), positional(std::slice::from_ref(other))?[0]),
            };
            match at.filter(|at| values[*at].is_none()) {
                Some(at) => values[at] = Some(self.expr(expr, place)?),
                None => fail!(UNKNOWN_FUNCTION, "the argument {argument} is unknown, or given twice"),
            }
        }
        Ok(values.into_iter().map(|value| value.unwrap_or(Typed::int4(0))).collect())
    }

    pub(crate) fn function(&mut self, function: &'q ast::Function, place: &ExprScope<'_, 'q>) -> Result<Typed> {
        let name = function_name(&function.name)?;
        if let ("array", FunctionArguments::Subquery(query)) = (name.as_str(), &function.args) {
            return self.array_subquery(query, place.columns);
        }
        if aggregates::is_aggregate(&name) || is_window_only(&name) {
            return self.aggregate_call(function, &name, place);
        }
        let arguments = self.plain_arguments(function, &name, place)?;
        match name.as_str() {
            "merge_action" if arguments.is_empty() => self.merge_action.clone().ok_or_else(|| {
                SqlState::SYNTAX_ERROR.error("merge_action() can only be used in the RETURNING list of MERGE")
            }),
            "grouping" if (1..32).contains(&arguments.len()) => {
                let inputs: Vec<_> = arguments.iter().map(|argument| argument.expr.clone()).collect();
                let call = call_volatile(Identity::Grouping, SqlType::Int4, arguments, |_| {
                    Err(SqlState::INTERNAL.error("GROUPING was not resolved"))
                });
                self.in_its_query(call, &inputs, place)
            }
            name if sets::returns_set(name) && !place.allows_sets => {
                Err(unsupported(format!("{name} in this place")).with_hint("Call it in FROM, or in the select list."))
            }
            name if sets::returns_set(name) => {
                sets::set_as_array(self.context, name, arguments).map(super::sets::each_of)
            }
            name if functions::catalog::needs_descriptions(name) => {
                self.describe_tables().and_then(|()| functions::call(self.context, name, arguments))
            }
            name @ "pg_typeof" => {
                self.environment.scan.guesses.iter().for_each(|guesses| guesses.show_types());
                functions::call(self.context, name, arguments)
            }
            name => functions::call(self.context, name, arguments),
        }
    }

    fn aggregate_call(&mut self, function: &'q ast::Function, name: &str, place: &ExprScope<'_, 'q>) -> Result<Typed> {
        let inside = inside(function, name)?;
        let over = function.over.as_ref().map(|window| self.over(window, place)).transpose()?;
        let inner = ExprScope {
            clause: "another aggregate or window function's arguments",
            allows_aggregates: over.is_some() && place.allows_aggregates,
            allows_sets: false,
            windows: None,
            ..*place
        };
        let mut arguments = self.exprs(inside.arguments, &inner)?;
        for (at, table) in inside.rows {
            arguments.insert(at, self.whole_row(place.columns, &name_parts(table)?)?);
        }
        if is_window_only(name) {
            let Some(over) = over else { fail!(WRONG_OBJECT_TYPE, "window function {name} requires an OVER clause") };
            refuse_any(&[(
                inside.distinct || !inside.order_by.is_empty() || function.filter.is_some(),
                &format!("DISTINCT, ORDER BY or FILTER with {name}"),
            )])?;
            if over.order_by.is_empty() {
                self.context.note_may_differ(DEPENDS_ON_ORDER);
            }
            return window_only(self.context, name, arguments, Over { ignores_nulls: inside.ignores_nulls, ..over });
        }
        let direct = arguments.clone();
        let filter = function.filter.as_ref().map(|filter| self.boolean(filter, "FILTER", &inner)).transpose()?;
        let arguments =
            arguments.into_iter().map(|argument| only_where(argument, filter.as_ref())).collect::<Result<_>>()?;
        if is_ordered_set(name) {
            let ([item], None, false) = (function.within_group.as_slice(), &over, inside.distinct) else {
                fail!(WRONG_OBJECT_TYPE, "{name} needs WITHIN GROUP with one key, and takes neither OVER nor DISTINCT")
            };
            let ordered =
                (only_where(self.expr(&item.expr, &inner)?, filter.as_ref())?, item.options.asc == Some(false));
            let inputs: Vec<_> = filter.iter().chain([&ordered.0.expr]).cloned().collect();
            let call = ordered_set(self.context, name, direct, ordered, &Modifiers { filter, ..Modifiers::default() })?;
            return self.in_its_query(call, &inputs, place);
        }
        let order_by = inside.order_by.iter().map(|item| {
            let value = only_where(self.expr(&item.expr, &inner)?, filter.as_ref())?;
            sort_key(value, item)
        });
        let mut order_by = order_by.collect::<Result<Vec<_>>>()?;
        // A repeated key orders nothing, and DataFusion's accumulators fail on it.
        let mut known = HashSet::new();
        order_by.retain(|key| key.expr.is_volatile() || known.insert(key.expr.clone()));
        let modifiers = Modifiers { distinct: inside.distinct, filter, order_by, over };
        let result = aggregates::aggregate(self.context, name, arguments, &modifiers)?;
        let Modifiers { filter, order_by, over, .. } = modifiers;
        let is_ordered = !order_by.is_empty() || over.as_ref().is_some_and(|over| !over.order_by.is_empty());
        if !is_ordered && (name.ends_with("_agg") || name == "any_value") {
            self.context.note_may_differ(DEPENDS_ON_ORDER);
        } else if result.ty.is_float() && !["min", "max"].contains(&name) {
            self.context.note_may_differ("it has a floating-point sum");
        }
        if over.is_some() {
            return Ok(result);
        }
        let inputs = direct.into_iter().map(|argument| argument.expr).chain(filter);
        self.in_its_query(result, &Vec::from_iter(inputs.chain(order_by.into_iter().map(|key| key.expr))), place)
    }
}
