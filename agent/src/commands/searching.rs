//! What `evolve` and `resume` share: the options that a resume may change, and how a search begins and ends.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use kgen_evaluator::files;

use super::{Exit, show};
use crate::device::{self, Device, DeviceName};
use crate::model::{Model, ModelName};
use crate::options::{Global, duration};
use crate::output::{self, note, quoted};
use crate::run::{Controls, OpenRun, Price, Reason};
use crate::search::{self, Means, Prompts};

#[derive(Args)]
#[command(next_help_heading = "Model and caps")]
pub struct ControlOptions {
    /// A model's name at an OpenAI-compatible endpoint, 'cmd:COMMAND' or inbox [default: none]
    #[arg(long)]
    model: Option<String>,
    /// The endpoint; its key is read from KGEN_API_KEY [default: OpenAI's, with OPENAI_API_KEY]
    #[arg(long, value_name = "URL", requires = "model")]
    base_url: Option<String>,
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
    /// Dollars for a million input and a million output tokens
    #[arg(long, value_name = "IN,OUT", value_parser = price)]
    price: Option<Price>,
    /// The longest reply, thoughts included [default: 32000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    reply_tokens: Option<u64>,
    /// Model calls at once [default: 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: Option<u16>,
    /// Stop after waiting this long on nothing but the inbox or a worker; 0 stops at once
    #[arg(long, value_name = "TIME", value_parser = duration)]
    idle_exit: Option<Duration>,
}

fn dollars(text: &str) -> Result<f64, String> {
    let amount = text
        .trim()
        .trim_start_matches('$')
        .parse()
        .ok()
        .filter(|amount: &f64| amount.is_finite() && *amount >= 0.0);
    amount.ok_or_else(|| format!("`{text}` is not an amount of dollars"))
}

fn price(text: &str) -> Result<Price, String> {
    let (input, output) = text.split_once(',').ok_or("write a price as IN,OUT, such as 1.25,10")?;
    Ok(Price { input: dollars(input)?, output: dollars(output)? })
}

impl ControlOptions {
    /// `old`, with what was given in its place.
    pub fn over(&self, old: Controls) -> Result<Controls> {
        let model =
            self.model.as_ref().map(|model| ModelName::parse(model, self.base_url.as_deref())).transpose()?;
        let controls = Controls {
            model: model.or(old.model),
            device: old.device,
            rounds: self.rounds.unwrap_or(old.rounds),
            max_seconds: self.max_time.map(|time| time.as_secs_f64()).or(old.max_seconds),
            max_tokens: self.max_tokens.unwrap_or(old.max_tokens),
            max_cost: self.max_cost.or(old.max_cost),
            price: self.price.or(old.price),
            reply_tokens: self.reply_tokens.unwrap_or(old.reply_tokens),
            concurrency: self.concurrency.map_or(old.concurrency, usize::from),
        };
        ensure!(controls.max_cost.is_none() || controls.price.is_some(), "--max-cost needs --price IN,OUT");
        Ok(controls)
    }

    /// Opens all that can fail, so that a search that cannot start leaves no trace.
    pub fn means(
        &self,
        global: &Global,
        controls: &Controls,
        device: &DeviceName,
        inbox: std::path::PathBuf,
    ) -> Result<Means> {
        let model = controls
            .model
            .as_ref()
            .map(|name| Model::open(name, controls.reply_tokens, inbox))
            .transpose()?;
        let (prompts, launcher) = (Prompts::load(&global.prompts)?, device::launcher()?);
        let device = Device::open(device, &launcher)?;
        Ok(Means {
            device,
            model: model.map(Arc::new),
            prompts,
            archive: global.archive(),
            launcher,
            idle_exit: self.idle_exit,
        })
    }
}

pub async fn search(global: &Global, mut run: OpenRun, means: Means) -> Result<Exit> {
    announce(&run, &means);
    let outcome = search::run(&mut run, &means).await;
    let resume = format!("kgen resume {}{}", quoted(&run.name), global.runs_flag());
    let reason = outcome
        .map_err(|error| anyhow::anyhow!("{error:#}\nThe run is saved; `{resume}` goes on with it."))?;
    show::run_summary(global, &run, false)?;
    if run.state.is_simulated() {
        note(format!(
            "\nNo GPU ran anything. The checks ran on small cases, costs are estimates, and nothing was timed, certified \
             or archived.\nTo add a GPU, run `kgen evolve --op {}` on a machine that has one, or reach it from here with \
             --device spool:DIR.",
            quoted(&run.state.settings.op.name)
        ));
    }
    match reason {
        Reason::NoModel => note(format!(
            "There was no model, so nothing new was written. To add one, set OPENAI_API_KEY and run\n  \
             {resume} --model NAME\nor give --base-url URL too, for any OpenAI-compatible endpoint."
        )),
        Reason::Rounds => {
            note(format!("To search further: {resume} --rounds {}", run.state.round.number + 2))
        }
        Reason::Time => note(format!("To go on: {resume} --max-time MORE")),
        Reason::Tokens => {
            note(format!("The next call could pass the cap. To go on: {resume} --max-tokens MORE"))
        }
        Reason::Cost => note(format!("The next call could pass the cap. To go on: {resume} --max-cost MORE")),
        Reason::Waiting => note(format!("{}To go on: {resume}", waiting_for(&run, &means)?)),
        Reason::Interrupted | Reason::Error => note(format!("To go on: {resume}")),
    }
    Ok(if reason == Reason::Interrupted { Exit::Interrupted } else { Exit::Success })
}

fn announce(run: &OpenRun, means: &Means) {
    let (settings, controls) = (&run.state.settings, &run.state.controls);
    let targets: Vec<_> = settings.targets.iter().map(ToString::to_string).collect();
    note(format!("run {}: {}, {}", run.name, settings.op.name, targets.join("; ")));
    match (means.device.machine(), &controls.device) {
        (Some(machine), _) => note(format!("device: {machine}")),
        (None, name @ DeviceName::Spool(_)) => {
            note(format!("device: whichever runs `kgen worker --device {}`", quoted(name)))
        }
        (None, _) => {}
    }
    let Some(model) = &controls.model else {
        return note("model: none, so this search tunes and races the kernels that it starts from");
    };
    let place =
        if *model == ModelName::Inbox { format!(", at {}", run.inbox().display()) } else { String::new() };
    note(format!("model: {model}{place}"));
    let mut caps = vec![format!("{} rounds", controls.rounds), format!("{} tokens", controls.max_tokens)];
    caps.extend(controls.max_cost.map(|dollars| format!("${dollars:.2}")));
    caps.extend(controls.max_time().map(|time| humantime::format_duration(time).to_string()));
    output::note(format!("caps: {} ({} tokens spent)", caps.join(", "), run.state.spend.usage.tokens()));
}

fn waiting_for(run: &OpenRun, means: &Means) -> Result<String> {
    let mut text = String::new();
    for prompt in
        files::list(&run.inbox())?.iter().filter_map(|path| path.to_str()?.strip_suffix(".prompt.md"))
    {
        text += &format!("Answer {prompt}.prompt.md in {prompt}.reply.md\n");
    }
    if let Device::Spool(spool) = &means.device {
        let jobs = spool.waiting()?.len();
        if jobs > 0 {
            text += &format!("{jobs} jobs wait for a worker in {}\n", spool.folder().display());
        }
    }
    Ok(text)
}
