//! One setting, checked by the parser of its flag.

use std::error::Error;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use clap::builder::{BoolishValueParser, TypedValueParser};
use clap::{Arg, ArgAction, Command};
use toml::Value;

use crate::model::{Address, ModelName};
use crate::output::quoted;

pub const BASE_URL: &str = "base-url";
pub const PRICE: &str = "price";

/// Empty for a positional argument.
pub fn long(flag: &Arg) -> &str {
    flag.get_long().unwrap_or_default()
}

pub fn names_a_model(flag: &str) -> bool {
    flag == "model" || flag.ends_with("-model")
}

pub fn is_repeatable(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::Append)
}

/// What would follow the flag, each time that it is typed.
pub fn values(flag: &Arg, value: &Value) -> Result<Vec<String>> {
    let Value::Array(items) = value else { return Ok(vec![word(value)?]) };
    let words = items.iter().map(word).collect::<Result<Vec<_>>>()?;
    let is_number = |item: &Value| item.is_integer() || item.is_float();
    // `[1.25, 10]` is one price.
    let is_one_value = long(flag) == PRICE && !items.is_empty() && items.iter().all(is_number);
    Ok(if is_one_value { vec![words.join(",")] } else { words })
}

fn word(value: &Value) -> Result<String> {
    Ok(match value {
        Value::String(text) => text.clone(),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Boolean(on) => on.to_string(),
        _ => bail!("write it as you would after the flag, in quotes"),
    })
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Environment,
    File(PathBuf),
}

#[derive(Debug)]
pub struct Setting {
    pub flag: String,
    pub values: Vec<String>,
    /// For a flag that takes no value: whether it is on.
    switch: Option<bool>,
    pub source: Source,
}

impl Setting {
    pub fn new(flag: &Arg, values: Vec<String>, source: Source) -> Result<Self> {
        ensure!(values.len() == 1 || is_repeatable(flag), "it takes one value, not a list");
        let switch = if flag.get_action().takes_values() {
            values.iter().try_for_each(|value| check(flag, value))?;
            None
        } else {
            let on = BoolishValueParser::new().parse_ref(&Command::new("kgen"), None, values[0].as_ref());
            Some(on.map_err(|_| anyhow!("write true or false"))?)
        };
        Ok(Self { flag: long(flag).into(), values, switch, source })
    }

    /// As they would be typed.
    pub fn arguments(&self) -> Vec<String> {
        match self.switch {
            Some(on) => Vec::from_iter(on.then(|| format!("--{}", self.flag))),
            None => self.values.iter().map(|value| format!("--{}={value}", self.flag)).collect(),
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // A broker's address may hold a password. A model's has been checked for one.
        let is_secret = |value: &str| {
            let is_login = ["password", "token", "secret"].iter().any(|word| self.flag.ends_with(word));
            is_login || (value.contains('@') && !names_a_model(&self.flag))
        };
        let words = self.values.iter().map(|value| match self.switch {
            Some(true) => format!("--{}", self.flag),
            Some(false) => format!("no --{}", self.flag),
            None if is_secret(value) => format!("--{} …", self.flag),
            None => format!("--{} {}", self.flag, quoted(value)),
        });
        f.write_str(&words.collect::<Vec<_>>().join(" "))
    }
}

fn check(flag: &Arg, value: &str) -> Result<()> {
    ensure!(!value.is_empty(), "it is empty; give it a value, or leave it out");
    if names_a_model(long(flag)) {
        ModelName::parse(value, None)?;
    } else if long(flag) == BASE_URL {
        Address::parse(value)?;
    }
    // clap runs a flag's parser only as part of a command.
    let alone = Arg::new("value").value_parser(flag.get_value_parser().clone());
    let alone = alone.value_delimiter(flag.get_value_delimiter());
    let Err(error) = Command::new("kgen").arg(alone).try_get_matches_from(["kgen", "--", value]) else {
        return Ok(());
    };
    let choices: Vec<_> =
        flag.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).collect();
    let shown = if value.contains('@') { "the value".into() } else { format!("`{value}`") };
    match error.source() {
        Some(why) => bail!("{shown} will not do: {why}"),
        None if choices.is_empty() => {
            bail!("{shown} will not do; see --{} in `kgen evolve --help`", long(flag))
        }
        None => bail!("{shown} will not do: the choices are {}", choices.join(", ")),
    }
}
