//! A session with a store of either kind, with no deadlines to write out.

use std::time::{Duration, Instant};

use ringfold_engine::settings::Settings;
use ringfold_engine::store::{self, Change, Event, Outage, Revision, Secret, Store, Write};
use ringfold_tests::Job;

/// Only a hang takes this long.
pub(crate) const HANG: Duration = Duration::from_secs(60);
/// No test waits for this to run out.
pub(crate) const LONG_LEASE: Duration = Duration::from_secs(600);
pub(crate) const SHORT_LEASE: Duration = Duration::from_secs(3);

/// The settings that lead to a store.
#[derive(Clone)]
pub(crate) struct Site(Vec<(String, String)>);

pub(crate) struct Session(pub(crate) Box<dyn Store>);

/// Whether this is a process that a [`Job`] started.
pub(crate) fn is_rank() -> bool {
    std::env::var_os("TEST_JOB").is_some()
}

pub(crate) fn far() -> Instant {
    Instant::now() + HANG
}

pub(crate) fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = far();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "never saw {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub(crate) fn put(key: &str, value: impl AsRef<[u8]>) -> Write {
    Write { key: key.into(), value: value.as_ref().into(), expected: None, leased: false }
}

pub(crate) fn written(key: &str, revision: Revision, value: impl AsRef<[u8]>) -> Event {
    Event::Change(Change { key: key.into(), revision, value: Some(value.as_ref().into()) })
}

pub(crate) fn gone(key: &str) -> Event {
    Event::Change(Change { key: key.into(), revision: 0, value: None })
}

impl Site {
    pub(crate) fn new(address: &str) -> Self {
        Self(Vec::new()).with("coordinator", address).with("secret", "the job's secret")
    }

    /// The one that a rank's variables lead to.
    pub(crate) fn inherited() -> Self {
        Self(Vec::new())
    }

    pub(crate) fn with(&self, name: &str, value: &str) -> Self {
        Self([&self.0[..], &[(name.into(), value.into())]].concat())
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = (String, &str)> {
        self.0.iter().map(|(name, value)| (name.to_uppercase(), value.as_str()))
    }

    pub(crate) fn job(&self, size: usize) -> Job {
        self.variables().fold(Job::new(size), |job, (name, value)| job.set(&name, value))
    }

    pub(crate) fn connect(&self, lease: Duration, deadline: Instant) -> Result<Session, Outage> {
        let settings = Settings::load(&self.0).unwrap();
        let secret: Secret = settings.secret().unwrap();
        store::connect(&settings.coordinator.unwrap(), &secret, lease, deadline).map(Session)
    }

    pub(crate) fn open(&self) -> Session {
        self.open_for(LONG_LEASE)
    }

    pub(crate) fn open_for(&self, lease: Duration) -> Session {
        self.connect(lease, far()).unwrap()
    }
}

impl Session {
    pub(crate) fn get(&mut self, key: &str) -> (Revision, Vec<u8>) {
        self.0.get(key, far()).unwrap()
    }

    pub(crate) fn try_write(&mut self, write: Write) -> Option<Revision> {
        self.0.write(write, far()).unwrap()
    }

    pub(crate) fn write(&mut self, write: Write) -> Revision {
        self.try_write(write).expect("the key had another revision")
    }

    /// Returns the keys that exist.
    pub(crate) fn watch(&mut self, prefix: &str) -> Vec<Event> {
        self.0.watch(prefix);
        let synced = Event::Synced(prefix.into());
        std::iter::repeat_with(|| self.next()).take_while(|event| *event != synced).collect()
    }

    pub(crate) fn next(&mut self) -> Event {
        self.next_by(far()).unwrap().expect("no event came")
    }

    pub(crate) fn next_by(&mut self, deadline: Instant) -> Result<Option<Event>, Outage> {
        loop {
            match self.0.next_event(deadline)? {
                None if Instant::now() < deadline => {}
                event => return Ok(event),
            }
        }
    }

    /// Attends to the session, in which nothing is to happen.
    pub(crate) fn idle(&mut self, time: Duration) {
        assert_eq!(self.next_by(Instant::now() + time).unwrap(), None);
    }

    /// Waits for the session to end.
    pub(crate) fn outage(&mut self) -> Outage {
        self.next_by(far()).unwrap_err()
    }

    /// Adds one to a number by compare-and-swap, and returns the event that this is.
    pub(crate) fn count(&mut self, key: &str) -> Event {
        let attempts = (0..100_000).map(|_| {
            let (revision, value) = self.get(key);
            let next = (value.try_into().map_or(0, u64::from_le_bytes) + 1).to_le_bytes();
            Some(written(key, self.try_write(put(key, next).expecting(revision))?, next))
        });
        attempts.flatten().next().unwrap()
    }

    /// Checks that a watch saw exactly these counts, which must be 1, 2, 3 and so on.
    pub(crate) fn expect_counts(&mut self, key: &str, mut counts: Vec<Event>) {
        let revision = |event: &Event| match event {
            Event::Change(change) => change.revision,
            Event::Synced(_) => unreachable!(),
        };
        counts.sort_by_key(revision);
        for (number, count) in (1u64..).zip(counts) {
            assert_eq!(count, written(key, revision(&count), number.to_le_bytes()));
            assert_eq!(self.next(), count);
        }
        let last = self.write(put(key, "last"));
        assert_eq!(self.next(), written(key, last, "last"));
    }
}
