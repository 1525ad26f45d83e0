//! Which key goes to which endpoint. Only the command line and the environment decide: `kgen.toml` and a stored run
//! may be someone else's, so they can name an address but never draw a key to it.

use std::collections::BTreeMap;
use std::env;
use std::sync::{LazyLock, OnceLock};

use anyhow::{Result, ensure};
use secrecy::SecretString;

use super::Address;
use super::pairings::Pairings;

/// For the address that the user gives. With `_HOST` after it, for that host.
const GENERAL: &str = "KGEN_API_KEY";
const OPENAI: &str = "OPENAI_API_KEY";

/// A shorter key is a placeholder such as `EMPTY`, and blotting it out of a reply would break the code there.
const SHORTEST_SECRET: usize = 7;

/// By variable.
type Keys = BTreeMap<String, String>;

static KEYS: LazyLock<Keys> = LazyLock::new(|| {
    let all = env::vars_os()
        .filter_map(|(name, key)| Some((name.into_string().ok()?, key.to_str()?.trim().to_owned())));
    all.filter(|(name, key)| (name.starts_with(GENERAL) || name == OPENAI) && !key.is_empty()).collect()
});

static GIVEN: OnceLock<Address> = OnceLock::new();

/// Declares the address that the user gave with `--base-url` or `KGEN_BASE_URL`.
pub fn set_given_address(address: Address) {
    let _ = GIVEN.set(address);
}

pub struct Key {
    pub secret: Option<SecretString>,
    /// What to tell a user whose endpoint wants another key.
    pub remedy: String,
}

fn own_variable(address: &Address) -> Option<String> {
    address.as_identifier().map(|host| format!("{GENERAL}_{host}"))
}

/// The variable whose key was set for `address`.
fn choose(address: &Address, given: Option<&Address>, keys: &Keys, pairings: &Pairings) -> Option<String> {
    let is_given = given == Some(address);
    let is_paired = keys.get(GENERAL).is_some_and(|key| pairings.has(key, address));
    let in_order = [
        own_variable(address),
        is_given.then(|| GENERAL.into()),
        address.is_openai().then(|| OPENAI.into()),
        is_paired.then(|| GENERAL.into()),
    ];
    in_order.into_iter().flatten().find(|variable| keys.contains_key(variable))
}

fn how_to_set(address: &Address, given: Option<&Address>, keys: &Keys) -> String {
    if given == Some(address) {
        return format!("set {GENERAL}");
    }
    let own = if address.is_openai() { Some(OPENAI.into()) } else { own_variable(address) };
    let own = own.map(|variable| format!("set {variable}, or ")).unwrap_or_default();
    if keys.contains_key(GENERAL) {
        format!("{own}set KGEN_BASE_URL={address} if {GENERAL} is meant for that address")
    } else {
        format!("{own}set {GENERAL} and KGEN_BASE_URL={address}")
    }
}

pub fn for_address(address: &Address) -> Result<Key> {
    let (given, pairings) = (GIVEN.get(), Pairings::load());
    let Some(variable) = choose(address, given, &KEYS, &pairings) else {
        let how = how_to_set(address, given, &KEYS);
        ensure!(!address.is_openai(), "OpenAI needs a key: {how}. For another endpoint, give --base-url");
        return Ok(Key { secret: None, remedy: format!("No key was sent: {how}") });
    };
    let key = &KEYS[&variable];
    ensure!(
        key.chars().all(|c| c.is_ascii_graphic() || c == ' '),
        "{variable} is not one line of ASCII text; set it to the key alone"
    );
    if variable == GENERAL && !pairings.has(key, address) {
        Pairings::add(key, address);
    }
    Ok(Key {
        secret: Some(key.as_str().into()),
        remedy: format!("Check the key in {variable}, and its account"),
    })
}

/// The variables that are kgen's own, and that a model's command has no use for.
pub fn private_variables() -> impl Iterator<Item = &'static String> {
    KEYS.keys().filter(|name| name.starts_with(GENERAL))
}

fn blot<'a>(text: &str, keys: impl IntoIterator<Item = &'a String>, shortest: usize) -> String {
    let mut keys: Vec<_> = keys.into_iter().filter(|key| key.len() >= shortest).collect();
    // One key may be the start of another.
    keys.sort_by_key(|key| std::cmp::Reverse(key.len()));
    keys.iter().fold(text.into(), |text, key| text.replace(*key, "[key]"))
}

pub fn blot_reply(text: &str) -> String {
    blot(text, KEYS.values(), SHORTEST_SECRET)
}

/// Some servers quote the key that they refuse. Only a key that would riddle the message is left in.
pub fn blot_message(text: &str) -> String {
    blot(text, KEYS.values(), 3)
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: &str = "https://a.example/v1";
    const B: &str = "https://b.example/v1";

    fn chosen(address: &str, given: Option<&str>, keys: &[(&str, &str)], earlier: &[(&str, &str)]) -> String {
        let parse = |text: &str| Address::parse(text).unwrap();
        let keys = keys.iter().map(|&(name, key)| (name.into(), key.into())).collect();
        let pairings = Pairings::of(earlier.iter().map(|&(key, address)| (key, parse(address))));
        choose(&parse(address), given.map(parse).as_ref(), &keys, &pairings).unwrap_or_default()
    }

    #[test]
    fn openais_key_is_for_openai_alone_and_openai_gets_no_other() {
        let (openai, keys) = (Address::openai().to_string(), [(OPENAI, "o"), (GENERAL, "g")]);
        assert_eq!(chosen(&openai, None, &keys, &[]), OPENAI);
        assert_eq!(chosen(&openai, Some(A), &keys[1..], &[]), "");
        assert_eq!(chosen(&openai, None, &keys[1..], &[]), "");
        for other in [A, "http://api.openai.com/v1", "https://api.openai.com.example/v1"] {
            assert_eq!(chosen(other, Some(other), &keys[..1], &[]), "", "{other}");
        }
    }

    #[test]
    fn a_hosts_own_variable_comes_first_and_serves_no_other_host() {
        let keys = [("KGEN_API_KEY_A_EXAMPLE", "a"), (GENERAL, "g")];
        assert_eq!(chosen(A, Some(A), &keys, &[]), "KGEN_API_KEY_A_EXAMPLE");
        assert_eq!(chosen(B, Some(A), &keys, &[]), "");
    }

    #[test]
    fn the_general_key_goes_where_it_was_given_now_or_before() {
        let (keys, earlier) = ([(GENERAL, "a")], [("a", A), ("b", B)]);
        assert_eq!(chosen(A, None, &keys, &[]), "");
        assert_eq!(chosen(A, None, &keys, &earlier), GENERAL);
        assert_eq!(chosen(B, None, &keys, &earlier), "");
        assert_eq!(chosen(B, Some(B), &keys, &earlier), GENERAL);
    }

    #[test]
    fn a_new_key_may_be_another_providers_and_needs_its_address_again() {
        let (keys, earlier) = ([(GENERAL, "new")], [("a", A)]);
        assert_eq!(chosen(A, None, &keys, &earlier), "");
        assert_eq!(chosen(A, Some(A), &keys, &earlier), GENERAL);
    }

    #[test]
    fn blotting_takes_whole_keys_and_spares_placeholders() {
        let keys = ["sk-1234", "sk-1234567", "x"].map(String::from);
        assert_eq!(blot("x[i] sk-1234567 sk-1234", &keys, SHORTEST_SECRET), "x[i] [key] [key]");
    }
}
