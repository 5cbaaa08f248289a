//! Work on the token stream: limits, splitting, and small helpers for the parser.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use tarn_common::error::{fail, unsupported};
use tarn_common::{Result, SqlState};

use super::dialect::Tarn;
use super::{as_of, name_of, respell, too_deep};

const LONGEST_TEXT_BYTES: usize = 256 << 20;
/// Each becomes a token, which takes a hundred times its room in the text.
const MOST_SEPARATORS: usize = 8_000_000;
const DEEPEST_NESTING: usize = 200;
/// A chain of operators parses in a loop, but makes a tree as deep as it is long.
const LONGEST_CHAIN_TOKENS: usize = 60_000;
const MOST_SET_OPERATIONS: usize = 2_000;

/// The token as a lower-case word, if it is an unquoted one.
pub(crate) fn word(token: &Token) -> Option<String> {
    if let Token::Word(word) = token {
        word.quote_style.is_none().then(|| word.value.to_ascii_lowercase())
    } else {
        None
    }
}

pub(crate) fn is_string(token: &Token) -> bool {
    matches!(token, Token::SingleQuotedString(_) | Token::EscapedStringLiteral(_) | Token::DollarQuotedString(_))
}

/// What to match a token by: a word in lower case, a sign, or one character for any string, number, quoted name or
/// parameter. It is empty at the end.
pub(crate) fn shape(token: &Token) -> String {
    match token {
        Token::EOF => String::new(),
        Token::Word(_) => word(token).unwrap_or_else(|| "\"".into()),
        Token::Number(..) => "0".into(),
        Token::Placeholder(_) => "$".into(),
        _ if is_string(token) => "'".into(),
        sign => sign.to_string(),
    }
}

fn check_length(sql: &str) -> Result<()> {
    let unquoted = sql.split('\'').step_by(2).flat_map(str::bytes);
    let mut separators = unquoted.filter(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric());
    if sql.len() > LONGEST_TEXT_BYTES || sql.len() > MOST_SEPARATORS && separators.nth(MOST_SEPARATORS).is_some() {
        let limit =
            format!("{} MB, with {MOST_SEPARATORS} blanks and signs outside its strings", LONGEST_TEXT_BYTES >> 20);
        return Err(SqlState::LIMIT_EXCEEDED
            .error(format!("the statement is too long: the limit is {limit}"))
            .with_hint("Split it, or load its values with COPY."));
    }
    Ok(())
}

pub(crate) fn parser(sql: &str) -> Result<Parser<'static>> {
    check_length(sql)?;
    let tokens = Tokenizer::new(&Tarn, sql).tokenize_with_location();
    let tokens = tokens
        .map_err(|error| SqlState::SYNTAX_ERROR.error(format!("syntax error: {}", error.message)).at(error.location))?;
    check(&tokens)?;
    let tokens = respell::for_sqlparser(super::nested_casts::as_words(tokens));
    let over = |tokens| Parser::new(&Tarn).with_recursion_limit(DEEPEST_NESTING).with_tokens_with_locations(tokens);
    Ok(over(if as_of::may_occur(&tokens) { as_of::as_arguments(over(tokens))? } else { tokens }))
}

/// Bounds the depth of the tree, and refuses the tokens that sqlparser would let pass.
fn check(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut enclosing_chains = Vec::new();
    let mut chain = 0;
    let mut set_operations = 0;
    for pair in tokens.windows(2) {
        if let (Token::Number(digits, _), Token::Word(word)) = (&pair[0].token, &pair[1].token)
            && word.quote_style.is_none()
        {
            let in_radix = |letter, radix| {
                word.value
                    .to_lowercase()
                    .strip_prefix(letter)
                    .is_some_and(|rest| u128::from_str_radix(rest, radix).is_ok())
            };
            if digits == "0" && (in_radix('b', 2) || in_radix('o', 8)) {
                return Err(unsupported(format!("the literal 0{word}")).with_hint("Write it in decimal."));
            }
            fail!(SYNTAX_ERROR, "trailing junk after numeric literal at or near \"{digits}{word}\"");
        }
    }
    let mut negations = 0;
    for token in tokens.iter().map(|token| &token.token).filter(|token| !matches!(token, Token::Whitespace(_))) {
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => enclosing_chains.push(chain),
            Token::RParen | Token::RBracket | Token::RBrace => chain = enclosing_chains.pop().unwrap_or(chain) + 1,
            Token::Comma => chain = enclosing_chains.last().copied().unwrap_or(0),
            Token::SemiColon => (chain, set_operations) = (0, 0),
            Token::Word(word) if word.value.is_empty() => fail!(SYNTAX_ERROR, "zero-length delimited identifier"),
            _ => chain += 1,
        }
        let word = word(token).unwrap_or_default();
        negations = if word == "not" { negations + 1 } else { 0 };
        set_operations += usize::from(["union", "intersect", "except"].contains(&word.as_str()));
        if chain > LONGEST_CHAIN_TOKENS
            || set_operations > MOST_SET_OPERATIONS
            || enclosing_chains.len().max(2 * negations) > DEEPEST_NESTING
        {
            return Err(too_deep());
        }
    }
    Ok(())
}

/// The byte offsets of `locations`, which are in order. One past the end is the text's length.
pub(crate) fn offsets(sql: &str, locations: impl IntoIterator<Item = Location>) -> Vec<usize> {
    let mut chars = sql.char_indices().peekable();
    let mut at = Location::new(1, 1);
    let offset = |location: Location| {
        while let Some((_, c)) = chars.next_if(|_| at != location) {
            at = if c == '\n' { Location::new(at.line + 1, 1) } else { Location::new(at.line, at.column + 1) };
        }
        chars.peek().map_or(sql.len(), |(offset, _)| *offset)
    };
    locations.into_iter().map(offset).collect()
}

/// The text from `start` up to the token that comes next.
pub(crate) fn text_since(parser: &Parser, sql: &str, start: Location) -> String {
    let range = offsets(sql, [start, parser.peek_token_ref().span.start]);
    sql[range[0]..range[1]].trim_end().to_owned()
}

/// Reading words by their text, as not all of ours are among sqlparser's keywords.
pub(crate) trait Words {
    fn peek_word(&self) -> String;

    /// Consumes the words of `phrase` if they all come next.
    fn eat(&mut self, phrase: &str) -> bool;

    fn expect(&mut self, phrase: &str) -> Result<()>;

    fn name(&mut self) -> Result<String>;

    /// `name.name...`
    fn path(&mut self) -> Result<Vec<String>>;

    /// `(item, ...)`
    fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>>;

    /// `item, ...`
    fn separated<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>>;

    /// A word, string or signed number, as text.
    fn option_value(&mut self) -> Result<String>;

    fn mistake<T>(&self, expected: &str) -> Result<T>;
}

impl Words for Parser<'_> {
    fn peek_word(&self) -> String {
        word(&self.peek_token_ref().token).unwrap_or_default()
    }

    fn eat(&mut self, phrase: &str) -> bool {
        let found = phrase
            .split(' ')
            .enumerate()
            .all(|(ahead, expected)| word(&self.peek_nth_token_ref(ahead).token).is_some_and(|w| w == expected));
        phrase.split(' ').filter(|_| found).for_each(|_| self.advance_token());
        found
    }

    fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.eat(phrase) { Ok(()) } else { self.mistake(&phrase.to_uppercase()) }
    }

    fn name(&mut self) -> Result<String> {
        if tarn_common::words::is_reserved(&self.peek_word()) || !matches!(self.peek_token_ref().token, Token::Word(_))
        {
            return self.mistake("a name");
        }
        Ok(name_of(&self.parse_identifier()?))
    }

    fn path(&mut self) -> Result<Vec<String>> {
        let mut path = vec![self.name()?];
        while self.consume_token(&Token::Period) {
            path.push(name_of(&self.parse_identifier()?));
        }
        Ok(path)
    }

    fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let items = self.separated(item)?;
        self.expect_token(&Token::RParen)?;
        Ok(items)
    }

    fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn option_value(&mut self) -> Result<String> {
        let sign = if !self.consume_token(&Token::Plus) && self.consume_token(&Token::Minus) { "-" } else { "" };
        let text = match &self.peek_token_ref().token {
            Token::Number(digits, _) => format!("{sign}{digits}"),
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) if sign.is_empty() => text.clone(),
            token @ Token::Word(quoted) if sign.is_empty() => word(token).unwrap_or_else(|| quoted.value.clone()),
            _ => return self.mistake("a value"),
        };
        self.advance_token();
        Ok(text)
    }

    fn mistake<T>(&self, expected: &str) -> Result<T> {
        Ok(self.expected_ref(expected, self.peek_token_ref())?)
    }
}
