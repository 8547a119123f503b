//! The task of one step.
//!
//! In the steady state it is nothing but the chunks, each started once its tensors are ready. The
//! first step of an epoch also compares the sets, and the first few agree on the order.

use std::sync::{Arc, MutexGuard};
use std::time::Instant;

use super::schedule::{Chunk, Schedule, default_chunk_bytes};
use super::storage::OnDevice;
use super::tally::{LESSONS, Standing, Tally};
use super::{CLOSED, Core, compare};
use crate::device::Station;
use crate::execute::{Buffers, Pieces, Work};
use crate::lane::{Caller, Circle, Task};
use crate::membership::{Cause, Excuse};
use crate::reduce::{DType, Form, Narrow, Op, Reducer};
use crate::thread::lock;
use crate::trace::{Event, Span, Track};
use crate::{Call, Collective, Error, Motion, Result};

pub(super) struct Step {
    pub(super) core: Arc<Core>,
    pub(super) circle: Arc<Circle>,
    caller: Caller,
    /// If the tensors are on a GPU.
    station: Option<Arc<Station>>,
    track: Option<Track>,
}

impl Core {
    /// Starts the step's task, on the lane of the present epoch. A failure fails the step.
    pub(super) fn begin(
        self: &Arc<Self>,
        mut tally: MutexGuard<'_, Tally>,
        is_active: bool,
    ) -> Result<()> {
        let found = self.seat.find_set(self.ticket).filter(|_| !tally.is_closed);
        let opened = found
            .ok_or_else(|| Error::invalid(CLOSED))
            .and_then(|(circle, strand)| Ok((circle.lane(strand, Some(self.excuse()))?, circle)));
        let ((lane, is_new), circle) =
            opened.inspect_err(|error| tally.standing = Standing::Over(Err(error.clone())))?;
        if is_new {
            tally.age = 0;
        }
        (tally.standing, tally.lane) = (Standing::Running, Some(Arc::clone(&lane)));
        let step = tally.step;
        drop(tally);

        let (core, watcher) = (Arc::clone(self), Arc::clone(self));
        let equip = |device: &OnDevice| lane.equip(device.gpu, &circle);
        let station = self.storage.device.as_ref().map(equip).transpose();
        let ending =
            move |outcome: Result<()>| outcome.unwrap_or_else(|error| watcher.fail(step, error));
        let submitted = station.and_then(|station| {
            let track = lane.track.clone();
            let script = |caller| Step { core, circle, caller, station, track }.run(is_active);
            lane.submit(Task::new(script, ending))
        });
        submitted.inspect_err(|error| {
            self.fail(step, error.clone());
            lane.stir();
        })
    }

    fn fail(&self, step: u64, error: Error) {
        let mut tally = lock(&self.tally);
        if tally.step == step && tally.standing == Standing::Running {
            tally.standing = Standing::Over(Err(error));
        }
    }

    /// Tells a peer that has timed out which tensor it was waiting for.
    fn excuse(self: &Arc<Self>) -> Excuse {
        let core = Arc::downgrade(self);
        Arc::new(move |timeout| {
            let core = core.upgrade()?;
            let index = lock(&core.tally).unmarked()?;
            Some(Cause::Unmarked(timeout, core.catalogue.tensors[index].name.clone()))
        })
    }
}

impl Step {
    async fn run(self, is_active: bool) -> Result<()> {
        let (age, step) = self.note(|tally| (tally.age, tally.step));
        let _step = self.span(|| Event::Text(format!("step {step}"), None));
        if age == 0 {
            compare::sets(&self).await?;
        }
        if age <= LESSONS {
            self.learn().await;
        }
        let mut active = [self.circle.view.members.len() as u64];
        if self.core.catalogue.options.uneven {
            active = [is_active.into()];
            self.reduce(Op::Sum, &mut active).await;
        }
        let (active, schedule) =
            (active[0] as u32, self.tally().schedule.clone().expect("it was learned"));
        let chunks = if active == 0 { &[][..] } else { &schedule.chunks[..] };
        for (done, chunk) in chunks.iter().enumerate() {
            self.note(|tally| (tally.active, tally.chunks_done) = (Some(active), done));
            self.gather(chunk).await;
            let _chunk = self.span(|| self.contents(chunk));
            let work = self.work(chunk, active);
            let entry = self.core.storage.device.as_ref().map(|it| it.entry(&chunk.stragglers));
            // SAFETY: the chunk's tensors are in flight until `chunks_done` has passed it.
            unsafe {
                match self.station.as_ref().zip(entry) {
                    None => self.caller.call(work).await,
                    Some((_, Ok(_))) if work.call.count == 0 => {}
                    Some((station, Ok(entry))) => station.run(&self.caller, work, entry).await,
                    Some((_, Err(why))) => self.caller.fail(Cause::Failed(why)).await,
                }
            }
        }
        self.tally().finish(active);
        Ok(())
    }

    /// A chunk can start only when the slowest rank has filled it, so the latest place counts.
    async fn learn(&self) {
        let mut lateness = self.tally().lessons.clone();
        self.reduce(Op::Max, &mut lateness).await;
        let (catalogue, hosts) = (&self.core.catalogue, self.circle.view.topology.hosts().len());
        let usual = default_chunk_bytes(hosts, catalogue.bytes, self.station.is_some());
        let chunk_bytes = catalogue.options.chunk_bytes.unwrap_or(usual);
        // What narrowing rounds depends on the algorithm, and so on the size of a chunk.
        let schedule =
            Schedule::new(&catalogue.tensors, &lateness, chunk_bytes, self.narrow().is_none());
        self.tally().schedule = Some(Arc::new(schedule));
    }

    /// Waits for a chunk's tensors. The timeout runs only while the program is waiting too.
    async fn gather(&self, chunk: &Chunk) {
        let timeout = self.core.catalogue.options.timeout.unwrap_or(self.circle.era.terms.timeout);
        let mut stragglers = chunk.stragglers.iter().copied().peekable();
        let mut wait: Option<(usize, Option<Span>)> = None;
        loop {
            let (awaited, waited_since) = self.note(|tally| {
                while stragglers.next_if(|&index| tally.ready_at(index).is_some()).is_some() {}
                tally.awaited = stragglers.peek().copied();
                (tally.awaited, tally.waited_since)
            });
            let Some(index) = awaited else { return };
            let name = &self.core.catalogue.tensors[index].name;
            // The last span must end before the next begins.
            wait.take_if(|(last, _)| *last != index);
            let waiting = || Event::Text(format!("waiting for {name}"), None);
            wait.get_or_insert_with(|| (index, self.span(waiting)));
            match waited_since.and_then(|since| since.checked_add(timeout)) {
                Some(deadline) if Instant::now() >= deadline => {
                    self.caller.fail(Cause::Unmarked(timeout, name.clone())).await;
                }
                deadline => self.caller.pause(deadline).await,
            }
        }
    }

    fn work(&self, &Chunk { dtype, is_steady, ref slices, .. }: &Chunk, active: u32) -> Work {
        let (catalogue, width) = (&self.core.catalogue, dtype.bytes(Form::Element));
        let (tally, mut pieces, mut is_at_home) = (self.tally(), Pieces::default(), true);
        for (index, elements) in slices {
            let data = tally.ready_at(*index).expect("the chunk was gathered");
            pieces.push(data.0.wrapping_add(elements.start * width), elements.len() * width);
            is_at_home &= data == self.core.home(*index);
        }
        let call = Call::new(
            Collective::Chunk { op: catalogue.op(), is_steady },
            dtype,
            pieces.bytes() / width,
        );
        Work {
            may_offer: is_at_home || slices.len() == 1,
            narrow: self.narrow().filter(|_| dtype == DType::F32),
            timeout: catalogue.options.timeout,
            ..Work::in_pieces(call, pieces, Some(catalogue.reducer(dtype, active)))
        }
    }

    fn span(&self, event: impl FnOnce() -> Event) -> Option<Span> {
        self.track.as_ref().map(|track| track.begin(event()))
    }

    /// Names a chunk after the tensor that it is expected to wait for longest.
    fn contents(&self, Chunk { stragglers, .. }: &Chunk) -> Event {
        let name = stragglers.first().map_or("", |&it| &self.core.catalogue.tensors[it].name);
        match stragglers.len() {
            ..2 => Event::Text(name.into(), None),
            count => Event::Text(format!("{name} and {} more", count - 1), None),
        }
    }

    fn narrow(&self) -> Option<Narrow> {
        let has_wires = self.circle.view.topology.hosts().len() > 1;
        self.core
            .catalogue
            .options
            .wire
            .filter(|_| has_wires && !self.circle.era.terms.forced.reproducible)
    }

    /// Replaces each word by its reduction over all ranks.
    pub(super) async fn reduce(&self, op: Op, words: &mut [u64]) {
        let call = Call::new(Collective::Vote(Motion::GradientStep), DType::U64, words.len());
        let work = {
            let words = words.as_mut_ptr().cast();
            let reducer = Reducer::new(DType::U64, op, 1).ok();
            let timeout = self.core.catalogue.options.timeout;
            Work { timeout, ..Work::new(call, Buffers { input: words, output: words }, reducer) }
        };
        // SAFETY: the words are borrowed from the script, which outlasts the call.
        unsafe { self.caller.call(work) }.await;
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        lock(&self.core.tally)
    }

    /// So that no guard is held across a wait.
    fn note<T>(&self, change: impl FnOnce(&mut Tally) -> T) -> T {
        change(&mut self.tally())
    }
}
