//! Follows the keys under a prefix, from one member of etcd to the next.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use super::cluster::{Cluster, Route};

use super::messages::{Entry, Follow, Found, Kind, Range};
use crate::store::{Change, Event, Outage, Revision};

/// Keeps a member that ends every stream at once from being asked without rest.
const PAUSE: Duration = Duration::from_millis(20);
const ROUND: Duration = Duration::from_secs(60);

pub(super) struct Watch {
    pub(super) folder: String,
    pub(super) prefix: String,
}

impl Watch {
    pub(super) fn follow(
        &self,
        cluster: &Cluster,
        mut report: impl FnMut(Vec<Event>) -> Result<(), Outage>,
    ) -> Result<Infallible, Outage> {
        let start = format!("{}{}", self.folder, self.prefix);
        let (found, mut route) = read(cluster, &Range::under(&start))?;
        let mut seen = found.header.revision.0;
        let present = found.kvs.into_iter().filter_map(|entry| self.change(Kind::Put, entry));
        report(present.chain([Event::Synced(self.prefix.clone())]).collect())?;
        loop {
            // Starting at what we have seen, and not after it, keeps clear of the revision that etcd
            // last compacted at, whose deletions some versions leave out in silence.
            self.listen(&route, &Follow::new(Range::under(&start), seen), &mut seen, &mut report)?;
            cluster.leave(&route);
            cluster.pause(PAUSE)?;
            // This finds a member that is up to date, and a token that it takes.
            (_, route) = read(cluster, &Range::of(&start))?;
        }
    }

    /// Passes on the changes after `seen`, until the stream breaks.
    fn listen(
        &self,
        route: &Route,
        request: &Follow,
        seen: &mut Revision,
        mut report: impl FnMut(Vec<Event>) -> Result<(), Outage>,
    ) -> Result<(), Outage> {
        let Ok(mut replies) = route.gateway.open(request, route.token.as_ref(), None) else {
            return Ok(());
        };
        while let Ok(news) = replies.next().map(|reply| reply.result) {
            if news.compact_revision.0 > 0 {
                return Err(Outage::Compacted);
            } else if news.canceled {
                tracing::debug!("etcd has ended a watch: {:?}", news.cancel_reason);
                break;
            }
            // A message holds whole revisions. One with none says that we have missed nothing.
            let reached = match news.events.last() {
                Some(last) => last.kv.mod_revision.0,
                None if news.created => continue,
                None => news.header.revision.0,
            };
            let fresh = news.events.into_iter().filter(|event| event.kv.mod_revision.0 > *seen);
            report(fresh.filter_map(|event| self.change(event.kind, event.kv)).collect())?;
            *seen = reached.max(*seen);
        }
        Ok(())
    }

    fn change(&self, kind: Kind, entry: Entry) -> Option<Event> {
        let key = str::from_utf8(&entry.key.0).ok()?.strip_prefix(&self.folder)?.into();
        Some(Event::Change(match kind {
            Kind::Put => Change { key, revision: entry.mod_revision.0, value: Some(entry.value.0) },
            Kind::Delete => Change { key, revision: 0, value: None },
        }))
    }
}

/// Waits for etcd however long it takes. It is for the lease's keeper to give up.
fn read(cluster: &Cluster, range: &Range) -> Result<(Found, Route), Outage> {
    loop {
        match cluster.call_by(range, Instant::now() + ROUND) {
            Err(Outage::Unavailable(_)) => {}
            answer => return answer,
        }
    }
}
