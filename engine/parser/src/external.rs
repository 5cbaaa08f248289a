//! The grammar of `CREATE EXTERNAL TABLE`.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use tarn_common::Result;
use tarn_common::error::unsupported;
use tarn_storage::ExternalFormat;

use super::WrittenName;
use super::statement::{refuse_clause, written_name};
use super::tokens::Words;

#[derive(Debug)]
pub struct CreateExternal {
    pub name: WrittenName,
    pub if_not_exists: bool,
    pub format: ExternalFormat,
    pub location: String,
}

pub(crate) fn parse(parser: &mut Parser) -> Result<CreateExternal> {
    let refuse_others = |parser: &mut Parser| {
        refuse_clause(parser, "CREATE EXTERNAL TABLE", &["partitioned", "with", "options", "tblproperties", "as"])
    };
    let if_not_exists = parser.eat("if not exists");
    let name = written_name(parser)?;
    if parser.peek_token_ref().token == Token::LParen {
        return Err(unsupported("CREATE EXTERNAL TABLE with columns").with_hint("They are read from the table."));
    }
    refuse_others(parser)?;
    parser.expect("stored as")?;
    let word = parser.name()?.to_lowercase();
    let Some(format) = ExternalFormat::ALL.into_iter().find(|format| format.word() == word) else {
        let known = ExternalFormat::ALL.map(ExternalFormat::word).join(", ");
        return Err(unsupported(format!("STORED AS {word}")).with_hint(format!("The formats are {known}.")));
    };
    refuse_others(parser)?;
    parser.expect("location")?;
    let location = match parser.peek_token_ref().token {
        Token::SingleQuotedString(_) => parser.option_value()?,
        _ => return parser.mistake("a path in single quotes"),
    };
    refuse_others(parser)?;
    Ok(CreateExternal { name, if_not_exists, format, location })
}
