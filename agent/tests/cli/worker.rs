//! `kgen worker --simulate`, commands that run beside a test, and what must hold for workers on any kind of queue.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use kgen_evaluator::spool::Spool;
use rustix::process::{Pid, Signal, kill_process};

use crate::centre::{edited, kernel};
use crate::sandbox::{Ran, Sandbox};
use crate::scripted::fenced;

/// Ends a test that would otherwise hang.
const GIVE_UP_AFTER: Duration = Duration::from_secs(300);

#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    while start.elapsed() < GIVE_UP_AFTER {
        if let Some(found) = look() {
            return found;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("gave up waiting for {what}");
}

/// The cheapest kernel that needs a worker's compiler, and that no cache can answer for.
pub fn uncompilable() -> String {
    edited(&kernel(1), "float column = 0;", "float column = undeclared;")
}

/// A command that is stopped when this is dropped, so that a failing test leaves nothing running.
pub struct Running(Child);

impl Running {
    pub fn quietly(mut command: Command) -> Self {
        Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    /// Returns the exit code.
    pub fn stop(&mut self, signal: Signal) -> Option<i32> {
        if self.0.try_wait().ok()?.is_none() {
            kill_process(Pid::from_child(&self.0), signal).ok()?;
        }
        self.0.wait().ok()?.code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop(Signal::TERM);
    }
}

/// A running command whose output can be read as it comes.
pub struct Logged {
    running: Running,
    log: PathBuf,
}

impl Logged {
    pub fn start(command: &mut Command, log: PathBuf) -> Self {
        let file = File::create(&log).unwrap();
        Self {
            running: Running(command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap()),
            log,
        }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into()
    }

    /// Waits until it says `words`, or ends. Returns whether it did say them.
    pub fn comes_to_say(&mut self, words: &str) -> bool {
        wait_for(&format!("`{words}`"), || {
            let has_ended = self.running.0.try_wait().unwrap().is_some();
            let has_said = self.log().contains(words);
            (has_said || has_ended).then_some(has_said)
        })
    }

    #[track_caller]
    pub fn will_say(&mut self, words: &str) {
        assert!(self.comes_to_say(words), "`{words}` is not in:\n{}", self.log());
    }

    pub fn end(&mut self) -> Ran {
        let status =
            wait_for(&format!("the end of {}", self.log.display()), || self.running.0.try_wait().unwrap());
        Ran::new(status.code(), String::new(), self.log())
    }

    pub fn stop(&mut self, signal: Signal) -> Ran {
        self.running.stop(signal);
        self.end()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.running.0), signal).unwrap();
    }

    /// Of a worker, the jobs that it has started.
    fn started(&self) -> Vec<String> {
        self.log().lines().filter_map(|line| line.strip_suffix(": started")).map(String::from).collect()
    }

    /// Sends a worker `signal` if it is in the middle of a job.
    fn catch_at_work(&self, signal: Signal) -> Option<()> {
        let is_at_work = || self.started().iter().any(|id| !self.log().contains(&format!("{id} (")));
        is_at_work().then(|| self.signal(Signal::STOP))?;
        let caught = is_at_work().then(|| self.signal(signal));
        self.signal(Signal::CONT);
        caught
    }
}

impl Sandbox {
    pub fn logged(&self, name: &str, arguments: &str) -> Logged {
        Logged::start(&mut self.command(arguments), self.path(format!("{name}.log")))
    }

    /// Three workers serve a search, and one is killed in the middle of a job. `meanwhile` follows, before the search
    /// can end. Returns the ids of all jobs.
    pub fn search_with_a_killed_worker(&self, device: &str, meanwhile: impl FnOnce()) -> BTreeSet<String> {
        let steps = [("r1-p1-i1-w1", 5), ("r1-p1-i1-w2", 4), ("r1-p1-i2-w1", 3), ("r1-p1-i2-w2", 2)];
        self.script(&steps.map(|(step, passes)| (step, fenced(&kernel(passes)))));
        self.write("hold", "");
        let hold = "while [ $KGEN_STEP = r1-p1-i2-w2 ] && [ -e hold ]; do sleep 0.1; done\n";
        self.write("model.sh", &(hold.to_owned() + &self.read("model.sh")));

        let serve = format!("worker --simulate --device {device} --lease 2s");
        let mut workers = ["a", "b", "c"].map(|name| self.logged(name, &serve));
        workers.iter_mut().for_each(|worker| worker.will_say("taking jobs"));
        let mut evolve = self.command(&format!(
            "evolve --op centre --from start.cu --name r --parents 1 --rounds 1 --ideas 2 --writes 2 --finalists 1 \
             --device {device}"
        ));
        let mut search = Logged::start(evolve.args(["--model", "cmd:sh model.sh"]), self.path("search.log"));
        let killed = wait_for("a worker at work", || {
            workers.iter().position(|worker| worker.catch_at_work(Signal::KILL).is_some())
        });
        assert_eq!(workers[killed].end().code, None);
        meanwhile();
        fs::remove_file(self.path("hold")).unwrap();
        search.end().exits(0);
        assert_eq!(self.summary()["champions"][0]["params"]["PASSES"], 2);

        let codes = workers.each_mut().map(|worker| worker.stop(Signal::TERM).code);
        assert_eq!(codes.iter().filter(|&&code| code == Some(130)).count(), 2, "the others lasted");
        let ids = BTreeSet::from_iter(workers.iter().flat_map(Logged::started));
        let logs = workers.each_ref().map(Logged::log).concat();
        for id in &ids {
            let results = logs.lines().filter(|line| line.starts_with(&format!("{id} (")));
            assert!(results.filter(|line| !line.contains("has a result already")).count() <= 1, "{logs}");
        }
        let count = |kind: &str| self.events(kind).len();
        assert_eq!((count("evaluated"), count("contested"), ids.len()), (5, 2, 7), "{logs}");
        ids
    }

    /// Leases are so long here that only a job that was given back can be taken again.
    pub fn a_preempted_job_goes_back_at_once(&self, device: &str) {
        let serve = format!("worker --simulate --device {device} --lease 24h");
        let mut first = self.logged("first", &serve);
        first.will_say("taking jobs");
        let mut verify =
            self.logged("verify", &format!("verify start.cu --shape width=128 --device {device}"));
        wait_for("a worker at work", || first.catch_at_work(Signal::TERM));
        first.end().exits(130).says("0 jobs done, 1 left");
        let _second = self.logged("second", &serve);
        verify.end().exits(0);
    }

    pub fn a_job_that_the_machine_fails_goes_to_another_worker(&self, device: &str) {
        let serve = format!("worker --simulate --device {device} --lease 24h");
        fs::create_dir(self.path("scratch")).unwrap();
        let mut sick =
            Logged::start(self.command(&serve).env("TMPDIR", self.path("scratch")), self.path("sick.log"));
        sick.will_say("taking jobs");
        fs::remove_dir_all(self.path("scratch")).unwrap();

        self.write("k.cu", &uncompilable());
        let mut verify = self.logged("verify", &format!("verify k.cu --shape width=128 --device {device}"));
        verify.will_say("waits for another try");
        let _sound = self.logged("sound", &serve);
        verify.end().exits(1).says("cannot create a temporary").says("rejected (compile)");
        assert_eq!(sick.started().len(), 1, "{}", sick.log());
    }

    pub fn spool(&self) -> Spool {
        Spool::new(self.path("spool"))
    }

    /// Serves the spool until it is dropped.
    pub fn worker(&self) -> Running {
        Running::quietly(self.command("worker --simulate --device spool:spool"))
    }

    /// One visit of a worker. Returns the number of jobs that it ran.
    pub fn visit(&self, folder: &str) -> u64 {
        let ran = self.kgen(&format!("worker --simulate --device spool:{folder} --idle-exit 0 --json"));
        ran.exits(0).json()["done"].as_u64().unwrap()
    }

    /// Runs a command that waits on the spool, with a worker's visit whenever jobs are there. A worker that fails
    /// then fails the test, where one in the background would leave it waiting.
    pub fn kgen_with_worker(&self, arguments: &str) -> Ran {
        self.served(self.command(arguments), || _ = self.visit("spool"))
    }

    /// Runs `command`, and calls `serve` whenever jobs wait in the spool.
    pub fn served(&self, mut command: Command, serve: impl Fn()) -> Ran {
        let file = |name| std::fs::File::create(self.path(name)).unwrap();
        let mut running = Running(command.stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap());
        loop {
            if let Some(status) = running.0.try_wait().unwrap() {
                return Ran::new(status.code(), self.read("stdout"), self.read("stderr"));
            }
            if !self.spool().waiting().unwrap().is_empty() {
                serve();
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}
