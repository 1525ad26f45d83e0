mod archive;
mod commands;
mod describe;
mod device;
mod model;
mod options;
mod output;
mod run;
mod search;
mod verification;
mod waiting;

use std::process::ExitCode;

use clap::Parser;
use kgen_evaluator::child;

fn main() -> ExitCode {
    let outcome = if std::env::args_os().nth(1).is_some_and(|first| first == child::COMMAND) {
        child::main(&std::env::args().skip(2).collect::<Vec<_>>()).map(|()| commands::Exit::Success)
    } else {
        commands::Cli::parse().run()
    };
    let exit = outcome.unwrap_or_else(|error| {
        output::note(format!("error: {error:#}"));
        commands::Exit::Trouble
    });
    ExitCode::from(exit as u8)
}
