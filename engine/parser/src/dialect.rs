//! PostgreSQL's dialect, with struct and map literals and some precedences corrected.

use std::any::TypeId;

use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};
use sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::forms;
use super::tokens::{Words, word};

#[derive(Debug)]
pub(crate) struct Tarn;

const POSTGRES: PostgreSqlDialect = PostgreSqlDialect {};

macro_rules! enable {
    ($($feature:ident)*) => {
        $(fn $feature(&self) -> bool {
            true
        })*
    };
}

fn either_way(between: Expr) -> Expr {
    let Expr::Between { expr, negated, low, high } = between.clone() else { return between };
    let op = if negated { BinaryOperator::And } else { BinaryOperator::Or };
    let swapped = Expr::Between { expr, negated, low: high, high: low };
    Expr::Nested(Box::new(Expr::BinaryOp { left: Box::new(between), op, right: Box::new(swapped) }))
}

fn follows_parenthesis(parser: &Parser) -> bool {
    let mut earlier = (0..parser.index()).rev().map(|at| &parser.token_at(at).token);
    earlier.find(|token| !matches!(token, Token::Whitespace(_))) == Some(&Token::LParen)
}

/// `VALUES`, or a query that starts with one in parentheses as `(SELECT 1) UNION (SELECT 2)` does, where an expression
/// could.
fn parenthesized_query(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    if parser.peek_keyword(Keyword::VALUES) && parser.peek_nth_token_ref(1).token == Token::LParen {
        return follows_parenthesis(parser).then(|| parser.parse_query().map(Expr::Subquery));
    }
    let opened = (0..).take_while(|ahead| parser.peek_nth_token_ref(*ahead).token == Token::LParen).count();
    if opened == 0 || !super::statement::starts_query(parser, opened) {
        return None;
    }
    let mut depth = 0;
    let mut tokens =
        (parser.index()..).map(|at| &parser.token_at(at).token).filter(|token| !matches!(token, Token::Whitespace(_)));
    tokens.find(|token| {
        depth += i32::from(**token == Token::LParen) - i32::from(**token == Token::RParen);
        depth == 0 || **token == Token::EOF
    });
    let goes_on = word(tokens.next()?)
        .is_some_and(|word| ["union", "intersect", "except", "order", "limit"].contains(&word.as_str()));
    let query =
        (goes_on && follows_parenthesis(parser)).then(|| parser.maybe_parse(|parser| parser.parse_query()).ok())??;
    query.map(Expr::Subquery).map(Ok)
}

impl Dialect for Tarn {
    fn dialect(&self) -> TypeId {
        POSTGRES.dialect()
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        POSTGRES.is_delimited_identifier_start(c)
    }

    fn is_identifier_start(&self, c: char) -> bool {
        POSTGRES.is_identifier_start(c)
    }

    fn is_identifier_part(&self, c: char) -> bool {
        POSTGRES.is_identifier_part(c)
    }

    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        POSTGRES.is_reserved_for_identifier(keyword)
    }

    /// In `SELECT 1 ON CONFLICT ...`, `ON` is no alias.
    fn is_column_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        *keyword != Keyword::ON && POSTGRES.is_column_alias(keyword, parser)
    }

    fn supports_window_function_null_treatment_arg(&self) -> bool {
        true
    }

    fn is_custom_operator_part(&self, c: char) -> bool {
        POSTGRES.is_custom_operator_part(c)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match parser.peek_word().as_str() {
            "isnull" => Some(Ok(self.prec_value(Precedence::Is))),
            // In `substring`, it starts the next argument.
            "similar" if word(&parser.peek_nth_token_ref(1).token).is_none_or(|next| next != "to") => Some(Ok(0)),
            _ => POSTGRES.get_next_precedence(parser),
        }
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        POSTGRES.prec_value(precedence)
    }

    /// A sign binds tighter than `^`, and `~`, `@` and `|/` looser than `+`.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        // Any error will do: the caller reports why the parse was stopped.
        if tarn_common::memory::check_stopped().is_err() {
            return Some(Err(ParserError::RecursionLimitExceeded));
        }
        if let Some(query) = parenthesized_query(parser) {
            return Some(query);
        }
        if let Some(form) = forms::prefix(parser) {
            return Some(form);
        }
        let prefixes = [
            (Token::Minus, UnaryOperator::Minus, Precedence::AtTz),
            (Token::Tilde, UnaryOperator::BitwiseNot, Precedence::PgOther),
            (Token::AtSign, UnaryOperator::PGAbs, Precedence::PgOther),
            (Token::PGSquareRoot, UnaryOperator::PGSquareRoot, Precedence::PgOther),
        ];
        let (_, op, precedence) = prefixes.into_iter().find(|(token, ..)| parser.consume_token(token))?;
        Some(
            parser
                .parse_subexpr(self.prec_value(precedence))
                .map(|operand| Expr::UnaryOp { op, expr: Box::new(operand) }),
        )
    }

    /// sqlparser lets the right side of `IS DISTINCT FROM` swallow a following `AND` or `OR`, and
    /// knows `COLLATE` only straight after a simple operand.
    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        use Keyword::{DISTINCT, FROM, IS, NOT};
        if parser.parse_keyword(Keyword::COLLATE) {
            return Some(
                parser
                    .parse_object_name(false)
                    .map(|collation| Expr::Collate { expr: Box::new(left.clone()), collation }),
            );
        }
        if let Some(test) = forms::is_json(parser, left) {
            return Some(Ok(test));
        }
        if parser.eat("isnull") {
            return Some(Ok(Expr::IsNull(Box::new(left.clone()))));
        }
        if let Some(negated) = [false, true]
            .into_iter()
            .find(|negated| parser.eat(if *negated { "not between symmetric" } else { "between symmetric" }))
        {
            return Some(parser.parse_between(left.clone(), negated).map(either_way));
        }
        let build = match parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            true => Expr::IsDistinctFrom,
            false => parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]).then_some(Expr::IsNotDistinctFrom)?,
        };
        Some(parser.parse_subexpr(precedence).map(|right| build(Box::new(left.clone()), Box::new(right))))
    }

    enable! {
        allow_extract_custom allow_extract_single_quotes support_map_literal_syntax
        supports_array_typedef_with_brackets supports_bitwise_shift_operators supports_comma_separated_trim
        supports_dictionary_syntax supports_empty_projections supports_filter_during_aggregation
        supports_geometric_types supports_group_by_expr supports_insert_table_alias supports_interval_options
        supports_named_fn_args_with_assignment_operator supports_nested_comments supports_notnull_operator
        supports_numeric_literal_underscores supports_select_wildcard_with_alias
        supports_string_escape_constant supports_unicode_string_literal
    }
}
