//! The store's state, with no I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::{Reply, Request};
use crate::store::{Change, Event, Revision, Write};

struct Entry<C> {
    revision: Revision,
    value: Vec<u8>,
    lessee: Option<C>,
}

impl<C> Entry<C> {
    fn change(&self, key: &str) -> Change {
        Change { key: key.into(), revision: self.revision, value: Some(self.value.clone()) }
    }
}

/// Whom to send what, in order.
pub(super) type Mail<C> = Vec<(Vec<C>, Reply)>;

/// `C` names a client.
pub(super) struct Table<C> {
    entries: BTreeMap<String, Entry<C>>,
    /// By prefix. Thousands of clients watch the same few.
    watches: BTreeMap<String, BTreeSet<C>>,
    revision: Revision,
}

impl<C: Copy + Ord> Table<C> {
    pub(super) fn new() -> Self {
        Self { entries: BTreeMap::new(), watches: BTreeMap::new(), revision: 0 }
    }

    pub(super) fn handle_request(&mut self, client: C, request: Request) -> Mail<C> {
        match request {
            Request::Get(key) => {
                let entry =
                    self.entries.get(&key).map(|entry| (entry.revision, entry.value.clone()));
                let (revision, value) = entry.unwrap_or_default();
                vec![(vec![client], Reply::Value(revision, value))]
            }
            Request::Write(Write { key, value, expected, leased }) => {
                let current = |key: &str| self.entries.get(key).map_or(0, |entry| entry.revision);
                if expected.is_some_and(|(key, revision)| revision != current(&key)) {
                    return vec![(vec![client], Reply::Written(None))];
                }
                self.revision += 1;
                let entry =
                    Entry { revision: self.revision, value, lessee: leased.then_some(client) };
                let change = self.notify(entry.change(&key));
                self.entries.insert(key, entry);
                let written = (vec![client], Reply::Written(Some(self.revision)));
                change.into_iter().chain([written]).collect()
            }
            Request::Watch(prefix) => {
                let present = self
                    .entries
                    .range(prefix.clone()..)
                    .take_while(|(key, _)| key.starts_with(&prefix));
                let changes = present.map(|(key, entry)| Event::Change(entry.change(key)));
                let events = changes.chain([Event::Synced(prefix.clone())]);
                let replies = events.map(|event| (vec![client], Reply::Event(event))).collect();
                self.watches.entry(prefix).or_default().insert(client);
                replies
            }
            Request::Renew(_) => vec![(vec![client], Reply::Renewed)],
        }
    }

    pub(super) fn handle_disconnect(&mut self, client: C) -> Mail<C> {
        self.watches.retain(|_, watchers| {
            watchers.remove(&client);
            !watchers.is_empty()
        });
        let leased = self.entries.iter().filter(|(_, entry)| entry.lessee == Some(client));
        let keys: Vec<_> = leased.map(|(key, _)| key.clone()).collect();
        self.entries.retain(|_, entry| entry.lessee != Some(client));
        keys.into_iter()
            .filter_map(|key| self.notify(Change { key, revision: 0, value: None }))
            .collect()
    }

    fn notify(&self, change: Change) -> Option<(Vec<C>, Reply)> {
        let watches = self.watches.iter().filter(|(prefix, _)| change.key.starts_with(*prefix));
        let watchers: Vec<_> = watches.flat_map(|(_, watchers)| watchers).copied().collect();
        (!watchers.is_empty()).then_some((watchers, Reply::Event(Event::Change(change))))
    }
}
