//! Model-checks the real queue, doorbell and board, compiled against loom's primitives.
//!
//! A lost wake-up shows as a deadlock, and a missing ordering as a race or a wrong value.

#![allow(unsafe_code)]

#[allow(unreachable_pub, dead_code)]
#[path = "../src/shm/board.rs"]
mod board;
#[path = "../src/shm/doorbell.rs"]
mod doorbell;
#[allow(dead_code)]
#[path = "../src/shm/queue.rs"]
mod queue;

#[path = "loom/end.rs"]
mod end;
#[path = "loom/messages.rs"]
mod messages;
#[path = "loom/offers.rs"]
mod offers;
#[path = "loom/sync.rs"]
mod sync;

use ringfold_transport::Tag;

/// Explores every schedule with up to so many preemptions.
fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(model);
}
