//! Gives our threads the last word in a program that exits without finalizing.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ringfold_transport::fork::{ForkLock, Generation};
use ringfold_transport::rdma;

/// The longest that a thread lingers: an agent, over its control links and then its queue pairs.
const PATIENCE: Duration = rdma::LINGER.saturating_add(Duration::from_secs(1));

/// A handle on a thread that may have something left to send or write.
pub(crate) trait LastWord: Send + Sync {
    /// Has the thread finish that. The exit waits for this to return, and for `done` to be dropped.
    fn say(&self, done: Sender<()>);
}

static RUNNING: ForkLock<Vec<(Generation, Weak<dyn LastWord>)>> = ForkLock::new(Vec::new());

/// Runs after the program's own exit handlers and destructors, which may still make calls.
#[allow(unsafe_code)]
#[unsafe(link_section = ".fini_array")]
#[used]
static AT_EXIT: extern "C" fn() = hear_all;

pub(crate) fn register(thread: &Arc<impl LastWord + 'static>) {
    // Makes a static link keep the hook.
    std::hint::black_box(&AT_EXIT);
    let thread = Arc::downgrade(thread);
    let generation = Generation::current();
    RUNNING.write(|running| {
        running.retain(|(_, thread)| thread.strong_count() > 0);
        running.push((generation, thread));
    });
}

extern "C" fn hear_all() {
    let running = RUNNING.read(Clone::clone);
    let (done, all_done) = mpsc::channel();
    let ours = running.iter().filter(|(generation, _)| generation.is_current());
    ours.filter_map(|(_, thread)| thread.upgrade()).for_each(|thread| thread.say(done.clone()));
    drop(done);
    let _ = all_done.recv_timeout(PATIENCE);
}
