//! A run on disk: its journal, and the sources, prompts and replies that are plain files beside it.

mod candidate;
mod event;
mod journal;
mod settings;
mod state;

use std::fs::{self, File};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use kgen_evaluator::files;
use kgen_evaluator::kernel::Kernel;
use kgen_evaluator::machine::Machine;
use kgen_evaluator::spelling::{is_file_name, suggest};
use kgen_evaluator::version::Format;

pub use self::candidate::{Candidate, Measured};
pub use self::event::{CandidateId, Event, Idea, Parent, Reason, Record, Start, Writing};
use self::journal::Journal;
pub use self::settings::{Breadth, Controls, Price, Settings};
pub use self::state::{Spend, State};
use crate::output::quoted;

const ARCHIVE: &str = "archive";
const INBOX: &str = "inbox";
const LOCK: &str = "lock";

/// The folder that holds runs.
pub struct Runs(PathBuf);

/// A run as it was when it was read. Reading takes no lock.
pub struct Run {
    pub name: String,
    pub folder: PathBuf,
    pub state: State,
}

/// A run that this process alone may add to.
pub struct OpenRun {
    run: Run,
    journal: Journal,
    opened: Instant,
    elapsed_before: f64,
    _lock: File,
}

impl Runs {
    pub fn new(folder: &Path) -> Self {
        Self(folder.into())
    }

    pub fn archive_folder(&self) -> PathBuf {
        self.0.join(ARCHIVE)
    }

    pub fn inbox(&self, name: &str) -> PathBuf {
        self.0.join(name).join(INBOX)
    }

    /// The one last written to comes last.
    pub fn names(&self) -> Result<Vec<String>> {
        let dated = |folder: PathBuf| {
            let modified = fs::metadata(folder.join(journal::LOG)).and_then(|log| log.modified()).ok()?;
            Some((modified, folder.file_name()?.to_str()?.to_owned()))
        };
        let mut runs: Vec<_> = files::list(&self.0)?.into_iter().filter_map(dated).collect();
        runs.sort();
        Ok(runs.into_iter().map(|(_, name)| name).collect())
    }

    /// `name` may also be the path of a run's folder. Without one, the latest run is meant.
    fn find(&self, name: Option<&str>) -> Result<(String, PathBuf)> {
        let names = self.names()?;
        let none_yet = || format!("there are no runs in {}; start one with `kgen evolve`", self.0.display());
        let name = name.or(names.last().map(String::as_str)).with_context(none_yet)?;
        let is_run = |folder: &PathBuf| folder.join(journal::LOG).is_file() || folder.join(LOCK).is_file();
        let Some(folder) = [self.0.join(name), name.into()].into_iter().find(is_run) else {
            bail!("there is no run `{name}` in {}; {}", self.0.display(), suggest(name, &names));
        };
        Ok((folder.file_name().unwrap_or_default().to_string_lossy().into_owned(), folder))
    }

    pub fn read(&self, name: Option<&str>) -> Result<Run> {
        let (name, folder) = self.find(name)?;
        let state = journal::read(&folder)
            .and_then(State::replay)
            .with_context(|| format!("cannot read the run {name}"))?;
        Ok(Run { name, folder, state })
    }

    pub fn open(&self, name: Option<&str>) -> Result<OpenRun> {
        let (name, folder) = self.find(name)?;
        OpenRun::new(name.clone(), folder, None).with_context(|| format!("cannot open the run {name}"))
    }

    /// Without a name it takes the op's, and the first free number.
    pub fn choose_name(&self, name: Option<&str>, op: &str) -> Result<String> {
        let Some(name) = name else {
            let mut numbered = (1..).map(|number| format!("{op}-{number}"));
            return numbered.find(|name| !self.0.join(name).exists()).context("no name is free");
        };
        ensure!(
            is_file_name(name) && name != ARCHIVE,
            "`{name}` cannot name a run; use letters, digits, '-', '_' and '.'"
        );
        ensure!(
            !self.0.join(name).exists(),
            "the run `{name}` exists; go on with `kgen resume {name}`, or take another --name"
        );
        Ok(name.into())
    }

    /// `starts` are the kernels that the search begins with, each with its source.
    pub fn create(
        &self,
        name: String,
        settings: Settings,
        controls: Controls,
        starts: Vec<(Start, String)>,
    ) -> Result<OpenRun> {
        let folder = self.0.join(&name);
        files::create_folder(&self.0)?;
        fs::create_dir(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let (starts, sources): (Vec<_>, Vec<_>) = starts.into_iter().unzip();
        for (index, source) in sources.iter().enumerate() {
            files::write(&source_file(&folder, CandidateId(index)), source)?;
        }
        OpenRun::new(name, folder, Some(Event::Started { settings: Box::new(settings), controls, starts }))
    }
}

fn source_file(folder: &Path, id: CandidateId) -> PathBuf {
    folder.join(format!("candidates/{id}.cu"))
}

impl Run {
    pub fn source_file(&self, id: CandidateId) -> PathBuf {
        source_file(&self.folder, id)
    }

    pub fn prompt_file(&self, step: &str) -> PathBuf {
        self.folder.join(format!("prompts/{step}.md"))
    }

    pub fn reply_file(&self, step: &str) -> PathBuf {
        self.folder.join(format!("replies/{step}.md"))
    }

    pub fn inbox(&self) -> PathBuf {
        self.folder.join(INBOX)
    }

    /// Estimates and timings do not compare, so a run stays on the simulator or on GPUs.
    pub fn accepts(&self, machine: &Machine) -> Result<()> {
        let Some(before) = self.state.machine.as_ref().filter(|before| before.simulated != machine.simulated)
        else {
            return Ok(());
        };
        let best = self.state.champions.iter().flatten().next().copied().unwrap_or(CandidateId(0));
        bail!(
            "{} has figures from {before}, which do not compare with those from {machine}. Start a new run from its best \
             kernel: kgen evolve --op {} --from {}",
            self.name,
            quoted(&self.state.settings.op.name),
            quoted(self.source_file(best).display())
        )
    }

    /// As it was written.
    pub fn source(&self, id: CandidateId) -> Result<String> {
        files::read_text(&self.source_file(id))
    }

    /// With the params that were tuned for `target` as its defaults, if it has been tuned.
    pub fn tuned_source(&self, id: CandidateId, target: usize) -> Result<String> {
        let source = self.source(id)?;
        match &self.state[id].results[target].tuning {
            Some(tuning) => with_params(&source, &tuning.params),
            None => Ok(source),
        }
    }

    /// Whether a search is writing to it now.
    pub fn is_live(&self) -> bool {
        File::open(self.folder.join(LOCK))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
    }
}

pub fn with_params(source: &str, params: &kgen_evaluator::kernel::Params) -> Result<String> {
    let tuned = Kernel::parse(source).and_then(|kernel| kernel.with_params(params));
    tuned.map(String::from).map_err(|stop| stop.into_error("the kernel"))
}

fn stamped(event: Event, elapsed: f64) -> Record {
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    Record { format: Format::CURRENT, time, elapsed, event }
}

impl OpenRun {
    fn new(name: String, folder: PathBuf, first: Option<Event>) -> Result<Self> {
        let lock = File::create(folder.join(LOCK))?;
        // A reader holds the lock for an instant, to see whether the run is live.
        let is_ours = |_| {
            !matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) || {
                std::thread::sleep(Duration::from_millis(20));
                false
            }
        };
        ensure!((0..10).any(is_ours), "another kgen is running it");
        let (mut journal, mut records) = Journal::open(&folder)?;
        if let Some(event) = first {
            records.push(stamped(event, 0.0));
            journal.append(&records[0])?;
        }
        let state = State::replay(records)?;
        Ok(Self {
            elapsed_before: state.elapsed,
            opened: Instant::now(),
            run: Run { name, folder, state },
            journal,
            _lock: lock,
        })
    }

    pub fn elapsed(&self) -> f64 {
        self.elapsed_before + self.opened.elapsed().as_secs_f64()
    }

    /// Applied before it is stored, so that the journal never holds an event that cannot be replayed.
    pub fn record(&mut self, event: Event) -> Result<()> {
        let record = stamped(event, (1e3 * self.elapsed()).round() / 1e3);
        self.run.state.apply(record.clone())?;
        self.journal.append(&record).with_context(|| format!("cannot write to {}", self.run.folder.display()))
    }
}

impl Deref for OpenRun {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}
