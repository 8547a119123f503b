//! The progress thread. A member has one for all of its lanes, from its first asynchronous call.

use std::sync::{Arc, Mutex, TryLockError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ringfold_transport::{Interest, Poller, Waker};

use crate::execute::Pace;
use crate::lane::Lane;
use crate::lane::driver::Pulse;
use crate::thread::{self, lock};
use crate::{Error, Result};

/// A lane that waits for a local peer is tried again for so long before it is parked. The program is
/// computing on this core meanwhile, so the thread does not wait as eagerly as a blocking call.
const SPIN: Duration = Duration::from_micros(20);
/// While some lanes are busy, the parked ones are looked at so often.
const GLANCE: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(crate) struct Runner(Mutex<Roll>);

#[derive(Default)]
struct Roll {
    thread: Option<(Waker, JoinHandle<()>)>,
    /// The lanes that have been enlisted since the thread last looked.
    fresh: Vec<Arc<Lane>>,
    is_asleep: bool,
    is_stopped: bool,
}

struct Charge {
    lane: Arc<Lane>,
    parks_at: Option<Instant>,
    is_armed: bool,
}

enum Visit {
    /// It has no task, or another thread drives it and will enlist it again.
    Over,
    Busy,
    Parked(Interest),
}

impl Runner {
    pub(in crate::lane) fn start(self: &Arc<Self>) -> Result<()> {
        let mut roll = lock(&self.0);
        if roll.thread.is_none() && !roll.is_stopped {
            let waker =
                Waker::standalone().map_err(|error| Error::system("start a thread", error))?;
            let (runner, own) = (Arc::clone(self), waker.clone());
            roll.thread =
                Some((waker, thread::spawn("ringfold-progress", move || runner.run(&own))?));
        }
        Ok(())
    }

    /// Has the thread drive a lane for as long as that has tasks.
    pub(in crate::lane) fn enlist(&self, lane: &Arc<Lane>) {
        let mut roll = lock(&self.0);
        if roll.thread.is_some() && !roll.fresh.last().is_some_and(|last| Arc::ptr_eq(last, lane)) {
            roll.fresh.push(Arc::clone(lane));
        }
        if std::mem::take(&mut roll.is_asleep) {
            roll.thread.iter().for_each(|(waker, _)| waker.wake());
        }
    }

    /// For good. Every lane must have been halted.
    pub(crate) fn stop(&self) {
        let roll =
            std::mem::replace(&mut *lock(&self.0), Roll { is_stopped: true, ..Roll::default() });
        if let Some((waker, thread)) = roll.thread {
            waker.wake();
            let _ = thread.join();
        }
    }

    fn run(&self, waker: &Waker) {
        thread::ask_for_short_turns();
        let (mut charges, mut interests) = (Vec::<Charge>::new(), Vec::<Option<Interest>>::new());
        let (mut poller, mut glanced) = (Poller::default(), Instant::now());
        loop {
            let mut roll = lock(&self.0);
            if roll.is_stopped {
                return;
            }
            for lane in roll.fresh.drain(..) {
                match charges.iter().position(|charge| Arc::ptr_eq(&charge.lane, &lane)) {
                    Some(index) => interests[index] = None,
                    None => {
                        charges.push(Charge { lane, parks_at: None, is_armed: false });
                        interests.push(None);
                    }
                }
            }
            let parked = interests.iter().flatten().count();
            let is_asleep = parked == charges.len();
            roll.is_asleep = is_asleep;
            drop(roll);

            if is_asleep || (parked > 0 && glanced.elapsed() >= GLANCE) {
                if let Err(error) = poller.poll(waker, &mut interests, is_asleep) {
                    tracing::warn!("the progress thread cannot wait: {error}");
                    std::thread::sleep(Duration::from_millis(1));
                    interests.fill_with(|| None);
                }
                glanced = Instant::now();
            }
            for index in (0..charges.len()).rev() {
                match interests[index].is_none().then(|| charges[index].visit()) {
                    Some(Visit::Over) => {
                        drop((charges.swap_remove(index), interests.swap_remove(index)))
                    }
                    Some(Visit::Parked(interest)) => interests[index] = Some(interest),
                    Some(Visit::Busy) | None => {}
                }
            }
        }
    }
}

impl Charge {
    fn visit(&mut self) -> Visit {
        let lane = &*self.lane;
        if lane.is_idle() || lock(&lane.desk).is_attended {
            return Visit::Over;
        }
        let mut crew = match lane.crew.try_lock() {
            Ok(crew) => crew,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return Visit::Over,
        };
        let is_parking = self.parks_at.is_some_and(|moment| Instant::now() >= moment);
        if is_parking {
            lane.alarm.waker().arm_polled();
            self.is_armed = true;
        }
        match crew.pump(lane) {
            Pulse::Blocked(wait) if is_parking => {
                crew.driver.interest(lane, wait).map_or(Visit::Busy, Visit::Parked)
            }
            Pulse::Blocked(wait) => {
                let spins = lane.pace == Pace::Alone && crew.driver.is_local(wait);
                self.parks_at.get_or_insert_with(|| Instant::now() + SPIN * u32::from(spins));
                Visit::Busy
            }
            Pulse::More | Pulse::Done => {
                self.parks_at = None;
                if std::mem::take(&mut self.is_armed) {
                    crew.driver.disarm(lane);
                }
                Visit::Busy
            }
        }
    }
}
