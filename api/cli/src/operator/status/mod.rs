//! `ringfold status`: who is in a job, what each is doing, and who is late.

mod json;
mod text;

use std::process::ExitCode;
use std::time::Duration;

use ringfold_engine::Transport;
use ringfold_engine::settings::parse_duration;
use ringfold_engine::store::Server;

use super::client::{Client, Refusal};
use super::{Access, Target, answer};
use crate::launch::{Error, remark};

const TRANSPORTS: [Transport; 3] = [Transport::Shm, Transport::Rdma, Transport::Tcp];

#[derive(clap::Args)]
pub(crate) struct Status {
    /// Print JSON, for programs to read
    #[arg(long)]
    json: bool,

    /// Report a rank as silent if it has not answered so long after the others
    #[arg(long, value_name = "DURATION", default_value = "500ms", value_parser = parse_duration)]
    wait: Duration,

    #[command(flatten)]
    target: Target,
}

pub(crate) fn status(Status { json, wait, target }: &Status) -> ExitCode {
    answer(|settings| {
        let found = connect(target.find(settings)?).and_then(|mut client| {
            let census = client.census(*wait);
            Ok((client.roll()?, census))
        });
        let (roll, census) = found.map_err(|why| Error::System {
            action: "read the membership".into(),
            reason: why.to_string(),
        })?;
        // The membership can be had even by one who may only read the store.
        let census = census.map_err(|why| remark(format_args!("cannot ask the ranks: {why}"))).ok();
        Ok(match json {
            true => format!("{:#}", json::describe(&roll, census.as_ref())),
            false => text::describe(&roll, census.as_ref()),
        })
    })
}

/// A job on one host closes its port once it has formed, but its own user can still reach it there.
fn connect(access: Access) -> Result<Client, Refusal> {
    Client::connect(&access).or_else(|refusal| {
        let retreat = Server::retreat(&access.coordinator);
        let client = retreat.map(|coordinator| Client::connect(&Access { coordinator, ..access }));
        client.and_then(Result::ok).ok_or(refusal)
    })
}

fn name(transport: Option<Transport>) -> String {
    transport.map_or("undecided".into(), |transport| transport.to_string())
}
