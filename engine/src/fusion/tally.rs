//! Where each tensor stands in the current step.

use std::sync::Arc;
use std::time::Instant;

use super::schedule::Schedule;
use super::{Address, Catalogue};
use crate::lane::Lane;
use crate::{Error, Result};

/// The order is learned from so many steps of each epoch.
pub(super) const LESSONS: u64 = 3;

#[derive(Clone, PartialEq)]
pub(super) enum Standing {
    /// No tensor has had its last pass, so the peers know nothing of this step.
    Between,
    Running,
    /// Until the program has heard of it.
    Over(Result<()>),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Open,
    /// A thread is in the middle of marking it.
    Marking,
    Ready,
    /// The program has waited for it.
    Collected,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    stage: Stage,
    passes: u32,
    /// In the order of marking.
    place: u32,
    has_values: bool,
    data: Option<Address>,
    /// The last step ended before anybody had waited for it.
    is_owed: bool,
}

/// A mark that has begun.
pub(super) struct Pass {
    step: u64,
    pub(super) is_last: bool,
    /// Whether the tensor holds a gradient of this step.
    pub(super) has_values: bool,
}

pub(super) struct Tally {
    /// Counts the steps that have ended.
    pub(super) step: u64,
    pub(super) standing: Standing,
    /// That of the last step.
    outcome: Option<Result<()>>,
    /// The last step ended with the wait for its last tensor, and a wait for all may still follow.
    pub(super) is_unclaimed: bool,
    pub(super) is_closed: bool,
    recoveries: u64,
    slots: Vec<Slot>,
    ready: u32,
    collected: usize,

    /// That of the epoch in which the last step began.
    pub(super) lane: Option<Arc<Lane>>,
    /// How many steps the lane has finished.
    pub(super) age: u64,
    /// By tensor: the sum of its places in the order of marking, over the steps that were learned from.
    pub(super) lessons: Vec<u64>,
    pub(super) schedule: Option<Arc<Schedule>>,
    /// How many ranks are not idle in this step, once that is known.
    pub(super) active: Option<u32>,
    pub(super) chunks_done: usize,
    /// The tensor that the next chunk is waiting for.
    pub(super) awaited: Option<usize>,
    pub(super) waiters: usize,
    pub(super) waited_since: Option<Instant>,
}

impl Tally {
    pub(super) fn new(tensors: usize, recoveries: u64) -> Self {
        Self {
            step: 0,
            standing: Standing::Between,
            outcome: None,
            is_unclaimed: false,
            is_closed: false,
            recoveries,
            slots: vec![Slot::default(); tensors],
            ready: 0,
            collected: 0,
            lane: None,
            age: 0,
            lessons: vec![0; tensors],
            schedule: None,
            active: None,
            chunks_done: 0,
            awaited: None,
            waiters: 0,
            waited_since: None,
        }
    }

    /// A program that has recovered knows that its step is lost, and starts it again from the first pass.
    pub(super) fn catch_up(&mut self, recoveries: u64) {
        if self.recoveries != recoveries && self.standing != Standing::Running {
            self.recoveries = recoveries;
            self.start_afresh();
        }
    }

    pub(super) fn open_pass(
        &mut self,
        index: usize,
        data: Address,
        catalogue: &Catalogue,
    ) -> Result<Pass> {
        if let Standing::Over(Err(error)) = &self.standing {
            return Err(error.clone());
        }
        let (slot, name, passes) =
            (&mut self.slots[index], &catalogue.tensors[index].name, catalogue.options.passes);
        if slot.stage != Stage::Open {
            let often =
                if passes == 1 { "twice".into() } else { format!("more than {passes} times") };
            return Err(Error::invalid(format!(
                "the tensor {name:?} was marked {often} in one step; a step ends with the wait for all of its tensors"
            )));
        } else if slot.has_values && slot.data != Some(data) {
            return Err(Error::invalid(format!(
                "the tensor {name:?} has moved between the passes of one step"
            )));
        }
        (slot.stage, slot.data, self.is_unclaimed) = (Stage::Marking, Some(data), false);
        Ok(Pass {
            step: self.step,
            is_last: slot.passes + 1 == passes,
            has_values: slot.has_values,
        })
    }

    /// Returns whether the step's task was waiting for this.
    pub(super) fn close_pass(&mut self, index: usize, pass: &Pass) -> Result<bool> {
        let slot = &mut self.slots[index];
        if pass.step != self.step {
            let ended = || Error::invalid("the step ended while this tensor was being marked");
            return Err(self.outcome.clone().and_then(Result::err).unwrap_or_else(ended));
        }
        (slot.passes, slot.has_values) = (slot.passes + 1, pass.has_values);
        slot.stage = if pass.is_last { Stage::Ready } else { Stage::Open };
        self.ready += u32::from(pass.is_last);
        slot.place = self.ready;
        Ok(pass.is_last && self.awaited == Some(index))
    }

    /// Begins the marks of an idle step.
    pub(super) fn open_all(&mut self, catalogue: &Catalogue) -> Result<()> {
        if let Standing::Over(Err(error)) = &self.standing {
            return Err(error.clone());
        }
        match self.slots.iter().position(|slot| slot.passes > 0 || slot.stage != Stage::Open) {
            Some(index) => Err(Error::invalid(format!(
                "a rank cannot be idle in a step in which it has marked the tensor {:?}",
                catalogue.tensors[index].name
            ))),
            None if self.standing != Standing::Between => {
                Err(Error::invalid("a step is under way"))
            }
            None => {
                self.slots.iter_mut().for_each(|slot| slot.stage = Stage::Marking);
                self.is_unclaimed = false;
                Ok(())
            }
        }
    }

    pub(super) fn close_all(&mut self, step: u64, place: impl Fn(usize) -> Address) {
        for (index, slot) in self.slots.iter_mut().enumerate().filter(|_| step == self.step) {
            (slot.stage, slot.data) = (Stage::Ready, Some(place(index)));
        }
    }

    /// The last chunk is done.
    pub(super) fn finish(&mut self, active: u32) {
        if self.age < LESSONS {
            self.lessons
                .iter_mut()
                .zip(&self.slots)
                .for_each(|(sum, slot)| *sum += u64::from(slot.place));
        }
        (self.active, self.age, self.standing) =
            (Some(active), self.age + 1, Standing::Over(Ok(())));
    }

    /// Where a tensor is, once it has had its last pass.
    pub(super) fn ready_at(&self, index: usize) -> Option<Address> {
        let Slot { stage, data, .. } = self.slots[index];
        data.filter(|_| matches!(stage, Stage::Ready | Stage::Collected))
    }

    /// The first tensor that holds the step up, if the program has begun it.
    pub(super) fn unmarked(&self) -> Option<usize> {
        self.awaited
            .filter(|&index| self.standing == Standing::Running && self.ready_at(index).is_none())
    }

    pub(super) fn is_in_flight(&self, index: usize) -> bool {
        let is_done =
            self.schedule.as_ref().is_some_and(|it| it.last_chunk[index] < self.chunks_done);
        self.standing == Standing::Running && self.slots[index].stage != Stage::Open && !is_done
    }

    /// Whether a tensor's result, or the step's failure, is there to be collected.
    pub(super) fn probe(&self, index: usize, catalogue: &Catalogue) -> Result<bool> {
        let Slot { stage, passes, is_owed, .. } = self.slots[index];
        let is_of_last_step =
            self.standing == Standing::Between && passes == 0 && stage == Stage::Open;
        match (&self.standing, &self.outcome) {
            (Standing::Over(Err(error)), _) => Err(error.clone()),
            (_, Some(Err(error))) if is_of_last_step => Err(error.clone()),
            _ if is_of_last_step && is_owed => Ok(true),
            _ if self.ready_at(index).is_some() => Ok(!self.is_in_flight(index)),
            _ => Err(Error::invalid(format!(
                "the tensor {:?} has not had its last pass of this step, so there is nothing to wait for",
                catalogue.tensors[index].name
            ))),
        }
    }

    /// The program has waited for a tensor of this step. That ends the step if it is the last.
    pub(super) fn collect(&mut self, step: u64, index: usize) -> Result<()> {
        self.slots[index].is_owed = false;
        match &self.standing {
            _ if step != self.step => return self.outcome.clone().unwrap_or(Ok(())),
            Standing::Over(Err(error)) => return Err(error.clone()),
            _ if self.slots[index].stage != Stage::Ready => return Ok(()),
            _ => (self.slots[index].stage, self.collected) = (Stage::Collected, self.collected + 1),
        }
        if self.collected == self.slots.len() {
            self.end(step)?;
            self.is_unclaimed = true;
        }
        Ok(())
    }

    /// Ends a step that is over, unless another thread has.
    pub(super) fn end(&mut self, step: u64) -> Result<()> {
        self.is_unclaimed &= self.step > step + 1;
        if step == self.step && matches!(self.standing, Standing::Over(_)) {
            self.start_afresh();
        }
        self.outcome.clone().unwrap_or(Ok(()))
    }

    fn start_afresh(&mut self) {
        for slot in &mut self.slots {
            *slot = Slot { is_owed: slot.stage == Stage::Ready, ..Slot::default() };
        }
        self.outcome = match std::mem::replace(&mut self.standing, Standing::Between) {
            Standing::Over(outcome) => Some(outcome),
            _ => None,
        };
        (self.step, self.ready, self.collected, self.chunks_done) = (self.step + 1, 0, 0, 0);
        (self.active, self.awaited, self.is_unclaimed) = (None, None, false);
    }
}
