//! The negotiation and the reading of frames, with no NIC.

#![allow(unsafe_code)]

// The real reader, over the plain memory of `verbs` below.
#[allow(clippy::duplicate_mod, dead_code)]
#[path = "inbound.rs"]
mod inbound;

use std::collections::VecDeque;
use std::io::Write;
use std::net::Shutdown;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use zerocopy::IntoBytes;

use self::inbound::Inbound;
use super::frame::{self, HEADER_BYTES, Header, Region};
use super::survey::{Fabric, Port};
use super::{Config, Host, Outcome, Party, negotiate};
use crate::fuzz::kit::Input;
use crate::fuzz::socket_pair;
use crate::{LinkError, MESSAGE_BYTES_MAX, Tag};

mod verbs {
    pub(super) use crate::rdma::verbs::{Keys, Remote};

    pub(super) struct Ring(pub(super) *mut [u8]);

    impl Ring {
        pub(super) fn keys(&self) -> Keys {
            Keys { local: 0, remote: 0 }
        }

        pub(super) fn address(&self, offset: usize) -> u64 {
            (self.0.addr() + offset) as u64
        }

        pub(super) fn span(&self, offset: usize, bytes: usize) -> *mut [u8] {
            assert!(offset + bytes <= self.0.len());
            std::ptr::slice_from_raw_parts_mut(self.0.cast::<u8>().wrapping_add(offset), bytes)
        }
    }
}

/// Whatever the peer answers, a host whose device cannot be opened ends unlinked, with a reason.
pub(crate) fn negotiation(mut input: Input<'_>) {
    let (location, cores) = Default::default();
    let port = Port {
        device: "absent".into(),
        number: 1,
        fabric: if input.flag() { Fabric::Roce } else { Fabric::InfiniBand },
        gigabits: 100,
        cores,
        location,
        folder: concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fuzz/port").into(),
    };
    let config = Config { gid_index: Some(0), ..Config::default() };
    let host = Host { config, patience: Duration::ZERO, rails: vec![port], nearest: 1 };
    let ranks = if input.flag() { [1, 0] } else { [0, 1] };
    let (socket, mut far) = socket_pair();
    far.write_all(input.0).and_then(|()| far.shutdown(Shutdown::Write)).unwrap();
    match negotiate(Party { host: &host, turn: 0, ranks, stop: &AtomicBool::new(false) }, socket) {
        Ok(Outcome::Linked(..)) => panic!("a link without a device"),
        Ok(Outcome::Unlinked(_, why)) => assert!(!why.is_empty()),
        Err(why) => assert!(why.to_string().starts_with("it"), "the peer is not blamed: {why}"),
    }
}

/// Frames with any header are refused unless they are well formed. The others come out in order,
/// from where they were written, and each earns one credit.
pub(crate) fn frames(mut input: Input<'_>) {
    let mut memory = vec![0u8; frame::MAPPED_BYTES];
    let ring = verbs::Ring(&raw mut memory[..]);
    let mut inbound = Inbound::new(verbs::Ring(ring.0));
    let (mut position, mut unread, mut frames, mut credits) = (0, VecDeque::new(), 0, 0);
    while !input.is_empty() {
        if input.flag() {
            let found = inbound.next().map(|arrival| (arrival.header.tag, arrival.body));
            assert_eq!(found, unread.pop_front());
            inbound.release();
            credits += inbound.take_credits();
            assert!(credits == frames || !unread.is_empty(), "credits were lost");
            continue;
        }
        let tag = Tag { epoch: 1, sequence: frames as u32, call: [0; 4] };
        let kind = [frame::MESSAGE, frame::PLACED, frame::OFFER][input.below(3)];
        let bytes = match kind {
            frame::MESSAGE => MESSAGE_BYTES_MAX - input.below(MESSAGE_BYTES_MAX + 1),
            _ => size_of::<Region>(),
        };
        let mut header = Header { tag, kind, body_bytes: bytes as u32 };
        input.damage(header.as_mut_bytes());
        let (offset, bytes) = (frame::offset(position), header.body_bytes as usize);
        // SAFETY: `memory` outlives the ring, and nothing else refers to it now.
        unsafe { &mut *ring.span(offset, HEADER_BYTES) }.copy_from_slice(header.as_bytes());

        credits += inbound.take_credits();
        let is_sound = frames - credits < frame::FRAMES_MAX
            && match header.kind {
                frame::MESSAGE | frame::PLACED => bytes <= MESSAGE_BYTES_MAX,
                kind => kind == frame::OFFER && bytes == size_of::<Region>(),
            };
        match (inbound.handle_frame(), is_sound) {
            (Ok(()), true) => {}
            (Err(LinkError::Violation(_)), false) => return,
            wrong => panic!("frame {frames}: {wrong:?}"),
        }
        if header.kind != frame::OFFER {
            unread.push_back((header.tag, ring.span(offset + HEADER_BYTES, bytes)));
        }
        (position, frames) = (position + frame::span(bytes) as u64, frames + 1);
    }
}
