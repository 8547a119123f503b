//! The board, as the direct path uses it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loom::thread;

use crate::board::{Board, Offer, Posting};
use crate::sync::{AtomicU32, UnsafeCell};
use crate::{Tag, check};

const PREEMPTIONS: usize = 4;

struct Host {
    owner: Board,
    peer: Board,
    /// The owner's output, which nobody may race on.
    output: UnsafeCell<u32>,
    /// The owner's input, which a peer may read too late as long as it finds out.
    input: AtomicU32,
}

// SAFETY: this is what the models check.
unsafe impl Sync for Host {}

impl Host {
    fn swap_output(&self, value: u32) -> u32 {
        // SAFETY: loom panics on a race.
        self.output.with_mut(|output| unsafe { output.replace(value) })
    }
}

fn race(owner: fn(&Host), peer: fn(&Host)) {
    check(PREEMPTIONS, move || {
        let board = || {
            let (stamp, input, output, call) = Default::default();
            Board { stamp, input, output, call }
        };
        let (output, input) = (UnsafeCell::new(0), AtomicU32::new(0));
        let host = Arc::new(Host { owner: board(), peer: board(), output, input });
        [owner, peer].into_iter().for_each(|role| {
            let host = Arc::clone(&host);
            thread::spawn(move || role(&host));
        });
    });
}

fn tag(number: u32) -> Tag {
    Tag { epoch: 1, sequence: number, call: [1, 2, 3, 4].map(|word| 10 * number + word) }
}

fn offer(number: u32) -> Offer {
    Offer { input: u64::from(100 + number), output: u64::from(200 + number) }
}

#[test]
fn a_look_never_mixes_two_offers() {
    race(
        |host| {
            host.owner.offer(&tag(1), offer(1));
            host.owner.decline(&tag(1));
            host.owner.offer(&tag(2), offer(2));
        },
        |host| {
            if let Posting::Offered(found, buffers) = host.owner.look(&tag(1)) {
                assert_eq!((found, buffers), (tag(1), offer(1)));
            }
        },
    );
}

#[test]
fn an_owner_that_withdraws_and_sees_no_offer_has_its_output_to_itself() {
    race(
        |host| {
            host.swap_output(1);
            host.owner.offer(&tag(1), offer(1));
            host.owner.withdraw(&tag(1));
            if !host.peer.still_offers(&tag(1)) {
                host.swap_output(3);
            }
        },
        |host| {
            host.peer.offer(&tag(1), offer(2));
            if let Posting::Offered(..) = host.owner.look(&tag(1)) {
                assert_eq!(host.swap_output(2), 1);
            }
            host.peer.withdraw(&tag(1));
        },
    );
}

#[test]
fn a_read_after_the_owner_left_is_found_out() {
    race(
        |host| {
            host.input.store(1, Relaxed);
            host.owner.offer(&tag(1), offer(1));
            host.owner.withdraw(&tag(1));
            host.input.store(2, Relaxed);
        },
        |host| {
            if let Posting::Offered(..) = host.owner.look(&tag(1)) {
                let read = host.input.load(Relaxed);
                assert!(!host.owner.still_offers(&tag(1)) || read == 1);
            }
        },
    );
}
