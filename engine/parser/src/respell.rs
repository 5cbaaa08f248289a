//! PostgreSQL's spellings that sqlparser lacks, as tokens that it has.

use std::collections::BTreeMap;

use sqlparser::ast::Ident;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace, Word};
use tarn_common::words::is_reserved;

use super::tokens::{is_string, shape};

const BEFORE_A_QUERY: [&str; 14] = [
    "",
    ";",
    "(",
    ")",
    "union",
    "intersect",
    "except",
    "all",
    "distinct",
    "as",
    "for",
    "explain",
    "analyze",
    "verbose",
];
const JOINS: [&str; 7] = ["join", "inner", "left", "right", "full", "cross", "natural"];
const AFTER_A_LIST: [&str; 14] = [
    "",
    ";",
    ")",
    "where",
    "group",
    "having",
    "window",
    "order",
    "limit",
    "offset",
    "fetch",
    "union",
    "intersect",
    "except",
];
const WINDOW_CLAUSES: [&str; 5] = ["partition", "order", "rows", "range", "groups"];
/// Other dialects' keywords, which sqlparser does not take for an alias.
const FOREIGN: &str = "anti asof cluster connect distribute div exclude explain format global match member minus open \
    output partition pivot prewhere qualify regexp rlike sample semi settings sort start unpivot values view xor";

/// What sqlparser's tree has no place for, carried in it as a name with a quote that the dialect lacks.
#[derive(Clone, Copy)]
pub enum Mark {
    /// The field in `(row).*`.
    EveryField,
    /// The first element after `GROUP BY DISTINCT`.
    DistinctSets,
    /// Comes before the alias, as the last column of `USING (...) AS alias`.
    UsingAlias,
    /// A frame's `EXCLUDE`, as the first key of the window's `PARTITION BY`.
    ExcludeRow,
    ExcludeGroup,
    ExcludeTies,
}

impl Mark {
    const QUOTE: char = '[';

    fn text(self) -> &'static str {
        ["*", "distinct", "as", "exclude current row", "exclude group", "exclude ties"][self as usize]
    }

    fn token(self) -> Token {
        Token::make_word(self.text(), Some(Self::QUOTE))
    }

    pub fn is(self, name: &Ident) -> bool {
        name.quote_style == Some(Self::QUOTE) && name.value == self.text()
    }
}

/// Whether it can come straight after an alias.
fn ends_an_item(next: &str) -> bool {
    let others = [",", "from", "into", "on", "using", "set", "for", "returning", "tablesample"];
    AFTER_A_LIST.contains(&next) || JOINS.contains(&next) || others.contains(&next)
}

/// Positions count the tokens that are not blank.
struct Respelling<'a> {
    tokens: &'a [TokenWithSpan],
    places: Vec<usize>,
    /// What stands for a token, by its place in `tokens`.
    changes: BTreeMap<usize, Vec<Token>>,
}

impl<'a> Respelling<'a> {
    fn token(&self, at: usize) -> &'a Token {
        self.places.get(at).map_or(&Token::EOF, |place| &self.tokens[*place].token)
    }

    fn shape(&self, at: usize) -> String {
        shape(self.token(at))
    }

    fn is_name(&self, at: usize) -> bool {
        matches!(self.token(at), Token::Word(_)) && !is_reserved(&self.shape(at))
    }

    /// The parenthesis that closes the one at `at`.
    fn closer(&self, at: usize) -> usize {
        let mut depth = 0;
        let closes = |later: &usize| {
            depth += i32::from(*self.token(*later) == Token::LParen) - i32::from(*self.token(*later) == Token::RParen);
            depth == 0
        };
        (at..self.places.len()).find(closes).unwrap_or(self.places.len())
    }

    fn put(&mut self, at: usize, new: impl IntoIterator<Item = Token>) {
        self.changes.extend(self.places.get(at).map(|place| (*place, new.into_iter().collect())));
    }

    fn remove(&mut self, at: usize, count: usize) {
        (at..at + count).for_each(|at| self.put(at, []));
    }

    /// So that sqlparser takes the word for a name.
    fn disarm(&mut self, at: usize) {
        if let Token::Word(word) = self.token(at) {
            self.put(at, [Token::Word(Word { keyword: Keyword::NoKeyword, ..word.clone() })]);
        }
    }

    fn keyword(&mut self, at: usize) {
        let around = [at.wrapping_sub(2), at.wrapping_sub(1), at, at + 1, at + 2].map(|at| self.shape(at));
        let own = self.token(at).clone();
        let keyword = Token::make_keyword;
        match around.each_ref().map(String::as_str) {
            [_, before, "table", next, _]
                if BEFORE_A_QUERY.contains(&before) && (self.is_name(at + 1) || next == "only") =>
            {
                self.put(at, [keyword("SELECT"), Token::Mul, keyword("FROM")]);
                self.remove(at + 1, usize::from(next == "only"));
            }
            [_, before, "select", next, _]
                if BEFORE_A_QUERY.contains(&before) && before != "as" && AFTER_A_LIST.contains(&next) =>
            {
                let one = Token::Number("1".into(), false);
                self.put(at, [own, keyword("FROM"), Token::LParen, keyword("SELECT"), one, Token::RParen]);
            }
            [_, ".", "null" | "true" | "false", ..] => self.disarm(at),
            // No table has children.
            [_, "from" | "join" | ",", "only", ..] if self.is_name(at + 1) => self.remove(at, 1),
            [_, _, "from" | "join", _, "*"] if self.is_name(at + 1) && AFTER_A_LIST.contains(&&*self.shape(at + 3)) => {
                self.remove(at + 2, 1);
            }
            [_, "between", "asymmetric", ..] | ["trim", "(", "from", ..] => self.remove(at, 1),
            [_, "(", "both" | "leading" | "trailing", "from", _] => {
                self.put(at, [own, Token::SingleQuotedString(" ".into())])
            }
            [_, _, "exclude", "no", "others"] | [_, _, "for", "read", "only"] => self.remove(at, 3),
            [_, "following" | "preceding" | "row", "exclude", "current", "row"] => {
                self.exclusion(at, 3, Mark::ExcludeRow)
            }
            [_, "following" | "preceding" | "row", "exclude", "group", ")"] => {
                self.exclusion(at, 2, Mark::ExcludeGroup)
            }
            [_, "following" | "preceding" | "row", "exclude", "ties", ")"] => self.exclusion(at, 2, Mark::ExcludeTies),
            [_, "for", "no", "key", "update"] => self.remove(at, 2),
            [_, "for", "key", "share", _] => self.remove(at, 1),
            [_, before, like @ ("like" | "ilike"), "any" | "all" | "some", "("] => {
                let operator = match (before == "not", like) {
                    (false, "like") => Token::DoubleTilde,
                    (false, _) => Token::DoubleTildeAsterisk,
                    (true, "like") => Token::ExclamationMarkDoubleTilde,
                    (true, _) => Token::ExclamationMarkDoubleTildeAsterisk,
                };
                self.remove(at - usize::from(before == "not"), 1);
                self.put(at, [operator]);
            }
            [_, _, "escape", "'", "::"] if self.shape(at + 3) == "text" => self.remove(at + 2, 2),
            [_, _, "operator", "(", "pg_catalog"] if ["any", "all", "some"].contains(&&*self.shape(at + 6)) => {
                self.remove(at, 4);
                self.remove(at + 5, 1);
            }
            ["::" | "as", _, "array", "[", _] if self.is_name(at - 1) => self.remove(at, 1),
            ["::", _, "array", ..] => self.put(at, [Token::LBracket, Token::RBracket]),
            [_, _, "using", direction @ ("<" | ">"), _] => {
                self.put(at, [keyword(if direction == "<" { "ASC" } else { "DESC" })]);
                self.remove(at + 1, 1);
            }
            [_, _, "using", "(", _] if self.is_name(at + 2) => self.using_alias(at + 1),
            ["group", "by", "distinct", ..] => self.put(at, [Mark::DistinctSets.token(), Token::Comma]),
            ["group", "by", "all", next, _] if !AFTER_A_LIST.contains(&next) => self.remove(at, 1),
            // The dialect reads these, where sqlparser would allow no nesting.
            [_, _, "rollup" | "cube", "(", _] | [_, _, "grouping", "sets", "("] => self.disarm(at),
            [_, _, "in", "(", "("] if self.shape(at + 3) == "select" => self.first_of_list(at + 2),
            // sqlparser reads an interval where a frame's offset starts with a string.
            [_, _, "rows" | "range" | "groups" | "between" | "and", "'", "::" | "preceding" | "following"] => {
                self.put(at + 1, [Token::LParen, self.token(at + 1).clone(), Token::RParen]);
            }
            ["over", "(", name, ..] if !WINDOW_CLAUSES.contains(&name) => self.disarm(at),
            [_, _, "top", next, _] if next != "(" && next != "0" => self.disarm(at),
            [_, _, "exists" | "trim", next, _] if next != "(" => self.disarm(at),
            // Taken for an alias, these would silently make an inner join of another kind.
            [_, _, "anti" | "semi" | "asof" | "global", next, _] if JOINS.contains(&next) => {}
            [_, _, word, next, _] if ends_an_item(next) && FOREIGN.split(' ').any(|own| own == word) => self.disarm(at),
            _ => {}
        }
    }

    /// The `length` tokens of a frame's `EXCLUDE`, which end a window.
    fn exclusion(&mut self, at: usize, length: usize, mark: Mark) {
        let mut depth = 0;
        let opens = |earlier: &usize| {
            depth +=
                i32::from(*self.token(*earlier) == Token::RParen) - i32::from(*self.token(*earlier) == Token::LParen);
            depth < 0
        };
        let Some(opener) = (0..at).rev().find(opens).filter(|_| *self.token(at + length) == Token::RParen) else {
            return;
        };
        let first = opener + 1 + usize::from(!WINDOW_CLAUSES.contains(&&*self.shape(opener + 1)));
        let keyword = Token::make_keyword;
        match &*self.shape(first) {
            "partition" => self.put(first + 1, [self.token(first + 1).clone(), mark.token(), Token::Comma]),
            _ => self.put(first, [keyword("PARTITION"), keyword("BY"), mark.token(), self.token(first).clone()]),
        }
        self.remove(at, length);
    }

    /// `USING (columns) AS alias`. In `DELETE` and `MERGE`, what is in the parentheses is no list of names.
    fn using_alias(&mut self, opener: usize) {
        let mut end = opener + 2;
        while *self.token(end) == Token::Comma && self.is_name(end + 1) {
            end += 2;
        }
        if *self.token(end) == Token::RParen && self.shape(end + 1) == "as" && self.is_name(end + 2) {
            let alias = self.token(end + 2).clone();
            self.put(end, [Token::Comma, Mark::UsingAlias.token(), Token::Period, alias, Token::RParen]);
            self.remove(end + 1, 2);
        }
    }

    /// sqlparser takes a subquery at the start of an `IN` list for the whole list.
    fn first_of_list(&mut self, opener: usize) {
        let closer = self.closer(opener);
        if !AFTER_A_LIST.contains(&&*self.shape(closer + 1)) {
            self.put(opener, [Token::make_keyword("COALESCE"), Token::LParen, Token::LParen]);
            self.put(closer, [Token::RParen, Token::RParen]);
        }
    }

    /// Strings with only blanks and a line break between them are one.
    fn continued_string(&mut self, at: usize, start: &str) {
        let mut end = at;
        let mut whole = None;
        while let Token::SingleQuotedString(more) = self.token(end + 1)
            && self.tokens[self.places[end]..self.places[end + 1]].iter().any(|between| {
                matches!(between.token, Token::Whitespace(Whitespace::Newline | Whitespace::SingleLineComment { .. }))
            })
        {
            whole.get_or_insert_with(|| start.to_owned()).push_str(more);
            end += 1;
        }
        if let Some(whole) = whole {
            self.put(at, [Token::SingleQuotedString(whole)]);
            self.remove(at + 1, end - at);
        }
    }

    /// In `a JOIN b JOIN c ON x ON y`, the join of `b` and `c` gets parentheses.
    fn nested_joins(&mut self) {
        // The joins that wait for a condition: the depth of parentheses, the position, and whether another has followed.
        let mut open: Vec<(usize, usize, bool)> = Vec::new();
        let mut depth = 0_usize;
        for at in 1..self.places.len() {
            let is_innermost = |join: &mut (usize, usize, bool)| join.0 == depth;
            match self.token(at) {
                Token::LParen => depth += 1,
                Token::RParen => depth = depth.saturating_sub(1),
                Token::SemiColon => open.clear(),
                Token::Word(word) if word.keyword == Keyword::JOIN && !["as", "."].contains(&&*self.shape(at - 1)) => {
                    open.last_mut().into_iter().filter(|join| join.0 == depth).for_each(|join| join.2 = true);
                    let kind = (0..at).rev().map(|before| self.shape(before));
                    let mut kind = kind.take_while(|word| word == "outer" || JOINS[1..].contains(&word.as_str()));
                    if !kind.any(|word| word == "cross" || word == "natural") {
                        open.push((depth, at, false));
                    }
                }
                Token::Word(word) if matches!(word.keyword, Keyword::ON | Keyword::USING) => {
                    if let Some((_, join, true)) = open.pop_if(is_innermost) {
                        self.put(join, [self.token(join).clone(), Token::LParen]);
                        self.put(at, [Token::RParen, self.token(at).clone()]);
                    }
                }
                _ => {}
            }
        }
    }

    fn respell(&mut self, at: usize) {
        match self.token(at) {
            _ if self.changes.contains_key(&self.places[at]) => {}
            Token::Word(word) if word.keyword != Keyword::NoKeyword && word.quote_style.is_none() => self.keyword(at),
            Token::SingleQuotedString(start) if is_string(self.token(at + 1)) => self.continued_string(at, start),
            Token::RParen if *self.token(at + 1) == Token::Period && *self.token(at + 2) == Token::Mul => {
                self.put(at + 2, [Mark::EveryField.token()]);
            }
            Token::CustomBinaryOperator(symbol) => {
                if let Some(tokens) = operator_and_signs(symbol) {
                    self.put(at, tokens);
                }
            }
            _ => {}
        }
    }
}

/// In `a>-1` and `j->-1`, the sign belongs to the number.
fn operator_and_signs(symbol: &str) -> Option<Vec<Token>> {
    let (operator, signs) = symbol.split_at(symbol.trim_end_matches(['+', '-']).len());
    let each = signs.chars().map(|sign| if sign == '+' { Token::Plus } else { Token::Minus });
    let operator = match operator {
        "" => return (!signs.contains("--")).then(|| each.collect()),
        "<" => Token::Lt,
        ">" => Token::Gt,
        "<=" => Token::LtEq,
        ">=" => Token::GtEq,
        "<>" => Token::Neq,
        "<<" => Token::ShiftLeft,
        ">>" => Token::ShiftRight,
        "->" => Token::Arrow,
        "->>" => Token::LongArrow,
        _ => return None,
    };
    (!signs.contains("--")).then(|| [operator].into_iter().chain(each).collect())
}

pub(crate) fn for_sqlparser(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let places = (0..tokens.len()).filter(|place| !matches!(tokens[*place].token, Token::Whitespace(_))).collect();
    let mut respelling = Respelling { tokens: &tokens, places, changes: BTreeMap::new() };
    (0..respelling.places.len()).for_each(|at| respelling.respell(at));
    respelling.nested_joins();
    let mut changes = respelling.changes;
    if changes.is_empty() {
        return tokens;
    }
    let mut respelled = Vec::with_capacity(tokens.len() + changes.values().map(Vec::len).sum::<usize>());
    for (place, token) in tokens.into_iter().enumerate() {
        match changes.remove(&place) {
            Some(new) => respelled.extend(new.into_iter().map(|new| TokenWithSpan::new(new, token.span))),
            None => respelled.push(token),
        }
    }
    respelled
}
