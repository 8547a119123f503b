//! What only a NIC does: how it fails, and how sparing we are with it.

use std::time::Instant;

use ringfold_transport::shm::arena;
use ringfold_transport::{Channel, Stop, Wire};

use crate::drive::*;
use crate::fixture::{PATIENCE, RDMA, rdma};
use crate::placing::{Memory, send_after_a_cancel};

#[track_caller]
fn assert_failed(outcome: Result<(), Stop>, text: &str) {
    let is_it = matches!(&outcome, Err(Stop::Failed(1, error)) if error.to_string().contains(text));
    assert!(is_it, "{outcome:?}");
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn writes_to_a_destroyed_queue_pair_fail_but_not_before_the_patience_is_over() {
    let began = Instant::now();
    assert_failed(send_after_a_cancel(RDMA), "retry counter exceeded");
    assert!(began.elapsed() >= PATIENCE);
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn the_key_of_a_freed_buffer_is_refused() {
    let [mut a, mut b] = RDMA.connect().open(0);
    let [mut source, output] = [1, 2].map(|number| Memory::new(payload(number, 9000), true));
    source.expose(&mut a, 1, 0);
    output.expose(&mut b, 0, 0);
    drop(output);
    let sent = conclude(&mut a, |a| source.place(a, 0, (0, 9000)));
    assert_failed(sent.and_then(|()| conclude(&mut a, Channel::finish)), "remote access error");
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
#[allow(unsafe_code)]
fn pages_revoked_during_a_call_are_neither_sent_nor_taken_for_a_result() {
    // SAFETY: the memory is allocated, and only this thread uses it.
    let revoke = |memory: &mut Memory| unsafe { arena::revoke(memory.bytes().as_mut_ptr(), 1) };
    for at_sender in [true, false] {
        let [mut a, mut b] = RDMA.connect().open(0);
        let [mut source, mut output] = [1, 2].map(|seed| Memory::new(payload(seed, 9000), true));
        source.expose(&mut a, 1, 0);
        output.expose(&mut b, 0, 0);
        revoke(if at_sender { &mut source } else { &mut output }).unwrap();
        source.bytes().fill(3);
        complete(&mut a, |a| source.place(a, 0, (0, 9000)));
        complete(&mut a, Channel::finish);
        match conclude(&mut b, |b| b.receive(0, &tag(0), output.bytes())) {
            Ok(()) => assert!(output.bytes() == [3; 9000]),
            Err(stop) => assert!(!at_sender && format!("{stop:?}").contains("away from the NIC")),
        }
        b.cancel();
    }
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn small_messages_go_inline_and_carry_the_credits_and_few_are_signalled() {
    let mut ends = rdma();
    let monitor = ends[0].monitor();
    for (number, from) in (0..320).flat_map(|number| [(number, 0), (number, 1)]) {
        ends[from].send(&tag(number), &payload(number, 16)).unwrap();
        let (deadline, mut buffer) = (Instant::now() + FOREVER, [0; 16]);
        while !ends[1 - from].receive(&tag(number), &mut buffer).unwrap() {
            assert!(Instant::now() < deadline);
        }
        assert_eq!(buffer[..], payload(number, 16));
    }
    let counters = monitor.counters().unwrap();
    assert_eq!(
        (counters.writes, counters.inline_writes, counters.signalled_writes),
        (320, 320, 20)
    );
}
