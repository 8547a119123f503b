//! The ports that one rank may use.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

use super::Config;
use super::route::{self, Terminal};
use super::survey::{self, DEVICES, Fabric, Port};
use super::verbs::{self, Device};
use crate::control::Interface;
use crate::pci::{self, Address, Location};

/// Why a rank has no RDMA. Every rank hears it, so it is small.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[allow(missing_docs)]
pub enum Lack {
    #[error("does not allow RDMA (RINGFOLD_TRANSPORT)")]
    NotAllowed,
    #[error("has no RDMA device")]
    NoDevice,
    #[error("cannot load libibverbs.so.1: install rdma-core, or libibverbs1 on Debian")]
    NoLibrary,
    #[error("cannot open its RDMA devices: it needs /dev/infiniband and their libibverbs provider")]
    NoAccess,
    #[error("has no active InfiniBand or RoCE port")]
    NoActivePort,
    #[error("has no active port among RINGFOLD_RDMA_DEVICES")]
    NoneListed,
}

/// A port that a rank may use, as people are told of it.
pub struct Rail {
    /// Such as `mlx5_0:1`.
    pub name: String,
    /// `InfiniBand` or `RoCE`.
    pub fabric: &'static str,
    /// Its rate, a second.
    pub gigabits: u32,
    /// The index and the value of each GID that a link may try, best first.
    pub gids: Vec<(u8, IpAddr)>,
}

/// No device is opened until a link needs it.
pub struct Host {
    pub(super) config: Config,
    /// How long an outage must last to break a link.
    pub(super) patience: Duration,
    pub(super) rails: Vec<Port>,
    pub(super) nearest: u32,
}

impl Host {
    /// Looks for ports, and for those nearest to the cores that this thread may run on.
    pub fn survey(config: &Config, patience: Duration) -> Result<Self, Lack> {
        let folder = Path::new(DEVICES);
        if survey::names_in(folder).is_empty() {
            return Err(Lack::NoDevice);
        }
        verbs::library().inspect_err(|why| tracing::info!("{why}")).or(Err(Lack::NoLibrary))?;
        let devices = Device::names().unwrap_or_default();
        if devices.is_empty() {
            return Err(Lack::NoAccess);
        }
        let ports: Vec<_> =
            devices.iter().flat_map(|device| survey::active_ports(folder, device)).collect();
        let lack = if ports.is_empty() { Lack::NoActivePort } else { Lack::NoneListed };
        let rails = route::rails(ports, &config.devices);
        if rails.is_empty() {
            return Err(lack);
        }
        let nearest = nearest(&rails, config, &Location::default());
        Ok(Self { config: config.clone(), patience, rails, nearest })
    }

    /// Prefers the ports that are nearest to the rank's GPU, if we can tell where that is.
    pub fn near_gpu(self, ordinal: Option<usize>) -> Self {
        let listed = ordinal.and_then(|ordinal| self.config.gpu_addresses.get(ordinal).copied());
        let gpu = listed.or_else(|| pci::gpu_in_use(ordinal));
        let gpu =
            gpu.inspect(|gpu| tracing::debug!("RDMA prefers the ports near the GPU at {gpu}"));
        let location = gpu.map(Address::locate).unwrap_or_default();
        Self { nearest: nearest(&self.rails, &self.config, &location), ..self }
    }

    /// Equal on the ranks of a machine that must take turns: see [`super::Party::turn`].
    pub fn nearest(&self) -> u32 {
        self.nearest
    }

    /// In their order.
    pub fn rails(&self) -> Vec<Rail> {
        let rail = |port: &Port| {
            let gids = port.gids(self.config.gid_index).into_iter();
            Rail {
                name: port.to_string(),
                fabric: if port.fabric == Fabric::Roce { "RoCE" } else { "InfiniBand" },
                gigabits: port.gigabits,
                gids: gids.map(|gid| (gid.index, gid.value.to_canonical())).collect(),
            }
        };
        self.rails.iter().map(rail).collect()
    }

    /// Every address of every active port, as they are now.
    pub(super) fn terminals(&self, turn: usize) -> Result<Vec<Terminal>, String> {
        let (home, interfaces) = (route::home(self.nearest, turn), Interface::list());
        let subnets = || interfaces.iter().flatten().map(|interface| interface.subnet);
        let mut terminals = Vec::new();
        // Only a few routes are tried, so none is spent on a port that has gone down.
        let active: Vec<_> =
            self.rails.iter().enumerate().filter(|(_, port)| port.is_active()).collect();
        for &(rail, port) in &active {
            terminals.extend(port.gids(self.config.gid_index).into_iter().map(|gid| Terminal {
                rail,
                is_home: rail == home,
                name: port.to_string(),
                fabric: port.fabric,
                gid,
                subnet: subnets().find(|subnet| subnet.ip == gid.value.to_canonical()),
            }));
        }
        match self.config.gid_index {
            _ if !terminals.is_empty() => Ok(terminals),
            _ if active.is_empty() => Err("every port is down".into()),
            Some(index) => Err(format!("no port has GID {index} (RINGFOLD_RDMA_GID_INDEX)")),
            None => Err("no port has a RoCE v2 GID: give its interface an address".into()),
        }
    }
}

fn nearest(rails: &[Port], config: &Config, gpu: &Location) -> u32 {
    let cores = sched_getaffinity(None).unwrap_or_default();
    route::nearest(rails, &config.devices, gpu, |core| core < CpuSet::MAX_CPU && cores.is_set(core))
}
