//! Runs the programs of one lane.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};

use ringfold_transport::cuda::{self, Event, Stream};

use super::board::{Board, Passage};
use super::program::{Program, Script};
use super::queueing::streams;
use super::stock::{Holdings, Kit};
use super::windowed::{self, Route};
use super::{Binding, Gpu, staged};
use crate::execute::{Pace, Work};
use crate::lane::{Caller, Circle, Lane};
use crate::membership::Cause;
use crate::plan::Topology;
use crate::thread::lock;
use crate::{Rank, Request, Result};

/// Nothing wakes the host when a stream writes its mark. A turn in mid-call takes about this long,
/// so the host spins for as much. It then naps for an eighth of what it has waited.
const SPIN: Duration = Duration::from_micros(200);
const NAP_MAX: Duration = Duration::from_millis(2);
/// So often it asks whether the context has died, which no mark would tell.
const CHECK_UP: Duration = Duration::from_millis(100);

pub(crate) struct Station {
    pub(crate) gpu: &'static Gpu,
    pub(super) kit: Arc<Kit>,
    pub(super) board: Arc<Board>,
    pub(super) topology: Topology,
    pub(super) rank: Rank,
    pub(super) binding: Arc<Binding>,
    is_reproducible: bool,
    pace: Pace,
    timeout: Duration,
    /// Once it is set up. `None` if it stages everything.
    pub(super) route: OnceLock<Option<Route>>,
    pub(super) holdings: Mutex<Holdings>,
    /// Whether a stream must flush what a NIC has written.
    pub(super) flushes: bool,
    /// Our jobs that the feeder has not finished.
    jobs: AtomicUsize,
    /// Why some stream will never write its mark.
    trouble: OnceLock<String>,
}

/// What a program comes after.
pub(crate) type Entry = Vec<Arc<Event>>;

impl Station {
    /// For a lane of the circle's ranks or, with our place in it, for a pair. Pairs always stage, and
    /// so have nothing to wait for each other about.
    pub(crate) fn new(
        gpu: &'static Gpu,
        circle: &Circle,
        in_pair: Option<Rank>,
    ) -> cuda::Result<Arc<Self>> {
        let cannot = |why| format!("cannot prepare GPU {}: {why}", gpu.device.ordinal());
        let ((kit, board), terms) = (gpu.take_kit().map_err(cannot)?, &circle.era.terms);
        let topology =
            in_pair.map_or_else(|| circle.view.topology.clone(), |_| Topology::new(0..2));
        let is_settled = in_pair.is_some() || topology.size() == 1;
        Ok(Arc::new(Self {
            gpu,
            kit,
            board,
            topology,
            rank: in_pair.unwrap_or(circle.view.rank),
            binding: Arc::clone(&terms.gpu),
            is_reproducible: terms.forced.reproducible,
            pace: terms.pace,
            timeout: terms.timeout,
            route: if is_settled { OnceLock::from(None) } else { OnceLock::new() },
            holdings: Mutex::default(),
            flushes: gpu.device.gpudirect() == Ok(true),
            jobs: AtomicUsize::new(0),
            trouble: OnceLock::new(),
        }))
    }

    /// How the lane's collectives travel, once it has been set up.
    pub(crate) fn path(&self) -> Option<&'static str> {
        let shares_a_host = self.topology.local_sizes().1 > 1;
        Some(match self.route.get()? {
            None => "staging",
            Some(route) if !route.is_gpudirect => "ipc",
            Some(_) if shares_a_host => "ipc+gpudirect",
            Some(_) => "gpudirect",
        })
    }

    /// From a thread of the program: queues a call behind a stream, and that stream behind the call.
    /// Only the set-up of the lane is waited for.
    ///
    /// # Safety
    /// The work's memory is the call's until the request has a result. Nobody else submits a task.
    pub(crate) unsafe fn start(
        self: &Arc<Self>,
        lane: Arc<Lane>,
        work: &Work,
        stream: Stream,
    ) -> Result<Request> {
        self.gpu.sweep();
        let station = Arc::clone(self);
        if self.route.get().is_none() {
            let (station, stub) = (Arc::clone(self), work.stub());
            let script = async move |caller: Caller| station.set_up(&caller, stub).await;
            Request::submit(Arc::clone(&lane), Some(self.gpu), script)?.wait()?;
        }
        let Program { shifts, script } = self.program(work);
        let passage = self.board.admit(script.turns.len());
        let (first, timeout) = (passage.count(0), work.timeout);
        let script = async move |caller: Caller| {
            station.follow(&caller, script, passage, timeout, drop).await
        };
        // The host goes first, since a long program fills the driver's queue.
        let request = Request::submit(lane, Some(self.gpu), script)?;
        // SAFETY: the caller's promise.
        self.note(unsafe { self.enqueue_all(&shifts, first, stream) });
        Ok(request)
    }

    /// From a task: sees a call through.
    ///
    /// # Safety
    /// The work's memory is the call's until this returns or, if the task fails, has been drained.
    pub(crate) async unsafe fn run(self: &Arc<Self>, caller: &Caller, work: Work, entry: Entry) {
        if self.route.get().is_none() {
            self.set_up(caller, work.stub()).await;
        }
        let program = self.program(&work);
        // SAFETY: the caller's promise.
        unsafe { self.perform(caller, program, entry, work.timeout) }.await;
    }

    /// No stream of the program waits for this, so each shift is queued only once its gate is open.
    /// Ranks get here at different moments, and a closed gate could block another lane's stream.
    ///
    /// # Safety
    /// That of [`Self::run`].
    pub(super) async unsafe fn perform(
        self: &Arc<Self>,
        caller: &Caller,
        Program { shifts, script }: Program,
        entry: Entry,
        timeout: Option<Duration>,
    ) {
        let passage = self.board.admit(script.turns.len());
        let (first, streams) = (passage.count(0), streams(&shifts));
        self.feed(move |station| {
            let queue = station.queue(0)?;
            entry.iter().try_for_each(|event| queue.follow(event))?;
            station.fork(&queue, streams)
        });
        let mut shifts = shifts.into_iter().peekable();
        let feed_due = |done: usize| {
            let due = Vec::from_iter(std::iter::from_fn(|| shifts.next_if(|it| it.after <= done)));
            if !due.is_empty() {
                self.feed(move |station| {
                    // SAFETY: the caller's promise.
                    due.iter().try_for_each(|it| unsafe { station.enqueue(it, first) })
                });
            }
        };
        self.follow(caller, script, passage, timeout, feed_due).await;
    }

    /// Whether no work of a lane that has failed can still touch its calls' memory.
    pub(crate) fn is_drained(&self) -> bool {
        self.jobs.load(Acquire) == 0 && self.kit.is_idle() != Ok(false)
    }

    fn program(&self, work: &Work) -> Program {
        let (ring, size) = (&self.kit.ring, self.topology.size());
        if size == 1 {
            return Program::alone(work);
        }
        let route = self.route.get().and_then(Option::as_ref);
        let site = (&self.topology, self.rank);
        route
            .and_then(|route| windowed::program(work, (ring, route), site, self.is_reproducible))
            .unwrap_or_else(|| staged::program(work, ring, (self.rank, size)))
    }

    /// The host's side. `on_done` hears how many turns it has done.
    async fn follow(
        self: &Arc<Self>,
        caller: &Caller,
        script: Script,
        passage: Passage,
        timeout: Option<Duration>,
        mut on_done: impl FnMut(usize),
    ) {
        let Script { pairwise, turns, last_call } = script;
        on_done(0);
        let idle_rounds = match &pairwise {
            Some(pairwise) => pairwise.agree(caller).await,
            None => 0,
        };
        // After this turn, no peer waits for us.
        let parting = turns.iter().rposition(|turn| turn.call.is_some());
        let parting = parting.filter(|_| idle_rounds == 0 && last_call.is_none());
        for (index, turn) in turns.into_iter().enumerate() {
            if let Some(stream) = turn.awaits {
                let has_parted = parting.is_some_and(|parting| index > parting);
                let look = || passage.has_done(stream, index).then_some(());
                self.until(caller, (timeout, has_parted), look).await;
            }
            if let Some(work) = turn.call {
                // SAFETY: its memory is a slot, which the GPU leaves alone until the gate opens.
                unsafe { caller.call(work) }.await;
            }
            passage.open(index);
            on_done(index + 1);
        }
        if let Some(pairwise) = &pairwise {
            pairwise.idle(caller, idle_rounds).await;
        }
        if let Some(work) = last_call {
            // SAFETY: it is a barrier.
            unsafe { caller.call(work) }.await;
        }
        passage.finish();
    }

    /// Has the feeder call the driver, and waits for its answer.
    pub(super) async fn ask<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &Caller,
        question: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let (tell, answer) = mpsc::channel();
        self.feed(move |station| {
            let _ = tell.send(question(station));
            Ok(())
        });
        self.until(caller, (None, false), move || answer.try_recv().ok()).await
    }

    fn feed(self: &Arc<Self>, job: impl FnOnce(&Self) -> cuda::Result<()> + Send + 'static) {
        let station = Arc::clone(self);
        self.jobs.fetch_add(1, Release);
        let fed = self.gpu.feed(move || {
            station.note(job(&station));
            station.jobs.fetch_sub(1, Release);
        });
        self.jobs.fetch_sub(fed.is_err().into(), Release);
        self.note(fed);
    }

    fn note(&self, outcome: cuda::Result<()>) {
        if let Err(why) = outcome {
            let _ =
                self.trouble.set(format!("GPU {} has failed: {why}", self.gpu.device.ordinal()));
        }
    }

    async fn until<T>(
        self: &Arc<Self>,
        caller: &Caller,
        (timeout, has_parted): (Option<Duration>, bool),
        mut look: impl FnMut() -> Option<T>,
    ) -> T {
        let (since, timeout, mut check_up) =
            (Instant::now(), timeout.unwrap_or(self.timeout), CHECK_UP);
        loop {
            if let Some(why) = self.trouble.get() {
                caller.fail(Cause::Failed(why.clone())).await;
            } else if let Some(found) = look() {
                return found;
            }
            let waited = since.elapsed();
            if waited >= check_up && self.jobs.load(Acquire) == 0 {
                self.feed(|station| station.kit.is_idle().map(drop));
                check_up = waited + CHECK_UP;
            }
            let naps = waited >= SPIN || self.pace != Pace::Alone;
            match naps.then(|| since + waited + NAP_MAX.min(waited / 8)) {
                _ if waited >= timeout => caller.fail(Cause::Busy(timeout)).await,
                nap if has_parted => caller.linger(nap).await,
                None => caller.spin().await,
                nap => caller.pause(nap).await,
            }
        }
    }
}

impl Drop for Station {
    fn drop(&mut self) {
        let holdings = std::mem::take(&mut *lock(&self.holdings));
        self.gpu.give_back(Some(Arc::clone(&self.kit)), holdings);
    }
}
