//! The fusion scheduler: many tensors, marked in any order, reduced as a few chunks.
//!
//! A set has a lane of its own, and each step is one task on it (`step`). The ranks hold the same
//! `schedule`, so each can start the next chunk as soon as its own tensors are ready, with no word
//! to the others. The threads that mark and wait meet the task at the `tally`.

#![allow(unsafe_code)]

mod catalogue;
mod compare;
mod schedule;
mod step;
mod tally;

use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use ringfold_transport::fork::Generation;

use self::catalogue::Catalogue;
pub use self::catalogue::{SetOptions, TensorSpec};
use self::tally::{Standing, Tally};
use crate::group::{Seat, check_process};
use crate::thread::lock;
use crate::{Error, Result, arena};

/// What a pass has for a tensor.
#[derive(Clone, Copy, Debug)]
pub enum Mark {
    /// The tensor's memory holds its gradient or, with several passes, their sum so far.
    Ready,
    /// These values, which the set copies or adds into the tensor.
    Add(*const u8),
    /// Nothing.
    Skip,
}

/// Tensors whose gradients are reduced together, step after step. Any thread may call it.
pub struct GradientSet {
    generation: Generation,
    /// A forked child must not drop this.
    core: ManuallyDrop<Arc<Core>>,
}

struct Core {
    catalogue: Catalogue,
    /// The fused buffer.
    buffer: Address,
    seat: Arc<Seat>,
    ticket: u64,
    tally: Mutex<Tally>,
}

/// Where a tensor is.
#[derive(Clone, Copy, PartialEq)]
struct Address(*mut u8);

// SAFETY: whoever marks a tensor vouches for its memory, on any thread.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

impl GradientSet {
    pub(crate) fn new(
        seat: &Arc<Seat>,
        tensors: Vec<TensorSpec>,
        options: SetOptions,
    ) -> Result<Self> {
        let catalogue = Catalogue::new(tensors, options).map_err(Error::invalid)?;
        let cannot = |error| Error::system(&format!("allocate {} bytes", catalogue.bytes), error);
        let buffer = Address(arena::allocate(catalogue.bytes).map_err(cannot)?.as_ptr());
        let tally = Mutex::new(Tally::new(catalogue.tensors.len(), seat.recoveries()));
        let core =
            Core { catalogue, buffer, seat: Arc::clone(seat), ticket: seat.add_set(), tally };
        Ok(Self { generation: Generation::current(), core: ManuallyDrop::new(Arc::new(core)) })
    }

    /// In the order of their indices.
    pub fn tensors(&self) -> &[TensorSpec] {
        &self.core.catalogue.tensors
    }

    /// A tensor's place in the fused buffer, which lasts as long as the set.
    pub fn home(&self, index: usize) -> Result<*mut u8> {
        self.check_index(index).map(|()| self.core.home(index).0)
    }

    /// Counts one pass for a tensor, which lives at `data` or, if that is null, at home. The last
    /// pass of a step hands it over, to be reduced in place.
    ///
    /// # Safety
    /// `data` and added values hold the tensor's elements, and are disjoint from all other tensors.
    /// Nothing else uses `data` during this call, nor while the tensor is in flight.
    pub unsafe fn mark(&self, index: usize, data: *mut u8, mark: Mark) -> Result<()> {
        self.check_index(index)?;
        let Core { catalogue, .. } = &**self.core;
        let (name, count) = (&catalogue.tensors[index].name, catalogue.tensors[index].count);
        if matches!(mark, Mark::Add(values) if values.is_null() && count > 0) {
            return Err(Error::invalid(format!("the values for {name:?} are a null pointer")));
        }
        let data = self.core.place(index, data);
        let mut tally = self.tally()?;
        tally.catch_up(self.core.seat.recoveries());
        let mut pass = tally.open_pass(index, data, catalogue)?;
        let has_values = pass.has_values;
        pass.has_values |= !matches!(mark, Mark::Skip);
        if !catalogue.is_free(mark, &pass) {
            drop(tally);
            // SAFETY: the caller's promise. The open pass keeps other marks away.
            unsafe { catalogue.absorb(index, data.0, mark, has_values, &pass) };
            tally = lock(&self.core.tally);
        }
        let is_awaited = tally.close_pass(index, &pass)?;
        if pass.is_last && tally.standing == Standing::Between {
            return self.core.begin(tally, true);
        }
        let lane = tally.lane.clone().filter(|_| is_awaited);
        drop(tally);
        lane.inspect(|lane| lane.stir());
        Ok(())
    }

    /// Whether the set may be reading or writing this tensor.
    pub fn is_in_flight(&self, index: usize) -> bool {
        index < self.tensors().len()
            && self.generation.is_current()
            && lock(&self.core.tally).is_in_flight(index)
    }

    /// Whether [`Self::wait_one`] would return at once.
    pub fn test_one(&self, index: usize) -> Result<bool> {
        self.check_index(index)?;
        self.tally()?.probe(index, &self.core.catalogue)
    }

    /// Waits for a tensor that has been marked. That may take the marks of others.
    pub fn wait_one(&self, index: usize) -> Result<()> {
        self.check_index(index)?;
        let mut tally = self.tally()?;
        let step = tally.step;
        if !tally.probe(index, &self.core.catalogue)? {
            tally = self.attend(tally, |tally| tally.step != step || !tally.is_in_flight(index));
        }
        tally.collect(step, index)
    }

    /// Waits until all tensors have been marked and reduced, and ends the step, even if it failed.
    pub fn wait(&self) -> Result<()> {
        let mut tally = self.tally()?;
        if std::mem::take(&mut tally.is_unclaimed) {
            return Ok(());
        }
        let is_first = tally.standing == Standing::Between;
        if is_first {
            tally.catch_up(self.core.seat.recoveries());
        }
        let step = tally.step;
        if is_first {
            // A failure is on the tally too.
            let _ = self.core.begin(tally, true);
            tally = lock(&self.core.tally);
        }
        self.attend(tally, |tally| tally.step != step || tally.standing != Standing::Running)
            .end(step)
    }

    /// For a rank that is out of data: takes part in one step with zeroes, and gets its result.
    /// Returns false, with no step made, once all ranks do this.
    ///
    /// # Safety
    /// That of [`Self::mark`], for every tensor at its entry of `places`, or at home if it has none.
    pub unsafe fn idle(&self, places: &[*mut u8]) -> Result<bool> {
        let count = self.tensors().len();
        if !self.core.catalogue.options.uneven {
            return Err(Error::invalid(
                "a rank can be idle only in a set with the option `uneven`",
            ));
        } else if !places.is_empty() && places.len() != count {
            return Err(Error::invalid(format!(
                "there are {} places for {count} tensors",
                places.len()
            )));
        }
        let mut tally = self.tally()?;
        tally.catch_up(self.core.seat.recoveries());
        tally.open_all(&self.core.catalogue)?;
        let step = tally.step;
        let _ = self.core.begin(tally, false);
        let is_known =
            |tally: &Tally| tally.active.is_some() || tally.standing != Standing::Running;
        let mut tally =
            self.attend(lock(&self.core.tally), |tally| tally.step != step || is_known(tally));
        let is_real = tally.step == step && tally.active > Some(0);
        if is_real {
            drop(tally);
            let place =
                |index| self.core.place(index, places.get(index).copied().unwrap_or_default());
            // SAFETY: the caller's promise. The open passes keep other marks away.
            (0..count).for_each(|index| unsafe { self.core.catalogue.zero(index, place(index).0) });
            tally = lock(&self.core.tally);
            tally.close_all(step, place);
            tally.lane.iter().for_each(|lane| lane.stir());
        }
        self.attend(tally, |tally| tally.step != step || tally.standing != Standing::Running)
            .end(step)?;
        Ok(is_real)
    }

    /// Fails a step that is in flight, and all later calls. Afterwards no tensor is touched.
    pub fn close(&self) {
        if self.generation.is_current() {
            let lane = {
                let mut tally = lock(&self.core.tally);
                tally.is_closed = true;
                tally.lane.clone()
            };
            self.core.seat.remove_set(self.core.ticket);
            // Another thread may be the one that is ending the lane.
            lane.inspect(|lane| {
                lane.attend(|| lock(&self.core.tally).standing != Standing::Running)
            });
        }
    }

    /// Drives the step until the condition holds, and times the wait for tensors that are not marked.
    fn attend<'a>(
        &'a self,
        mut tally: MutexGuard<'a, Tally>,
        is_done: impl Fn(&Tally) -> bool,
    ) -> MutexGuard<'a, Tally> {
        let Some(lane) = tally.lane.clone().filter(|_| !is_done(&tally)) else { return tally };
        tally.waiters += 1;
        tally.waited_since.get_or_insert_with(Instant::now);
        drop(tally);
        lane.attend(|| is_done(&lock(&self.core.tally)));
        let mut tally = lock(&self.core.tally);
        tally.waiters -= 1;
        tally.waited_since = tally.waited_since.filter(|_| tally.waiters > 0);
        tally
    }

    fn tally(&self) -> Result<MutexGuard<'_, Tally>> {
        check_process(self.generation)?;
        let tally = lock(&self.core.tally);
        if tally.is_closed { Err(Error::invalid(CLOSED)) } else { Ok(tally) }
    }

    fn check_index(&self, index: usize) -> Result<()> {
        match self.tensors().len() {
            count if index < count => Ok(()),
            count => {
                Err(Error::invalid(format!("there is no tensor {index}: the set has {count}")))
            }
        }
    }
}

const CLOSED: &str = "this gradient set has been closed";

impl Core {
    fn home(&self, index: usize) -> Address {
        Address(self.buffer.0.wrapping_add(self.catalogue.offsets[index]))
    }

    fn place(&self, index: usize, data: *mut u8) -> Address {
        if data.is_null() { self.home(index) } else { Address(data) }
    }
}

impl Drop for GradientSet {
    fn drop(&mut self) {
        self.close();
        // SAFETY: no step uses the buffer any more, and the core is not used again.
        unsafe {
            arena::free(self.core.buffer.0);
            if self.generation.is_current() {
                ManuallyDrop::drop(&mut self.core);
            }
        }
    }
}
