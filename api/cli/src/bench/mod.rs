//! `ringfold bench`: starts a job of this same command for each transport, or is a rank of one.

mod elastic;

use std::env;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::{self, ExitCode};

use ringfold_benchmarks::{Report, Run, Workload, measure, survey};
use ringfold_engine::settings::Settings;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::Serialize;

use crate::launch::Job;
use crate::run::parse_ranks;

const RANKS_DEFAULT: usize = 2;
const TRANSPORTS: [&str; 4] = ["auto", "shm", "tcp", "rdma"];
const TRANSPORTS_DEFAULT: [&str; 2] = ["shm", "tcp"];
const TRANSPORT_VARIABLE: &str = "RINGFOLD_TRANSPORT";
/// As clap exits for the options that it refuses.
const BAD_OPTIONS: u8 = 2;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    subject: Option<Subject>,

    /// How many ranks to start, unless a launcher has started them [default: 2]
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    ranks: Option<usize>,

    /// Transports to set side by side, each in a job of its own; one only under a launcher [default: shm,tcp]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = TRANSPORTS)]
    transport: Vec<String>,

    #[command(flatten)]
    workload: Workload,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,

    /// Where rank 0 leaves its figures for the `bench` that started the job
    #[arg(long, hide = true)]
    report_to: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Subject {
    /// Check and time a recovery, a shrink, an admission and an idle update
    Elastic(elastic::Arguments),
}

/// The exit code of a failure that has been explained on standard error.
struct Failed(u8);

pub(crate) fn main(arguments: Arguments) -> ExitCode {
    let outcome = Settings::load(&[]).map_err(refuse).and_then(|settings| {
        let in_a_job = settings.rank.is_some() || settings.size.is_some();
        match &arguments.subject {
            Some(Subject::Elastic(arguments)) => elastic::main(arguments, &settings),
            None if in_a_job => join(&arguments, &settings),
            None => lead(&arguments),
        }
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failed(code)) => ExitCode::from(code),
    }
}

fn lead(arguments: &Arguments) -> Result<(), Failed> {
    let ranks = arguments.ranks.unwrap_or(RANKS_DEFAULT);
    arguments.workload.validate(ranks).map_err(refuse)?;
    let runs = transports(&arguments.transport).into_iter().map(|it| start(ranks, &it));
    let report = Report::new(&arguments.workload, ranks, runs.collect::<Result<_, _>>()?);
    print(&report, report.wrong(), arguments.json)
}

fn transports(given: &[String]) -> Vec<String> {
    match (given, set(TRANSPORT_VARIABLE)) {
        ([], None) => TRANSPORTS_DEFAULT.map(String::from).to_vec(),
        ([], Some(setting)) => vec![setting],
        (given, _) => given.to_vec(),
    }
}

fn start(ranks: usize, transport: &str) -> Result<Run, Failed> {
    let cannot = |error: io::Error| fail(format!("cannot start the ranks: {error}"));
    // A file with no name of its own, so that nothing is left behind however we end.
    let figures = memfd_create("figures", MemfdFlags::CLOEXEC).map_err(|it| cannot(it.into()))?;
    let report_to = format!("--report-to=/proc/{}/fd/{}", process::id(), figures.as_raw_fd());
    let job = Job {
        args: ["bench".into(), report_to.into()]
            .into_iter()
            .chain(env::args_os().skip(2))
            .collect(),
        env: vec![(TRANSPORT_VARIABLE.into(), transport.into())],
        label: false,
        ..Job::new(env::current_exe().map_err(cannot)?, ranks)
    };
    let outcome = job.run().map_err(|error| explain(error.exit_code(), error))?;
    outcome.report();
    match (outcome.exit_code(), outcome.interrupt) {
        (0, None) => serde_json::from_reader(io::BufReader::new(File::from(figures)))
            .map_err(|error| fail(format!("cannot read rank 0's figures: {error}"))),
        (0, Some(signal)) => Err(Failed(128 + signal as u8)),
        (code, _) => Err(Failed(code)),
    }
}

fn join(arguments: &Arguments, settings: &Settings) -> Result<(), Failed> {
    let Arguments { ranks, transport, workload, json, report_to, .. } = arguments;
    // What can be refused is refused at once, without waiting for the other ranks.
    if let Some((ranks, size)) = ranks.zip(settings.size).filter(|(ranks, size)| ranks != size) {
        return Err(refuse(format!(
            "-n is {ranks}, but the launcher started {size}; under a launcher, leave it out"
        )));
    }
    let options = ringfold::Options::new();
    let options = match &transport[..] {
        _ if report_to.is_some() => options,
        [] => options,
        [only] => options.set("transport", only),
        _ => {
            return Err(refuse(format!(
                "under a launcher, --transport takes one transport; to allow several, set {TRANSPORT_VARIABLE}"
            )));
        }
    };
    workload.validate(1).map_err(refuse)?;

    let mut group = ringfold::init_with(&options).map_err(fail)?;
    let (rank, size) = (group.rank(), group.size());
    let broken = |error: ringfold::Error| fail(format!("rank {rank}: {error}"));
    if let Some(other) = workload.dissenter(&mut group).map_err(broken)? {
        return Err(refuse(format!(
            "ranks 0 and {other} have different options; give all the same"
        )));
    }
    workload.validate(group.local_size()).map_err(refuse)?;
    // No rank may take its buffers while another is still asking how much memory is free.
    group.barrier().map_err(broken)?;
    let run = measure(&mut group, workload).map_err(broken)?;
    match report_to {
        None => {
            let survey = survey(&mut group, &options, workload, &run).map_err(broken)?;
            let report = Report::new(workload, size, vec![run]).with(survey);
            if rank == 0 { print(&report, report.wrong(), *json) } else { Ok(()) }
        }
        Some(_) if rank != 0 => Ok(()),
        Some(path) => fs::write(path, serde_json::to_vec(&run).map_err(fail)?)
            .map_err(|error| fail(format!("cannot write {}: {error}", path.display()))),
    }
}

fn print(report: &(impl Display + Serialize), wrong: u64, json: bool) -> Result<(), Failed> {
    let text = if json {
        serde_json::to_string_pretty(report).map_err(fail)? + "\n"
    } else {
        report.to_string()
    };
    match (io::stdout().write_all(text.as_bytes()), wrong) {
        (_, 1..) => Err(fail(format!("{wrong} elements were wrong"))),
        (Err(error), _) if error.kind() != ErrorKind::BrokenPipe => {
            Err(fail(format!("cannot print the results: {error}")))
        }
        _ => Ok(()),
    }
}

/// As for the library, an empty variable is an unset one.
fn set(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn refuse(why: impl Display) -> Failed {
    explain(BAD_OPTIONS, why)
}

fn fail(why: impl Display) -> Failed {
    explain(1, why)
}

fn explain(code: u8, why: impl Display) -> Failed {
    // One write, since the ranks share the stream.
    let _ = io::stderr().write_all(format!("ringfold: {why}\n").as_bytes());
    Failed(code)
}
