//! Passwords and tokens, which are kept only in forms that cannot be turned back, and the names that suggest one.

use std::borrow::Cow;
use std::num::NonZeroU32;
use std::sync::LazyLock;

use base64::Engine as _;
use base64::prelude::{BASE64_STANDARD as BASE64, BASE64_URL_SAFE_NO_PAD};
use regex::Regex;
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

const MECHANISM: &str = "SCRAM-SHA-256";
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).expect("it is not zero");
/// Checking a password against more would let a role tie up the server.
const MOST_ITERATIONS: u32 = 1_000_000;

/// For one that is written in the source, and never for a user's.
pub fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

static SECRETS_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let key = r"(access|account|api|private|signing|encryption|hmac|master)[-_.]?key|\.key$";
    pattern(&format!("(?i-u)passw|passphrase|pwd|secret|credential|token|salt|pepper|{key}"))
});

/// Too wide for a table's options, which have such names as `primary_key`.
static SECRET_SETTINGS_NAME: LazyLock<Regex> = LazyLock::new(|| pattern("(?i-u)[-_.](key|pass)$|jwt"));

static URL_WITH_KEY: LazyLock<Regex> = LazyLock::new(|| pattern(r"(://[^/\s':@]*:)[^\s']*@"));

/// Whether a setting or an option of this name would hold a password or a key.
pub fn names_a_secret(name: &str) -> bool {
    SECRETS_NAME.is_match(name)
}

/// Only a setting of the user's own, whose name has a dot, can be one.
pub fn is_secret_setting(name: &str) -> bool {
    name.contains('.') && (names_a_secret(name) || SECRET_SETTINGS_NAME.is_match(name))
}

pub fn without_keys_in_urls(text: &str) -> Cow<'_, str> {
    if text.contains("://") { URL_WITH_KEY.replace_all(text, "$1***@") } else { text.into() }
}

/// In PostgreSQL's form.
fn verifier(password: &str, salt: &[u8], iterations: NonZeroU32) -> String {
    let password = stringprep::saslprep(password).unwrap_or(password.into());
    let mut salted = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, salt, password.as_bytes(), &mut salted);
    let key = |name: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &salted), name.as_bytes());
    let stored_key = BASE64.encode(digest::digest(&digest::SHA256, key("Client Key").as_ref()));
    format!("{MECHANISM}${iterations}:{}${stored_key}:{}", BASE64.encode(salt), BASE64.encode(key("Server Key")))
}

pub fn new_verifier(password: &str) -> String {
    verifier(password, &rand::random::<[u8; 16]>(), ITERATIONS)
}

/// What a role that cannot log in is checked against, so that it fails as any other does. No
/// password fits it, and its salt is always the same for one name.
pub fn decoy(role: &str, secret: &str) -> String {
    let salt = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), role.as_bytes());
    let key = || BASE64.encode(rand::random::<[u8; 32]>());
    format!("{MECHANISM}${ITERATIONS}:{}${}:{}", BASE64.encode(&salt.as_ref()[..16]), key(), key())
}

/// Its salt and iterations, if it is a verifier.
pub fn parse(verifier: &str) -> Option<(Vec<u8>, NonZeroU32)> {
    let [MECHANISM, iterations, salt, stored_key, server_key] = verifier.split(['$', ':']).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let are_keys = [stored_key, server_key].iter().all(|key| BASE64.decode(key).is_ok_and(|key| key.len() == 32));
    let iterations = iterations.parse().ok().filter(|count: &NonZeroU32| are_keys && count.get() <= MOST_ITERATIONS)?;
    Some((BASE64.decode(salt).ok()?, iterations))
}

pub fn fits(password: &str, stored: &str) -> bool {
    parse(stored).is_some_and(|(salt, iterations)| {
        verifier(password, &salt, iterations).as_bytes().ct_eq(stored.as_bytes()).into()
    })
}

pub fn new_token() -> String {
    format!("tarn_{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()))
}

/// A token is random and long, so a fast hash is enough.
pub fn token_hash(token: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest::digest(&digest::SHA256, token.as_bytes()))
}
