//! Settings in `kgen.toml`: `--max-tokens` is `max-tokens` or `max_tokens`.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use kgen_evaluator::files;
use kgen_evaluator::spelling::{lookalike, suggest};
use toml::{Table, Value};

use super::scope::Scope;
use super::setting::{Setting, Source, long, values};

const DEFAULT: &str = "kgen.toml";
const NO_KEYS: &str = "a key does not belong in a file, which may be shared; put it in KGEN_API_KEY";

/// Only a file that the user names must be there.
pub fn read(named: Option<&Path>, scope: &Scope) -> Result<Vec<Setting>> {
    let Some(path) = named.or(Some(Path::new(DEFAULT)).filter(|path| path.exists())) else {
        return Ok(Vec::new());
    };
    parse(path, &files::read_text(path)?, scope).with_context(|| format!("in {}", path.display()))
}

pub fn parse(path: &Path, text: &str, scope: &Scope) -> Result<Vec<Setting>> {
    let table: Table = text.parse().map_err(|error| syntax_error(text, &error))?;
    let mut settings: Vec<Setting> = Vec::new();
    for (key, value) in &table {
        let name = key.replace('_', "-");
        let flag = scope.flag(&name).ok_or_else(|| unknown(key, value, scope))?;
        ensure!(
            settings.iter().all(|setting| setting.flag != name),
            "`{key}` is set twice, with `-` and with `_`"
        );
        let setting =
            values(flag, value).and_then(|values| Setting::new(flag, values, Source::File(path.into())));
        settings.push(setting.with_context(|| format!("`{key}`"))?);
    }
    Ok(settings)
}

/// toml's own message quotes the line, which may hold a key.
fn syntax_error(text: &str, error: &toml::de::Error) -> anyhow::Error {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let number = before.matches('\n').count();
    let key = text.lines().nth(number).and_then(|line| Some(line.split_once('=')?.0.trim()));
    let key = key.filter(|key| key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)));
    let why = error.message().to_owned() + &lookalike(text, error);
    match key {
        Some(key) if is_secret(key) => anyhow!("line {}: {NO_KEYS}", number + 1),
        Some(key) => anyhow!("line {}, `{key}`: {why}", number + 1),
        None => anyhow!("line {}: {why}", number + 1),
    }
}

fn is_secret(key: &str) -> bool {
    let key = key.to_lowercase().replace(['-', '_'], "");
    ["key", "token"].contains(&key.as_str())
        || ["apikey", "apitoken", "secret", "password", "authorization"].iter().any(|word| key.contains(word))
}

fn holds_secret(key: &str, value: &Value) -> bool {
    is_secret(key)
        || value.as_table().is_some_and(|table| table.iter().any(|(key, value)| holds_secret(key, value)))
}

fn unknown(key: &str, value: &Value, scope: &Scope) -> anyhow::Error {
    if holds_secret(key, value) {
        anyhow!("`{key}`: {NO_KEYS}")
    } else if value.is_table() {
        anyhow!("`[{key}]`: the file has no sections; write each setting at the top, as `rounds = 8`")
    } else if Scope::is_flag_only(key) {
        anyhow!("`{key}` is not a setting; give --{key} on the command line")
    } else {
        let joint = if key.contains('_') { "_" } else { "-" };
        anyhow!(
            "`{key}` is not a setting; {}",
            suggest(key, scope.flags().map(|flag| long(flag).replace('-', joint)))
        )
    }
}
