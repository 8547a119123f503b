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

fn start(arguments: &Arguments) -> Result<Server, Error> {
    let settings = Settings::load(&[]).map_err(Error::usage)?;
    let address = (arguments.address.as_ref().or(settings.coordinator.as_ref()))
        .ok_or_else(|| Error::usage("give HOST:PORT, or set RINGFOLD_COORDINATOR"))?;
    let secret = settings.secret().map_err(Error::usage)?;
    let server = Server::host(address, secret.clone()).map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::AddrNotAvailable => "; run this there, or give 0.0.0.0:PORT",
            ErrorKind::AddrInUse => "; choose another port",
            _ => "",
        };
        Error::System { action: format!("listen at {address}"), reason: format!("{error}{advice}") }
    })?;
    if let Some(listener) = arguments.http.map(http::listen).transpose()? {
        http::serve(listener, Access { coordinator: address.clone(), secret })?;
    }
    launch::remark(format_args!("the coordinator is listening at {address}"));
    Ok(server)
}
