//! A rank's side of a group: it checks a call, numbers it and sees it through.

#![allow(unsafe_code)]

mod drive;
mod tree;
mod validate;

use std::mem::ManuallyDrop;
use std::sync::Arc;

use ringfold_transport::Tag;
use ringfold_transport::fork::Generation;

use self::drive::Peers;
use crate::execute::{Buffers, Executor};
use crate::membership::{self, Alarm, Cause, Fault, Joined, Ledger, Path, View};
use crate::reduce::{Form, Operand, Reducer};
use crate::settings::Settings;
use crate::store::Server;
use crate::{Call, Error, ErrorKind, Rank, Result};

/// Dropping it leaves the group. In a forked child it is inert.
pub struct Group {
    generation: Generation,
    /// A child must not drop this: its threads and mappings are not there.
    state: ManuallyDrop<Box<State>>,
}

struct State {
    shared: Shared,
    host_ranks: Vec<Rank>,
    /// The number of the next call.
    next: u64,
    /// The error that broke the group.
    broken: Option<Error>,
    /// A group of one has none.
    peers: Option<Peers>,
    _server: Option<Server>,
}

/// What the calling thread shares with the agent.
struct Shared {
    view: Arc<View>,
    ledger: Arc<Ledger>,
    alarm: Arc<Alarm>,
}

impl Shared {
    fn own_fault(&self, from: u64, cause: Cause) -> Fault {
        Fault { from, culprit: self.view.me(), cause }
    }

    /// Why a call fails, once the alarm is raised for it.
    #[cold]
    fn verdict(&self, number: u64) -> Error {
        let fault =
            self.alarm.fault(number).unwrap_or_else(|| self.own_fault(number, Cause::Aborted));
        fault.explain(&self.view, &self.ledger)
    }
}

impl Group {
    /// Returns when all ranks have joined.
    pub fn join(settings: &Settings) -> Result<Self> {
        let Joined { view, ledger, alarm, pace, host_ranks, peers, server } =
            membership::join(settings)?;
        let peers = peers.map(|(mut channel, agent)| {
            channel.set_looks(pace.looks());
            let executor = Executor::new(channel, &view.topology, view.rank, settings.forced);
            Peers { agent, executor, pace, timeout: settings.timeout }
        });
        let state = State {
            shared: Shared { view, ledger, alarm },
            host_ranks,
            next: 0,
            broken: None,
            peers,
            _server: server,
        };
        let mut group =
            Self { generation: Generation::current(), state: ManuallyDrop::new(Box::new(state)) };
        // After this nobody needs the store, so its host may leave at any time.
        group.barrier()?;
        Ok(group)
    }

    /// Our rank.
    pub fn rank(&self) -> Rank {
        self.view().rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.view().members.len()
    }

    /// The ranks of our host, ours among them, whether or not they use its shared memory.
    pub fn host_ranks(&self) -> &[Rank] {
        &self.state.host_ranks
    }

    /// The number of the current view.
    pub fn epoch(&self) -> u64 {
        self.view().epoch
    }

    /// What carries data to another rank.
    pub fn path(&self, peer: Rank) -> Option<Path> {
        let peers = self.state.peers.as_ref().filter(|_| peer != self.rank() && peer < self.size());
        peers.map(|peers| peers.agent.path(self.view(), peer))
    }

    fn view(&self) -> &View {
        &self.state.shared.view
    }

    /// Lets another thread end this group's calls.
    pub fn abort_handle(&self) -> AbortHandle {
        AbortHandle { generation: self.generation, alarm: Arc::clone(&self.state.shared.alarm) }
    }

    /// A call with no buffers.
    #[inline]
    pub fn barrier(&mut self) -> Result<()> {
        // SAFETY: there are no elements.
        unsafe { self.call(&Call::BARRIER, std::ptr::null(), std::ptr::null_mut()) }
    }

    /// Runs a collective on this thread. A broadcast passes its buffer twice.
    ///
    /// # Safety
    /// Unless they are null or overlap in part, which is refused, `input` can be read and `output`
    /// written for the call's elements, and nothing else uses `output` until this returns.
    pub unsafe fn call(&mut self, call: &Call, input: *const u8, output: *mut u8) -> Result<()> {
        let state = self.usable()?;
        let (buffers, reducer) =
            match validate::validate(call, input, output, state.shared.view.members.len()) {
                Ok(valid) => valid,
                Err(reason) => return Err(self.refuse(reason)),
            };
        // SAFETY: the caller's promise, and `validate`.
        unsafe { state.call(call, buffers, reducer) }.map_err(|error| state.break_with(error))
    }

    /// Fails the next call for a reason that a binding found, so that the peers are not left waiting.
    #[cold]
    pub fn refuse(&mut self, reason: String) -> Error {
        let state = match self.usable() {
            Ok(state) => state,
            Err(error) => return error,
        };
        let fault = state.shared.own_fault(state.next, Cause::Refused(reason.clone()));
        state.peers.iter().for_each(|peers| peers.agent.declare(fault.clone()));
        let error = Error::invalid(reason).blaming(state.shared.view.rank);
        state.break_with(error)
    }

    #[inline]
    fn usable(&mut self) -> Result<&mut State> {
        if !self.generation.is_current() {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "this group belongs to the process that this one was forked from",
            ));
        }
        match &self.state.broken {
            None => Ok(&mut self.state),
            Some(error) => Err(error.clone().prefixed("an earlier call broke the group: ")),
        }
    }
}

impl State {
    #[inline]
    unsafe fn call(
        &mut self,
        call: &Call,
        buffers: Buffers,
        reducer: Option<Reducer>,
    ) -> Result<()> {
        let (number, shared) = (self.next, &self.shared);
        let tag = Tag {
            epoch: shared.view.epoch as u32,
            sequence: number as u32,
            call: call.signature(),
        };
        shared.ledger.begin(number, &tag.call);
        if shared.alarm.is_raised(number) {
            return Err(shared.verdict(number));
        }
        if let Some(peers) = &mut self.peers {
            // SAFETY: the buffers are ours, and `drive` finishes or cancels the operation.
            let operation = &mut unsafe { peers.executor.start(call, tag, buffers, reducer) };
            peers.drive(operation, number, shared)?;
        } else if let Some(reducer) = reducer {
            let input = Operand { data: buffers.input, form: Form::Element };
            // SAFETY: the buffers are ours, and are the same or disjoint.
            unsafe { reducer.reduce(&[input], &[buffers.output], Form::Element, call.count) };
        }
        shared.ledger.finish(number);
        self.next += 1;
        Ok(())
    }

    #[cold]
    fn break_with(&mut self, error: Error) -> Error {
        tracing::info!("rank {}: {error}", self.shared.view.rank);
        self.broken.insert(error).clone()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.generation.is_current() {
            // SAFETY: not used again.
            unsafe { ManuallyDrop::drop(&mut self.state) }
        }
    }
}

/// Ends a group's calls from another thread.
#[derive(Clone)]
pub struct AbortHandle {
    generation: Generation,
    alarm: Arc<Alarm>,
}

impl AbortHandle {
    /// Fails the call in progress and every later one, on all ranks. It never blocks.
    pub fn abort(&self) {
        if self.is_live() {
            self.alarm.abort();
        }
    }

    /// False in a forked child.
    #[doc(hidden)]
    pub fn is_live(&self) -> bool {
        self.generation.is_current()
    }
}

impl std::fmt::Debug for AbortHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AbortHandle").finish_non_exhaustive()
    }
}
