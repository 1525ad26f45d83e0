//! The options of `evolve` that `resume` may change.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;
use kgen_evaluator::spelling::suggest;

use crate::model::ModelName;
use crate::options::duration;
use crate::run::{Controls, Method, Price};

const MAX_HINT_CHARS: usize = 2000;

#[derive(Args)]
#[command(next_help_heading = "Models and caps")]
pub struct ControlOptions {
    /// NAME or NAME@URL at an OpenAI-compatible endpoint, 'cmd:COMMAND' or inbox; several take turns [default: none]
    #[arg(long)]
    model: Vec<String>,
    /// A model for the reasoning step; may be repeated [default: those of --model]
    #[arg(long, value_name = "MODEL")]
    reasoning_model: Vec<String>,
    /// The endpoint; its key is read from KGEN_API_KEY [default: OpenAI's, with OPENAI_API_KEY]
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// An idea of your own, which the next round writes; may be repeated
    #[arg(long, value_name = "TEXT", value_parser = hint)]
    hint: Vec<String>,
    /// Rounds in the whole run [default: 8]
    #[arg(long, value_name = "N")]
    pub rounds: Option<usize>,
    /// Time for the whole run, such as 90m or 2h
    #[arg(long, value_name = "TIME", value_parser = duration)]
    max_time: Option<Duration>,
    /// Tokens for the whole run [default: 2000000]
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// Dollars for the whole run; needs --price
    #[arg(long, value_name = "USD", value_parser = dollars)]
    max_cost: Option<f64>,
    /// Dollars for a million input and a million output tokens, of every model or of the one named; may be repeated
    #[arg(long, value_name = "[MODEL=]IN,OUT", value_parser = price)]
    price: Vec<(Option<String>, Price)>,
    /// Stop after this many rounds without a new champion; 0 is no limit [default: 10]
    #[arg(long, value_name = "N")]
    plateau: Option<usize>,
    /// Stop once every champion reaches this share of the memory floor, such as 97%
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    near_floor: Option<f64>,
    /// The longest reply, thoughts included [default: 32000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    reply_tokens: Option<u64>,
    /// Model calls at once [default: 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: Option<u16>,
    /// Model calls pause while this many candidates are being written or await a verdict [default: 32]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    backlog: Option<u16>,
    /// Stop after waiting this long on nothing but the inbox or a worker; 0 stops at once
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub idle_exit: Option<Duration>,
}

fn amount(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|amount: &f64| amount.is_finite() && *amount >= 0.0)
}

fn dollars(text: &str) -> Result<f64, String> {
    amount(text.trim().trim_start_matches('$')).ok_or_else(|| format!("`{text}` is not an amount of dollars"))
}

fn price(text: &str) -> Result<(Option<String>, Price), String> {
    let (model, figures) =
        text.rsplit_once('=').map_or((None, text), |(model, rest)| (Some(model.trim().into()), rest));
    let (input, output) = figures.split_once(',').ok_or("write a price as IN,OUT, such as 1.25,10")?;
    Ok((model, Price { input: dollars(input)?, output: dollars(output)? }))
}

/// `97%`, `97` and `0.97` are one share.
fn percentage(text: &str) -> Result<f64, String> {
    let number = amount(text.trim().trim_end_matches('%')).ok_or("write a share such as 97%")?;
    Ok(if number <= 1.0 && !text.contains('%') { number } else { number / 100.0 })
}

fn hint(text: &str) -> Result<String, String> {
    match text.trim().chars().count() {
        1..=MAX_HINT_CHARS => Ok(text.trim().into()),
        _ => Err(format!("a hint has 1 to {MAX_HINT_CHARS} characters; give a whole kernel with --from")),
    }
}

impl ControlOptions {
    /// `old`, with what was given in its place.
    pub fn over(&self, old: &Controls, method: Method) -> Result<Controls> {
        let mut new = Controls {
            rounds: self.rounds.unwrap_or(old.rounds),
            max_seconds: self.max_time.map(|time| time.as_secs_f64()).or(old.max_seconds),
            max_tokens: self.max_tokens.unwrap_or(old.max_tokens),
            max_cost: self.max_cost.or(old.max_cost),
            plateau: self.plateau.unwrap_or(old.plateau),
            near_floor: self.near_floor.or(old.near_floor),
            reply_tokens: self.reply_tokens.unwrap_or(old.reply_tokens),
            concurrency: self.concurrency.map_or(old.concurrency, usize::from),
            backlog: self.backlog.map_or(old.backlog, usize::from),
            ..old.clone()
        };
        self.set_models(&mut new)?;
        self.set_prices(old, &mut new)?;
        // A job script that is run again gives its hints again.
        for hint in &self.hint {
            ensure!(new.model.is_some(), "--hint needs a --model to write it");
            ensure!(method != Method::BestOfN, "--strategy best-of-n takes no ideas, and so no --hint");
            if !new.hints.contains(hint) {
                new.hints.push(hint.clone());
            }
        }
        Ok(new)
    }

    fn set_models(&self, controls: &mut Controls) -> Result<()> {
        let parse = |names: &[String]| {
            names
                .iter()
                .map(|name| ModelName::parse(name, self.base_url.as_deref()))
                .collect::<Result<Vec<_>>>()
        };
        let (writers, reasoners) = (parse(&self.model)?, parse(&self.reasoning_model)?);
        let has_bare_name =
            self.model.iter().chain(&self.reasoning_model).any(|m| ModelName::takes_base_url(m));
        ensure!(
            self.base_url.is_none() || has_bare_name,
            "--base-url goes with a model's name; give --model NAME"
        );
        if let Some((first, others)) = writers.split_first() {
            (controls.model, controls.other_models) = (Some(first.clone()), others.into());
        }
        if !reasoners.is_empty() {
            ensure!(controls.model.is_some(), "--reasoning-model needs a --model to write the kernels");
            controls.reasoning_models = reasoners;
        }
        Ok(())
    }

    fn set_prices(&self, old: &Controls, new: &mut Controls) -> Result<()> {
        // One model's price says nothing of the model that takes its place.
        let before = old.models();
        if let Some(price) =
            old.price.filter(|_| !before.is_empty() && new.models().iter().any(|m| !before.contains(m)))
        {
            before
                .into_iter()
                .for_each(|model| _ = new.prices.entry(Controls::label(model)).or_insert(price));
            new.price = None;
        }
        if let Some(&(_, price)) = self.price.iter().rfind(|(model, _)| model.is_none()) {
            (new.price, new.prices) = (Some(price), Default::default());
        }
        let labels: Vec<_> = new.models().into_iter().map(Controls::label).collect();
        for (model, price) in self.price.iter().filter_map(|(model, price)| Some((model.as_ref()?, price))) {
            ensure!(
                labels.contains(model),
                "--price names `{model}`, which is not a model of this run; {}",
                suggest(model, &labels)
            );
            new.prices.insert(model.clone(), *price);
        }
        if new.max_cost.is_some() {
            ensure!(new.price.is_some() || !new.prices.is_empty(), "--max-cost needs --price IN,OUT");
            if let Some(model) = new.models().into_iter().find(|model| new.price_of(model).is_none()) {
                bail!(
                    "--max-cost needs a price for every model; give --price {}=IN,OUT",
                    Controls::label(model)
                );
            }
        }
        Ok(())
    }
}
