//! The store in an etcd cluster, through its JSON gateway.
//!
//! A session is an etcd lease. One thread renews it, and each watch has a thread that fills the
//! session's inbox. All of them talk to one member, and move to the next together.
//!
//! Under the job's root, `keys/` holds the store's keys and `sessions/` a *receipt* for each
//! session, which records its last write. The rest is the [`roll_call`]'s.

mod cluster;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;
mod gateway;
mod inbox;
mod lease;
mod messages;
mod roll_call;
mod socket;
mod tls;
mod watch;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ringfold_transport::control::{Closed, FRAME_BYTES_MAX};
use ringfold_transport::fork::Generation;
use sha2::{Digest, Sha256};

use self::cluster::Cluster;
use self::inbox::Inbox;
use self::lease::Lease;
use self::messages::{Operation, Put, Range, Request, Transaction};
use self::watch::Watch;
use super::{Event, Outage, Revision, Secret, Store, Waker, Write};
use crate::settings::{self, Etcd};

const PREFIX_DEFAULT: &str = "/ringfold";
/// What a receipt says.
const WRITTEN: &[u8] = b"written";
const DECLINED: &[u8] = b"declined";

pub(super) struct Client {
    cluster: Arc<Cluster>,
    inbox: Arc<Inbox>,
    lease: Lease,
    root: String,
    /// What each of the store's keys begins with in etcd.
    folder: String,
    receipt: String,
    receipt_revision: Revision,
    answers_calls: bool,
    threads: Vec<JoinHandle<()>>,
    generation: Generation,
}

impl Client {
    pub(super) fn connect(
        etcd: &Etcd,
        secret: &Secret,
        lease: Duration,
        deadline: Instant,
    ) -> Result<Self, Outage> {
        let root = root(etcd, secret)?;
        let cluster = Arc::new(Cluster::new(etcd, lease::patience(lease))?);
        let inbox = Arc::new(Inbox::new()?);
        // etcd may grant a lease to anyone, but it checks who reads.
        cluster.call(&Range::of(&root), deadline)?;
        let lease = Lease::grant(&cluster, lease, deadline)?;
        let mut client = Self {
            cluster,
            inbox,
            lease,
            folder: format!("{root}keys/"),
            receipt: format!("{root}sessions/{:016x}", lease.id),
            receipt_revision: 0,
            root,
            answers_calls: false,
            threads: Vec::new(),
            generation: Generation::current(),
        };
        client.spawn("ringfold-lease", move |cluster, inbox| lease.keep(cluster, inbox));
        Ok(client)
    }

    /// The session ends when any of its threads does.
    fn spawn(
        &mut self,
        name: &str,
        work: impl FnOnce(&Cluster, &Inbox) -> Result<Infallible, Outage> + Send + 'static,
    ) {
        let (cluster, inbox) = (Arc::clone(&self.cluster), Arc::clone(&self.inbox));
        let thread = crate::thread::spawn(name, move || {
            let Err(outage) = work(&cluster, &inbox);
            inbox.fail(outage);
            cluster.close();
        });
        match thread {
            Ok(thread) => self.threads.push(thread),
            Err(error) => self.inbox.fail(std::io::Error::other(error).into()),
        }
    }

    fn request<R: Request>(&self, request: &R, deadline: Instant) -> Result<R::Reply, Outage> {
        self.inbox.wait_for_watches(deadline)?;
        // If a thread has ended the session under the request, it knows why.
        self.cluster.call(request, deadline).or_else(|outage| self.inbox.check().and(Err(outage)))
    }

    /// A write that can be sent any number of times, and in any order with its earlier copies.
    /// Only the first to arrive finds the receipt as we left it, and the rest read what it did.
    fn transaction(&self, write: Write) -> Transaction {
        let (key, lease) = (format!("{}{}", self.folder, write.key), self.lease.id);
        let sign =
            |outcome: &[u8]| Operation::Put(Put::new(&self.receipt, outcome.into(), Some(lease)));
        let put = Operation::Put(Put::new(&key, write.value, write.leased.then_some(lease)));
        let expected = write.expected.map(|(key, it)| (format!("{}{key}", self.folder), it));
        let first = Transaction::new(
            expected.as_ref().map(|(key, revision)| (key.as_str(), *revision)),
            vec![put, sign(WRITTEN)],
            vec![sign(DECLINED)],
        );
        let read = || Operation::Range(Range::of(&self.receipt));
        Transaction::new(
            Some((&self.receipt, self.receipt_revision)),
            vec![Operation::Transaction(first), read()],
            vec![read()],
        )
    }
}

/// Jobs stay apart if they differ in either the prefix or the secret.
fn root(etcd: &Etcd, secret: &Secret) -> Result<String, Outage> {
    if etcd.prefix.is_none() && settings::is_personal(secret) {
        return Err(Outage::Refused(format!(
            "nothing tells this job from your others there: name it, as in {etcd}/NAME, or give it a RINGFOLD_SECRET of its own"
        )));
    }
    let digest = Sha256::new().chain_update("ringfold etcd root\0").chain_update(secret.reveal());
    let tag: String = digest.finalize()[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(format!("{}/{tag}/", etcd.prefix.as_deref().unwrap_or(PREFIX_DEFAULT)))
}

impl Store for Client {
    fn get(&mut self, key: &str, deadline: Instant) -> Result<(Revision, Vec<u8>), Outage> {
        let found = self.request(&Range::of(&format!("{}{key}", self.folder)), deadline)?;
        let entry = found.kvs.into_iter().next().unwrap_or_default();
        Ok((entry.mod_revision.0, entry.value.0))
    }

    fn write(&mut self, write: Write, deadline: Instant) -> Result<Option<Revision>, Outage> {
        // etcd has limits of its own, but does not always say that a request is past them.
        if write.key.len() + write.value.len() > FRAME_BYTES_MAX {
            return Err(Closed::Overflow.into());
        }
        if write.leased && !std::mem::replace(&mut self.answers_calls, true) {
            let (root, us) = (self.root.clone(), self.lease.id);
            self.spawn("ringfold-answer", move |cluster, _| roll_call::answer(cluster, &root, us));
        }
        let outcome = self.request(&self.transaction(write), deadline)?;
        let receipt = outcome.into_last_read().ok_or(Outage::Expired)?;
        self.receipt_revision = receipt.mod_revision.0;
        Ok((receipt.value.0 == WRITTEN).then_some(self.receipt_revision))
    }

    fn watch(&mut self, prefix: &str) {
        let watch = Watch { folder: self.folder.clone(), prefix: prefix.into() };
        self.inbox.expect_watch();
        self.spawn("ringfold-watch", move |cluster, inbox| {
            watch.follow(cluster, |events| inbox.post(events))
        });
    }

    fn next_event(&mut self, deadline: Instant) -> Result<Option<Event>, Outage> {
        self.inbox.next(deadline)
    }

    fn settle(&mut self, deadline: Instant) -> Result<(), Outage> {
        roll_call::call(&self.cluster, &self.root, self.lease.id, deadline)
    }

    fn attend(&mut self) {
        self.inbox.attend();
    }

    fn waker(&self) -> Waker {
        self.inbox.waker()
    }

    fn local_ip(&self) -> Option<IpAddr> {
        self.cluster.local_ip()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if !self.generation.is_current() {
            // A forked child has neither the threads nor the right to end the lease.
            return std::mem::forget((
                std::mem::take(&mut self.threads),
                Arc::clone(&self.cluster),
            ));
        }
        // After a failure the cluster is closed already. The lease then runs out, which leaves a
        // successor the time to take over its keys.
        self.lease.revoke(&self.cluster);
        self.cluster.close();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
