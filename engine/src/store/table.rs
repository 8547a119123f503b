//! The store's state, with no I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::{Change, Reply, Request, Revision};

struct Entry<C> {
    revision: Revision,
    value: Vec<u8>,
    lessee: Option<C>,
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
            Request::Get { key } => {
                let entry =
                    self.entries.get(&key).map(|entry| (entry.revision, entry.value.clone()));
                let (revision, value) = entry.unwrap_or_default();
                vec![(vec![client], Reply::Value(revision, value))]
            }
            Request::Swap { key, expected, value, leased } => {
                if self.entries.get(&key).map_or(0, |entry| entry.revision) != expected {
                    return vec![(vec![client], Reply::Swapped(false))];
                }
                let change = self.notify(Change { key: key.clone(), value: Some(value.clone()) });
                self.revision += 1;
                self.entries.insert(
                    key,
                    Entry { revision: self.revision, value, lessee: leased.then_some(client) },
                );
                [(vec![client], Reply::Swapped(true))].into_iter().chain(change).collect()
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
                let replies = changes.map(|change| (vec![client], Reply::Change(change))).collect();
                self.watches.entry(prefix).or_default().insert(client);
                replies
            }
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
        keys.into_iter().filter_map(|key| self.notify(Change { key, value: None })).collect()
    }

    fn notify(&self, change: Change) -> Option<(Vec<C>, Reply)> {
        let watches = self.watches.iter().filter(|(prefix, _)| change.key.starts_with(*prefix));
        let watchers: Vec<_> = watches.flat_map(|(_, watchers)| watchers).copied().collect();
        (!watchers.is_empty()).then_some((watchers, Reply::Change(change)))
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
            [(vec!['a'], Reply::Swapped(true))]
        );
        assert_eq!(
            table.handle_request('b', swap("k", 0, 2, false)),
            [(vec!['b'], Reply::Swapped(false))]
        );
        assert_eq!(
            table.handle_request('b', swap("k", 1, 3, false)),
            [(vec!['b'], Reply::Swapped(true))]
        );
        assert_eq!(
            table.handle_request('a', Request::Get { key: "k".into() }),
            [(vec!['a'], Reply::Value(2, vec![3]))]
        );
    }

    #[test]
    fn a_watch_sees_what_exists_then_changes_then_the_end_of_leases() {
        let mut table = Table::new();
        table.handle_request('a', swap("x/leased", 0, 1, true));
        table.handle_request('a', swap("y/other", 0, 2, true));
        let watch = Request::Watch { prefix: "x/".into() };
        assert_eq!(table.handle_request('b', watch), [(vec!['b'], change("x/leased", Some(1)))]);
        assert_eq!(
            table.handle_request('a', swap("x/kept", 0, 3, false))[1],
            (vec!['b'], change("x/kept", Some(3)))
        );
        assert_eq!(table.handle_disconnect('a'), [(vec!['b'], change("x/leased", None))]);
    }
}
