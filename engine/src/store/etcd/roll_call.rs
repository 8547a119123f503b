//! Tells a job that is running from one that was killed a moment ago.
//!
//! etcd does not see a process die, so its keys stay until its lease runs out. Each session that
//! holds any therefore watches `calls/SESSION`, and answers a write there with one to `answer`.
//! One answer is enough: whoever gave it had itself waited for the last job's keys to go.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use super::cluster::Cluster;
use super::messages::{Put, Range};
use super::watch::Watch;
use crate::store::{Change, Event, Outage};

const PAUSE_MIN: Duration = Duration::from_millis(4);
const PAUSE_MAX: Duration = Duration::from_millis(500);
/// More than the sessions of one host, which may all have died in a job that lives on.
const CANDIDATES_MAX: u64 = 64;
/// A caller that gets no answer calls again.
const ANSWER_PATIENCE: Duration = Duration::from_secs(5);

/// Returns once another session under `root` has answered, or none is left.
pub(super) fn call(
    cluster: &Cluster,
    root: &str,
    us: u64,
    deadline: Instant,
) -> Result<(), Outage> {
    let (folder, answer) = (format!("{root}sessions/"), Range::of(&format!("{root}answer")));
    let receipts = Range::under(&folder).at_most(CANDIDATES_MAX);
    let session = |key: &[u8]| {
        let id = str::from_utf8(key.strip_prefix(folder.as_bytes())?).ok()?;
        u64::from_str_radix(id, 16).ok().filter(|&id| id != us)
    };
    let (mut start, mut pause) = (None, PAUSE_MIN);
    loop {
        let found = cluster.call(&receipts, deadline)?;
        let start = *start.get_or_insert(found.header.revision.0);
        let others: Vec<_> = found.kvs.iter().filter_map(|entry| session(&entry.key.0)).collect();
        if others.is_empty() {
            return Ok(());
        }
        let called = others[usize::from_le_bytes(ringfold_transport::random()?) % others.len()];
        let call = Put::new(&format!("{root}calls/{called:016x}"), Vec::new(), Some(called));
        match cluster.call(&call, deadline) {
            Ok(_) | Err(Outage::Expired) => cluster.pause(pause)?,
            Err(outage) => return Err(outage),
        }
        if cluster.call(&answer, deadline)?.kvs.iter().any(|entry| entry.mod_revision.0 > start) {
            return Ok(());
        }
        pause = PAUSE_MAX.min(pause * 2);
        if Instant::now() + pause + PAUSE_MAX >= deadline {
            return Err(Outage::Unsettled);
        }
    }
}

/// Runs for as long as the session does.
pub(super) fn answer(cluster: &Cluster, root: &str, us: u64) -> Result<Infallible, Outage> {
    let answer = Put::new(&format!("{root}answer"), Vec::new(), Some(us));
    let is_call = |event: &Event| matches!(event, Event::Change(Change { value: Some(_), .. }));
    Watch { folder: format!("{root}calls/"), prefix: format!("{us:016x}") }.follow(
        cluster,
        |events| {
            if events.iter().any(is_call) {
                let _ = cluster.call(&answer, Instant::now() + ANSWER_PATIENCE);
            }
            Ok(())
        },
    )
}
