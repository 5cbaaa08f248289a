//! The grammar of `CREATE`, `ALTER` and `DROP SUBSCRIPTION`.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use tarn_common::access::Address;
use tarn_common::error::unsupported;
use tarn_common::{Result, SqlState};

use super::statement::at_end;
use super::tokens::Words;

#[derive(Debug)]
pub struct Subscription {
    pub name: String,
    pub action: SubscriptionAction,
}

#[derive(Debug)]
pub enum SubscriptionAction {
    Create {
        address: Address,
        publications: Vec<String>,
        schema: Option<String>,
        is_enabled: bool,
    },
    Enable(bool),
    Connection(Address),
    /// Copies the published tables again.
    Refresh,
    /// `SET (slot_name = NONE)`
    ForgetSlot,
    Drop {
        if_exists: bool,
    },
}

impl Subscription {
    pub fn tag(&self) -> &'static str {
        match self.action {
            SubscriptionAction::Create { .. } => "CREATE SUBSCRIPTION",
            SubscriptionAction::Drop { .. } => "DROP SUBSCRIPTION",
            _ => "ALTER SUBSCRIPTION",
        }
    }
}

fn address(parser: &mut Parser) -> Result<Address> {
    match parser.next_token().token {
        Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => Address::of_conninfo(&text),
        Token::DollarQuotedString(text) => Address::of_conninfo(&text.value),
        _ => parser.mistake("a connection string"),
    }
}

fn options(parser: &mut Parser) -> Result<Vec<(String, String)>> {
    parser.list(|parser| {
        let name = parser.option_value()?;
        Ok((name, if parser.consume_token(&Token::Eq) { parser.option_value()? } else { "true".into() }))
    })
}

fn create(parser: &mut Parser) -> Result<SubscriptionAction> {
    let address = parser.expect("connection").and_then(|()| address(parser))?;
    let publications = parser.expect("publication").and_then(|()| parser.separated(Words::name))?;
    let (mut schema, mut is_enabled) = (None, true);
    for (name, value) in if parser.eat("with") { options(parser)? } else { Vec::new() } {
        match (name.as_str(), tarn_types::input::boolean(&value)) {
            ("schema", _) => schema = Some(value),
            ("enabled", Some(flag)) => is_enabled = flag,
            ("copy_data" | "create_slot" | "connect", Some(true)) => {}
            _ => {
                return Err(unsupported(format!("the option {name} = {value} of a subscription"))
                    .with_hint("It takes schema and enabled."));
            }
        }
    }
    Ok(SubscriptionAction::Create { address, publications, schema, is_enabled })
}

fn alter(parser: &mut Parser) -> Result<SubscriptionAction> {
    let forgets_slot = |options: Vec<(String, String)>| options == [("slot_name".into(), "none".into())];
    Ok(match () {
        () if parser.eat("enable") => SubscriptionAction::Enable(true),
        () if parser.eat("disable") => SubscriptionAction::Enable(false),
        () if parser.eat("connection") => SubscriptionAction::Connection(address(parser)?),
        () if parser.eat("refresh publication") => SubscriptionAction::Refresh,
        () if parser.eat("set") && options(parser).is_ok_and(forgets_slot) => SubscriptionAction::ForgetSlot,
        () => {
            return Err(unsupported("this kind of ALTER SUBSCRIPTION")
                .with_hint("It takes ENABLE, DISABLE, CONNECTION, REFRESH PUBLICATION and SET (slot_name = NONE)."));
        }
    })
}

/// After `verb` and `SUBSCRIPTION`.
pub(crate) fn parse(parser: &mut Parser, verb: &str) -> Result<super::Ast> {
    let mut parse = || {
        let if_exists = verb == "DROP" && parser.eat("if exists");
        let name = parser.name()?;
        let action = match verb {
            "CREATE" => create(parser)?,
            "ALTER" => alter(parser)?,
            _ => SubscriptionAction::Drop { if_exists },
        };
        if at_end(parser) { Ok(Subscription { name, action }) } else { parser.mistake("the end of the statement") }
    };
    match parse() {
        // What is at fault is not quoted, because it may be the password.
        Err(error) if error.state == SqlState::SYNTAX_ERROR => Err(SqlState::SYNTAX_ERROR
            .error(format!("syntax error in {verb} SUBSCRIPTION"))
            .with_hint("Write CREATE SUBSCRIPTION name CONNECTION '...' PUBLICATION name [WITH (schema = 'name')].")),
        parsed => Ok(super::Ast::Subscription(Box::new(parsed?))),
    }
}
