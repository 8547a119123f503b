//! A link holds what it promises, and beyond its bound it refuses without losing anything.

use ringfold_transport::Stop;

use crate::drive::*;
use crate::fixture::Fabric;

pub(crate) fn an_idle_reader_leaves_room_for_the_promised_messages(fabric: Fabric) {
    let mesh = fabric.connect();
    let [mut a, mut b] = mesh.open(0);
    // One channel throughout, and an odd message between bursts, so that they start anywhere.
    for bytes in [0, 8, 33, 4096, mesh.bytes_max(), 0, mesh.bytes_max() - 1] {
        let burst = 0..mesh.promised(bytes);
        burst.clone().for_each(|number| send(&mut a, &[1], number, bytes).unwrap());
        burst.for_each(|number| expect(&mut a, &mut b, number, bytes));
        send(&mut a, &[1], 99, 100).unwrap();
        expect(&mut a, &mut b, 99, 100);
    }
}

pub(crate) fn the_promised_loans_can_be_out_at_once(fabric: Fabric) {
    let mesh = fabric.connect();
    let [mut a, mut b] = mesh.open(0);
    for bytes in [8, mesh.bytes_max(), 4096] {
        let loans = 0..mesh.promised(bytes);
        loans.clone().for_each(|number| a.lend(1, &tag(number), &payload(number, bytes)).unwrap());
        for number in loans.clone() {
            let question = pump(&mut a, || peek(&mut b, 0, number, bytes)).unwrap();
            assert!(question == payload(number, bytes));
            answer(&mut b, 0, number, &payload(number + 1000, bytes)).unwrap();
        }
        for number in loans {
            let reply = pump(&mut b, || peek(&mut a, 1, number, bytes)).unwrap();
            assert!(reply == payload(number + 1000, bytes));
            a.release(1);
        }
    }
}

pub(crate) fn a_full_link_blocks_within_a_bound_and_loses_nothing(fabric: Fabric) {
    let mesh = fabric.connect();
    for (id, bytes) in [(0, 32), (1, 3001), (2, mesh.bytes_max())] {
        let [mut a, mut b] = mesh.open(id);
        let taken = fill(&mut a, 1, bytes);
        assert!(taken >= mesh.promised(bytes));
        assert!(matches!(send(&mut a, &[1], taken, bytes), Err(Stop::Blocked(1))));
        (0..taken).for_each(|number| expect(&mut a, &mut b, number, bytes));
        // A trace of a refused message would come before this one.
        send(&mut a, &[1], taken + 1, bytes).unwrap();
        expect(&mut a, &mut b, taken + 1, bytes);
    }
}

#[allow(unsafe_code)]
pub(crate) fn a_borrowed_payload_may_change_once_it_is_reclaimed(fabric: Fabric) {
    let mesh = fabric.connect();
    let ([mut a, mut b], bytes) = (mesh.open(0), mesh.bytes_max() - 3);
    let mut payloads = Vec::new();
    loop {
        let next = payload(payloads.len(), bytes);
        // SAFETY: each payload lives on, unchanged until it has been reclaimed.
        match attempt(unsafe { a.send_borrowed(&[1], &tag(payloads.len()), &next, None) }) {
            Some(()) => payloads.push(next),
            None => break,
        }
    }
    // The last but one, so that copied and borrowed payloads wait together.
    let (changed, mut received) = (payloads.len() - 2, 0);
    while attempt(a.reclaim(&payloads[changed][bytes - 1..])).is_none() {
        if received < payloads.len() {
            expect(&mut a, &mut b, received, bytes);
            received += 1;
        }
        attempt(a.flush());
    }
    payloads[changed][bytes - 1] ^= 0xff;
    (received..payloads.len()).for_each(|number| expect(&mut a, &mut b, number, bytes));
}

pub(crate) fn a_multicast_with_one_full_link_reaches_nobody(fabric: Fabric) {
    let mesh = fabric.connect::<3>();
    for (id, (full, free, bytes)) in
        [(1, 2, 32), (2, 1, 32), (1, 2, 40_000), (2, 1, 40_000)].into_iter().enumerate()
    {
        let [mut a, b, c] = mesh.open(id as u16);
        let mut ends = [None, Some(b), Some(c)];
        let [mut slow, mut idle] = [full, free].map(|rank| ends[rank].take().unwrap());
        let taken = fill(&mut a, full, bytes);
        let refused = send(&mut a, &[1, 2], taken, bytes);
        assert!(matches!(refused, Err(Stop::Blocked(peer)) if peer == full), "{refused:?}");
        (0..taken).for_each(|number| expect(&mut a, &mut slow, number, bytes));
        send(&mut a, &[1, 2], taken + 1, bytes).unwrap();
        expect(&mut a, &mut idle, taken + 1, bytes);
        expect(&mut a, &mut slow, taken + 1, bytes);
    }
}

pub(crate) fn a_multicast_stays_intact_for_its_slowest_reader(fabric: Fabric) {
    let [mut a, mut slow, mut fast] = fabric.connect().open(0);
    send(&mut a, &[1, 2], 0, 5000).unwrap();
    expect(&mut a, &mut fast, 0, 5000);
    for number in 1..200 {
        send(&mut a, &[2], number, 5000).unwrap();
        expect(&mut a, &mut fast, number, 5000);
    }
    expect(&mut a, &mut slow, 0, 5000);
}
