//! What a member has sent, and whom it has waited for.
//!
//! Links count on their own [`Odometer`], and lanes on their own [`Stopwatch`], so counting takes no
//! lock. The [`Accounts`] add them up when somebody asks.

mod stopwatch;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringfold_transport::{Odometer, Transport};
use serde::{Deserialize, Serialize};

pub(crate) use self::stopwatch::Stopwatch;
use crate::Rank;
use crate::membership::{MemberId, View};
use crate::thread::lock;

/// What this rank has done since `init`, in the whole group and all of its subgroups together.
#[derive(Clone, Debug)]
pub struct Counters(pub(crate) Totals);

impl Counters {
    /// The bytes of data that it has sent over this transport. Data that several ranks read counts
    /// once for each.
    pub fn bytes_sent(&self, transport: Transport) -> u64 {
        self.0.bytes_sent(transport)
    }

    /// For how long its calls have waited for `peer`, those in flight included. Zero unless that is
    /// another rank.
    pub fn waited(&self, peer: Rank) -> Duration {
        self.0.waited.get(&peer).copied().unwrap_or_default()
    }

    /// How often it has recovered from a failure.
    pub fn recoveries(&self) -> u64 {
        self.0.recoveries
    }
}

/// The same, as it travels to `ringfold status`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Totals {
    bytes: [u64; 3],
    /// Only the ranks that it has waited for.
    pub waited: BTreeMap<Rank, Duration>,
    pub recoveries: u64,
}

impl Totals {
    /// See [`Counters::bytes_sent`].
    pub fn bytes_sent(&self, transport: Transport) -> u64 {
        self.bytes[transport as usize]
    }
}

/// They last through all of a member's views.
#[derive(Default)]
pub(crate) struct Accounts(Mutex<Books>);

#[derive(Default)]
struct Books {
    /// That of the whole group.
    view: Option<Arc<View>>,
    odometers: Vec<(Transport, Odometer)>,
    stopwatches: Vec<Arc<Stopwatch>>,
    /// Those of the links and lanes that have closed.
    bytes: [u64; 3],
    waited: HashMap<MemberId, Duration>,
    /// A wait is found to have ended a moment after it did, and a counter must not go back.
    reported: HashMap<MemberId, Duration>,
    recoveries: u64,
}

impl Accounts {
    pub(crate) fn enter(&self, view: &Arc<View>) {
        let books = &mut *lock(&self.0);
        books.sweep();
        for by_member in [&mut books.waited, &mut books.reported] {
            by_member.retain(|&member, _| view.rank_of(member).is_some());
        }
        books.view = Some(Arc::clone(view));
    }

    pub(crate) fn add_link(&self, transport: Transport, odometer: &Odometer) {
        let mut books = lock(&self.0);
        if books.odometers.len() == books.odometers.capacity() {
            books.sweep();
        }
        books.odometers.push((transport, odometer.clone()));
    }

    /// For a lane of these members.
    pub(crate) fn add_lane(&self, members: Vec<MemberId>) -> Arc<Stopwatch> {
        let (mut books, stopwatch) = (lock(&self.0), Arc::new(Stopwatch::new(members)));
        if books.stopwatches.len() == books.stopwatches.capacity() {
            books.sweep();
        }
        books.stopwatches.push(Arc::clone(&stopwatch));
        stopwatch
    }

    pub(crate) fn count_recovery(&self) {
        lock(&self.0).recoveries += 1;
    }

    /// Peers go by their ranks in this view, or else in that of the whole group.
    pub(crate) fn totals(&self, view: Option<&View>) -> Totals {
        let books = &mut *lock(&self.0);
        let (mut bytes, mut waited) = (books.bytes, books.waited.clone());
        for (transport, odometer) in &books.odometers {
            bytes[*transport as usize] += odometer.bytes();
        }
        for (member, time) in books.stopwatches.iter().flat_map(|it| it.totals()) {
            *waited.entry(member).or_default() += time;
        }
        let view = view.or(books.view.as_deref());
        let waited = waited.into_iter().filter_map(|(member, time)| {
            let rank = view?.rank_of(member)?;
            let reported = books.reported.entry(member).or_default();
            *reported = time.max(*reported);
            Some((rank, *reported))
        });
        Totals { bytes, waited: waited.collect(), recoveries: books.recoveries }
    }
}

impl Books {
    /// Takes the last readings of what has closed.
    fn sweep(&mut self) {
        for (transport, odometer) in self.odometers.extract_if(.., |(_, it)| it.is_final()) {
            self.bytes[transport as usize] += odometer.bytes();
        }
        for stopwatch in self.stopwatches.extract_if(.., |it| Arc::get_mut(it).is_some()) {
            for (member, time) in stopwatch.totals() {
                *self.waited.entry(member).or_default() += time;
            }
        }
    }
}
