//! `ringfold run`: one job, from the command line.

use std::env;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::ArgGroup;
use ringfold_engine::RANKS_MAX;
use ringfold_engine::settings::{
    Coordinator, Environment, IGNORE, Settings, Verdict, parse_duration,
};

use crate::launch::hosts::HostList;
use crate::launch::{self, Bind, Error, Gpus, Job, Outcome, Terms, meeting, ssh};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("listed").args(["hosts", "hostfile"]))]
pub(crate) struct Arguments {
    /// How many ranks this command starts; with a list of hosts, one for each slot by default
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    #[arg(required_unless_present = "listed")]
    ranks: Option<usize>,

    /// Whether each rank gets its own share of the CPUs
    #[arg(long, value_enum, default_value_t)]
    bind: Bind,

    /// Whether each worker gets its own GPU, of those in CUDA_VISIBLE_DEVICES
    #[arg(long, value_enum, default_value_t)]
    gpus: Gpus,

    /// How long ranks have to end before they are killed, such as 500ms or 2m
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    grace: Duration,

    /// Let ranks write straight to standard output and error, with no "[rank]" before each line
    #[arg(long)]
    no_label: bool,

    /// Set a variable for the ranks, or carry it from here to every host; may be repeated
    #[arg(short = 'x', long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,

    /// The program that each rank runs, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,

    /// Go on when workers or hosts are lost, and wait for more while fewer than this are left
    #[arg(long, value_name = "N", value_parser = parse_ranks, help_heading = "Elastic jobs")]
    min: Option<usize>,

    /// The most ranks that the job may grow to
    #[arg(long, value_name = "N", value_parser = parse_ranks, help_heading = "Elastic jobs")]
    max: Option<usize>,

    /// How many lost workers are replaced, in the whole job [default: 0]
    #[arg(long, value_name = "N", requires = "min", help_heading = "Elastic jobs")]
    max_restarts: Option<usize>,

    /// The most workers on this host [default: -n with a coordinator, and else --max]
    #[arg(long, value_name = "N", value_parser = parse_ranks, conflicts_with = "listed")]
    #[arg(help_heading = "Elastic jobs")]
    slots: Option<usize>,

    /// Serve the routes that read the membership and set the size, such as at 127.0.0.1:7001
    #[arg(long, value_name = "IP:PORT", help_heading = "Elastic jobs")]
    http: Option<SocketAddr>,

    /// Where the launchers of all hosts meet; the one on that host listens, unless something does
    #[arg(long, value_name = "HOST:PORT", help_heading = "One command on each host")]
    coordinator: Option<Coordinator>,

    /// How many ranks the job starts with, on all hosts together [default: --min, or more]
    #[arg(long, value_name = "TOTAL", value_parser = parse_ranks, conflicts_with = "listed")]
    #[arg(help_heading = "One command on each host")]
    size: Option<usize>,

    /// Start ranks on these hosts, such as a:4,b:4
    #[arg(long, value_name = "HOST:N,...", value_parser = HostList::parse)]
    #[arg(help_heading = "One command for all hosts")]
    hosts: Option<HostList>,

    /// The same from a file, in the form of Open MPI or of MPICH
    #[arg(long, value_name = "FILE", help_heading = "One command for all hosts")]
    hostfile: Option<PathBuf>,

    /// The shell command that reaches a host, such as "ssh -F cluster.conf" [default: ssh]
    #[arg(long, value_name = "COMMAND", requires = "listed")]
    #[arg(help_heading = "One command for all hosts")]
    ssh: Option<String>,
}

pub(crate) fn main(arguments: Arguments) -> ExitCode {
    launch::conclude(run(arguments))
}

fn run(mut arguments: Arguments) -> Result<Outcome, Error> {
    let terms = Terms {
        min: arguments.min,
        max: arguments.max,
        restarts: arguments.max_restarts.unwrap_or(0),
    };
    let mut job = Job {
        terms,
        http: arguments.http,
        env: arguments.env.iter().map(variable).collect::<Result<_, _>>()?,
        bind: arguments.bind,
        gpus: arguments.gpus,
        grace: arguments.grace,
        label: !arguments.no_label,
        args: arguments.command.split_off(1),
        ..Job::new(&arguments.command[0], arguments.ranks.unwrap_or(0))
    };
    vet_variables(&mut job)?;
    let coordinator = or_setting(arguments.coordinator, "RINGFOLD_COORDINATOR", str::parse)?;
    let settings = || Settings::load(&[]).map_err(Error::usage);
    let file =
        arguments.hostfile.as_deref().map(HostList::read).transpose().map_err(Error::Usage)?;

    if let Some(list) = arguments.hosts.or(file) {
        let hosts = list.share(arguments.ranks, terms).map_err(Error::Usage)?;
        check_size(hosts.iter().map(|share| share.ranks).sum(), terms)?;
        let ssh = arguments.ssh.as_deref().unwrap_or("ssh");
        return ssh::run(&job, &hosts, ssh, coordinator, &settings()?);
    }
    if let Some(slots) = arguments.slots.filter(|&slots| slots < job.ranks) {
        return Err(Error::Usage(format!("-n is {}, but --slots is only {slots}", job.ranks)));
    }
    let Some(coordinator) = coordinator else {
        if let Some(slots) = arguments.slots.or(terms.max) {
            (job.slots, job.shares) = (slots, slots);
        }
        return match arguments.size {
            Some(size) if size != job.ranks => Err(Error::usage(
                "--size differs from -n, so give --coordinator HOST:PORT, where the launchers meet",
            )),
            _ => check_size(job.ranks, terms).and_then(|()| job.run()),
        };
    };
    job.slots = arguments.slots.unwrap_or(job.ranks);
    job.shares = job.slots;
    match or_setting(arguments.size, "RINGFOLD_SIZE", parse_ranks)?.or(terms.min) {
        Some(size) if size >= job.ranks || terms.is_open() => {
            check_size(size, terms)?;
            meeting::run(&job, size, coordinator, &settings()?)
        }
        Some(size) => {
            Err(Error::Usage(format!("-n is {}, but the whole job's size is {size}", job.ranks)))
        }
        None => Err(Error::Usage(format!(
            "to meet at {coordinator}, give --size or --min: the ranks of all hosts, where -n is this host's"
        ))),
    }
}

/// Says once what each rank would otherwise say of its variables.
fn vet_variables(job: &mut Job) -> Result<(), Error> {
    let environment = Environment::new(env::vars_os().chain(job.env.iter().cloned()));
    job.env.extend(environment.warn().map(|names| (IGNORE.into(), names.into())));
    environment.review().try_for_each(|(_, verdict)| match verdict {
        Verdict::Bad(error) => Err(Error::usage(error)),
        Verdict::Good(_) | Verdict::Unknown { .. } => Ok(()),
    })
}

fn check_size(size: usize, terms: Terms) -> Result<(), Error> {
    Err(Error::Usage(match (terms.min, terms.max) {
        (Some(min), Some(max)) if min > max => format!("--min is {min}, but --max is only {max}"),
        (Some(min), _) if size < min => {
            format!("the job would start with {size} ranks, but --min is {min}")
        }
        (_, Some(max)) if size > max => {
            format!("the job would start with {size} ranks, but --max is {max}")
        }
        _ => return Ok(()),
    }))
}

/// A flag's value, or else its variable's. In a rank, the variables describe the job around it.
fn or_setting<T>(
    flag: Option<T>,
    name: &str,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, Error> {
    let get = |name| env::var(name).ok().filter(|text| !text.is_empty());
    match get(name) {
        Some(text) if flag.is_none() && get("RINGFOLD_RANK").or(get("RINGFOLD_JOIN")).is_none() => {
            parse(&text).map(Some).map_err(|why| Error::Usage(format!("{name} is {text:?}: {why}")))
        }
        _ => Ok(flag),
    }
}

/// Errors never show the value.
fn variable(text: &OsString) -> Result<(OsString, OsString), Error> {
    let mut parts =
        text.as_bytes().splitn(2, |&byte| byte == b'=').map(std::ffi::OsStr::from_bytes);
    let name = parts.next().filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| Error::usage("--env needs NAME or NAME=VALUE"))?;
    let refuse = |why| Error::Usage(format!("--env {}: {why}", name.display()));
    if name.as_bytes().starts_with(b"RINGFOLD_SECRET") {
        return Err(refuse("export it instead; the launcher passes the secret on by itself"));
    }
    let value = parts.next().map(ToOwned::to_owned).or_else(|| env::var_os(name));
    Ok((name.to_owned(), value.ok_or_else(|| refuse("it is not set here"))?))
}

pub(crate) fn parse_ranks(text: &str) -> Result<usize, String> {
    match text.parse() {
        Ok(ranks @ 1..=RANKS_MAX) => Ok(ranks),
        _ => Err(format!("a job has 1 to {RANKS_MAX} ranks")),
    }
}
