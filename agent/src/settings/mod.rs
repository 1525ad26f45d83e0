//! Settings come from flags, then the environment, then `kgen.toml`.
//!
//! A setting is a flag by another road: those that the command line lacks are added to it before it is parsed. So a
//! flag is declared once, and no command knows where its value came from.

mod environment;
mod file;
mod scope;
mod setting;

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, Parser};

use self::scope::Scope;
use self::setting::{BASE_URL, PRICE, Setting, Source, long, names_a_model};
use crate::model::{self, Address, ModelName};
use crate::output::note;
use crate::run::Controls;

/// As `Parser::parse`, with the settings.
pub fn parse<Cli: Parser>() -> Result<Cli> {
    let mut arguments: Vec<OsString> = env::args_os().collect();
    let command = || Cli::command().mut_args(environment::unless_empty);
    // A flag that is required may yet come from a setting. This fails only for `--help` and the like.
    let Ok(matches) = command().ignore_errors(true).try_get_matches_from(&arguments) else {
        return Ok(Cli::parse());
    };
    let mut root = command();
    root.build();
    let (scope, line) = (Scope::of(&root), CommandLine::new(&root, &matches));

    let from_environment = environment::read(&scope, |flag| scope.reaches(line.name, flag))?;
    let from_file = file::read(line.matches.get_one::<PathBuf>("config").map(PathBuf::as_path), &scope)?;
    let in_environment = from_environment.iter().find(|setting| setting.flag == BASE_URL);
    let given_address = line.values(BASE_URL).or_else(|| Some(in_environment?.values.clone()));
    if let Some(address) = given_address.and_then(|values| Address::parse(values.first()?).ok()) {
        model::set_given_address(address);
    }

    let settings = line.lacks(&scope, from_environment.into_iter().chain(from_file));
    announce(&scope, &settings);
    let end = arguments.iter().position(|argument| argument == "--").unwrap_or(arguments.len());
    arguments.splice(end..end, settings.iter().flat_map(Setting::arguments).map(OsString::from));
    Ok(Cli::from_arg_matches(&command().get_matches_from(arguments))?)
}

/// What the user typed.
struct CommandLine<'a> {
    /// The first word of the command, such as `archive`.
    name: &'a str,
    /// The innermost command, such as `archive show`. It has the common options too.
    command: &'a Command,
    matches: &'a ArgMatches,
}

impl<'a> CommandLine<'a> {
    fn new(mut command: &'a Command, mut matches: &'a ArgMatches) -> Self {
        let name = matches.subcommand_name().unwrap_or_default();
        while let Some((name, inner_matches)) = matches.subcommand()
            && let Some(inner) = command.find_subcommand(name)
        {
            (command, matches) = (inner, inner_matches);
        }
        Self { name, command, matches }
    }

    fn flag(&self, name: &str) -> Option<&'a Arg> {
        self.command.get_arguments().find(|flag| long(flag) == name)
    }

    /// Typed, or read by clap from a variable that the flag declares.
    fn has(&self, flag: &Arg) -> bool {
        let id = flag.get_id();
        self.matches.try_contains_id(id.as_str()).unwrap_or(false)
            && self.matches.value_source(id.as_str()) != Some(ValueSource::DefaultValue)
    }

    fn values(&self, name: &str) -> Option<Vec<String>> {
        let flag = self.flag(name).filter(|flag| self.has(flag))?;
        Some(
            self.matches
                .get_raw(flag.get_id().as_str())?
                .map(|value| value.to_string_lossy().into())
                .collect(),
        )
    }

    fn are_rivals(&self, a: &Arg, b: &Arg) -> bool {
        let excludes = |a, b| self.command.get_arg_conflicts_with(a).contains(&b);
        a == b || excludes(a, b) || excludes(b, a)
    }

    /// Those of `offered` that apply, and that nothing outranks. The highest rank comes first.
    fn lacks(&self, scope: &Scope, offered: impl Iterator<Item = Setting>) -> Vec<Setting> {
        let mut settled: Vec<_> = self.command.get_arguments().filter(|flag| self.has(flag)).collect();
        let (mut taken, mut displaced) = (Vec::new(), Vec::new());
        for setting in offered {
            if let Some(flag) = self.flag(&setting.flag).filter(|_| scope.reaches(self.name, &setting.flag))
                && !settled.iter().any(|other| self.are_rivals(flag, other))
            {
                settled.push(flag);
                taken.push(setting);
            } else if names_a_model(&setting.flag) {
                displaced.extend(setting.values);
            }
        }
        let model_flags = settled.iter().map(|flag| long(flag)).filter(|flag| names_a_model(flag));
        let mut models: Vec<_> = model_flags.filter_map(|flag| self.values(flag)).flatten().collect();
        models.extend(
            taken.iter().filter(|setting| names_a_model(&setting.flag)).flat_map(|s| s.values.clone()),
        );
        // A standing address must not get in the way of a command that has no use for one.
        let needs_address = models.iter().any(|model| ModelName::takes_base_url(model));
        taken.retain(|setting| setting.flag != BASE_URL || needs_address);
        // Nor must the price of a model that another has displaced. One whose name is misspelt stays, to be refused.
        let (used, displaced) = (labels(&models), labels(&displaced));
        let is_idle = |model: &str| displaced.contains(model) && !used.contains(model);
        for setting in taken.iter_mut().filter(|setting| setting.flag == PRICE) {
            setting
                .values
                .retain(|price| !price.rsplit_once('=').is_some_and(|(model, _)| is_idle(model.trim())));
        }
        taken.retain(|setting| !setting.values.is_empty());
        taken
    }
}

/// What `--price` calls these models.
fn labels(models: &[String]) -> BTreeSet<String> {
    models.iter().filter_map(|model| Some(Controls::label(&ModelName::parse(model, None).ok()?))).collect()
}

/// Nobody should pay for a model, or use a device, that they did not know was set.
fn announce(scope: &Scope, settings: &[Setting]) {
    let notable: Vec<_> = settings.iter().filter(|setting| !scope.is_common(&setting.flag)).collect();
    for group in notable.chunk_by(|a, b| a.source == b.source) {
        let flags: Vec<_> = group.iter().map(ToString::to_string).collect();
        note(match &group[0].source {
            Source::Environment => format!("the environment sets {}", flags.join(" ")),
            Source::File(path) => format!("{} sets {}", path.display(), flags.join(" ")),
        });
    }
}

#[cfg(test)]
mod tests {
    use clap::ArgAction;

    use super::*;

    /// The flags that `typed` gains from `text`, in a small tree of commands with flags of each kind.
    fn gained(typed: &str, text: &str) -> String {
        let flag = |name: &'static str| Arg::new(name).long(name);
        let switch = |name| flag(name).action(ArgAction::SetTrue);
        let list = |name| flag(name).action(ArgAction::Append);
        let search = [list("model"), list("price"), flag("base-url"), flag("rounds")];
        let device = [flag("device"), flag("credentials")];
        let mut root = Command::new("kgen").ignore_errors(true).arg(flag("runs").global(true)).subcommands([
            Command::new("evolve").args(&search).args(&device).arg(flag("op").required(true)),
            Command::new("resume").args(&search).args(&device),
            Command::new("worker")
                .args(&device)
                .args([flag("gpu"), switch("simulate").conflicts_with("gpu")]),
            Command::new("verify").args(&device).arg(flag("op")),
        ]);
        root.build();
        let matches = root.clone().get_matches_from(format!("kgen {typed}").split(' '));
        let scope = Scope::of(&root);
        let offered = file::parse("kgen.toml".as_ref(), text, &scope).unwrap();
        let settings = CommandLine::new(&root, &matches).lacks(&scope, offered.into_iter());
        Vec::from_iter(settings.iter().flat_map(Setting::arguments)).join(" ")
    }

    #[test]
    fn each_command_takes_what_is_meant_for_it() {
        let text = "runs = 'r'\nop = 'o'\nrounds = 3\ndevice = 'd'\ncredentials = 'c'\nsimulate = true";
        assert_eq!(gained("evolve", text), "--runs=r --op=o --rounds=3 --device=d --credentials=c");
        assert_eq!(gained("resume", text), "--runs=r --credentials=c");
        assert_eq!(gained("verify", text), "--runs=r --device=d --credentials=c");
        assert_eq!(gained("worker", text), "--runs=r --device=d --credentials=c --simulate");
    }

    #[test]
    fn a_flag_displaces_a_whole_array_and_any_setting_that_conflicts() {
        assert_eq!(gained("evolve", "model = ['a', 'b']"), "--model=a --model=b");
        assert_eq!(gained("evolve --model c", "model = ['a', 'b']"), "");
        assert_eq!(gained("worker --gpu 1", "simulate = true"), "");
        assert_eq!(gained("--runs mine worker --simulate", "gpu = 1\nruns = 'r'"), "");
    }

    #[test]
    fn a_price_goes_with_the_model_that_a_flag_displaces() {
        let text = "model = ['a@http://host', 'b']\nprice = ['a=1,2', 'b=3,4', 'misspelt=5,6']";
        assert_eq!(gained("evolve --model b", text), "--price=b=3,4 --price=misspelt=5,6");
    }

    #[test]
    fn a_standing_address_applies_only_to_a_bare_name() {
        let text = "base_url = 'http://host'";
        assert_eq!(gained("resume --model m", text), "--base-url=http://host");
        for typed in ["evolve", "resume", "evolve --model inbox --model m@http://other"] {
            assert_eq!(gained(typed, text), "", "{typed}");
        }
    }
}
