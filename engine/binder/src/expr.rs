//! Expressions: the dispatch over their kinds, and those that are neither operators nor calls.

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Case, Expr, Operator, lit};
use sqlparser::ast::{self, AccessExpr, Expr as Sql, Subscript};
use tarn_common::error::{fail, unsupported};
use tarn_common::{Error, Result, SqlState, words};
use tarn_parser::{name_of, name_parts, types};
use tarn_types::cast::cast_as_written;
use tarn_types::coerce::{settle, to_boolean, unify};
use tarn_types::compare::compare;
use tarn_types::repeated::{drawn_once, is_random};
use tarn_types::{Context, SqlType, Typed, functions, nested};

use super::Binder;
use super::relation::{NameIndex, Output};

const MOST_NODES: usize = 1_000_000;

/// Where an expression stands, and so what it may use.
#[derive(Clone, Copy)]
pub(crate) struct ExprScope<'a, 'q> {
    pub columns: &'a [Output],
    /// Of `columns`.
    pub names: Option<&'a NameIndex<'a>>,
    pub clause: &'static str,
    pub allows_aggregates: bool,
    pub allows_sets: bool,
    /// The named windows, if window functions are allowed.
    pub windows: Option<&'q [ast::NamedWindowDefinition]>,
}

impl<'a> ExprScope<'a, '_> {
    pub(crate) fn plain(columns: &'a [Output], clause: &'static str) -> Self {
        Self { columns, names: None, clause, allows_aggregates: false, allows_sets: false, windows: None }
    }
}

/// Points the error at the expression, if that starts with a word or a literal of its own.
fn located(error: Error, expr: &Sql) -> Error {
    let start = match expr {
        Sql::Identifier(first) => Some(first.span),
        Sql::CompoundIdentifier(path) => path.first().map(|first| first.span),
        Sql::Function(function) => function.name.0.first().and_then(|first| Some(first.as_ident()?.span)),
        Sql::Value(value) | Sql::TypedString(ast::TypedString { value, .. }) => Some(value.span),
        Sql::Cast { expr, .. } if matches!(**expr, Sql::Value(_)) => return located(error, expr),
        _ => None,
    };
    start.filter(|_| error.state != SqlState::CANCELLED).into_iter().fold(error, |error, span| error.at(span.start))
}

/// The name that PostgreSQL gives a column that has no alias.
pub(crate) fn column_name(expr: &Sql) -> String {
    own_name(expr).or_else(|| fallback_name(expr)).unwrap_or_else(|| "?column?".into())
}

fn own_name(expr: &Sql) -> Option<String> {
    Some(match expr {
        Sql::Identifier(ident) => name_of(ident),
        Sql::CompoundIdentifier(idents) => name_of(idents.last()?),
        Sql::CompoundFieldAccess { root, access_chain } => {
            return access_chain
                .iter()
                .rev()
                .find_map(|step| if let AccessExpr::Dot(field) = step { own_name(field) } else { None })
                .or_else(|| own_name(root));
        }
        Sql::Function(function) => name_parts(&function.name).ok()?.pop()?,
        Sql::Nested(inner) | Sql::Cast { expr: inner, .. } | Sql::Collate { expr: inner, .. } => {
            return own_name(inner);
        }
        Sql::Case { else_result, .. } => return own_name(else_result.as_ref()?),
        Sql::Subquery(query) => match query.body.as_select()?.projection.first()? {
            ast::SelectItem::ExprWithAlias { alias, .. } => name_of(alias),
            ast::SelectItem::UnnamedExpr(item) => column_name(item),
            _ => return None,
        },
        Sql::Exists { negated: false, .. } => "exists".into(),
        Sql::Array(_) => "array".into(),
        Sql::Tuple(_) => "row".into(),
        Sql::BinaryOp { op: ast::BinaryOperator::Overlaps, .. } => "overlaps".into(),
        Sql::Position { .. } => "position".into(),
        other => super::call::special_form(other)?.0.into(),
    })
}

fn without_precision(ty: &ast::DataType) -> (ast::DataType, Option<u64>) {
    match ty {
        ast::DataType::Timestamp(digits, zone) => (ast::DataType::Timestamp(None, *zone), *digits),
        ast::DataType::Time(digits, zone) => (ast::DataType::Time(None, *zone), *digits),
        ast::DataType::Interval { .. } => (ast::DataType::Interval { fields: None, precision: None }, None),
        other => (other.clone(), None),
    }
}

fn fallback_name(expr: &Sql) -> Option<String> {
    let type_name = |ty| {
        types::from_ast(&without_precision(ty).0)
            .ok()
            .map(|ty| ty.wire_element().unwrap_or(&ty).builtin().internal_name.to_owned())
    };
    match expr {
        Sql::Nested(inner) | Sql::CompoundFieldAccess { root: inner, .. } => fallback_name(inner),
        Sql::Cast { data_type, .. } | Sql::TypedString(ast::TypedString { data_type, .. }) => type_name(data_type),
        Sql::Interval(_) => Some("interval".into()),
        Sql::Case { .. } => Some("case".into()),
        _ => None,
    }
}

/// Whether it only passes values on or casts them, so that a numeric keeps the precision and scale it was declared with.
fn keeps_declared_type(expr: &Sql) -> bool {
    match expr {
        Sql::Function(function) => {
            let passes_on = ["coalesce", "nullif", "greatest", "least", "array", "unnest"];
            name_parts(&function.name)
                .is_ok_and(|parts| parts.last().is_some_and(|name| passes_on.contains(&name.as_str())))
        }
        Sql::Identifier(_) | Sql::CompoundIdentifier(_) | Sql::CompoundFieldAccess { .. } | Sql::Nested(_) => true,
        Sql::Cast { .. } | Sql::TypedString(_) | Sql::Case { .. } | Sql::Subquery(_) | Sql::Array(_) => true,
        _ => false,
    }
}

/// A struct's fields and a map's entries keep their types whatever is done with the whole.
fn computed(ty: &SqlType) -> SqlType {
    match ty {
        SqlType::Numeric(own) => SqlType::Numeric(own.computed()),
        SqlType::Array(element) => SqlType::array_of(computed(element)),
        other => other.clone(),
    }
}

enum RowItem<'q> {
    Value(&'q Sql),
    /// `table.*`
    Columns(&'q ast::ObjectName),
}

/// What is inside `(a, b)` or `ROW(a, b)`.
fn row_items(expr: &Sql) -> Option<Vec<RowItem<'_>>> {
    fn item(expr: &Sql) -> RowItem<'_> {
        if let Sql::QualifiedWildcard(table, _) = expr { RowItem::Columns(table) } else { RowItem::Value(expr) }
    }
    match expr {
        Sql::Tuple(fields) => Some(fields.iter().map(item).collect()),
        Sql::Function(ast::Function {
            name,
            args: ast::FunctionArguments::List(list),
            filter: None,
            over: None,
            null_treatment: None,
            within_group,
            ..
        }) if name_parts(name).is_ok_and(|parts| parts == ["row"])
            && !list.args.is_empty()
            && list.duplicate_treatment.is_none()
            && list.clauses.is_empty()
            && within_group.is_empty() =>
        {
            let items = list.args.iter().map(|argument| match argument {
                ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(value)) => Some(item(value)),
                ast::FunctionArg::Unnamed(ast::FunctionArgExpr::QualifiedWildcard(table)) => {
                    Some(RowItem::Columns(table))
                }
                _ => None,
            });
            items.collect()
        }
        _ => None,
    }
}

/// The conditions of `CASE operand`. For a random operand, the number of the branch that it matches, and each one's.
fn matching_branch(context: &Context, operand: Typed, values: Vec<Typed>) -> Result<(Option<Expr>, Vec<Expr>)> {
    let equalities = |all: &[Typed]| {
        let each = all[1..].iter().map(|value| Ok(compare(context, all[0].clone(), Operator::Eq, value.clone())?.expr));
        each.collect::<Result<Vec<_>>>()
    };
    let numbers = (0..values.len() as i64).map(lit);
    let all = [vec![operand], values].concat();
    if !is_random(&all[0].expr) {
        return Ok((None, equalities(&all)?));
    }
    let chosen = drawn_once(all, 1, |all| {
        let branches = equalities(&all)?.into_iter().map(Box::new).zip(numbers.clone().map(Box::new));
        Ok(Typed::new(Expr::Case(Case::new(None, branches.collect(), None)), SqlType::Int8))
    })?;
    Ok((Some(chosen.expr), numbers.collect()))
}

impl<'q> Binder<'q> {
    pub(crate) fn expr(&mut self, expr: &'q Sql, place: &ExprScope<'_, 'q>) -> Result<Typed> {
        let bind = |this: &mut Self| this.nested(|this| this.dispatch(expr, place));
        let bound = self.once_if_subquery(expr, place, bind).map_err(|error| located(error, expr))?;
        if bound.ty == SqlType::Timestamptz {
            self.context.assignments.note_use("timezone");
        }
        // These name an operand several times, so each level of nesting can double the size.
        let may_repeat = matches!(
            expr,
            Sql::Between { .. }
                | Sql::Case { .. }
                | Sql::InList { .. }
                | Sql::Function(_)
                | Sql::AnyOp { .. }
                | Sql::AllOp { .. }
                | Sql::BinaryOp { .. }
        );
        let mut nodes = 0..MOST_NODES;
        if may_repeat && bound.expr.exists(|_| Ok(nodes.next().is_none()))? {
            fail!(TOO_COMPLEX, "an expression has more than {MOST_NODES} parts, the limit");
        }
        Ok(if keeps_declared_type(expr) { bound } else { Typed { ty: computed(&bound.ty), ..bound } })
    }

    pub(crate) fn exprs(
        &mut self,
        exprs: impl IntoIterator<Item = &'q Sql>,
        place: &ExprScope<'_, 'q>,
    ) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.expr(expr, place)).collect()
    }

    pub(crate) fn condition(&mut self, expr: &'q Sql, place: &ExprScope<'_, 'q>) -> Result<Expr> {
        self.boolean(expr, place.clause, place)
    }

    pub(crate) fn boolean(&mut self, expr: &'q Sql, construct: &str, place: &ExprScope<'_, 'q>) -> Result<Expr> {
        let value = self.expr(expr, place)?;
        Ok(to_boolean(self.context, construct, value)?.expr)
    }

    /// The fields of `(a, b)` or `ROW(a, b)`. `None` for any other expression.
    pub(crate) fn row_fields(&mut self, expr: &'q Sql, place: &ExprScope<'_, 'q>) -> Result<Option<Vec<Typed>>> {
        let Some(items) = row_items(expr) else { return Ok(None) };
        let mut fields = Vec::new();
        for item in items {
            match item {
                RowItem::Value(value) => fields.push(self.expr(value, place)?),
                RowItem::Columns(table) => {
                    fields.extend(nested::fields(self.whole_row(place.columns, &name_parts(table)?)?))
                }
            }
        }
        Ok(Some(fields))
    }

    fn dispatch(&mut self, expr: &'q Sql, place: &ExprScope<'_, 'q>) -> Result<Typed> {
        let context = self.context;
        super::call::refuse_ascii_case(expr)?;
        if let Some(fields) = self.row_fields(expr, place)? {
            return functions::call(context, "row", fields);
        }
        match expr {
            Sql::Identifier(ident) => self.identifier(ident, place),
            Sql::CompoundIdentifier(idents) => self.column(place, &idents.iter().map(name_of).collect::<Vec<_>>()),
            Sql::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain, place),
            Sql::Nested(inner) => self.expr(inner, place),
            Sql::Value(value) => self.literal(&value.value),
            Sql::Interval(interval) => self.interval(interval),
            Sql::TypedString(typed) => self.cast_to(self.literal(&typed.value.value)?, &typed.data_type, false),
            Sql::Cast {
                kind: ast::CastKind::Cast | ast::CastKind::DoubleColon,
                expr,
                data_type,
                array,
                format: None,
            } => self.expr(expr, place).and_then(|value| self.cast_to(value, data_type, *array)),
            Sql::QualifiedWildcard(table, _) => self.whole_row(place.columns, &name_parts(table)?),
            Sql::Collate { expr, collation } => match name_parts(collation)?.last().map(String::as_str) {
                Some("default" | "C" | "POSIX" | "ucs_basic") => self.expr(expr, place),
                _ => Err(unsupported(format!("the collation {collation}"))
                    .with_hint("Text always compares by code point, as under \"C\".")),
            },
            Sql::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref(), place)
            }
            Sql::Function(function) => self.function(function, place),
            Sql::Subquery(query) => self.scalar_subquery(query, place.columns),
            Sql::Array(array) => nested::array(context, self.exprs(&array.elem, place)?),
            Sql::Dictionary(fields) => {
                let values = self.exprs(fields.iter().map(|field| field.value.as_ref()), place)?;
                nested::record(fields.iter().map(|field| name_of(&field.key)).zip(values).collect())
            }
            Sql::Map(map) => {
                let keys = self.exprs(map.entries.iter().map(|entry| entry.key.as_ref()), place)?;
                let values = self.exprs(map.entries.iter().map(|entry| entry.value.as_ref()), place)?;
                nested::map(nested::array(context, keys)?, nested::array(context, values)?)
            }
            other => match super::call::special_form(other) {
                Some((name, arguments)) => self.special_call(other, name, arguments, place),
                None => self.operator(other, place),
            },
        }
    }

    fn cast_to(&self, value: Typed, written: &ast::DataType, is_array: bool) -> Result<Typed> {
        if let Some(qualifier) = types::interval_qualifier(written).filter(|_| !is_array) {
            return functions::intervals::qualified(self.context, value, qualifier);
        }
        let (plain, digits) = if is_array { (written.clone(), None) } else { without_precision(written) };
        let ty = types::from_ast(&plain)?;
        let value = cast_as_written(self.context, value, &if is_array { SqlType::array_of(ty) } else { ty })?;
        Ok(digits.into_iter().fold(value, |value, digits| functions::rounded_time(value, digits.min(6) as u8)))
    }

    fn identifier(&mut self, ident: &ast::Ident, place: &ExprScope) -> Result<Typed> {
        let name = name_of(ident);
        match name.as_str() {
            _ if ident.quote_style.is_some() => self.column(place, &[name]),
            "current_role" | "current_schema" | "current_catalog" | "current_user" | "session_user" | "user" => {
                functions::call(self.context, &name, Vec::new())
            }
            word if words::is_reserved(word) => fail!(SYNTAX_ERROR, "syntax error at or near \"{}\"", ident.value),
            _ => self.column(place, &[name]),
        }
    }

    fn access(&mut self, root: &'q Sql, mut steps: &'q [AccessExpr], place: &ExprScope<'_, 'q>) -> Result<Typed> {
        let mut value = match root {
            Sql::Identifier(first) => {
                let mut parts = vec![name_of(first)];
                while let [AccessExpr::Dot(Sql::Identifier(part)), rest @ ..] = steps {
                    parts.push(name_of(part));
                    steps = rest;
                }
                self.column(place, &parts)?
            }
            other => self.expr(other, place)?,
        };
        let mut is_sub_array = false;
        for step in steps {
            is_sub_array = value.ty.dimensions() > 1 && matches!(step, AccessExpr::Subscript(Subscript::Index { .. }));
            value = match step {
                AccessExpr::Dot(Sql::Identifier(field)) => nested::field(value, &name_of(field))?,
                AccessExpr::Subscript(Subscript::Index { index }) => {
                    nested::subscript(self.context, value, self.expr(index, place)?)?
                }
                AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride: None })
                    if steps.len() == 1 =>
                {
                    let [first, last] = [lower_bound, upper_bound]
                        .map(|bound| bound.as_ref().map(|bound| self.expr(bound, place)).transpose());
                    let refusal =
                        SqlState::TYPE_MISMATCH.error(format!("cannot take such a slice of type {}", value.ty.name()));
                    functions::arrays::slice(self.context, value, first?, last?)?.ok_or(refusal)?
                }
                other => return Err(unsupported(format!("the selector {other}"))),
            };
        }
        if is_sub_array {
            // PostgreSQL gives NULL, which nobody means.
            return Err(unsupported("fewer subscripts than an array has dimensions")
                .with_hint("array_element(a, i) gives an inner array."));
        }
        Ok(value)
    }

    fn case(
        &mut self,
        operand: Option<&'q Sql>,
        branches: &'q [ast::CaseWhen],
        otherwise: Option<&'q Sql>,
        place: &ExprScope<'_, 'q>,
    ) -> Result<Typed> {
        let context = self.context;
        let operand = operand.map(|operand| settle(context, self.expr(operand, place)?)).transpose()?;
        let written = branches.iter().map(|branch| &branch.condition);
        let (chosen, conditions) = match operand {
            Some(operand) => matching_branch(context, operand, self.exprs(written, place)?)?,
            None => (None, written.map(|own| self.boolean(own, "CASE/WHEN", place)).collect::<Result<_>>()?),
        };
        // The ELSE has the first say in the type.
        let place = &ExprScope { allows_sets: false, ..*place };
        let (mut results, ty) = unify(
            context,
            "CASE",
            self.exprs(otherwise.into_iter().chain(branches.iter().map(|branch| &branch.result)), place)?,
        )?;
        results.rotate_left(otherwise.iter().len());
        let mut results = results.into_iter().map(|result| Box::new(result.expr));
        let branches = conditions.into_iter().map(Box::new).zip(results.by_ref()).collect();
        Ok(Typed::new(Expr::Case(Case::new(chosen.map(Box::new), branches, results.next())), ty))
    }
}
