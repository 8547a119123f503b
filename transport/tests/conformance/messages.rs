//! What arrives is what was sent, or else an error.

use ringfold_transport::{DEPTH, LinkError, Stop, Tag};

use crate::drive::*;
use crate::fixture::Fabric;

/// Every length up to two cache lines, then each side of every power of two.
fn lengths(bytes_max: usize) -> Vec<usize> {
    let edges = (8..=bytes_max.ilog2()).flat_map(|log| (1 << log) - 1..=(1 << log) + 1);
    (0..=130).chain(edges).filter(|&bytes| bytes <= bytes_max).collect()
}

pub(crate) fn lengths_around_every_limit_arrive_whole_and_in_order(fabric: Fabric) {
    let mesh = fabric.connect();
    let [mut a, mut b] = mesh.open(0);
    let messages: Vec<_> = lengths(mesh.bytes_max()).into_iter().enumerate().collect();
    for batch in messages.chunks(3) {
        batch.iter().for_each(|&(number, bytes)| send(&mut a, &[1], number, bytes).unwrap());
        batch.iter().for_each(|&(number, bytes)| expect(&mut a, &mut b, number, bytes));
    }
    assert!(matches!(peek(&mut b, 0, 0, 0), Err(Stop::Blocked(0))));
}

pub(crate) fn a_peeked_message_stays_until_it_is_released(fabric: Fabric) {
    let mesh = fabric.connect();
    let [mut a, mut b] = mesh.open(0);
    for (index, bytes) in lengths(mesh.bytes_max()).into_iter().enumerate() {
        let (first, second) = (2 * index, 2 * index + 1);
        send(&mut a, &[1], first, bytes).unwrap();
        assert!(pump(&mut a, || peek(&mut b, 0, first, bytes)).unwrap() == payload(first, bytes));
        send(&mut a, &[1], second, bytes).unwrap();
        assert!(peek(&mut b, 0, first, bytes).unwrap() == payload(first, bytes));
        b.release(0);
        expect(&mut a, &mut b, second, bytes);
    }
}

pub(crate) fn a_peeked_message_can_still_be_received(fabric: Fabric) {
    let [mut a, mut b] = fabric.connect().open(0);
    for (number, bytes) in [8, 5000].into_iter().enumerate() {
        send(&mut a, &[1], number, bytes).unwrap();
        pump(&mut a, || peek(&mut b, 0, number, bytes)).unwrap();
        expect(&mut a, &mut b, number, bytes);
    }
}

pub(crate) fn a_lent_message_comes_back_as_the_borrower_left_it(fabric: Fabric) {
    let mesh = fabric.connect();
    let [mut a, mut b] = mesh.open(0);
    for (number, bytes) in lengths(mesh.bytes_max()).into_iter().enumerate() {
        let (question, reply) = (payload(number, bytes), payload(number + 1000, bytes));
        a.lend(1, &tag(number), &question).unwrap();
        assert!(pump(&mut a, || peek(&mut b, 0, number, bytes)).unwrap() == question);
        answer(&mut b, 0, number, &reply).unwrap();
        assert!(pump(&mut b, || peek(&mut a, 1, number, bytes)).unwrap() == reply);
        a.release(1);
    }
}

/// How rank 1 fails, by `receive` and by `peek`, when it expects one thing and gets another.
fn failures(fabric: Fabric, sent: (Tag, usize), expected: (Tag, usize)) -> [LinkError; 2] {
    let mesh = fabric.connect();
    [0, 1].map(|id| {
        let [mut a, mut b] = mesh.open(id);
        a.send(&[1], &sent.0, &payload(0, sent.1)).unwrap();
        let mut buffer = vec![0; expected.1];
        let outcome = pump(&mut a, || match id {
            0 => b.receive(0, &expected.0, &mut buffer),
            _ => b.peek(0, &expected.0, expected.1).map(drop),
        });
        match outcome {
            Err(Stop::Failed(0, error)) => *error,
            other => panic!("{sent:?} taken for {expected:?} gave {other:?}"),
        }
    })
}

pub(crate) fn a_tag_that_differs_in_any_field_is_an_error(fabric: Fabric) {
    for (field, bytes) in (0..6).flat_map(|field| [0, 8, 5000].map(|bytes| (field, bytes))) {
        let mut sent = tag(3);
        match field {
            4 => sent.epoch += 1,
            5 => sent.sequence += 1,
            word => sent.call[word] ^= 1 << 31,
        }
        for error in failures(fabric, (sent, bytes), (tag(3), bytes)) {
            assert!(matches!(error, LinkError::Unexpected(found) if found == sent), "{error:?}");
        }
    }
}

pub(crate) fn a_wrong_length_is_an_error(fabric: Fabric) {
    for (sent, expected) in [(0, 1), (1, 0), (96, 97), (97, 96), (8, 5000), (5000, 4999)] {
        for error in failures(fabric, (tag(3), sent), (tag(3), expected)) {
            assert!(matches!(error, LinkError::Violation(_)), "{error:?}");
        }
    }
}

pub(crate) fn messages_flushed_before_a_close_still_arrive(fabric: Fabric) {
    let [mut a, mut b] = fabric.connect().open(0);
    let messages = (0..DEPTH / 2).map(|number| (number, 100 * number));
    messages.clone().for_each(|(number, bytes)| send(&mut a, &[1], number, bytes).unwrap());
    complete(&mut a, |a| a.finish());
    drop(a);
    messages.for_each(|(number, bytes)| await_message(&mut b, 0, number, bytes));
    // Shared memory cannot tell that its peer has gone, so this may block instead of failing.
    match peek(&mut b, 0, 0, 0) {
        Err(Stop::Failed(0, error)) => assert!(matches!(*error, LinkError::Closed), "{error:?}"),
        other => assert!(matches!(other, Err(Stop::Blocked(0))), "{other:?}"),
    }
}
