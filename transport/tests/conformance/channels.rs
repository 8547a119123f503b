//! Channels between the same ranks are independent.

use std::thread;

use crate::drive::*;
use crate::fixture::Fabric;

/// More than a pool has rings.
const CHANNELS: u16 = 10;
const BYTES: usize = 20_000;

pub(crate) fn a_stalled_channel_blocks_no_other(fabric: Fabric) {
    let mesh = fabric.connect();
    let ([mut stalled, mut late], [mut a, mut b]) = (mesh.open(0), mesh.open(1));
    let taken = fill(&mut stalled, 1, BYTES);
    // `finish` puts the stalled ring back in the pool, with its messages still in it.
    for number in 5000..5100 {
        attempt(stalled.finish());
        send(&mut a, &[1], number, BYTES).unwrap();
        expect(&mut a, &mut b, number, BYTES);
        a.finish().unwrap();
    }
    (0..taken).for_each(|number| expect(&mut stalled, &mut late, number, BYTES));
}

pub(crate) fn more_channels_than_rings_take_turns(fabric: Fabric) {
    let mesh = fabric.connect();
    let mut channels: Vec<_> = (0..CHANNELS).map(|id| mesh.open(id)).collect();
    let mut waiting: Vec<_> = (0..3 * channels.len()).collect();
    while !waiting.is_empty() {
        // All try before anything is received, so that no ring comes free meanwhile.
        let (sent, blocked): (Vec<_>, _) = waiting.into_iter().partition(|&number| {
            let [a, _] = &mut channels[number / 3];
            let sent = attempt(send(a, &[1], number, BYTES)).is_some();
            attempt(a.finish());
            sent
        });
        assert!(!sent.is_empty(), "no ring came back for {blocked:?}");
        for number in sent {
            let [a, b] = &mut channels[number / 3];
            expect(a, b, number, BYTES);
        }
        waiting = blocked;
    }
}

pub(crate) fn channels_on_their_own_threads_do_not_mix(fabric: Fabric) {
    let mesh = fabric.connect();
    thread::scope(|scope| {
        for id in 0..CHANNELS {
            let [mut a, mut b] = mesh.open(id);
            let numbers = 1000 * usize::from(id)..1000 * usize::from(id) + 100;
            let expected = numbers.clone();
            scope.spawn(move || {
                for number in numbers {
                    complete(&mut a, |a| send(a, &[1], number, BYTES));
                    complete(&mut a, |a| a.finish());
                }
            });
            scope.spawn(move || {
                expected.for_each(|number| await_message(&mut b, 0, number, BYTES));
            });
        }
    });
}
