//! The grammar of roles, grants, policies, masks, tags and statuses.

use std::fmt;

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use tarn_common::Result;
use tarn_common::access::{Privilege, Status, StatusKind};
use tarn_common::error::{fail, unsupported};
use tarn_storage::Name;
use tarn_types::catalog::DATABASE;

use super::statement::{at_end, cascades, refuse_clause, setting_name, written_name};
use super::tokens::{Words, text_since, word};
use super::{ObjectType, WrittenName, remote_name};

#[derive(Debug)]
pub enum Govern {
    CreateRole { name: String, options: Vec<RoleOption> },
    AlterRole { name: RoleName, options: Vec<RoleOption> },
    DropRoles { names: Vec<String>, if_exists: bool },
    CreateToken { name: String, role: RoleName, valid_until: Option<String> },
    DropToken { name: String, role: RoleName, if_exists: bool },
    Membership { groups: Vec<String>, members: Vec<RoleName>, grants: bool },
    Privileges(Privileges),
    CreatePolicy(CreatePolicy),
    CreateMask { name: String, on: PolicyTarget, column: String, value: String, roles: Vec<RoleName> },
    DropPolicy { name: String, on: PolicyTarget, is_mask: bool, if_exists: bool },
    Control { kind: ObjectType, name: WrittenName, if_exists: bool, change: ControlChange },
}

#[derive(Clone, Debug)]
pub enum RoleName {
    Named(String),
    Public,
    Current,
    Login,
}

/// Never printed.
pub struct Password(pub String);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

#[derive(Debug)]
pub enum RoleOption {
    Login(bool),
    Superuser(bool),
    BypassesPolicies(bool),
    Password(Option<Password>),
    ValidUntil(String),
    InRoles(Vec<String>),
    Rename(String),
    /// With no values it is reset, and with no name all are.
    Setting(Option<String>, Option<Vec<String>>),
}

#[derive(Debug)]
pub struct Privileges {
    /// Each with its columns, if it has any. `None` is `ALL`.
    pub privileges: Vec<(Option<Privilege>, Vec<String>)>,
    pub on: GrantTarget,
    pub roles: Vec<RoleName>,
    pub grants: bool,
}

#[derive(Debug)]
pub enum GrantTarget {
    Tables(Vec<WrittenName>),
    TablesIn(Vec<String>),
    Schemas(Vec<String>),
    /// Each an attached database, with one of its tables or none for all.
    Attached(Vec<(String, Option<Name>)>),
}

#[derive(Debug)]
pub struct CreatePolicy {
    pub name: String,
    pub table: WrittenName,
    pub is_restrictive: bool,
    pub command: Option<Privilege>,
    pub roles: Vec<RoleName>,
    pub using: Option<String>,
    pub check: Option<String>,
}

#[derive(Debug)]
pub enum PolicyTarget {
    Table(WrittenName),
    Tag(String),
}

#[derive(Debug)]
pub enum ControlChange {
    Owner(RoleName),
    RowSecurity(bool),
    Status(Option<Status>),
    Tags { column: Option<String>, tags: Vec<String>, sets: bool },
}

impl Govern {
    pub fn tag(&self) -> &'static str {
        match self {
            Self::CreateRole { .. } => "CREATE ROLE",
            Self::AlterRole { .. } => "ALTER ROLE",
            Self::DropRoles { .. } => "DROP ROLE",
            Self::CreateToken { .. } => "CREATE TOKEN",
            Self::DropToken { .. } => "DROP TOKEN",
            Self::Membership { grants: true, .. } => "GRANT ROLE",
            Self::Membership { .. } => "REVOKE ROLE",
            Self::Privileges(Privileges { grants: true, .. }) => "GRANT",
            Self::Privileges(_) => "REVOKE",
            Self::CreatePolicy(_) => "CREATE POLICY",
            Self::CreateMask { .. } => "CREATE MASKING POLICY",
            Self::DropPolicy { is_mask: true, .. } => "DROP MASKING POLICY",
            Self::DropPolicy { .. } => "DROP POLICY",
            Self::Control { kind, .. } => {
                ["ALTER SCHEMA", "ALTER TABLE", "ALTER VIEW", "ALTER MATERIALIZED VIEW"][*kind as usize]
            }
        }
    }
}

/// `None` if the statement that comes next is of another kind.
pub(crate) fn parse(parser: &mut Parser, sql: &str) -> Result<Option<Govern>> {
    if !["create", "alter", "drop", "grant", "revoke"].contains(&parser.peek_word().as_str()) {
        return Ok(None);
    }
    let mut eats =
        |verb: &str, nouns: &[&'static str]| nouns.iter().copied().find(|noun| parser.eat(&format!("{verb} {noun}")));
    let roles = ["role", "user", "group"];
    let policies = ["policy", "masking policy"];
    Ok(Some(if let Some(noun) = eats("create", &roles) {
        let name = parser.name()?;
        let login = (noun == "user").then_some(RoleOption::Login(true));
        Govern::CreateRole { name, options: login.into_iter().chain(role_options(parser, true)?).collect() }
    } else if eats("alter", &roles).is_some() {
        alter_role(parser)?
    } else if eats("drop", &roles).is_some() {
        Govern::DropRoles { if_exists: parser.eat("if exists"), names: parser.separated(Words::name)? }
    } else if let Some(noun) = eats("drop", &policies) {
        let if_exists = parser.eat("if exists");
        let name = parser.name()?;
        let is_mask = noun != "policy";
        let on = covered(parser, is_mask)?;
        cascades(parser);
        Govern::DropPolicy { name, on, is_mask, if_exists }
    } else if parser.eat("create policy") {
        Govern::CreatePolicy(create_policy(parser, sql)?)
    } else if parser.eat("create masking policy") {
        let name = parser.name()?;
        let on = covered(parser, true)?;
        let column = parser.expect("update").and_then(|()| parser.name())?;
        parser.expect_token(&Token::Eq)?;
        Govern::CreateMask { name, on, column, value: expression(parser, sql)?, roles: roles_after_to(parser)? }
    } else if parser.eat("create token") {
        let name = parser.name()?;
        let role = parser.expect("for").and_then(|()| role_name(parser))?;
        Govern::CreateToken { name, role, valid_until: parser.eat("valid until").then(|| text(parser)).transpose()? }
    } else if parser.eat("drop token") {
        let if_exists = parser.eat("if exists");
        let name = parser.name()?;
        Govern::DropToken { name, if_exists, role: parser.expect("for").and_then(|()| role_name(parser))? }
    } else if parser.eat("alter schema") {
        let name = WrittenName { schema: None, name: parser.name()? };
        let Some(change @ ControlChange::Owner(_)) = control(parser)? else {
            return Err(unsupported("ALTER SCHEMA, other than OWNER TO,"));
        };
        Govern::Control { kind: ObjectType::Schema, name, if_exists: false, change }
    } else if let Some(verb) = ["grant", "revoke"].into_iter().find(|verb| parser.eat(verb)) {
        grant(parser, verb == "grant")?
    } else {
        return Ok(None);
    }))
}

/// The mistake is not quoted, because it may be a password.
fn text(parser: &mut Parser) -> Result<String> {
    match parser.next_token().token {
        Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => Ok(text),
        Token::DollarQuotedString(text) => Ok(text.value),
        _ => fail!(SYNTAX_ERROR, "syntax error: expected a string in single quotes"),
    }
}

fn role_name(parser: &mut Parser) -> Result<RoleName> {
    parser.eat("group");
    Ok(match () {
        () if parser.eat("public") => RoleName::Public,
        () if parser.eat("current_user") || parser.eat("current_role") => RoleName::Current,
        () if parser.eat("session_user") => RoleName::Login,
        () => RoleName::Named(parser.name()?),
    })
}

fn roles_after_to(parser: &mut Parser) -> Result<Vec<RoleName>> {
    if parser.eat("to") { parser.separated(role_name) } else { Ok(vec![RoleName::Public]) }
}

fn role_options(parser: &mut Parser, is_new: bool) -> Result<Vec<RoleOption>> {
    let mut options = Vec::new();
    parser.eat("with");
    while !at_end(parser) {
        let next = parser.peek_word();
        let switch = match next.strip_prefix("no").unwrap_or(&next) {
            "login" => Some(RoleOption::Login as fn(bool) -> _),
            "superuser" => Some(RoleOption::Superuser as _),
            "bypassrls" => Some(RoleOption::BypassesPolicies as _),
            _ => None,
        };
        options.push(match switch {
            Some(switch) if parser.eat(&next) => switch(!next.starts_with("no")),
            _ if parser.eat("encrypted password") || parser.eat("password") => {
                RoleOption::Password((!parser.eat("null")).then(|| text(parser).map(Password)).transpose()?)
            }
            _ if parser.eat("valid until") => RoleOption::ValidUntil(text(parser)?),
            _ if is_new && (parser.eat("in role") || parser.eat("in group")) => {
                RoleOption::InRoles(parser.separated(Words::name)?)
            }
            // Every role is so.
            _ if ["inherit", "nocreatedb", "nocreaterole", "noreplication"].iter().any(|own| parser.eat(own)) => {
                continue;
            }
            _ => {
                let others =
                    ["noinherit", "createdb", "createrole", "replication", "connection", "role", "admin", "in"];
                refuse_clause(parser, "a role", &others)?;
                fail!(SYNTAX_ERROR, "syntax error: expected an option of a role, such as LOGIN or PASSWORD '...'")
            }
        });
    }
    Ok(options)
}

fn alter_role(parser: &mut Parser) -> Result<Govern> {
    refuse_clause(parser, "ALTER ROLE", &["all"])?;
    let name = role_name(parser)?;
    let option = if parser.eat("rename to") {
        RoleOption::Rename(parser.name()?)
    } else if parser.eat("reset") {
        RoleOption::Setting((!parser.eat("all")).then(|| setting_name(parser)).transpose()?, None)
    } else if parser.eat("set") {
        let setting = setting_name(parser)?;
        let _ = parser.consume_token(&Token::Eq) || parser.eat("to");
        let values = (!parser.eat("default")).then(|| parser.separated(Words::option_value)).transpose()?;
        RoleOption::Setting(Some(setting), values)
    } else {
        return Ok(Govern::AlterRole { name, options: role_options(parser, false)? });
    };
    Ok(Govern::AlterRole { name, options: vec![option] })
}

fn privilege(parser: &mut Parser) -> Result<(Option<Privilege>, Vec<String>)> {
    let next = parser.peek_word();
    let privilege = match Privilege::named(&next) {
        _ if parser.eat("all privileges") || parser.eat("all") => None,
        Some(privilege) if parser.eat(&next) => Some(privilege),
        _ => {
            let hint =
                "Tables have SELECT, INSERT, UPDATE, DELETE, TRUNCATE and HISTORY, and schemas USAGE and CREATE.";
            return Err(unsupported(format!("the privilege {}", next.to_uppercase())).with_hint(hint));
        }
    };
    Ok((privilege, if parser.peek_token_ref().token == Token::LParen { parser.list(Words::name)? } else { Vec::new() }))
}

fn names_other_database(token: &Token) -> bool {
    matches!(token, Token::Word(own) if word(token).as_ref().unwrap_or(&own.value) != DATABASE)
}

fn names_attached_database(parser: &Parser, preposition: &str) -> bool {
    let name = &parser.peek_nth_token_ref(1).token;
    names_other_database(name) && word(name).is_none_or(|name| name != preposition)
}

fn granted_tables(parser: &mut Parser) -> Result<GrantTarget> {
    let has_three_parts = [1, 3].into_iter().all(|ahead| parser.peek_nth_token_ref(ahead).token == Token::Period);
    if !has_three_parts || !names_other_database(&parser.peek_token_ref().token) {
        return parser.separated(written_name).map(GrantTarget::Tables);
    }
    let remote_table = |parser: &mut Parser| match remote_name(&parser.path()?) {
        Some((database, table)) => Ok((database.clone(), Some(table))),
        None => Err(unsupported("one GRANT on tables of both this database and another")),
    };
    parser.separated(remote_table).map(GrantTarget::Attached)
}

fn grant(parser: &mut Parser, grants: bool) -> Result<Govern> {
    let preposition = if grants { "to" } else { "from" };
    if parser.eat("grant option for") || parser.eat("admin option for") {
        return Err(unsupported("passing on the right to grant"));
    }
    let ahead = (0..).map(|ahead| &parser.peek_nth_token_ref(ahead).token);
    let mut words = ahead.take_while(|token| !matches!(token, Token::SemiColon | Token::EOF)).filter_map(word);
    let statement = if words.any(|word| word == "on") {
        let privileges = parser.separated(privilege)?;
        parser.expect("on")?;
        let on = if parser.eat("all tables in schema") {
            GrantTarget::TablesIn(parser.separated(Words::name)?)
        } else if parser.eat("schema") {
            GrantTarget::Schemas(parser.separated(Words::name)?)
        } else if names_attached_database(parser, preposition) && parser.eat("database") {
            GrantTarget::Attached(parser.separated(|parser| Ok((parser.name()?, None)))?)
        } else {
            if word(&parser.peek_nth_token_ref(1).token).is_some_and(|next| next != preposition) {
                refuse_clause(parser, "GRANT ON", &["all", "database", "sequence", "function", "type", "parameter"])?;
            }
            parser.eat("table");
            granted_tables(parser)?
        };
        let roles = parser.expect(preposition).and_then(|()| parser.separated(role_name))?;
        Govern::Privileges(Privileges { privileges, on, roles, grants })
    } else {
        let groups = parser.separated(Words::name)?;
        Govern::Membership {
            groups,
            members: parser.expect(preposition).and_then(|()| parser.separated(role_name))?,
            grants,
        }
    };
    if parser.eat("with") {
        return Err(unsupported("passing on the right to grant"));
    }
    refuse_clause(parser, "GRANT", &["granted"])?;
    // Nothing can have been granted onwards.
    let _ = !grants && cascades(parser);
    Ok(statement)
}

fn expression(parser: &mut Parser, sql: &str) -> Result<String> {
    let start = parser.peek_token_ref().span.start;
    parser.parse_expr()?;
    Ok(text_since(parser, sql, start))
}

fn covered(parser: &mut Parser, is_mask: bool) -> Result<PolicyTarget> {
    parser.expect("on")?;
    let has_name = match &parser.peek_nth_token_ref(1).token {
        token @ Token::Word(_) => word(token).is_none_or(|word| word != "update"),
        other => matches!(other, Token::SingleQuotedString(_)),
    };
    if is_mask && has_name && parser.eat("tag") {
        return parser.option_value().map(PolicyTarget::Tag);
    }
    written_name(parser).map(PolicyTarget::Table)
}

fn create_policy(parser: &mut Parser, sql: &str) -> Result<CreatePolicy> {
    let name = parser.name()?;
    let table = parser.expect("on").and_then(|()| written_name(parser))?;
    let is_restrictive = !parser.eat("as permissive") && parser.eat("as restrictive");
    let commands = [Privilege::Select, Privilege::Insert, Privilege::Update, Privilege::Delete];
    let is_next = |command: &Privilege| parser.eat(&format!("for {}", command.word().to_lowercase()));
    let command = commands.into_iter().find(is_next);
    let _ = command.is_none() && parser.eat("for all");
    let roles = roles_after_to(parser)?;
    let mut condition = |phrase| {
        let inside = |parser: &mut Parser| {
            parser.expect_token(&Token::LParen)?;
            let text = expression(parser, sql)?;
            parser.expect_token(&Token::RParen)?;
            Result::<_>::Ok(text)
        };
        parser.eat(phrase).then(|| inside(parser)).transpose()
    };
    let using = condition("using")?;
    let check = condition("with check")?;
    match command {
        Some(Privilege::Insert) if using.is_some() => fail!(SYNTAX_ERROR, "only WITH CHECK is allowed for INSERT"),
        Some(Privilege::Select | Privilege::Delete) if check.is_some() => {
            fail!(SYNTAX_ERROR, "WITH CHECK cannot be applied to SELECT or DELETE")
        }
        _ if using.is_none() && check.is_none() => parser.mistake("USING or WITH CHECK"),
        _ => Ok(CreatePolicy { name, table, is_restrictive, command, roles, using, check }),
    }
}

/// After `ALTER TABLE name`. `None` if what comes next changes the table itself.
pub(crate) fn control(parser: &mut Parser) -> Result<Option<ControlChange>> {
    let word_at = |ahead| word(&parser.peek_nth_token_ref(ahead).token).unwrap_or_default();
    let before_name = if word_at(1) == "column" { 2 } else { 1 };
    let mut column = None;
    if word_at(0) == "alter" && word_at(before_name + 2) == "tags" && word_at(before_name + 1).ends_with("set") {
        (0..before_name).for_each(|_| parser.advance_token());
        column = Some(parser.name()?);
    }
    let tags = ["set tags", "unset tags", "reset tags"].into_iter().find(|phrase| parser.eat(phrase));
    Ok(Some(match tags {
        Some(phrase) => {
            ControlChange::Tags { column, tags: parser.list(Words::option_value)?, sets: phrase == "set tags" }
        }
        None if column.is_some() => return parser.mistake("SET TAGS or UNSET TAGS"),
        None if parser.eat("owner to") => ControlChange::Owner(role_name(parser)?),
        None if parser.eat("enable row level security") => ControlChange::RowSecurity(true),
        None if parser.eat("disable row level security") => ControlChange::RowSecurity(false),
        None if parser.eat("set status active") => ControlChange::Status(None),
        None if parser.eat("set status") => {
            let Some(standing) = StatusKind::ALL.into_iter().find(|standing| parser.eat(standing.word())) else {
                return parser.mistake("ACTIVE, STALE, BLOCKED or RETIRED");
            };
            ControlChange::Status(Some(Status {
                standing,
                reason: parser.expect("reason").and_then(|()| text(parser))?,
            }))
        }
        None => return Ok(None),
    }))
}
