//! The grammar of `INSERT`, `UPDATE`, `DELETE` and `MERGE`.

use sqlparser::ast::{self, Expr, helpers::attached_token::AttachedToken};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use tarn_common::error::{fail, unsupported};
use tarn_common::{Result, words};

use super::WrittenName;
use super::long_insert::Piece;
use super::statement::{refuse_clause, starts_query, written_name};
use super::tokens::{Words, word};

#[derive(Debug)]
pub struct Change {
    pub with: Option<ast::With>,
    pub table: WrittenName,
    pub alias: Option<String>,
    pub kind: ChangeKind,
    pub returning: Vec<ast::SelectItem>,
}

#[derive(Debug)]
pub enum ChangeKind {
    Insert(Box<Insert>),
    Update { assignments: Vec<Assignment>, from: Vec<ast::TableWithJoins>, condition: Option<Expr> },
    Delete { using: Vec<ast::TableWithJoins>, condition: Option<Expr> },
    Merge(Box<Merge>),
}

#[derive(Debug)]
pub struct Insert {
    pub overwrites: bool,
    pub columns: Vec<String>,
    /// `BY NAME`: the source's names stand for the list of columns.
    pub is_by_name: bool,
    /// `None` for `DEFAULT VALUES`.
    pub source: Option<Box<ast::Query>>,
    /// Of a long `VALUES` list, those after the one in `source`.
    pub more_rows: Vec<Piece>,
    pub on_conflict: Option<OnConflict>,
}

#[derive(Debug)]
pub struct OnConflict {
    pub columns: Vec<String>,
    pub constraint: Option<String>,
    /// `None` for `DO NOTHING`.
    pub update: Option<(Vec<Assignment>, Option<Expr>)>,
}

#[derive(Debug)]
pub struct Assignment {
    /// A column, and any fields within it.
    pub path: Vec<String>,
    pub value: Expr,
}

#[derive(Debug)]
pub struct Merge {
    pub source: ast::TableWithJoins,
    pub on: Expr,
    pub clauses: Vec<MergeClause>,
}

#[derive(Debug)]
pub struct MergeClause {
    pub when: MergeMatchKind,
    pub condition: Option<Expr>,
    pub action: MergeAction,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MergeMatchKind {
    Both,
    SourceOnly,
    TargetOnly,
}

#[derive(Debug)]
pub enum MergeAction {
    Update(Vec<Assignment>),
    Insert {
        columns: Vec<String>,
        values: Vec<Expr>,
    },
    /// `UPDATE SET *` or `INSERT *`: every column from the source's of the same name.
    Copy,
    Delete,
    Nothing,
}

/// The `VALUES` that is the whole of `query`.
pub fn bare_values(query: &ast::Query) -> Option<&ast::Values> {
    let is_bare = query.with.is_none()
        && query.order_by.is_none()
        && query.limit_clause.is_none()
        && query.fetch.is_none()
        && query.locks.is_empty();
    if let ast::SetExpr::Values(values) = query.body.as_ref() { is_bare.then_some(values) } else { None }
}

const VERBS: [&str; 4] = ["insert", "update", "delete", "merge"];

/// Whether a change comes next, perhaps after `WITH` queries.
pub(crate) fn comes_next(parser: &Parser) -> bool {
    if parser.peek_word() != "with" {
        return VERBS.contains(&parser.peek_word().as_str());
    }
    let (mut depth, mut follows_parenthesis) = (0_usize, false);
    for token in (parser.index()..).map(|index| &parser.token_at(index).token) {
        match token {
            Token::Whitespace(_) => continue,
            Token::EOF | Token::SemiColon => break,
            Token::LParen => depth += 1,
            Token::RParen => depth = depth.saturating_sub(1),
            Token::Word(_) if depth == 0 && follows_parenthesis => match word(token) {
                Some(word) if word == "as" => {}
                word => return word.is_some_and(|word| VERBS.contains(&word.as_str())),
            },
            _ => {}
        }
        follows_parenthesis = *token == Token::RParen;
    }
    false
}

pub(crate) fn parse(parser: &mut Parser) -> Result<Change> {
    let with = parser.eat("with").then(|| {
        let recursive = parser.eat("recursive");
        let cte_tables = parser.separated(|parser| Ok(parser.parse_cte()?))?;
        Result::<_>::Ok(ast::With { with_token: AttachedToken::empty(), recursive, cte_tables })
    });
    let with = with.transpose()?;
    let verb = parser.peek_word();
    parser.advance_token();
    let overwrites = verb == "insert" && parser.eat("overwrite");
    match verb.as_str() {
        _ if overwrites => _ = parser.eat("into") || parser.eat("table"),
        "insert" | "merge" => parser.expect("into")?,
        "delete" => parser.expect("from")?,
        _ => {}
    }
    // No table has children, so ONLY changes nothing.
    parser.eat("only");
    let table = written_name(parser)?;
    let next = parser.peek_word();
    let is_bare_alias = verb != "insert"
        && matches!(parser.peek_token_ref().token, Token::Word(_))
        && next != "set"
        && !words::is_reserved(&next);
    let alias = (parser.eat("as") || is_bare_alias).then(|| parser.name()).transpose()?;
    let kind = match verb.as_str() {
        "insert" => ChangeKind::Insert(Box::new(insert(parser, overwrites)?)),
        "update" => ChangeKind::Update {
            assignments: assignments(parser)?,
            from: tables_after(parser, "from")?,
            condition: condition_after(parser, "where")?,
        },
        "delete" => {
            ChangeKind::Delete { using: tables_after(parser, "using")?, condition: condition_after(parser, "where")? }
        }
        _ => ChangeKind::Merge(Box::new(merge(parser)?)),
    };
    let returning = parser.eat("returning").then(|| parser.separated(|parser| Ok(parser.parse_select_item()?)));
    Ok(Change { with, table, alias, kind, returning: returning.transpose()?.unwrap_or_default() })
}

fn tables_after(parser: &mut Parser, keyword: &str) -> Result<Vec<ast::TableWithJoins>> {
    if parser.eat(keyword) { parser.separated(|parser| Ok(parser.parse_table_and_joins()?)) } else { Ok(Vec::new()) }
}

pub(crate) fn condition_after(parser: &mut Parser, keyword: &str) -> Result<Option<Expr>> {
    if parser.eat("where current of") {
        return Err(unsupported("WHERE CURRENT OF"));
    }
    Ok(parser.eat(keyword).then(|| parser.parse_expr()).transpose()?)
}

fn column_list(parser: &mut Parser) -> Result<Vec<String>> {
    let is_list = parser.peek_token_ref().token == Token::LParen && !starts_query(parser, 1);
    if is_list { parser.list(Words::name) } else { Ok(Vec::new()) }
}

fn insert(parser: &mut Parser, overwrites: bool) -> Result<Insert> {
    refuse_clause(parser, "INSERT", &["partition"])?;
    let is_by_name = parser.eat("by name");
    if !is_by_name {
        parser.eat("by position");
    }
    let columns = column_list(parser)?;
    refuse_clause(parser, "INSERT", &["overriding"])?;
    if is_by_name && !columns.is_empty() || parser.eat("by name") {
        fail!(SYNTAX_ERROR, "INSERT takes either a list of columns or BY NAME");
    }
    let source = (!columns.is_empty() || !parser.eat("default values")).then(|| parser.parse_query()).transpose()?;
    if !parser.eat("on conflict") {
        return Ok(Insert { overwrites, columns, is_by_name, source, more_rows: Vec::new(), on_conflict: None });
    }
    let constraint = parser.eat("on constraint").then(|| parser.name()).transpose()?;
    let key = if constraint.is_none() { column_list(parser)? } else { Vec::new() };
    refuse_clause(parser, "a conflict target", &["where"])?;
    let update = (!parser.eat("do nothing")).then(|| {
        parser.expect("do update")?;
        Result::<_>::Ok((assignments(parser)?, condition_after(parser, "where")?))
    });
    let on_conflict = OnConflict { columns: key, constraint, update: update.transpose()? };
    match &on_conflict {
        _ if overwrites => Err(unsupported("INSERT OVERWRITE with ON CONFLICT")),
        OnConflict { columns, constraint: None, update: Some(_) } if columns.is_empty() => {
            fail!(SYNTAX_ERROR, "ON CONFLICT DO UPDATE requires inference specification or constraint name")
        }
        _ => Ok(Insert {
            overwrites,
            columns,
            is_by_name,
            source,
            more_rows: Vec::new(),
            on_conflict: Some(on_conflict),
        }),
    }
}

fn assignments(parser: &mut Parser) -> Result<Vec<Assignment>> {
    parser.expect("set")?;
    let groups = parser.separated(|parser| {
        let is_row = parser.peek_token_ref().token == Token::LParen;
        let paths = if is_row { parser.list(Words::path)? } else { vec![parser.path()?] };
        if parser.peek_token_ref().token == Token::LBracket {
            return Err(unsupported("assigning to an element").with_hint("Assign the whole array or map."));
        }
        parser.expect_token(&Token::Eq)?;
        let values = match is_row {
            true if !parser.eat("row") && starts_query(parser, 1) => return columns_of_subquery(paths, parser),
            true => parser.list(|parser| Ok(parser.parse_expr()?))?,
            false => vec![parser.parse_expr()?],
        };
        if paths.len() != values.len() {
            fail!(SYNTAX_ERROR, "number of columns does not match number of values");
        }
        Ok(paths.into_iter().zip(values).map(|(path, value)| Assignment { path, value }).collect())
    })?;
    Ok(groups.into_iter().flatten().collect())
}

/// `(a, b) = (SELECT x, y ...)`, as a subquery for each column.
fn columns_of_subquery(paths: Vec<Vec<String>>, parser: &mut Parser) -> Result<Vec<Assignment>> {
    let refusal =
        || unsupported("this form of assigning several columns from a subquery").with_hint("Use UPDATE ... FROM.");
    let Expr::Subquery(query) = parser.parse_expr()? else { return Err(refusal()) };
    // Each copy must find the same row, which anything that picks among rows could upset.
    let is_plain = |select: &ast::Select| {
        select.distinct.is_none()
            && matches!(&select.group_by, ast::GroupByExpr::Expressions(keys, _) if keys.is_empty())
    };
    let picks = query.order_by.is_some() || query.limit_clause.is_some() || query.fetch.is_some();
    let select = query.body.as_select().filter(|select| is_plain(select) && !picks).ok_or_else(refusal)?;
    let is_expr = |item: &ast::SelectItem| {
        matches!(item, ast::SelectItem::UnnamedExpr(_) | ast::SelectItem::ExprWithAlias { .. })
    };
    if !select.projection.iter().all(is_expr) {
        return Err(refusal());
    }
    if select.projection.len() != paths.len() {
        fail!(SYNTAX_ERROR, "number of columns does not match number of values");
    }
    let each = paths.into_iter().enumerate().map(|(position, path)| {
        // Every item stays, because an aggregate in one decides how many rows all have.
        let names: Vec<_> = (0..select.projection.len()).map(|column| format!("c{column}")).collect();
        let mut outer =
            super::parse_query(&format!("SELECT c{position} FROM (SELECT 1) AS subquery ({})", names.join(", ")))?;
        if let ast::SetExpr::Select(select) = outer.body.as_mut()
            && let ast::TableFactor::Derived { subquery, .. } = &mut select.from[0].relation
        {
            subquery.clone_from(&query);
        }
        Ok(Assignment { path, value: Expr::Subquery(outer) })
    });
    each.collect()
}

fn merge(parser: &mut Parser) -> Result<Merge> {
    parser.expect("using")?;
    let source = parser.parse_table_and_joins()?;
    parser.expect("on")?;
    let on = parser.parse_expr()?;
    let mut clauses = Vec::<MergeClause>::new();
    while clauses.is_empty() || parser.peek_word() == "when" {
        parser.expect("when")?;
        let kinds = [
            ("matched", MergeMatchKind::Both),
            ("not matched by source", MergeMatchKind::TargetOnly),
            ("not matched by target", MergeMatchKind::SourceOnly),
            ("not matched", MergeMatchKind::SourceOnly),
        ];
        let Some((_, when)) = kinds.into_iter().find(|(phrase, _)| parser.eat(phrase)) else {
            return parser.mistake("MATCHED or NOT MATCHED");
        };
        if clauses.iter().any(|earlier| earlier.when == when && earlier.condition.is_none()) {
            fail!(SYNTAX_ERROR, "unreachable WHEN clause specified after unconditional WHEN clause");
        }
        let condition = condition_after(parser, "and")?;
        parser.expect("then")?;
        clauses.push(MergeClause { when, condition, action: merge_action(parser, when)? });
    }
    Ok(Merge { source, on, clauses })
}

fn merge_action(parser: &mut Parser, when: MergeMatchKind) -> Result<MergeAction> {
    Ok(match when {
        _ if parser.eat("do nothing") => MergeAction::Nothing,
        MergeMatchKind::SourceOnly => {
            parser.expect("insert")?;
            if parser.consume_token(&Token::Mul) {
                return Ok(MergeAction::Copy);
            }
            let columns = column_list(parser)?;
            refuse_clause(parser, "INSERT", &["overriding"])?;
            if columns.is_empty() && parser.eat("default values") {
                return Ok(MergeAction::Insert { columns, values: Vec::new() });
            }
            parser.expect("values")?;
            MergeAction::Insert { columns, values: parser.list(|parser| Ok(parser.parse_expr()?))? }
        }
        _ if parser.eat("delete") => MergeAction::Delete,
        MergeMatchKind::Both if parser.peek_nth_token_ref(2).token == Token::Mul && parser.eat("update set") => {
            parser.advance_token();
            MergeAction::Copy
        }
        _ => {
            parser.expect("update")?;
            MergeAction::Update(assignments(parser)?)
        }
    })
}
