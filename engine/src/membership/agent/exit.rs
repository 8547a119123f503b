//! Says goodbye for a program that exits without finalizing.

use std::sync::{Arc, Weak, mpsc};

use ringfold_transport::fork::{ForkLock, Generation};
use ringfold_transport::rdma;

use super::Inbox;
use super::switch::{LINGER, Request};

/// The agents that have been started.
static RUNNING: ForkLock<Vec<(Generation, Weak<Inbox>)>> = ForkLock::new(Vec::new());

/// Runs after the program's own exit handlers and destructors, which may still make calls.
#[allow(unsafe_code)]
#[unsafe(link_section = ".fini_array")]
#[used]
static AT_EXIT: extern "C" fn() = leave_all;

pub(super) fn register(inbox: &Arc<Inbox>) {
    // Makes a static link keep the hook.
    std::hint::black_box(&AT_EXIT);
    let entry = (Generation::current(), Arc::downgrade(inbox));
    RUNNING.write(|running| {
        running.retain(|(_, inbox)| inbox.strong_count() > 0);
        running.push(entry);
    });
}

/// Without a goodbye, an exit would look like a crash and fail the last call of slower ranks.
extern "C" fn leave_all() {
    let running = RUNNING.read(Clone::clone);
    let (done, all_done) = mpsc::channel::<()>();
    let ours = running.iter().filter(|(generation, _)| generation.is_current());
    ours.filter_map(|(_, inbox)| inbox.upgrade())
        .for_each(|inbox| inbox.post(Request::Exit(done.clone())));
    drop(done);
    let _ = all_done.recv_timeout(2 * LINGER + rdma::LINGER);
}
