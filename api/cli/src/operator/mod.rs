//! `ringfold resize`, `status` and `token`: a running job, from outside.

mod client;
pub(crate) mod http;
mod status;
mod token;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Instant;

use ringfold_engine::settings::{Coordinator, Settings};
use ringfold_engine::store::Secret;

use self::client::{Client, Refusal};
pub(crate) use self::status::{Status, status};
use crate::launch::{self, Error, Outcome, desk};
use crate::run::parse_ranks;

/// All that it takes to steer a job.
#[derive(Clone, PartialEq)]
pub(crate) struct Access {
    pub(crate) coordinator: Coordinator,
    pub(crate) secret: Secret,
}

/// Which job is meant.
#[derive(clap::Args)]
pub(crate) struct Target {
    /// The job's coordinator [default: $RINGFOLD_COORDINATOR, or else your one job on this host]
    #[arg(long, value_name = "HOST:PORT")]
    coordinator: Option<Coordinator>,

    /// The process id of the job's launcher on this host
    #[arg(long, conflicts_with = "coordinator")]
    pid: Option<u32>,
}

#[derive(clap::Args)]
pub(crate) struct Resize {
    /// How many ranks the job is to have
    #[arg(value_name = "N", value_parser = parse_ranks)]
    size: usize,

    /// Return once the size has been asked for, and not when the job has it
    #[arg(long)]
    no_wait: bool,

    #[command(flatten)]
    target: Target,
}

pub(crate) fn resize(arguments: &Resize) -> ExitCode {
    answer(|settings| {
        let Resize { size, no_wait, ref target } = *arguments;
        let cannot = |refusal: Refusal| Error::System {
            action: format!("resize the job to {size}"),
            reason: refusal.to_string(),
        };
        let mut client = Client::connect(&target.find(settings)?).map_err(cannot)?;
        let before = client.request(size).map_err(|refusal| match refusal {
            Refusal::OutOfRange(why) => Error::Usage(why),
            refusal => cannot(refusal),
        })?;
        if no_wait {
            return Ok(format!("asked for a size of {size}; it is {}", before.members.len()));
        }
        client.await_size(&before, size, Instant::now() + settings.timeout).map_err(cannot)?;
        Ok(format!("the job's size is {size}"))
    })
}

/// The token depends on the secret alone, so it can be had where the job is out of reach.
pub(crate) fn token(target: &Target) -> ExitCode {
    answer(|settings| {
        let given = settings.given_secret().map_err(Error::usage)?.filter(|_| target.pid.is_none());
        Ok(token::derive(&given.map_or_else(|| target.find(settings).map(|it| it.secret), Ok)?))
    })
}

fn answer(work: impl FnOnce(&Settings) -> Result<String, Error>) -> ExitCode {
    let text = Settings::load(&[]).map_err(Error::usage).and_then(|settings| work(&settings));
    launch::conclude(text.map(|text| {
        let _ = writeln!(io::stdout(), "{text}");
        Outcome::default()
    }))
}

impl Target {
    fn find(&self, settings: &Settings) -> Result<Access, Error> {
        let named = self.coordinator.as_ref().or(settings.coordinator.as_ref());
        if let Some(coordinator) = named.filter(|_| self.pid.is_none()).cloned() {
            return Ok(Access { coordinator, secret: settings.secret().map_err(Error::usage)? });
        }
        let found = desk::find(self.pid).map_err(Error::while_trying("look for launchers"))?;
        let Some((_, first)) = found.first() else {
            let which = self.pid.map(|pid| format!(" with pid {pid}")).unwrap_or_default();
            return Err(Error::Usage(format!(
                "no launcher of yours{which} runs workers on this host; \
                 run this on one of the job's hosts, or give --coordinator"
            )));
        };
        if found.iter().any(|(_, other)| other != first) {
            let pids: Vec<_> = found.iter().map(|(pid, _)| pid.to_string()).collect();
            let pids = pids.join(", ");
            return Err(Error::Usage(format!(
                "you have several jobs here; give --pid with one of {pids}"
            )));
        }
        Ok(first.clone())
    }
}
