//! The queue and the doorbell together.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use loom::sync::atomic::AtomicBool;

use crate::check;
use crate::end::{ends, link};

const PREEMPTIONS: usize = 3;

#[test]
fn items_keep_their_order_when_the_queue_wraps() {
    check(PREEMPTIONS, || {
        link::<2>(
            |writer| (11..16).for_each(|item| _ = writer.push(item)),
            |reader| (11..16).for_each(|item| assert_eq!(reader.take(), item)),
        );
    });
}

#[test]
fn a_reader_that_sleeps_is_woken_by_a_message() {
    check(8, || link::<1>(|writer| _ = writer.push(11), |reader| assert_eq!(reader.take(), 11)));
}

#[test]
fn a_writer_that_sleeps_is_woken_by_room() {
    check(PREEMPTIONS, || {
        link::<1>(
            |writer| (11..13).for_each(|item| _ = writer.push(item)),
            |reader| assert_eq!(reader.take(), 11),
        );
    });
}

#[test]
fn ends_that_both_put_off_their_ring_do_not_both_sleep() {
    check(PREEMPTIONS, || {
        link::<1>(
            |a| {
                (11..13).for_each(|item| {
                    a.push(item);
                    assert_eq!(a.take(), item + 10);
                });
            },
            |b| {
                (21..23).for_each(|item| {
                    b.push(item);
                    assert_eq!(b.take(), item - 10);
                });
            },
        );
    });
}

#[test]
fn a_slot_is_published_by_its_cell_and_reused_only_after_the_pop() {
    check(PREEMPTIONS, || {
        link::<2>(
            |writer| {
                writer.write_slot(101);
                let until = writer.push(1);
                writer.wait_until_popped(until);
                writer.write_slot(102);
                writer.push(2);
            },
            |reader| {
                for item in [1, 2] {
                    assert_eq!((reader.front(), reader.read_slot()), (item, 100 + item));
                    reader.pop();
                }
            },
        );
    });
}

#[test]
fn a_lent_slot_comes_back_with_the_reply_and_can_be_lent_again() {
    check(PREEMPTIONS, || {
        link::<2>(
            |lender| {
                for item in [1, 2] {
                    lender.write_slot(100 + item);
                    lender.push(item);
                    assert_eq!((lender.front(), lender.read_slot()), (item, 200 + item));
                    lender.pop();
                }
            },
            |borrower| {
                for item in [1, 2] {
                    assert_eq!((borrower.front(), borrower.read_slot()), (item, 100 + item));
                    borrower.write_slot(200 + item);
                    borrower.pop();
                    borrower.push(item);
                }
            },
        );
    });
}

/// As when a peer rings for something else while an alarm is being raised.
#[test]
fn a_ring_for_nothing_does_not_use_up_another_threads_wake() {
    check(PREEMPTIONS, || {
        let [mut sleeper, _] = ends::<1>();
        let alarm = Arc::new(AtomicBool::new(false));
        for raises in [false, true] {
            let (memory, alarm) = (Arc::clone(&sleeper.memory), Arc::clone(&alarm));
            loom::thread::spawn(move || {
                if raises {
                    alarm.store(true, Release);
                }
                memory.bells[0].ring(|| {});
            });
        }
        sleeper.wait(|_| alarm.load(Acquire).then_some(()));
    });
}

#[test]
fn a_bell_that_is_polled_knocks_unless_its_owner_sees_the_work() {
    check(PREEMPTIONS, || {
        let [owner, _] = ends::<1>();
        let (memory, work) = (Arc::clone(&owner.memory), Arc::new(AtomicBool::new(false)));
        let published = Arc::clone(&work);
        let ringer = loom::thread::spawn(move || {
            let mut has_knocked = false;
            published.store(true, Release);
            memory.bells[0].ring(|| has_knocked = true);
            has_knocked
        });
        owner.memory.bells[0].arm_polled();
        let sees_work = work.load(Acquire);
        let has_knocked = ringer.join().unwrap();
        assert!(sees_work || has_knocked);
        assert_eq!(has_knocked, !owner.memory.bells[0].is_polled());
    });
}
