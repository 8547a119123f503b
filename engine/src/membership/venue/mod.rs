//! Where a job meets when another launcher started it and nobody named a coordinator.
//!
//! The job's id picks a few ports. One rank runs the store on the first that is free, and the
//! others try them all. The id is part of what they prove, so whatever else listens there, even
//! another job of this user, is passed over.

mod note;

use std::net::{Ipv4Addr, ToSocketAddrs};
use std::time::{Duration, Instant};
use std::{fmt, io};

use ringfold_transport::control::{Address, Closed, Interface, Refusal, Secret};

use self::note::Note;
use crate::Result;
use crate::settings::{Coordinator, JobId, Mpirun, Settings, Site};
use crate::store::{Client, Outage, Server};

/// Below torchrun's ports, Kubernetes' node ports, and those that the kernel hands out.
const PORTS: std::ops::Range<u16> = 20_000..29_000;
const PORTS_TRIED: usize = 4;
/// Of one host. Each is dialled on every port.
const ADDRESSES_MAX: usize = 16;
/// How long something that listens gets to answer, before it is passed over for this time.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Venue {
    job: JobId,
    site: Site,
    secret: Secret,
    note: Option<Note>,
}

impl Venue {
    pub(super) fn new(settings: &Settings, size: usize, deadline: Instant) -> Result<Self> {
        let (job, site) = settings.meeting(size)?;
        let secret = settings.secret()?.for_job(job.0);
        let note = match &site {
            Site::RankZero { mpirun, this_host, serves: true } if !is_here(mpirun) => {
                let names = this_host.iter().cloned().chain(own_addresses());
                Some(Note::post(job, names, deadline)?)
            }
            _ => None,
        };
        Ok(Self { job, site, secret, note })
    }

    /// What every connection of this job proves.
    pub(super) fn secret(&self) -> &Secret {
        &self.secret
    }

    /// Every rank has found the store. None can go on to form another group before this is called.
    pub(super) fn all_arrived(&mut self) {
        self.note = None;
    }

    /// One attempt. It starts the store if that is this rank's task and the job has none yet.
    pub(super) fn connect(
        &self,
        deadline: Instant,
        server: &mut Option<Server>,
    ) -> Result<Client, Outage> {
        let dial = |addresses: &[Address]| {
            let patience = deadline.min(Instant::now() + PATIENCE);
            Client::connect(addresses, &self.secret, patience, deadline)
        };
        let serves = match self.site {
            Site::OnlyHost => return self.connect_within_host(dial, server),
            Site::Named { serves, .. } | Site::RankZero { serves, .. } => serves,
        };
        if serves && server.is_none() {
            *server = self.serve(dial)?;
        }
        dial(&self.addresses()?)
    }

    /// The name is the job's alone, so the first rank to come may as well run the store.
    fn connect_within_host(
        &self,
        dial: impl Fn(&[Address]) -> Result<Client, Outage>,
        server: &mut Option<Server>,
    ) -> Result<Client, Outage> {
        let address = Address::Unix(self.socket_name());
        if server.is_none() {
            match Server::start(&address, self.secret.clone()) {
                Err(error) if error.kind() != io::ErrorKind::AddrInUse => return Err(error.into()),
                started => *server = started.ok(),
            }
        }
        dial(&[address])
    }

    /// Starts no store if the job has one, as it does while an earlier group of it lives.
    fn serve(
        &self,
        dial: impl Fn(&[Address]) -> Result<Client, Outage>,
    ) -> Result<Option<Server>, Outage> {
        let mut server = Err(io::ErrorKind::AddrInUse.into());
        for port in self.ports() {
            if server.is_err() {
                server = Server::start(&Address::everywhere(port), self.secret.clone());
                if server.is_ok() {
                    continue;
                }
            }
            if dial(&[Address::Tcp((Ipv4Addr::LOCALHOST, port).into())]).is_ok() {
                return Ok(None);
            }
        }
        server.map(Some).map_err(|error| {
            let why = format!("cannot listen on any of them: {error}; set RINGFOLD_COORDINATOR");
            Outage::Closed(Closed::Io(io::Error::new(io::ErrorKind::AddrInUse, why)))
        })
    }

    /// Looks the names up afresh, and reads the note afresh, since they may only now have appeared.
    fn addresses(&self) -> io::Result<Vec<Address>> {
        let mut failure = io::Error::other("rank 0 has left no note of its host");
        let mut ips = Vec::new();
        for host in self.hosts() {
            match (host.as_str(), 0).to_socket_addrs() {
                Ok(found) => ips.extend(found),
                Err(error) => failure = io::Error::other(format!("{host}: {error}")),
            }
        }
        let mut addresses = Vec::new();
        for mut ip in ips.into_iter().take(ADDRESSES_MAX) {
            for port in self.ports() {
                ip.set_port(port);
                if !addresses.contains(&Address::Tcp(ip)) {
                    addresses.push(Address::Tcp(ip));
                }
            }
        }
        if addresses.is_empty() { Err(failure) } else { Ok(addresses) }
    }

    fn hosts(&self) -> Vec<String> {
        match &self.site {
            Site::OnlyHost => Vec::new(),
            Site::Named { host, .. } => vec![host.clone()],
            Site::RankZero { serves: true, .. } => own_addresses(),
            Site::RankZero { mpirun, .. } => note::read(self.job).unwrap_or_else(|| match mpirun {
                Mpirun::Here => own_addresses(),
                Mpirun::At(names) => names.clone(),
            }),
        }
    }

    fn ports(&self) -> [u16; PORTS_TRIED] {
        // One from each part of the range, so that they differ.
        let part = PORTS.len() as u16 / PORTS_TRIED as u16;
        std::array::from_fn(|index| {
            let random = u16::from_le_bytes([self.job.0[2 * index], self.job.0[2 * index + 1]]);
            PORTS.start + index as u16 * part + random % part
        })
    }

    /// Another user's job may well have the same id.
    fn socket_name(&self) -> String {
        format!("ringfold-{}-{}", rustix::process::geteuid().as_raw(), self.job)
    }
}

impl fmt::Display for Venue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = match &self.site {
            Site::OnlyHost => return Coordinator::Unix(self.socket_name()).fmt(f),
            Site::Named { host, .. } => host,
            Site::RankZero { .. } => "rank 0's host",
        };
        write!(f, "{host} (ports {})", self.ports().map(|port| port.to_string()).join(", "))
    }
}

fn is_here(mpirun: &Mpirun) -> bool {
    let is_ours = |name: &String| {
        name.as_bytes() == rustix::system::uname().nodename().to_bytes()
            || Coordinator::Tcp(name.clone(), PORTS.start).binding().is_ok()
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
    match addresses.is_empty() {
        true => vec![rustix::system::uname().nodename().to_string_lossy().into_owned()],
        false => addresses,
    }
}
