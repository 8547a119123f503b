//! `torchrun`, and whatever else sets the variables of PyTorch's `env://`.

use super::{Ancestor, JobId, Launch, Launcher, Meeting, Site, Variables};
use crate::settings::coordinator::{Coordinator, is_host_name};
use crate::{Rank, Result};

const NAME: &str = "torchrun";

pub(super) const LAUNCHER: Launcher = Launcher {
    name: NAME,
    daemons: &[],
    marks: &["TORCHELASTIC_RUN_ID", "RANK"],
    is_present,
    read,
};

/// Scripts export some of these for their own use, so only the whole set is taken for a launcher.
fn is_present(variables: &Variables) -> bool {
    variables.has("TORCHELASTIC_RUN_ID")
        || ["RANK", "WORLD_SIZE", "MASTER_ADDR"].iter().all(|name| variables.has(name))
}

fn read(variables: &Variables, _: &[Ancestor]) -> Result<Launch> {
    let (rank, size) = variables.place("RANK", "WORLD_SIZE")?;
    Ok(Launch { launcher: NAME, rank, size, meeting: meeting(variables, rank, size) })
}

/// `MASTER_PORT` belongs to PyTorch's own store. It only tells this job from others on that host.
fn meeting(variables: &Variables, rank: Rank, size: usize) -> Result<Meeting> {
    let port = variables.number("MASTER_PORT", 0, u16::MAX.into())?;
    let host = variables.parse("MASTER_ADDR", host)?;
    let mut parts = vec![Some(port.to_string()), variables.get("TORCHELASTIC_RUN_ID")];
    let is_local =
        variables.has("LOCAL_WORLD_SIZE") && variables.number("LOCAL_WORLD_SIZE", 1, size)? == size;
    if !is_local && !Coordinator::Tcp(host.clone(), 0).is_private() {
        // Each host has its own count of restarts, and may have its own name for the master. An
        // attempt starts only when every host has ended the workers of the last.
        return Ok((
            JobId::new(NAME, &parts),
            Some(Site::Master { name: host, serves: rank == 0 }),
        ));
    }
    parts.extend([Some(host), variables.get("TORCHELASTIC_RESTART_COUNT")]);
    Ok((JobId::new(NAME, &parts), None))
}

fn host(text: &str) -> Result<String, String> {
    let text = text.trim();
    let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    let address = bare.split_once('%').map_or(bare, |(address, _zone)| address);
    match is_host_name(bare) || address.parse::<std::net::Ipv6Addr>().is_ok() {
        true => Ok(bare.into()),
        false => Err("expected a host's name or address, with no port".into()),
    }
}
