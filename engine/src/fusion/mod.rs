//! The fusion scheduler: many tensors, marked in any order, reduced as a few chunks.
//!
//! A set has a lane of its own, and each step is one task on it (`step`). The ranks hold the same
//! `schedule`, so each can start the next chunk as soon as its own tensors are ready, with no word
//! to the others. The threads that mark and wait meet the task at the `tally`.
//!
//! The `catalogue` lists the tensors, `storage` holds them, and `compare` finds where ranks' sets differ.

#![allow(unsafe_code)]

mod catalogue;
mod compare;
mod schedule;
mod step;
mod storage;
mod tally;

use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use ringfold_transport::fork::Generation;

use self::catalogue::Catalogue;
pub use self::catalogue::{SetOptions, TensorSpec};
use self::storage::{Change, Storage};
use self::tally::{Standing, Tally};
use crate::device::{Device, Gpu, Stream};
use crate::group::{Seat, check_process};
use crate::thread::lock;
use crate::{Error, Result};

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
    storage: Storage,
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
        gpu: Option<&'static Gpu>,
    ) -> Result<Self> {
        let catalogue = Catalogue::new(tensors, options).map_err(Error::invalid)?;
        let storage = Storage::new(catalogue.bytes, catalogue.tensors.len(), gpu)?;
        let tally = Mutex::new(Tally::new(catalogue.tensors.len(), seat.recoveries()));
        let core =
            Core { catalogue, storage, seat: Arc::clone(seat), ticket: seat.add_set(), tally };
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

    /// The GPU that the tensors are on, if they are on one.
    pub fn device(&self) -> Option<Device> {
        self.core.storage.device.as_ref().map(|it| it.gpu.device)
    }

    /// The tensor's later marks come after the work on this stream, in place of the default one.
    pub fn set_stream(&self, index: usize, stream: Stream) -> Result<()> {
        self.check_index(index)?;
        check_process(self.generation)?;
        let on_host = || Error::invalid("a set in host memory takes no CUDA stream");
        self.core.storage.device.as_ref().ok_or_else(on_host)?.set_stream(index, stream)
    }

    /// Counts one pass for a tensor, which lives at `data` or, if that is null, at home. The last
    /// pass of a step hands it over, to be reduced in place.
    ///
    /// # Safety
    /// `data` and added values hold the tensor's elements, and are disjoint from all other tensors.
    /// Nothing else uses `data` during this call, nor while the tensor is in flight. On a GPU, "during
    /// this call" is in the order of the tensor's stream.
    pub unsafe fn mark(&self, index: usize, data: *mut u8, mark: Mark) -> Result<()> {
        self.check_index(index)?;
        let Core { catalogue, storage, .. } = &**self.core;
        let tensor @ TensorSpec { name, count, .. } = &catalogue.tensors[index];
        if let Mark::Add(values) = mark {
            if values.is_null() && *count > 0 {
                return Err(Error::invalid(format!("the values for {name:?} are a null pointer")));
            }
            storage.check(tensor, "the addend", values)?;
        }
        storage.check(tensor, "the place", data)?;
        let data = self.core.place(index, data);
        let mut tally = self.tally()?;
        tally.catch_up(self.core.seat.recoveries());
        let mut pass = match tally.open_pass(index, data, catalogue) {
            Ok(pass) => pass,
            Err(error) => return self.settle(tally, Err(error)),
        };
        let has_values = pass.has_values;
        pass.has_values |= !matches!(mark, Mark::Skip);
        let change = catalogue.change(index, data.0, mark, has_values, &pass);
        if storage.device.is_some() || !matches!(change, Change::None) {
            drop(tally);
            // SAFETY: the caller's promise. The open pass keeps other marks away.
            unsafe { storage.apply(index, tensor, data.0, change) };
            tally = lock(&self.core.tally);
        }
        let is_awaited = match tally.close_pass(index, &pass) {
            Ok(is_awaited) => is_awaited,
            Err(error) => return self.settle(tally, Err(error)),
        };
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
        if index >= self.tensors().len() || !self.generation.is_current() {
            return false;
        }
        let tally = lock(&self.core.tally);
        let is_in_flight = tally.is_in_flight(index);
        let has_failed = matches!(tally.standing, Standing::Over(Err(_)));
        let failed = tally.lane.clone().filter(|_| has_failed);
        drop(tally);
        is_in_flight || failed.is_some_and(|lane| !lane.is_drained())
    }

    /// Whether [`Self::wait_one`] would return at once.
    pub fn test_one(&self, index: usize) -> Result<bool> {
        self.check_index(index)?;
        let tally = self.tally()?;
        let outcome = tally.probe(index, &self.core.catalogue);
        self.settle(tally, outcome)
    }

    /// Waits for a tensor that has been marked. That may take the marks of others.
    pub fn wait_one(&self, index: usize) -> Result<()> {
        self.check_index(index)?;
        let mut tally = self.tally()?;
        let (step, probed) = (tally.step, tally.probe(index, &self.core.catalogue));
        if probed == Ok(false) {
            tally = self.attend(tally, |tally| tally.step != step || !tally.is_in_flight(index));
        }
        let outcome = probed.and_then(|_| tally.collect(step, index));
        self.settle(tally, outcome)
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
        self.end(tally, step)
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
        let check =
            |(tensor, &data): (_, &*mut u8)| self.core.storage.check(tensor, "the place", data);
        self.tensors().iter().zip(places).try_for_each(check)?;
        let mut tally = self.tally()?;
        tally.catch_up(self.core.seat.recoveries());
        if let Err(error) = tally.open_all(&self.core.catalogue) {
            return self.settle(tally, Err(error));
        }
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
            let zero = |(index, tensor)| unsafe {
                self.core.storage.apply(index, tensor, place(index).0, Change::Zero);
            };
            self.tensors().iter().enumerate().for_each(zero);
            tally = lock(&self.core.tally);
            tally.close_all(step, place);
            tally.lane.iter().for_each(|lane| lane.stir());
        }
        self.end(tally, step).map(|()| is_real)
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
                lane.attend(|| lock(&self.core.tally).standing != Standing::Running);
                lane.settle(Error::invalid(CLOSED));
            });
        }
    }

    fn end<'a>(&'a self, tally: MutexGuard<'a, Tally>, step: u64) -> Result<()> {
        let is_over = |tally: &Tally| tally.step != step || tally.standing != Standing::Running;
        let mut tally = self.attend(tally, is_over);
        let outcome = tally.end(step);
        self.settle(tally, outcome)
    }

    /// The error of a step is returned only once no GPU writes to its tensors.
    fn settle<T>(&self, tally: MutexGuard<'_, Tally>, outcome: Result<T>) -> Result<T> {
        let lane = tally
            .lane
            .as_ref()
            .filter(|_| outcome.is_err() && tally.standing != Standing::Running)
            .cloned();
        drop(tally);
        outcome.map_err(|error| lane.iter().fold(error, |error, lane| lane.settle(error)))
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
        Address(self.storage.buffer.0.wrapping_add(self.catalogue.offsets[index]))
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
            self.core.storage.free();
            if self.generation.is_current() {
                ManuallyDrop::drop(&mut self.core);
            }
        }
    }
}
