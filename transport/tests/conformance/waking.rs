//! A sleep ends whenever the operation that blocked can go on.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use ringfold_transport::{Channel, Stop};

use crate::drive::*;
use crate::fixture::Fabric;

/// Makes it likely that the other thread is asleep. The tests hold either way.
fn dawdle() {
    thread::sleep(Duration::from_millis(20));
}

pub(crate) fn a_message_ends_a_sleep(fabric: Fabric) {
    let [mut a, b, c] = fabric.connect().open(0);
    thread::scope(|scope| {
        for (number, mut sender) in [(1, b), (2, c)] {
            scope.spawn(move || {
                (0..number).for_each(|_| dawdle());
                send(&mut sender, &[0], number, 100).unwrap();
                complete(&mut sender, Channel::finish);
            });
        }
        [1, 2].into_iter().for_each(|from| await_message(&mut a, from, from, 100));
    });
}

pub(crate) fn room_ends_a_sleep(fabric: Fabric) {
    let mesh = fabric.connect();
    // Short messages run out of cells, and long ones out of slots.
    for (id, bytes) in [(0, 32), (1, mesh.bytes_max())] {
        let [mut a, mut b] = mesh.open(id);
        let taken = fill(&mut a, 1, bytes);
        thread::scope(|scope| {
            scope.spawn(|| {
                dawdle();
                (0..=taken).for_each(|number| await_message(&mut b, 0, number, bytes));
            });
            complete(&mut a, |a| send(a, &[1], taken, bytes));
            complete(&mut a, Channel::finish);
        });
    }
}

/// A driver flushes between its last try and its sleep, and that flush may be what unblocks it.
pub(crate) fn room_made_by_our_own_flush_ends_the_next_sleep(fabric: Fabric) {
    let mesh = fabric.connect();
    let [mut a, mut b] = mesh.open(0);
    a.arm();
    let taken = fill(&mut a, 1, mesh.bytes_max());
    (0..taken).for_each(|number| expect(&mut a, &mut b, number, mesh.bytes_max()));
    b.flush().unwrap();
    a.flush().unwrap();
    sleep_until_woken(&mut a, 1);
}

pub(crate) fn a_waker_ends_a_sleep(fabric: Fabric) {
    let [mut a, _b, _c] = fabric.connect().open(0);
    for peer in [1, 2] {
        let (waker, told) = (a.waker(), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                dawdle();
                told.store(true, Relaxed);
                waker.wake();
            });
            complete(&mut a, |a| match peek(a, peer, 0, 8) {
                Err(Stop::Blocked(_)) if told.load(Relaxed) => Ok(()),
                outcome => outcome.map(|_| panic!("nothing was sent")),
            });
        });
        a.arm();
        waker.wake();
        sleep_until_woken(&mut a, peer);
    }
}

pub(crate) fn a_long_exchange_between_threads_loses_no_message_or_wake(fabric: Fabric) {
    const ROUNDS: u64 = 3000;
    let mesh = fabric.connect::<2>();
    let (bytes_max, burst_max) = (mesh.bytes_max() as u64, mesh.promised(mesh.bytes_max()) as u64);
    // What a rank sends in a round, as (number, length), with lengths of every magnitude.
    let burst = move |rank: usize, round: u64| {
        let seed = (2 * round + rank as u64) << 8;
        (seed + 1..=seed + 1 + mix(seed) % burst_max).map(move |number| {
            let bytes = (mix(number) % (bytes_max + 1)) >> (mix(!number) % 18);
            (number as usize, bytes as usize)
        })
    };
    thread::scope(|scope| {
        for (rank, mut channel) in mesh.open(0).into_iter().enumerate() {
            scope.spawn(move || {
                let (channel, peer) = (&mut channel, 1 - rank);
                for round in 0..ROUNDS {
                    for (number, bytes) in burst(rank, round) {
                        complete(channel, |channel| send(channel, &[peer], number, bytes));
                    }
                    for (number, bytes) in burst(peer, round) {
                        await_message(channel, peer, number, bytes);
                    }
                    complete(channel, Channel::finish);
                }
            });
        }
    });
}
