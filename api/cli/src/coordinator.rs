//! `ringfold coordinator`: the store alone, for any number of jobs, one after another.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::process::ExitCode;

use ringfold_engine::settings::{Coordinator, Settings};
use ringfold_engine::store::Server;

use crate::launch::{self, DescriptorLimit, Error, Outcome};
use crate::operator::{Access, http};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// What jobs give as their coordinator, or 0.0.0.0:PORT [default: $RINGFOLD_COORDINATOR]
    #[arg(value_name = "HOST:PORT")]
    address: Option<Coordinator>,

    /// Serve the routes that read the membership and set the size, such as at 0.0.0.0:7001
    #[arg(long, value_name = "IP:PORT")]
    http: Option<SocketAddr>,
}

pub(crate) fn main(arguments: &Arguments) -> ExitCode {
    let _descriptors = DescriptorLimit::raise();
    let served = launch::signals::hold_until_stopped(|| start(arguments));
    launch::conclude(served.map(|()| Outcome::default()))
}

fn start(arguments: &Arguments) -> Result<Option<Server>, Error> {
    let settings = Settings::load(&[]).map_err(Error::usage)?;
    let coordinator = (arguments.address.clone().or(settings.coordinator.clone()))
        .ok_or_else(|| Error::usage("give HOST:PORT, or set RINGFOLD_COORDINATOR"))?;
    let access = Access { coordinator, secret: settings.secret().map_err(Error::usage)? };
    let listener = arguments.http.map(http::listen).transpose()?;
    let server = match access.coordinator {
        Coordinator::Etcd(_) if listener.is_some() => None,
        Coordinator::Etcd(_) => {
            return Err(Error::usage("etcd is the store, so give --http, or run nothing here"));
        }
        _ => Some(host(&access)?),
    };
    listener.map(|listener| http::serve(listener, access)).transpose()?;
    Ok(server)
}

fn host(Access { coordinator, secret }: &Access) -> Result<Server, Error> {
    let server = Server::host(coordinator, secret.clone()).map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::AddrNotAvailable => "; run this there, or give 0.0.0.0:PORT",
            ErrorKind::AddrInUse => "; choose another port",
            _ => "",
        };
        Error::System {
            action: format!("listen at {coordinator}"),
            reason: format!("{error}{advice}"),
        }
    })?;
    launch::remark(format_args!("the coordinator is listening at {coordinator}"));
    Ok(server)
}
