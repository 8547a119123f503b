//! The table, under any requests from a few clients.

use std::collections::BTreeMap;

use super::table::{Mail, Table};
use super::{Reply, Request};
use crate::fuzz::kit::Input;
use crate::store::{Change, Event, Revision};

const CLIENTS: usize = 3;
/// Watches everything, and never leaves.
const WITNESS: usize = CLIENTS;

/// Each answer agrees with a plain map, and so does what a watch has reported.
pub(crate) fn requests(mut input: Input<'_>) {
    let mut table = Table::new();
    table.handle_request(WITNESS, Request::Watch(String::new()));
    let mut model: BTreeMap<String, (Revision, Vec<u8>)> = BTreeMap::new();
    let (mut lessees, mut seen, mut revision) = (BTreeMap::new(), BTreeMap::new(), 0);
    while !input.is_empty() {
        let client = input.below(CLIENTS);
        // The server drops a client that sends anything else.
        let request = input.record::<Request>();
        let expected = match &request {
            Some(Request::Get(key)) => {
                let (revision, value) = model.get(key).cloned().unwrap_or_default();
                Some(Reply::Value(revision, value))
            }
            Some(Request::Write(write)) => {
                let current = |key| model.get(key).map_or(0, |entry| entry.0);
                let is_written =
                    write.expected.as_ref().is_none_or(|(key, it)| *it == current(key));
                if is_written {
                    revision += 1;
                    model.insert(write.key.clone(), (revision, write.value.clone()));
                    lessees.insert(write.key.clone(), write.leased.then_some(client));
                }
                Some(Reply::Written(is_written.then_some(revision)))
            }
            Some(Request::Watch(prefix)) => Some(Reply::Event(Event::Synced(prefix.clone()))),
            Some(Request::Renew(_)) => Some(Reply::Renewed),
            None => {
                model.retain(|key, _| lessees[key] != Some(client));
                None
            }
        };
        let mail = match request {
            Some(request) => table.handle_request(client, request),
            None => table.handle_disconnect(client),
        };
        expected.inspect(|it| assert_eq!(mail.last(), Some(&(vec![client], it.clone()))));
        witness(mail, &mut seen);
        assert_eq!(seen, model);
    }
}

fn witness(mail: Mail<usize>, seen: &mut BTreeMap<String, (Revision, Vec<u8>)>) {
    for (_, reply) in mail.into_iter().filter(|(to, _)| to.contains(&WITNESS)) {
        let encoded = postcard::to_stdvec(&reply).unwrap();
        let Some(Reply::Event(Event::Change(change))) = Input(&encoded).record() else {
            panic!("{reply:?} is no change");
        };
        match change {
            Change { key, revision, value: Some(value) } => seen.insert(key, (revision, value)),
            Change { key, .. } => seen.remove(&key),
        };
    }
}
