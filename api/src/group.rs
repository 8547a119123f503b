//! The collectives, on typed slices.

#![allow(unsafe_code)]

use std::fmt;

use ringfold_engine::{Call, Collective};

use crate::element::make_valid;
use crate::{AbortHandle, Buffer, Element, Op, Path, Result, Transport};

/// This rank's handle on a group of ranks. Dropping it leaves the group, without waiting for them.
///
/// A collective that fails breaks the group: its output is undefined, and every later call fails
/// at once until [`recover`](Self::recover). In a forked child every collective fails, and the
/// parent's group is not affected.
pub struct Group {
    pub(crate) engine: ringfold_engine::Group,
}

impl Group {
    pub(crate) fn new(engine: ringfold_engine::Group) -> Self {
        Self { engine }
    }

    /// Replaces each element by its reduction over all ranks. Every rank gets the same bits.
    #[inline]
    pub fn allreduce<T: Element>(&mut self, data: &mut [T], op: Op) -> Result<()> {
        self.call(Collective::Allreduce(op), None, data)
    }

    /// Like [`allreduce`](Self::allreduce), but leaves `input` as it is.
    #[inline]
    pub fn allreduce_into<T: Element>(
        &mut self,
        input: &[T],
        output: &mut [T],
        op: Op,
    ) -> Result<()> {
        self.call(Collective::Allreduce(op), Some(input), output)
    }

    /// Copies the root's `data` over that of every other rank. The root may return before they
    /// have it.
    #[inline]
    pub fn broadcast<T: Element>(&mut self, data: &mut [T], root: usize) -> Result<()> {
        self.call(Collective::Broadcast(root), None, data)
    }

    /// Returns once every rank has called it.
    #[inline]
    pub fn barrier(&mut self) -> Result<()> {
        self.engine.barrier()
    }

    /// Makes every later allreduce go up a tree of your own, and its result come down it.
    /// `parents[i]` is the parent of rank `i`, and the root is its own. An empty list goes back to
    /// the automatic choice. So does a change of membership. The tree is not used under
    /// `RINGFOLD_REPRODUCIBLE`.
    ///
    /// Every rank calls this with the same list. If they do not, or it is no tree, all of them get
    /// an error, and the group works on as before.
    pub fn set_tree(&mut self, parents: &[usize]) -> Result<()> {
        self.engine.set_tree(parents)
    }

    /// Not part of the API. For `ringfold bench`: every rank calls it, and those that name each other
    /// swap buffers.
    #[doc(hidden)]
    pub fn exchange<T: Element>(
        &mut self,
        partner: Option<usize>,
        send: &[T],
        receive: &mut [T],
    ) -> Result<()> {
        self.call(Collective::Exchange(partner.unwrap_or(self.rank())), Some(send), receive)
    }

    /// For `ringfold bench tune`, which tries other thresholds.
    #[doc(hidden)]
    pub fn engine(&mut self) -> &mut ringfold_engine::Group {
        &mut self.engine
    }

    /// `count` zeroes, in memory that the ranks of this host can reach. When all of them pass such
    /// buffers, or parts of them, an allreduce copies nothing. No other rank takes part.
    pub fn alloc<T: Element>(&self, count: usize) -> Result<Buffer<T>> {
        Buffer::zeroed(count)
    }

    /// This rank, from 0.
    pub fn rank(&self) -> usize {
        self.engine.rank()
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.engine.size()
    }

    /// This rank's place among the ranks of its host.
    pub fn local_rank(&self) -> usize {
        self.engine.local_rank()
    }

    /// The number of ranks on this host.
    pub fn local_size(&self) -> usize {
        self.engine.local_size()
    }

    /// Counts the group's memberships, from 1.
    pub fn epoch(&self) -> u64 {
        self.engine.epoch()
    }

    /// What carries data between this rank and `peer`. `None` unless that is another rank, and
    /// also while the choice between RDMA and TCP waits for the first call that links the two.
    pub fn transport(&self, peer: usize) -> Option<Transport> {
        self.path(peer)?.transport()
    }

    /// The transport to `peer`, with the reason for it. `None` unless that is another rank.
    pub fn path(&self, peer: usize) -> Option<Path> {
        self.engine.path(peer)
    }

    /// A handle with which another thread can end this group's calls.
    pub fn abort_handle(&self) -> AbortHandle {
        self.engine.abort_handle()
    }

    /// With no `input`, the call is in place.
    #[inline]
    fn call<T: Element>(
        &mut self,
        collective: Collective,
        input: Option<&[T]>,
        output: &mut [T],
    ) -> Result<()> {
        if let Some(input) = input.filter(|input| input.len() != output.len()) {
            let (input, output) = (input.len(), output.len());
            return Err(self
                .engine
                .refuse(format!("the input has {input} elements, but the output has {output}")));
        }
        let call = Call::new(collective, T::DTYPE, output.len());
        let output = output.as_mut_ptr().cast::<u8>();
        let input = input.map_or(output.cast_const(), |input| input.as_ptr().cast());
        // SAFETY: both are borrowed, for `count` elements, until the call returns.
        let result = unsafe { self.engine.call(&call, input, output) };
        // SAFETY: the same memory.
        unsafe { make_valid(output, call.count, T::DTYPE) };
        result
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
