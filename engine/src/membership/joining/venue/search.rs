//! Finds a store whose port nobody has named.
//!
//! The job's id picks a few ports. One rank runs the store on the first that is free, and the
//! others try them all. The store is named after the job, so whatever else listens there, even
//! another job of this user, is passed over.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{fmt, io};

use ringfold_transport::control::{Address, Interface, Secret};

use super::note::{self, Note};
use crate::membership::host::host_name;
use crate::settings::{Coordinator, JobId, Mpirun, Site};
use crate::store::{Client, Outage, Server};
use crate::{Error, Result};

/// Below torchrun's ports, Kubernetes' node ports, and those that the kernel hands out.
const PORTS: RangeInclusive<u16> = 20_000..=28_999;
const PORTS_TRIED: usize = 4;
/// Each is dialled on every port, and all must get their turn within one attempt.
const ADDRESSES_MAX: usize = 12;
/// How long something that listens on this host gets to show that it is our store.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a node's name may fail to resolve. The node is up, so the name is not on its way.
const LOOKUP_GRACE: Duration = Duration::from_secs(10);
const LOOKUP_PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Search {
    job: JobId,
    site: Site,
    ports: Vec<u16>,
    note: Mutex<Option<Note>>,
    /// Where the store first answered. The note that led there is withdrawn once all have arrived.
    found: OnceLock<Address>,
}

impl Search {
    /// Fails if the ranks are unlikely ever to find each other.
    pub(super) fn new(
        job: JobId,
        site: Site,
        allowed: Option<RangeInclusive<u16>>,
        deadline: Instant,
    ) -> Result<Self> {
        let mut note = None;
        match &site {
            Site::Node { name, .. } => check_resolves(name, deadline)?,
            Site::RankZero { mpirun, this_host, serves: true } if !is_here(mpirun) => {
                let names = this_host.iter().cloned().chain(own_addresses());
                note = Some(Note::post(job, names, deadline)?);
            }
            _ => {}
        }
        Ok(Self {
            job,
            site,
            ports: pick(job, allowed.unwrap_or(PORTS)),
            note: Mutex::new(note),
            found: OnceLock::new(),
        })
    }

    fn store_name(&self) -> u64 {
        // 0 is the name of a given coordinator.
        (self.job.0 >> 64) as u64 | 1
    }

    pub(super) fn withdraw_note(&self) {
        self.note.lock().into_iter().for_each(|mut note| drop(note.take()));
    }

    /// Starts no store if the job has one, as it does while an earlier group of it lives.
    pub(super) fn serve(&self, secret: &Secret) -> Result<Option<Server>> {
        let (Site::Node { serves, .. }
        | Site::Master { serves, .. }
        | Site::RankZero { serves, .. }) = self.site;
        let has_store = || {
            let here = self.ports.iter().map(|&port| (Ipv4Addr::LOCALHOST, port).into());
            let (addresses, patience) =
                (here.map(Address::Tcp).collect(), Instant::now() + PATIENCE);
            Client::connect(addresses, self.store_name(), secret, Duration::MAX, patience).is_ok()
        };
        if !serves || has_store() {
            return Ok(None);
        }
        let mut failure = io::ErrorKind::AddrInUse.into();
        for &port in &self.ports {
            match Server::named(&Address::everywhere(port), self.store_name(), secret.clone()) {
                Ok(server) => return Ok(Some(server)),
                Err(error) => failure = error,
            }
        }
        let advice = "set RINGFOLD_COORDINATOR to rank 0's host and a free port";
        Err(Error::system(&format!("listen on {self}"), format_args!("{failure}; {advice}")))
    }

    pub(super) fn connect(
        &self,
        secret: &Secret,
        lease: Duration,
        deadline: Instant,
    ) -> Result<Client, Outage> {
        let addresses = match (self.found.get().cloned(), self.addresses()) {
            (None, sought) => sought?,
            (found, sought) => found.into_iter().chain(sought.unwrap_or_default()).collect(),
        };
        let client = Client::connect(addresses, self.store_name(), secret, lease, deadline)?;
        let _ = client.peer_address().map(|address| self.found.set(Address::Tcp(address)));
        Ok(client)
    }

    /// Looks the names up afresh, and reads the note afresh, since they may only now have appeared.
    fn addresses(&self) -> io::Result<Vec<Address>> {
        let mut failure = io::Error::other("rank 0 has left no note in ~/.config/ringfold");
        let mut found = Vec::new();
        for host in self.hosts() {
            match (host.as_str(), 0).to_socket_addrs() {
                Ok(addresses) => addresses.for_each(|address| {
                    if found.len() < ADDRESSES_MAX && !found.contains(&address) {
                        found.push(address);
                    }
                }),
                Err(error) => failure = io::Error::other(format!("{host}: {error}")),
            }
        }
        if found.is_empty() {
            return Err(failure);
        }
        let at = |port, mut address: SocketAddr| {
            address.set_port(port);
            Address::Tcp(address)
        };
        let on_port = |&port: &u16| found.iter().map(move |&address| at(port, address));
        Ok(self.ports.iter().flat_map(on_port).collect())
    }

    fn hosts(&self) -> Vec<String> {
        match &self.site {
            Site::Node { name, .. } | Site::Master { name, .. } => vec![name.clone()],
            Site::RankZero { serves: true, .. } => own_addresses(),
            Site::RankZero { mpirun, .. } => {
                // The note may be left over from a killed job that had the same id.
                let mut hosts = note::read(self.job).unwrap_or_default();
                hosts.extend(match mpirun {
                    Mpirun::Here => own_addresses(),
                    Mpirun::At(names) => names.clone(),
                });
                hosts
            }
        }
    }
}

impl fmt::Display for Search {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = match &self.site {
            Site::Node { name, .. } | Site::Master { name, .. } => name,
            Site::RankZero { .. } => "rank 0's host",
        };
        let ports: Vec<_> = self.ports.iter().map(u16::to_string).collect();
        write!(f, "{host} (ports {})", ports.join(", "))
    }
}

/// Spread evenly over the range, from a start that the job's id chooses.
fn pick(job: JobId, range: RangeInclusive<u16>) -> Vec<u16> {
    let (width, count) = (range.len(), range.len().min(PORTS_TRIED));
    let start = (job.0 % width as u128) as usize;
    (0..count).map(|step| range.start() + ((start + step * width / count) % width) as u16).collect()
}

fn check_resolves(node: &str, deadline: Instant) -> Result<()> {
    let deadline = deadline.min(Instant::now() + LOOKUP_GRACE);
    while let Err(error) = (node, 0).to_socket_addrs() {
        if Instant::now() + LOOKUP_PAUSE >= deadline {
            return Err(Error::invalid(format!(
                "under srun: cannot resolve {node}, the step's first node: {error}; set \
                 RINGFOLD_COORDINATOR=ADDRESS:PORT, with a free port and the NodeAddr that \
                 `scontrol show node` gives for rank 0's node"
            )));
        }
        std::thread::sleep(LOOKUP_PAUSE);
    }
    Ok(())
}

fn is_here(mpirun: &Mpirun) -> bool {
    let is_ours = |name: &String| {
        *name == host_name() || Coordinator::Tcp(name.clone(), *PORTS.start()).binding().is_ok()
    };
    match mpirun {
        Mpirun::Here => true,
        // Every host may have one of the addresses, on its docker0.
        Mpirun::At(names) => !names.is_empty() && names.iter().all(is_ours),
    }
}

/// Those that another host might reach. Failing any, the host's name.
fn own_addresses() -> Vec<String> {
    let interfaces = Interface::list().unwrap_or_default().into_iter().filter(|it| it.running);
    let ips = interfaces.map(|it| it.subnet.ip).filter(|ip| !ip.is_loopback());
    let addresses: Vec<_> = ips.map(|ip| ip.to_string()).collect();
    if addresses.is_empty() { vec![host_name()] } else { addresses }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_ports_differ_and_keep_to_any_range() {
        for range in [PORTS, 7..=7, 7..=9, 7..=11, 1..=u16::MAX, 65_532..=u16::MAX] {
            for id in [0, 1, 8_999, 65_534, u128::MAX] {
                let ports = BTreeSet::from_iter(pick(JobId(id), range.clone()));
                assert_eq!(ports.len(), range.len().min(PORTS_TRIED), "{range:?}");
                assert!(ports.iter().all(|port| range.contains(port)), "{ports:?}");
            }
        }
    }
}
