//! The store's state, with no I/O.

use std::collections::BTreeMap;

use super::{Change, Reply, Request, Revision};

struct Entry<C> {
    revision: Revision,
    value: Vec<u8>,
    lessee: Option<C>,
}

/// `C` names a client. Each method returns what to send to whom.
pub(super) struct Table<C> {
    entries: BTreeMap<String, Entry<C>>,
    watches: Vec<(C, String)>,
    revision: Revision,
}

impl<C: Copy + Eq> Table<C> {
    pub(super) fn new() -> Self {
        Self { entries: BTreeMap::new(), watches: Vec::new(), revision: 0 }
    }

    pub(super) fn handle_request(&mut self, client: C, request: Request) -> Vec<(C, Reply)> {
        match request {
            Request::Get { key } => {
                let entry =
                    self.entries.get(&key).map(|entry| (entry.revision, entry.value.clone()));
                let (revision, value) = entry.unwrap_or_default();
                vec![(client, Reply::Value(revision, value))]
            }
            Request::Swap { key, expected, value, leased } => {
                if self.entries.get(&key).map_or(0, |entry| entry.revision) != expected {
                    return vec![(client, Reply::Swapped(false))];
                }
                let mut replies = vec![(client, Reply::Swapped(true))];
                replies
                    .extend(self.notify(Change { key: key.clone(), value: Some(value.clone()) }));
                self.revision += 1;
                self.entries.insert(
                    key,
                    Entry { revision: self.revision, value, lessee: leased.then_some(client) },
                );
                replies
            }
            Request::Watch { prefix } => {
                let present = self
                    .entries
                    .range(prefix.clone()..)
                    .take_while(|(key, _)| key.starts_with(&prefix));
                let changes = present.map(|(key, entry)| Change {
                    key: key.clone(),
                    value: Some(entry.value.clone()),
                });
                let replies = changes.map(|change| (client, Reply::Change(change))).collect();
                self.watches.push((client, prefix));
                replies
            }
        }
    }

    pub(super) fn handle_disconnect(&mut self, client: C) -> Vec<(C, Reply)> {
        self.watches.retain(|(watcher, _)| *watcher != client);
        let leased = self.entries.iter().filter(|(_, entry)| entry.lessee == Some(client));
        let keys: Vec<_> = leased.map(|(key, _)| key.clone()).collect();
        self.entries.retain(|_, entry| entry.lessee != Some(client));
        keys.into_iter().flat_map(|key| self.notify(Change { key, value: None })).collect()
    }

    fn notify(&self, change: Change) -> Vec<(C, Reply)> {
        let watchers = self.watches.iter().filter(|(_, prefix)| change.key.starts_with(prefix));
        watchers.map(|&(client, _)| (client, Reply::Change(change.clone()))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn swap(key: &str, expected: Revision, value: u8, leased: bool) -> Request {
        Request::Swap { key: key.into(), expected, value: vec![value], leased }
    }

    fn change(key: &str, value: Option<u8>) -> Reply {
        Reply::Change(Change { key: key.into(), value: value.map(|value| vec![value]) })
    }

    #[test]
    fn a_swap_needs_the_current_revision() {
        let mut table = Table::new();
        assert_eq!(
            table.handle_request('a', swap("k", 0, 1, false)),
            [('a', Reply::Swapped(true))]
        );
        assert_eq!(
            table.handle_request('b', swap("k", 0, 2, false)),
            [('b', Reply::Swapped(false))]
        );
        assert_eq!(
            table.handle_request('b', swap("k", 1, 3, false)),
            [('b', Reply::Swapped(true))]
        );
        assert_eq!(
            table.handle_request('a', Request::Get { key: "k".into() }),
            [('a', Reply::Value(2, vec![3]))]
        );
    }

    #[test]
    fn a_watch_sees_what_exists_then_changes_then_the_end_of_leases() {
        let mut table = Table::new();
        table.handle_request('a', swap("x/leased", 0, 1, true));
        table.handle_request('a', swap("y/other", 0, 2, true));
        let watch = Request::Watch { prefix: "x/".into() };
        assert_eq!(table.handle_request('b', watch), [('b', change("x/leased", Some(1)))]);
        assert_eq!(
            table.handle_request('a', swap("x/kept", 0, 3, false))[1],
            ('b', change("x/kept", Some(3)))
        );
        assert_eq!(table.handle_disconnect('a'), [('b', change("x/leased", None))]);
    }
}
