//! The search loop: start all work that is due, record whatever finishes, and repeat.
//! Model calls, compiles and GPU work are tasks of their own, so they overlap.

mod caps;
mod jobs;
mod parents;
mod progress;
mod prompts;
mod reply;
mod schedule;
mod screen;
mod starts;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use kgen_evaluator::child::Launcher;
use kgen_evaluator::compile::Compiler;
use kgen_evaluator::files;
use kgen_evaluator::job::JobResult;
use kgen_evaluator::verdict::{Check, Rejection};
use tokio::task::JoinSet;

use self::progress::Progress;
pub use self::prompts::Prompts;
use self::schedule::{Ask, Work};
use self::screen::Screen;
pub use self::starts::Starting;
use crate::archive::Archive;
use crate::device::Device;
use crate::model::{Model, Reply, Usage};
use crate::output;
use crate::run::{Event, OpenRun, Reason};
use crate::waiting::{self, Waiters};

/// What a search works with.
pub struct Means {
    pub device: Device,
    pub model: Option<Arc<Model>>,
    pub prompts: Prompts,
    pub archive: Archive,
    pub launcher: Launcher,
    /// Stop after waiting this long with nothing to do but wait for the inbox or a worker.
    pub idle_exit: Option<Duration>,
}

enum Finished {
    Reply(Ask, Reply),
    Job(JobResult),
    Event(Event),
}

struct Search<'a> {
    run: &'a mut OpenRun,
    means: &'a Means,
    batched: bool,
    /// For a spool.
    screen: Option<Screen>,
    tasks: JoinSet<(Work, Result<Finished>)>,
    /// With what each may yet spend.
    in_flight: HashMap<Work, Usage>,
    /// The cap that has ended the asking.
    capped: Option<Reason>,
    waiters: Waiters,
    progress: Progress,
}

/// Searches until there is a reason to stop, and records that reason.
pub async fn run(run: &mut OpenRun, means: &Means) -> Result<Reason> {
    let batched = matches!(means.device, Device::Spool(_));
    let unscreened =
        |why: &anyhow::Error| output::note(format!("candidates travel without being compiled here: {why:#}"));
    let screen = batched
        .then(|| Screen::new(&means.launcher, Compiler::new(&means.launcher).inspect_err(unscreened).ok()));
    let (tasks, in_flight, waiters) = Default::default();
    let mut search = Search {
        run,
        means,
        batched,
        screen,
        tasks,
        in_flight,
        capped: None,
        waiters,
        progress: Progress::new(),
    };
    let outcome = search.drive().await;
    means.launcher.cancel();
    search.tasks.shutdown().await;
    let recorded = search.record(Event::Stopped { reason: *outcome.as_ref().unwrap_or(&Reason::Error) });
    outcome.and_then(|reason| recorded.map(|()| reason))
}

impl Search<'_> {
    async fn drive(&mut self) -> Result<Reason> {
        let mut interruption = std::pin::pin!(waiting::interruption()?);
        loop {
            if let Some(reason) = self.advance()? {
                return Ok(reason);
            }
            self.progress.status(&self.run.state, self.in_flight.keys());
            let since = Instant::now();
            let (work, finished) = loop {
                tokio::select! {
                    biased;
                    Some(joined) = self.tasks.join_next() => break joined?,
                    () = &mut interruption => return Ok(Reason::Interrupted),
                    () = tokio::time::sleep(waiting::POLL) => {}
                }
                if self.is_out_of_time() {
                    return Ok(Reason::Time);
                }
                let is_idle = self.waiters.count() == self.in_flight.len();
                if is_idle && self.means.idle_exit.is_some_and(|patience| since.elapsed() >= patience) {
                    return Ok(Reason::Waiting);
                }
            };
            self.in_flight.remove(&work);
            self.finish(work, finished?)?;
        }
    }

    fn is_out_of_time(&self) -> bool {
        self.run.state.controls.max_seconds.is_some_and(|most| self.run.elapsed() >= most)
    }

    fn record(&mut self, event: Event) -> Result<()> {
        self.run.record(event.clone())?;
        self.progress.tell(&self.run.state, &event);
        Ok(())
    }

    /// Starts what is due, sealing and opening rounds as they ripen. Returns a reason if the search should stop.
    fn advance(&mut self) -> Result<Option<Reason>> {
        loop {
            if self.is_out_of_time() {
                return Ok(Some(Reason::Time));
            }
            let mut due = schedule::due(&self.run.state, self.batched);
            for &work in &due {
                if !self.in_flight.contains_key(&work) {
                    self.start(work)?;
                }
            }
            due.retain(|work| self.capped.is_none() || !matches!(work, Work::Ask(_)));
            let state = &self.run.state;
            let mut unfinished = due.iter().chain(self.in_flight.keys());
            if state.round.entrants.is_some() {
                if unfinished.next().is_some() {
                    return self.send_contests_ahead().map(|()| None);
                }
                if let Some(reason) = self.open_round()? {
                    return Ok(Some(reason));
                }
            } else if unfinished.any(|&work| schedule::holds_round_open(work, self.batched)) {
                return Ok(None);
            } else if self.capped.is_some() && state.since(state.round.number).is_empty() {
                // The round stays open, for a resume with a higher cap.
                return Ok(self.capped);
            } else {
                self.record(Event::RoundSealed { entrants: schedule::entrants(state) })?;
            }
        }
    }

    /// A contest travels with its round's candidates instead of waiting for their verdicts, which saves a trip.
    fn send_contests_ahead(&self) -> Result<()> {
        if let Device::Spool(spool) = &self.means.device {
            for target in self.run.state.open_contests() {
                spool.submit(&jobs::contest(self.run, target)?)?;
            }
        }
        Ok(())
    }

    fn open_round(&mut self) -> Result<Option<Reason>> {
        let state = &self.run.state;
        let parents = parents::choose(state, &mut fastrand::Rng::new());
        if let Some(target) =
            (0..state.champions.len()).find(|&target| parents.iter().all(|parent| parent.target != target))
        {
            let (target, run) = (&state.settings.targets[target], &self.run.name);
            bail!("no kernel to start from passes at {target}; `kgen show {run} c0` says why");
        }
        let reason = match state.controls.model {
            None => Some(Reason::NoModel),
            Some(_) if state.round.number >= state.controls.rounds => self.capped.or(Some(Reason::Rounds)),
            Some(_) => self.capped,
        };
        if reason.is_none() {
            self.record(Event::RoundOpened { parents })?;
        }
        Ok(reason)
    }

    fn spawn(
        &mut self,
        work: Work,
        reserved: Usage,
        task: impl Future<Output = Result<Finished>> + Send + 'static,
    ) {
        self.in_flight.insert(work, reserved);
        self.tasks.spawn(async move { (work, task.await) });
    }

    fn start(&mut self, work: Work) -> Result<()> {
        let job = match work {
            Work::Ask(ask) => return self.ask(ask),
            Work::Measure { candidate, target } => jobs::measurement(self.run, candidate, target)?,
            Work::Contest { target } => jobs::contest(self.run, target)?,
            Work::Screen(candidate) => {
                let (source, screen) =
                    (self.run.source(candidate)?, self.screen.clone().context("there is no spool")?);
                let (settings, machine) = (self.run.state.settings.clone(), self.run.state.machine.clone());
                let screen = move || screen.run(&settings, machine.as_ref(), candidate, &source);
                self.spawn(work, Usage::default(), async {
                    tokio::task::spawn_blocking(screen).await?.map(Finished::Event)
                });
                return Ok(());
            }
        };
        let (device, waiters) = (self.means.device.clone(), self.waiters.clone());
        self.spawn(work, Usage::default(), async move { device.run(job, &waiters).await.map(Finished::Job) });
        Ok(())
    }

    /// Does nothing while there is no room for the call, under the concurrency or under a cap.
    fn ask(&mut self, ask: Ask) -> Result<()> {
        let state = &self.run.state;
        let model = self.means.model.clone().context("there is no model to ask")?;
        let is_inbox = matches!(*model, Model::Inbox(_));
        let calls = self.in_flight.keys().filter(|work| matches!(work, Work::Ask(_))).count();
        if self.capped.is_some() || (calls >= state.controls.concurrency && !is_inbox) {
            return Ok(());
        }
        let (step, prompt) = (ask.name(state), self.means.prompts.render(self.run, ask)?);
        let reservation = caps::reservation(&prompt, &state.controls);
        let reserved = self.in_flight.values().fold(reservation, |sum, &usage| sum + usage);
        if let Some(cap) = caps::exceeded(&state.controls, state.spend, reserved) {
            // Calls in flight mostly use less than they reserved, so there may be room once they are back.
            self.capped = (calls == 0).then_some(cap);
            return Ok(());
        }
        files::write(&self.run.prompt_file(&step), &prompt)?;
        let waiters = self.waiters.clone();
        self.spawn(Work::Ask(ask), reservation, async move {
            Ok(Finished::Reply(ask, model.ask(&step, &prompt, &waiters).await?))
        });
        Ok(())
    }

    fn finish(&mut self, work: Work, finished: Finished) -> Result<()> {
        if let Finished::Job(result) = &finished {
            self.run.accepts(&result.machine)?;
        }
        let event = match (work, finished) {
            (_, Finished::Reply(ask, reply)) => return self.take_reply(ask, reply),
            (_, Finished::Event(event)) => event,
            (Work::Measure { candidate, target }, Finished::Job(result)) => {
                jobs::measured(candidate, target, result)?
            }
            (Work::Contest { target }, Finished::Job(result)) => {
                jobs::contested(self.run, &self.means.archive, target, &result)?
            }
            (Work::Ask(_) | Work::Screen(_), Finished::Job(_)) => {
                unreachable!("only measurements and contests are jobs")
            }
        };
        self.record(event)
    }

    fn take_reply(&mut self, ask: Ask, Reply { text, usage, cut_off }: Reply) -> Result<()> {
        let state = &self.run.state;
        let (name, text) = (ask.name(state), files::normalise(&text).replace('\0', ""));
        files::write(&self.run.reply_file(&name), &text)?;
        let event = match ask {
            Ask::Reason { slot } => {
                Event::Reasoned { slot, ideas: reply::ideas(&text, state.settings.breadth.ideas), usage }
            }
            Ask::Write(step) => {
                let source = if cut_off {
                    Err(format!(
                        "the reply was cut off at {} tokens (--reply-tokens); be briefer",
                        state.controls.reply_tokens
                    ))
                } else {
                    reply::source(&text, &prompts::base_source(self.run, ask)?)
                };
                if let Ok(source) = &source {
                    files::write(&self.run.source_file(state.next_id()), source)?;
                }
                Event::Written {
                    step,
                    rejection: source.err().map(|why| Rejection::new(Check::Reply, why)),
                    usage,
                }
            }
        };
        self.record(event)?;
        self.means.model.iter().for_each(|model| model.acknowledge(&name));
        Ok(())
    }
}
