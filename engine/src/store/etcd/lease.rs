//! The lease that stands for a session.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use super::cluster::Cluster;
use super::inbox::Inbox;
use super::messages::{Grant, Number, Renew, Revoke};
use crate::store::Outage;

/// etcd counts whole seconds, and by default grants no fewer than these.
const SECONDS_MIN: u64 = 2;
const RENEWALS_PER_LEASE: u32 = 5;
/// Renewals also find a member that has fallen silent, which a long lease must not put off.
const INTERVAL_MAX: Duration = Duration::from_secs(2);
/// An election takes one or two seconds by default, and may have to be held again. No lease runs
/// out meanwhile: a new leader starts them all afresh.
const SILENCE_MIN: Duration = Duration::from_secs(6);
/// After this the lease is left to run out.
const REVOKE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct Lease {
    pub(super) id: u64,
    length: Duration,
}

/// How long to wait for one member, so that there is time to renew the lease at others.
pub(super) fn patience(lease: Duration) -> Duration {
    INTERVAL_MAX.min(Duration::from_secs(seconds(lease)) / 4)
}

fn seconds(lease: Duration) -> u64 {
    SECONDS_MIN.max(lease.as_secs_f64().ceil() as u64)
}

impl Lease {
    /// If an answer is lost, the lease that it named holds nothing and runs out.
    pub(super) fn grant(
        cluster: &Cluster,
        length: Duration,
        deadline: Instant,
    ) -> Result<Self, Outage> {
        let seconds = seconds(length);
        let granted = cluster.call(&Grant { seconds: Number(seconds) }, deadline)?;
        Ok(Self { id: granted.id.0, length: Duration::from_secs(seconds) })
    }

    /// Renews it for as long as the session lasts, and says why that has ended.
    pub(super) fn keep(self, cluster: &Cluster, inbox: &Inbox) -> Result<Infallible, Outage> {
        let renew = Renew { id: Number(self.id) };
        loop {
            let renewed = cluster
                .pause(INTERVAL_MAX.min(self.length / RENEWALS_PER_LEASE))
                .and_then(|()| cluster.call(&renew, Instant::now() + self.length.max(SILENCE_MIN)));
            match renewed {
                Ok(renewed) if renewed.result.seconds.0 == 0 => return Err(Outage::Expired),
                Ok(_) => {}
                Err(Outage::Unavailable(_)) if !inbox.is_attended() => {}
                Err(outage) => return Err(outage),
            }
        }
    }

    pub(super) fn revoke(self, cluster: &Cluster) {
        let _ = cluster.call(&Revoke { id: Number(self.id) }, Instant::now() + REVOKE_PATIENCE);
    }
}
