//! One launcher that starts the others, over ssh.
//!
//! ```text
//! ringfold run --hosts a:2,b:1      takes the signals, merges the output, prints the one report
//! ├─ ssh a ── agent ── keeper ── ranks 0 and 1
//! └─ ssh b ── agent ── keeper ── rank 2
//! ```
//!
//! The agents then [`meet`](super::meeting) like any launchers. The store is in the first of them,
//! so no host has to reach this one, which may be a laptop.

pub(crate) mod agent;
mod command;
mod fleet;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod remote;
mod wire;

use std::env;
use std::io::{self, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringfold_engine::settings::{Coordinator, Settings};
use ringfold_engine::store::Secret;
use rustix::process::{Resource, Rlimit, getrlimit};

use self::fleet::Fleet;
use self::remote::{Patience, Remote};
use self::wire::{Setup, Store};
use super::hosts::Share;
use super::inbox::inbox;
use super::output::Output;
use super::signals::Wishes;
use super::{DescriptorLimit, Error, Job, Outcome, meeting};

/// For logging in, and again for the agents to find a store that is known to be running.
const START_WITHIN: Duration = Duration::from_secs(60);

/// Runs so many ranks of `job` on each host, and returns once they are gone or out of reach.
pub(crate) fn run(
    job: &Job,
    hosts: &[Share],
    ssh: &str,
    coordinator: Option<Coordinator>,
    settings: &Settings,
) -> Result<Outcome, Error> {
    let setups = setups(job, hosts, coordinator, settings)?;
    let ringfold = env::current_exe().map_err(Error::while_trying("find our own program"))?;
    let at_first = settings.timeout.min(START_WITHIN);
    let patience = Patience { at_first, later: meeting::patience(settings) };
    let raised = DescriptorLimit::raise();
    let descriptors = Rlimit { current: raised.original(), ..getrlimit(Resource::Nofile) };

    let wishes = Wishes::catch()?;
    let (mailer, news) = inbox()?;
    let output = Output::start(setups[0].watched)?;
    let start = |(index, Share { host, .. }): (usize, &Share)| {
        let command = command::agent(host, ssh, &ringfold, patience.later);
        Remote::start(command, descriptors, patience, &output, (index, mailer.clone()))
    };
    let remotes = hosts.iter().enumerate().map(start).collect::<Result<_, _>>()?;
    Ok(Fleet::new(remotes, setups, wishes).run(&news, output))
}

fn setups(
    job: &Job,
    hosts: &[Share],
    coordinator: Option<Coordinator>,
    settings: &Settings,
) -> Result<Vec<Setup>, Error> {
    let first = &hosts[0].host;
    let (secret, store, timeout) = match coordinator {
        // It may be running already, with this user's own secret.
        Some(it) => (settings.secret().map(Some), Store::Given(it.to_string()), settings.timeout),
        None => {
            let name = (!first.is_loopback()).then(|| first.name.clone());
            let store = if hosts.len() == 1 { Store::Private } else { Store::Public(name) };
            (settings.given_secret(), store, settings.timeout.min(START_WITHIN))
        }
    };
    let secret = secret.map_err(Error::usage)?.map_or_else(Secret::random, Ok);
    let secret = secret.map_err(Error::while_trying("get random bytes"))?;
    let directory =
        working_directory().map_err(Error::while_trying("find the working directory"))?;
    let env: Vec<_> = wire::carried_variables().chain(job.env.iter().cloned()).collect();
    let watched =
        io::stdin().is_terminal() || io::stdout().is_terminal() || io::stderr().is_terminal();
    let size = hosts.iter().map(|share| share.ranks).sum();
    let setup = |(order, &Share { ref host, ranks, slots }): (usize, &Share)| Setup {
        job: Job {
            ranks,
            slots,
            shares: if job.terms.is_open() { slots } else { ranks },
            http: job.http.filter(|_| order == 0),
            env: env.clone(),
            ..job.clone()
        },
        directory: directory.clone(),
        secret: secret.reveal().to_owned(),
        store: store.clone(),
        host: host.name.clone(),
        order,
        hosts: hosts.len(),
        size,
        timeout,
        watched,
    };
    Ok(hosts.iter().enumerate().map(setup).collect())
}

/// As the user's shell has it. Where an automounted home really lies can differ from host to host.
fn working_directory() -> io::Result<PathBuf> {
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    let is_ours = |path: &PathBuf| path.is_absolute() && identity(path) == identity(Path::new("."));
    env::var_os("PWD").map(PathBuf::from).filter(is_ours).map_or_else(env::current_dir, Ok)
}
