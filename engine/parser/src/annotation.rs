//! The grammar of `COMMENT ON` and of indexes.

use sqlparser::ast::{Expr, Value};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use tarn_common::Result;
use tarn_common::error::unsupported;

use super::statement::{at_end, cascades, refuse_clause, written_name};
use super::tokens::Words;
use super::{Ast, ObjectType, WrittenName};

#[derive(Debug)]
pub struct Comment {
    /// `None` for a column of any kind of relation.
    pub kind: Option<ObjectType>,
    pub name: WrittenName,
    pub column: Option<String>,
    pub text: Option<String>,
}

#[derive(Debug)]
pub struct CreateIndex {
    pub name: Option<String>,
    pub if_not_exists: bool,
    pub table: WrittenName,
    pub columns: Vec<String>,
    pub is_unique: bool,
}

pub(crate) fn comment(parser: &mut Parser) -> Result<Ast> {
    let kind = ObjectType::ALL.into_iter().find(|kind| parser.eat(kind.words()));
    let (name, column) = match kind {
        Some(ObjectType::Schema) => (WrittenName { schema: None, name: parser.name()? }, None),
        Some(_) => (written_name(parser)?, None),
        None if parser.eat("column") => {
            let mut path = parser.parse_object_name(false)?;
            let column = super::name_parts(&path)?.pop();
            path.0.pop();
            (if path.0.is_empty() { parser.mistake("a table and a column") } else { WrittenName::new(&path) }?, column)
        }
        None => return Err(unsupported(format!("COMMENT ON {}", parser.peek_word().to_uppercase()))),
    };
    parser.expect("is")?;
    let text = match parser.parse_expr()? {
        Expr::Value(value) if value.value == Value::Null => None,
        Expr::Value(value) if value.value.clone().into_string().is_some() => value.value.into_string(),
        _ => return parser.mistake("a string or NULL"),
    };
    Ok(Ast::Comment(Comment { kind, name, column, text: text.filter(|text| !text.is_empty()) }))
}

/// No statement holds up another, so each is concurrent.
pub(crate) fn create_index(parser: &mut Parser, is_unique: bool) -> Result<Ast> {
    parser.eat("concurrently");
    let if_not_exists = parser.eat("if not exists");
    let name = (parser.peek_word() != "on").then(|| parser.name()).transpose()?;
    parser.expect("on")?;
    parser.eat("only");
    let table = written_name(parser)?;
    let _ = parser.eat("using btree") || parser.eat("using hash");
    refuse_clause(parser, "CREATE INDEX", &["using"])?;
    let columns = parser.list(|parser| {
        let column = parser.name().ok();
        // Keys and Bloom filters serve either direction.
        let _ = parser.eat("asc") || parser.eat("desc");
        let _ = parser.eat("nulls first") || parser.eat("nulls last");
        let is_plain = matches!(parser.peek_token_ref().token, Token::Comma | Token::RParen);
        column.filter(|_| is_plain).ok_or_else(|| unsupported("an index of more than plain columns"))
    })?;
    if !at_end(parser) {
        return Err(unsupported(format!("CREATE INDEX with {}", parser.peek_word().to_uppercase())));
    }
    Ok(Ast::CreateIndex(CreateIndex { name, if_not_exists, table, columns, is_unique }))
}

pub(crate) fn drop_index(parser: &mut Parser) -> Result<Ast> {
    parser.eat("concurrently");
    let if_exists = parser.eat("if exists");
    let names = parser.separated(written_name)?;
    // Nothing depends on an index.
    cascades(parser);
    Ok(Ast::DropIndex { names, if_exists })
}
