//! What the supervisor and the workers tell each other, a line at a time.
//!
//! All workers write to one pipe, so the supervisor never hears of an effect before its cause.

use std::collections::BTreeMap;
use std::io::Write;

use serde::{Deserialize, Serialize};

/// The variable that makes a process a worker, and numbers it.
pub(crate) const LABEL: &str = "TEST_WORKER";
/// Tells a message from the logs around it.
const MARK: &str = "@@";

pub(crate) type Label = u32;
/// How often each thing was done and found right.
pub(crate) type Tally = BTreeMap<String, u64>;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    Propose(usize),
    /// The worker has all the others call it too.
    Resize(usize),
    Abort,
    /// The worker is to die just after it next enters this phase.
    Doom(Phase),
    /// Asks only for another `Calm`.
    Ping,
    /// While it is alone, it is to do no drills and hold no memory for them.
    Rest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Phase {
    Init,
    Step,
    Resize,
    Recover,
    Sync,
}

/// Stands for a whole state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Version {
    pub(crate) progress: u64,
    pub(crate) digest: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    Phase(Phase),
    /// Where the library says that the worker is.
    Placed {
        epoch: u64,
        rank: usize,
        size: usize,
    },
    /// Who took part in an allreduce, by rank.
    Roll {
        epoch: u64,
        labels: Vec<Label>,
    },
    /// What it takes into `sync_state`. A newcomer's is no candidate.
    Offer(Option<Version>),
    Synced {
        epoch: u64,
        version: Version,
    },
    /// It has finished a step in which no rank had anything to ask, after obeying so many orders.
    Calm {
        epoch: u64,
        obeyed: usize,
        tally: Tally,
        heap_bytes: usize,
    },
    Detached,
    Evicted,
}

pub(crate) fn add(total: &mut Tally, more: Tally) {
    more.into_iter().for_each(|(what, count)| *total.entry(what).or_default() += count);
}

/// One write, which a signal cannot tear.
pub(crate) fn send(to: &mut impl Write, message: &impl Serialize) -> std::io::Result<()> {
    to.write_all(format!("{MARK}{}\n", serde_json::to_string(message)?).as_bytes())
}

pub(crate) fn parse<T: for<'a> Deserialize<'a>>(line: &str) -> Option<T> {
    Some(serde_json::from_str(line.split_once(MARK)?.1).unwrap())
}
