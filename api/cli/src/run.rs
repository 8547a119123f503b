//! `ringfold run`: one job, from the command line.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use ringfold_engine::RANKS_MAX;
use ringfold_engine::settings::parse_duration;

use crate::launch::{Bind, Job};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    ranks: usize,

    /// Whether each rank gets its own share of the CPUs
    #[arg(long, value_enum, default_value_t)]
    bind: Bind,

    /// How long ranks have to end before they are killed, such as 500ms or 2m
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    grace: Duration,

    /// Let ranks write straight to standard output and error, with no "[rank]" before each line
    #[arg(long)]
    no_label: bool,

    /// The program that each rank runs, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(crate) fn main(arguments: Arguments) -> ExitCode {
    let Arguments { ranks, bind, grace, no_label, mut command } = arguments;
    let program = command.remove(0);
    let job = Job { args: command, bind, grace, label: !no_label, ..Job::new(program, ranks) };
    ExitCode::from(match job.run() {
        Ok(outcome) => {
            outcome.report();
            outcome.exit_code()
        }
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "ringfold: {error}");
            error.exit_code()
        }
    })
}

pub(crate) fn parse_ranks(text: &str) -> Result<usize, String> {
    match text.parse() {
        Ok(ranks @ 1..=RANKS_MAX) => Ok(ranks),
        _ => Err(format!("a job has 1 to {RANKS_MAX} ranks")),
    }
}
