//! A model of the store: compare-and-swap, ordered watches and leases, behind queues that lag.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::super::{FIRST_EPOCH, Lead, News, Output, Record, Status};
use crate::membership::view::MemberId;
use crate::store::Revision;

#[derive(Default)]
pub(super) struct Connection {
    pub(super) requests: VecDeque<Output>,
    /// As in etcd, two watches are not ordered with each other.
    pub(super) watches: [VecDeque<News>; 2],
    pub(super) last_heard: u32,
    sees_statuses: bool,
}

#[derive(Default)]
pub(super) struct Store {
    pub(super) connections: BTreeMap<MemberId, Connection>,
    /// Every view ever committed, by epoch.
    pub(super) history: BTreeMap<u64, Arc<Record>>,
    revision: Revision,
    view: (Revision, Option<Arc<Record>>),
    /// The first view goes with its writer, as it does if that finalizes.
    view_lessee: Option<MemberId>,
    lead: (Revision, Option<Lead>),
    wanted: Option<usize>,
    statuses: BTreeMap<MemberId, Status>,
}

impl Store {
    pub(super) fn connect(&mut self, member: MemberId, tick: u32) {
        self.expire(member);
        let mut connection = Connection { last_heard: tick, ..Connection::default() };
        let present = [self.view_news(), News::Lead(self.lead.0, self.lead.1)];
        let wanted = self.wanted.map(News::Wanted);
        connection.watches[0].extend(present.into_iter().chain(wanted).chain([News::Synced]));
        self.connections.insert(member, connection);
    }

    /// Ends a connection and its lease.
    pub(super) fn expire(&mut self, member: MemberId) {
        self.connections.remove(&member);
        if self.statuses.remove(&member).is_some() {
            self.tell(News::Status(member, None));
        }
        if self.lead.1.is_some_and(|lead| lead.member == member) {
            self.lead = (0, None);
            self.tell(News::Lead(0, None));
        }
        if self.view_lessee.take_if(|lessee| *lessee == member).is_some() {
            self.view = (0, None);
            self.tell(self.view_news());
        }
    }

    pub(super) fn want(&mut self, size: usize) {
        self.wanted = Some(size);
        self.tell(News::Wanted(size));
    }

    pub(super) fn serve(&mut self, member: MemberId, request: Output) {
        self.revision += 1;
        match request {
            Output::Post(status) => {
                self.statuses.insert(member, status.clone());
                self.tell(News::Status(member, Some(status)));
            }
            Output::Lead(expected, lead) if expected == self.lead.0 => {
                self.lead = (self.revision, Some(lead));
                self.tell(News::Lead(self.revision, Some(lead)));
            }
            Output::Commit(expected, record) if expected == self.view.0 => {
                let first = self.history.entry(record.epoch).or_insert(Arc::clone(&record));
                assert_eq!(*first, record, "two views have one epoch");
                self.view_lessee = (record.epoch == FIRST_EPOCH).then_some(member);
                self.view = (self.revision, Some(record));
                self.tell(self.view_news());
            }
            Output::Lead(..) | Output::Commit(..) => {}
            Output::WatchStatuses => {
                let connection = self.connections.get_mut(&member).unwrap();
                let present =
                    self.statuses.iter().map(|(&id, it)| News::Status(id, Some(it.clone())));
                connection.watches[1].extend(present.chain([News::StatusesSynced]));
                connection.sees_statuses = true;
            }
        }
    }

    fn view_news(&self) -> News {
        News::View(self.view.0, self.view.1.clone())
    }

    fn tell(&mut self, news: News) {
        let is_status = matches!(news, News::Status(..));
        for connection in self.connections.values_mut() {
            if !is_status || connection.sees_statuses {
                connection.watches[usize::from(is_status)].push_back(news.clone());
            }
        }
    }
}
