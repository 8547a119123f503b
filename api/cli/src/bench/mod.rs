//! `ringfold bench`: starts a job of this same command for each transport, or is a rank of one.

mod elastic;
mod model;
mod output;
mod ranks;
mod scale;
mod tune;

use std::env;
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use ringfold::Group;
use ringfold_benchmarks::{Report, Workload, measure, measure_on_gpu, survey};
use ringfold_engine::settings::Settings;
use serde::Serialize;

use self::output::PLOT;
use self::ranks::Ranks;
use crate::launch::remark;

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

    #[command(flatten)]
    workload: Workload,

    #[command(flatten)]
    ranks: Ranks,

    /// Also draw latency and bandwidth by size in this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Subject {
    /// Check and time the exchange of a model's gradients, fused and one call a tensor
    Model(model::Arguments),
    /// Check and time a recovery, a shrink, an admission and an idle update
    Elastic(elastic::Arguments),
    /// Measure start-up and memory as ranks are added, and time a byte as the size grows
    Scale(scale::Arguments),
    /// Look for thresholds that suit this machine or cluster better than the derived ones
    Tune(tune::Arguments),
}

/// The exit code of a failure that has been explained on standard error.
struct Failed(u8);

pub(crate) fn main(arguments: Arguments) -> ExitCode {
    let is_tuning = matches!(arguments.subject, Some(Subject::Tune(_)));
    let overrides = is_tuning.then(|| (tune::DERIVED.0.into(), tune::DERIVED.1.into()));
    let settings = Settings::load(overrides.as_slice()).map_err(refuse);
    let outcome = settings.and_then(|settings| match &arguments.subject {
        Some(Subject::Elastic(arguments)) => elastic::main(arguments, &settings),
        Some(Subject::Model(arguments)) => model::main(arguments, &settings),
        Some(Subject::Scale(arguments)) => scale::main(arguments, &settings),
        Some(Subject::Tune(arguments)) => tune::main(arguments, &settings),
        None if in_a_job(&settings) => join(&arguments, &settings),
        None => lead(&arguments),
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failed(code)) => ExitCode::from(code),
    }
}

fn in_a_job(settings: &Settings) -> bool {
    settings.rank.is_some() || settings.size.is_some()
}

fn lead(Arguments { workload, ranks, plot, .. }: &Arguments) -> Result<(), Failed> {
    workload.validate(ranks.count()).map_err(refuse)?;
    plot.as_deref().map_or(Ok(()), |path| PLOT.check(path))?;
    let runs = if workload.is_on_gpu() { ranks.start_on_gpus() } else { ranks.start(&["bench"]) };
    publish(&Report::new(workload, ranks.count(), runs?), ranks.json, plot.as_deref())
}

fn join(
    Arguments { workload, ranks, plot, .. }: &Arguments,
    settings: &Settings,
) -> Result<(), Failed> {
    // What can be refused is refused at once, without waiting for the other ranks.
    let options = ranks.options(settings)?;
    workload.validate(1).map_err(refuse)?;

    let mut group = ringfold::init_with(&options).map_err(fail)?;
    let broken = broken(&group);
    agree(workload.dissenter(&mut group).map_err(&broken)?)?;
    workload.validate(group.local_size()).map_err(refuse)?;
    let plot = plot.as_deref().filter(|_| group.rank() == 0 && !ranks.is_handed_over());
    // Only rank 0's path counts, and the others must not be left waiting if that is refused.
    let mut verdict = [plot.is_some(), plot.is_some_and(|path| PLOT.check(path).is_err())];
    group.broadcast(&mut verdict, 0).map_err(&broken)?;
    let [is_plotted, is_refused] = verdict;
    if is_refused {
        return Err(Failed(BAD_OPTIONS));
    }
    // No rank may take its buffers while another is still asking how much memory is free.
    group.barrier().map_err(&broken)?;
    let run = match workload.is_on_gpu() {
        true => measure_on_gpu(&mut group, workload, settings.cuda.gpu),
        false => measure(&mut group, workload),
    };
    let run = run.map_err(&broken)?;
    if ranks.hand_over(&group, &run)? {
        return Ok(());
    }
    let survey =
        (!workload.is_on_gpu()).then(|| survey(&mut group, &options, workload, &run, is_plotted));
    let survey = survey.transpose().map_err(&broken)?;
    let report = Report::new(workload, group.size(), vec![run]).with(survey);
    if group.rank() == 0 { publish(&report, ranks.json, plot) } else { Ok(()) }
}

fn publish(report: &Report, json: bool, plot: Option<&Path>) -> Result<(), Failed> {
    print(report, report.wrong(), json)?;
    plot.map_or(Ok(()), |path| PLOT.save(path, &report.plot()))
}

fn agree(dissenter: Option<usize>) -> Result<(), Failed> {
    dissenter.map_or(Ok(()), |other| {
        Err(refuse(format!("ranks 0 and {other} have different options; give all the same")))
    })
}

fn broken(group: &Group) -> impl Fn(ringfold::Error) -> Failed + use<> {
    let rank = group.rank();
    move |error| fail(format!("rank {rank}: {error}"))
}

fn transports(given: &[String]) -> Vec<String> {
    match (given, set(TRANSPORT_VARIABLE)) {
        ([], None) => TRANSPORTS_DEFAULT.map(String::from).to_vec(),
        ([], Some(setting)) => vec![setting],
        (given, _) => given.to_vec(),
    }
}

fn print(report: &(impl Display + Serialize), wrong: u64, json: bool) -> Result<(), Failed> {
    let text = if json {
        serde_json::to_string_pretty(report).map_err(fail)? + "\n"
    } else {
        report.to_string()
    };
    let written = write(&text);
    if wrong > 0 { Err(fail(format!("{wrong} elements were wrong"))) } else { written }
}

fn write(text: &str) -> Result<(), Failed> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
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
    remark(why);
    Failed(code)
}
