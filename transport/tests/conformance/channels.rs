//! Channels between the same ranks are independent.

use std::thread;

use crate::drive::*;
use crate::fixture::Fabric;

/// More than a pool has usual rings.
const CHANNELS: u16 = 10;
/// More than it has rings in all.
const CROWD: u16 = 70;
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

pub(crate) fn any_number_of_stalled_channels_block_no_other(fabric: Fabric) {
    let mesh = fabric.connect();
    // Channel 0 asks last, and the others have no shuttles. The second round uses their ids again.
    for round in 0..2 {
        let mut channels: Vec<_> = (100..100 + CROWD).chain([0]).map(|id| mesh.open(id)).collect();
        let number = |index: usize| 1000 * round + 2 * index;
        for (index, [a, _]) in channels.iter_mut().enumerate() {
            complete(a, |a| send(a, &[1], number(index), BYTES));
            complete(a, |a| a.lend(1, &tag(number(index) + 1), &payload(index, BYTES)));
        }
        for (index, [a, b]) in channels.iter_mut().enumerate().rev() {
            expect(a, b, number(index), BYTES);
            let (loan, reply) = (number(index) + 1, payload(number(index) + 1, BYTES));
            assert!(pump(a, || peek(b, 0, loan, BYTES)).unwrap() == payload(index, BYTES));
            pump(a, || answer(b, 0, loan, &reply)).unwrap();
            assert!(pump(b, || peek(a, 1, loan, BYTES)).unwrap() == reply);
            a.release(1);
            complete(a, |a| a.finish());
        }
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
