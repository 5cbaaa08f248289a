//! Names, ordinals and Roman numerals.

pub(super) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(super) const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
pub(super) const ROMAN_MONTHS: [&str; 12] = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];

const NUMERALS: [(&str, u16); 13] = [
    ("M", 1000),
    ("CM", 900),
    ("D", 500),
    ("CD", 400),
    ("C", 100),
    ("XC", 90),
    ("L", 50),
    ("XL", 40),
    ("X", 10),
    ("IX", 9),
    ("V", 5),
    ("IV", 4),
    ("I", 1),
];
pub(super) const LONGEST_ROMAN: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Case {
    Upper,
    Lower,
    AsWritten,
}

impl Case {
    pub(super) fn write(self, word: &str, out: &mut String) {
        out.extend(word.chars().map(|letter| match self {
            Self::Upper => letter.to_ascii_uppercase(),
            Self::Lower => letter.to_ascii_lowercase(),
            Self::AsWritten => letter,
        }));
    }
}

pub(super) fn ordinal_suffix(digits: &str) -> &'static str {
    match digits.as_bytes() {
        [.., b'1', _] => "th",
        [.., b'1'] => "st",
        [.., b'2'] => "nd",
        [.., b'3'] => "rd",
        _ => "th",
    }
}

pub(super) fn to_roman(number: u16) -> Option<String> {
    let mut out = String::new();
    let mut left = (1..4000).contains(&number).then_some(number)?;
    for (numeral, worth) in NUMERALS {
        out.extend(std::iter::repeat_n(numeral, usize::from(left / worth)));
        left %= worth;
    }
    Some(out)
}

/// Only the usual spelling of a number is accepted, in capitals.
pub(super) fn from_roman(text: &str) -> Option<u16> {
    let (mut rest, mut number) = (text, 0_u16);
    for (numeral, worth) in NUMERALS {
        while let Some(after) = rest.strip_prefix(numeral) {
            (rest, number) = (after, number.checked_add(worth)?);
        }
    }
    (to_roman(number)? == text).then_some(number)
}
