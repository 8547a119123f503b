//! Times a lane's calls, for the counters and the trace. Without a trace, it reads the clock only
//! while a call is blocked.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::counters::Stopwatch;
use crate::execute::Work;
use crate::membership::View;
use crate::trace::{Event, Span, Track};
use crate::{Error, Rank};

/// Shorter waits are the ordinary give and take of a pipeline, and would crowd a trace.
const TRACED_WAIT_MIN: Duration = Duration::from_micros(50);

#[derive(Default)]
pub(in crate::lane) struct Timer {
    /// A lane that serves fetches has none, since it is not kept waiting when nobody asks.
    stopwatch: Option<Arc<Stopwatch>>,
    /// The peer that the call is waiting for, and when the last step began.
    stall: Option<(Rank, Instant)>,
    tracer: Option<Box<Tracer>>,
}

struct Tracer {
    track: Track,
    /// That of the whole group, whose ranks the trace goes by.
    world: Arc<View>,
    wait: Option<Span>,
    call: Option<Span>,
    /// The call's present chunk, and its start.
    chunk: (usize, u64),
}

impl Timer {
    pub(in crate::lane) fn new(
        stopwatch: Arc<Stopwatch>,
        track: Option<Track>,
        world: &Arc<View>,
    ) -> Self {
        let tracer = |track| {
            Tracer { track, world: Arc::clone(world), wait: None, call: None, chunk: (0, 0) }.into()
        };
        Self { stopwatch: Some(stopwatch), stall: None, tracer: track.map(tracer) }
    }

    /// If so, no call may take the short cut, which knows nothing of this.
    #[inline(always)]
    pub(super) fn is_tracing(&self) -> bool {
        self.tracer.is_some()
    }

    #[inline]
    pub(super) fn begin_call(&mut self, number: u64, work: &Work) {
        if let Some(tracer) = &mut self.tracer {
            tracer.call = Some(tracer.track.begin(Event::Call(number, work.signature())));
            tracer.chunk = (0, tracer.track.now());
        }
    }

    /// If this step ends a wait, the work that it does is no part of that.
    #[inline]
    pub(super) fn begin_step(&mut self) {
        self.stall.iter_mut().for_each(|(_, stepped)| *stepped = Instant::now());
    }

    /// With the peer that has blocked the step, if one has.
    #[inline]
    pub(super) fn end_step(&mut self, blocker: Option<Rank>) {
        if blocker != self.stall.map(|(peer, _)| peer) {
            self.wait_for(blocker);
        }
    }

    /// The call has more chunks.
    #[inline]
    pub(super) fn end_chunk(&mut self) {
        self.end_step(None);
        if let Some(Tracer { track, chunk, .. }) = self.tracer.as_deref_mut() {
            track.record(Event::Chunk(chunk.0), chunk.1);
            *chunk = (chunk.0 + 1, track.now());
        }
    }

    #[inline]
    pub(super) fn end_call(&mut self) {
        self.end_step(None);
        if let Some(Tracer { track, call, chunk, .. }) = self.tracer.as_deref_mut() {
            if let (index @ 1.., start) = std::mem::take(chunk) {
                track.record(Event::Chunk(index), start);
            }
            *call = None;
        }
    }

    #[cold]
    pub(super) fn fail(&mut self, error: &Error) {
        self.begin_step();
        self.end_call();
        self.tracer.iter().for_each(|tracer| tracer.track.fail(error.to_string()));
    }

    #[inline(never)]
    fn wait_for(&mut self, blocker: Option<Rank>) {
        let Some(stopwatch) = &self.stopwatch else { return };
        if let Some((peer, stepped)) = self.stall.take() {
            stopwatch.stop(peer, stepped);
            let span = self.tracer.as_mut().and_then(|tracer| tracer.wait.take());
            span.into_iter().for_each(|span| span.end_at(stepped, TRACED_WAIT_MIN));
        }
        let Some(peer) = blocker else { return };
        if let Some(Tracer { track, world, wait, .. }) = self.tracer.as_deref_mut() {
            let rank = world.rank_of(stopwatch.members()[peer]);
            *wait = rank.map(|rank| track.begin(Event::Wait(rank)));
        }
        let now = Instant::now();
        stopwatch.start(peer, now);
        self.stall = Some((peer, now));
    }
}
