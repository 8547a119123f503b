//! `ringfold doctor`: what this host offers a job, whether that works, and the fix where it does not.
//!
//! Each part of the host is asked as a rank would ask it. Whatever opens a file or calls a driver
//! runs in a [`Probe`], so the doctor itself outlasts anything that crashes or hangs.

mod gpus;
mod limits;
mod network;
mod rdma;
mod report;
mod self_test;
mod settings;
mod shared_memory;

use std::io::{self, Write};
use std::process::{Command, ExitCode};
use std::time::Duration;

use clap::ValueEnum;
use ringfold_engine::settings::{Environment, Settings, Verdict, parse_duration};
use serde::{Deserialize, Serialize};

use self::report::{Check, Report};
use self::self_test::Trial;
use crate::launch::probe::{self, Probe};

pub(crate) const SUBCOMMAND: &str = "examine";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    /// How long each check, and each job of the self-test, may take
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_timeout)]
    timeout: Duration,
}

/// What a probe is started for.
#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
pub(crate) enum Part {
    Secret,
    SharedMemory,
    Network,
    Rdma,
    Gpus,
    /// A rank of the self-test.
    Rank,
    RankOnGpu,
}

/// A probe's answer: its check, and the jobs that should work if that is right.
#[derive(Deserialize, Serialize)]
struct Examination {
    check: Check,
    trials: Vec<Trial>,
}

struct Doctor {
    environment: Environment,
    timeout: Duration,
}

pub(crate) fn main(arguments: &Arguments) -> ExitCode {
    let doctor = Doctor { environment: Environment::current(), timeout: arguments.timeout };
    let mut report = Report::new(!arguments.json);
    let mut trials = Vec::new();

    report.add("settings", settings::check(&doctor.environment));
    for part in [Part::Secret, Part::SharedMemory, Part::Network, Part::Rdma, Part::Gpus] {
        let examination = doctor.ask(part);
        report.add(&part.name(), examination.check);
        trials.extend(examination.trials);
    }
    report.add("locked_memory", limits::locked_memory(trials.iter().any(Trial::uses_rdma)));
    report.add("cpu", limits::cpu());
    report.add("descriptors", limits::descriptors());
    report.add("self_test", self_test::check(&doctor, &trials));

    let rest = match arguments.json {
        true => format!("{:#}\n", serde_json::json!(report)),
        false => report.conclusion(),
    };
    print(&rest);
    ExitCode::from(u8::from(report.problems > 0))
}

/// The probe.
pub(crate) fn examine(part: Part) -> ExitCode {
    let examine = match part {
        Part::Secret => settings::examine_secret,
        Part::SharedMemory => shared_memory::examine,
        Part::Network => network::examine,
        Part::Rdma => rdma::examine,
        Part::Gpus => gpus::examine,
        Part::Rank => return self_test::rank(self_test::on_host),
        Part::RankOnGpu => return self_test::rank(self_test::on_gpu),
    };
    // Alone, so that what another launcher says cannot get in the way.
    match Settings::load(&[("size".into(), "1".into())]) {
        Ok(settings) => probe::answer(&examine(&settings)),
        Err(_) => ExitCode::FAILURE,
    }
}

impl Doctor {
    /// Starts `part` with those of our variables that are good, and that `is_wanted`.
    fn command(&self, part: Part, is_wanted: impl Fn(&str) -> bool) -> Command {
        let mut command = Probe::command(SUBCOMMAND);
        command.arg(part.name());
        for (name, verdict) in self.environment.review() {
            if !matches!(verdict, Verdict::Good(_)) || !is_wanted(name) {
                command.env_remove(name);
            }
        }
        command
    }

    fn ask(&self, part: Part) -> Examination {
        let probe = Probe::start(self.command(part, |_| true), self.timeout);
        probe.and_then(|probe| Probe::next(&mut vec![probe])).unwrap_or_else(|silence| {
            let fix = match (&silence, part) {
                (probe::Silence::Unborn(_), _) => limits::TO_START_PROCESSES,
                (_, Part::Gpus) => gpus::TO_MEND_THE_DRIVER,
                (_, Part::Rdma) => rdma::TO_MEND_THE_DRIVER,
                (_, Part::Secret) => "check the file system that holds it, or set RINGFOLD_SECRET",
                _ => "see `dmesg` for the cause; on a busy host, give a longer --timeout",
            };
            let mut check = Check::default();
            check.problem(format!("the probe {silence}"), fix);
            check.into()
        })
    }
}

impl Part {
    fn name(self) -> String {
        self.to_possible_value().expect("none is skipped").get_name().into()
    }
}

impl From<Check> for Examination {
    fn from(check: Check) -> Self {
        Self { check, trials: Vec::new() }
    }
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let timeout = parse_duration(text)?;
    if timeout.as_secs() > 0 { Ok(timeout) } else { Err("expected at least 1s".into()) }
}

/// The exit status holds even if nobody is reading.
fn print(text: &str) {
    let _ = io::stdout().write_all(text.as_bytes());
}
