//! Replies on their way out of the store.
//!
//! As a group forms, each of n ranks hears of n changes. So a reply is encoded once for all who get
//! it, and a client gets in one frame all that piled up for it while the store was busy.

use std::collections::HashMap;

use ringfold_transport::control::{ConnectionId, Switchboard};

use super::table::Mail;

/// Bounds the store's memory at thousands of clients.
const BATCH_BYTES_MAX: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Outbox {
    batches: HashMap<ConnectionId, Vec<u8>>,
}

impl Outbox {
    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub(super) fn add(&mut self, mail: Mail<ConnectionId>, switchboard: &mut Switchboard) {
        for (clients, reply) in mail {
            let encoded = postcard::to_stdvec(&reply).expect("our messages can be serialised");
            for client in clients {
                let batch = self.batches.entry(client).or_default();
                if !batch.is_empty() && batch.len() + encoded.len() > BATCH_BYTES_MAX {
                    switchboard.send_encoded(client, batch);
                    batch.clear();
                }
                batch.extend_from_slice(&encoded);
            }
        }
    }

    pub(super) fn flush(&mut self, switchboard: &mut Switchboard) {
        self.batches.drain().for_each(|(client, batch)| switchboard.send_encoded(client, &batch));
    }
}
