//! `ringfold bench elastic`: hosts a store for each transport, or is one of the workers there.

use std::env;
use std::process::Command;

use clap::builder::RangedU64ValueParser;
use ringfold_benchmarks::elastic::{Report, Run, measure, work};
use ringfold_engine::settings::Settings;
use ringfold_engine::store::Server;

use super::{Failed, TRANSPORT_VARIABLE, TRANSPORTS, fail, in_a_job, print, refuse, transports};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// How many ranks the group has between changes
    #[arg(short = 'n', long, value_name = "N", default_value_t = 4, value_parser = within(2, 256))]
    ranks: usize,

    /// Transports to set side by side, each in a job of its own [default: shm,tcp]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = TRANSPORTS)]
    transport: Vec<String>,

    /// How many crashes to time, and as many shrinks
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = within(1, 100_000))]
    samples: usize,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,

    /// Be one of the workers
    #[arg(long, hide = true)]
    worker: bool,
}

fn within(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    (least..=most).into()
}

pub(super) fn main(arguments: &Arguments, settings: &Settings) -> Result<(), Failed> {
    if arguments.worker {
        return work().map_err(fail);
    } else if in_a_job(settings) || settings.join {
        return Err(refuse(
            "bench elastic starts and kills its own ranks: run it with no launcher",
        ));
    }
    let runs = transports(&arguments.transport).into_iter().map(|it| run(arguments, &it));
    let report = Report::new(arguments.ranks, runs.collect::<Result<_, _>>()?);
    print(&report, report.wrong(), arguments.json)
}

fn run(arguments: &Arguments, transport: &str) -> Result<Run, Failed> {
    let (store, program) = (Server::private().map_err(fail)?, env::current_exe().map_err(fail)?);
    let worker = || {
        let mut command = Command::new(&program);
        command.args(["bench", "elastic", "--worker"]).env(TRANSPORT_VARIABLE, transport);
        command.env("RINGFOLD_COORDINATOR", store.address()).env("RINGFOLD_SECRET", store.secret());
        command.env("RINGFOLD_TIMEOUT", "1m");
        command.env_remove("RINGFOLD_MIN_SIZE").env_remove("RINGFOLD_MAX_SIZE");
        command
    };
    measure(arguments.ranks, arguments.samples, worker)
        .map_err(|error| fail(format!("cannot measure over {transport}: {error}")))
}
