//! The one descriptor of every operation and its options.

use std::fmt;
use std::time::Duration;

use ringfold_engine::reduce::DType;
use ringfold_engine::{Collective, Errand, Span};

use crate::cuda::Stream;
use crate::memory::{readable, usual_stream, writable};
use crate::{Element, Input, Op, Output};

/// An operation, with its memory `M` and its options.
///
/// [`Group::run`](crate::Group::run) makes a call on borrowed memory, and waits.
/// [`Group::start`](crate::Group::start) takes memory that the call owns, and returns at once.
///
/// ```
/// use ringfold::{Call, Op};
///
/// let mut group = ringfold::init()?;
/// let mut ranks = vec![0; group.size()];
/// group.run(Call::all_gather(&[group.rank() as u32], &mut ranks))?;
///
/// let request = group.start(Call::allreduce(vec![8f32; 1000], Op::Avg).scale(0.25))?;
/// assert_eq!(request.wait()?, [2.0; 1000]);
/// # Ok::<(), ringfold::Error>(())
/// ```
///
/// Some buffers have a *part* for each rank, end to end in rank order. The parts are equally long
/// unless [`input_parts`](Self::input_parts) or [`output_parts`](Self::output_parts) says otherwise.
/// A buffer that only the root uses is ignored on other ranks, and may be empty there.
#[must_use = "a call does nothing until it is run or started"]
pub struct Call<M> {
    pub(crate) memory: M,
    pub(crate) terms: Terms<M>,
}

/// All of a call but its memory.
pub(crate) struct Terms<M> {
    collective: Collective,
    dtype: DType,
    /// Fills in an errand's spans. They are taken late, since moving a `Box` or a mutable reference
    /// invalidates the pointers that came from it.
    locate: fn(&mut M, &mut Errand),
    input_parts: Vec<usize>,
    output_parts: Vec<usize>,
    scale: f64,
    timeout: Option<Duration>,
    stream: Option<Stream>,
}

impl<M> Terms<M> {
    /// The errand's output and list are writable, and its spans are good until `memory` is moved
    /// or used.
    pub(crate) fn errand(self, memory: &mut M) -> Errand {
        let Self { collective, dtype, locate, input_parts, output_parts, scale, timeout, stream } =
            self;
        let plain = Errand::new(collective, dtype, Span::NONE, Span::NONE);
        let mut errand = Errand { input_parts, output_parts, scale, timeout, stream, ..plain };
        locate(memory, &mut errand);
        errand
    }
}

/// Calls on one buffer.
impl<M> Call<M> {
    /// Replaces each element by its reduction over all ranks.
    pub fn allreduce<T: Element>(data: M, op: Op) -> Self
    where
        M: Output<T>,
    {
        Self::in_place(Collective::Allreduce(op), data)
    }

    /// Copies the root's `data` over that of every other rank.
    pub fn broadcast<T: Element>(data: M, root: usize) -> Self
    where
        M: Output<T>,
    {
        Self::in_place(Collective::Broadcast(root), data)
    }

    /// Replaces each of the root's elements by its reduction over all ranks. The other ranks' `data`
    /// stays as it is.
    pub fn reduce<T: Element>(data: M, op: Op, root: usize) -> Self
    where
        M: Output<T>,
    {
        Self::in_place(Collective::Reduce(op, root), data)
    }

    /// Sends `data` to another rank. The nth send to a rank is for its nth receive from this one,
    /// and may wait for it.
    pub fn send<T: Element>(data: M, peer: usize) -> Self
    where
        M: Input<T>,
    {
        Self::new(Collective::Send(peer), kind::<T, M>(), data, |data, errand| {
            errand.input = readable(data);
        })
    }

    /// Fills `data` with what another rank sends, which must have the same type and length.
    pub fn receive<T: Element>(data: M, peer: usize) -> Self
    where
        M: Output<T>,
    {
        Self::new(Collective::Receive(peer), kind::<T, M>(), data, |data, errand| {
            errand.output = writable(data);
        })
    }

    fn in_place<T: Element>(collective: Collective, data: M) -> Self
    where
        M: Output<T>,
    {
        Self::new(collective, kind::<T, M>(), data, |data, errand| {
            errand.output = writable(data);
            errand.input = errand.output;
        })
    }
}

/// Calls from an input, which they leave as it is, to an output.
impl<I, O> Call<(I, O)> {
    /// Every rank gets the reduction of all inputs.
    pub fn allreduce_into<T: Element>(input: I, output: O, op: Op) -> Self
    where
        I: Input<T>,
        O: Output<T>,
    {
        Self::apart(Collective::Allreduce(op), input, output)
    }

    /// The root gets the reduction of all inputs.
    pub fn reduce_into<T: Element>(input: I, output: O, op: Op, root: usize) -> Self
    where
        I: Input<T>,
        O: Output<T>,
    {
        Self::apart(Collective::Reduce(op, root), input, output)
    }

    /// Rank i gets the reduction of part i of all inputs.
    pub fn reduce_scatter<T: Element>(input: I, output: O, op: Op) -> Self
    where
        I: Input<T>,
        O: Output<T>,
    {
        Self::apart(Collective::ReduceScatter(op), input, output)
    }

    /// Part i of every output gets the input of rank i.
    pub fn all_gather<T: Element>(input: I, output: O) -> Self
    where
        I: Input<T>,
        O: Output<T>,
    {
        Self::apart(Collective::AllGather, input, output)
    }

    /// Part i of the output of rank j gets part j of the input of rank i.
    pub fn all_to_all<T: Element>(input: I, output: O) -> Self
    where
        I: Input<T>,
        O: Output<T>,
    {
        Self::apart(Collective::AllToAll, input, output)
    }

    /// Part i of the root's output gets the input of rank i.
    pub fn gather<T: Element>(input: I, output: O, root: usize) -> Self
    where
        I: Input<T>,
        O: Output<T>,
    {
        Self::apart(Collective::Gather(root), input, output)
    }

    /// Rank i gets part i of the root's input.
    pub fn scatter<T: Element>(input: I, output: O, root: usize) -> Self
    where
        I: Input<T>,
        O: Output<T>,
    {
        Self::apart(Collective::Scatter(root), input, output)
    }

    fn apart<T: Element>(collective: Collective, input: I, output: O) -> Self
    where
        I: Input<T>,
        O: Output<T>,
    {
        Self::new(collective, kind::<T, O>(), (input, output), |(input, output), errand| {
            (errand.input, errand.output) = (readable(input), writable(output));
        })
    }
}

impl<O> Call<Vec<O>> {
    /// One allreduce of many arrays, each in place. Their lengths are the same on all ranks.
    pub fn allreduce_list<T: Element>(list: Vec<O>, op: Op) -> Self
    where
        O: Output<T>,
    {
        Self::new(Collective::AllreduceList(op), kind::<T, O>(), list, |list, errand| {
            errand.list = list.iter_mut().map(writable).collect();
        })
    }
}

impl Call<()> {
    /// Ends once every rank has made it.
    pub fn barrier() -> Self {
        Self::new(Collective::Barrier, (DType::U8, None), (), |_, _| {})
    }
}

/// Options. They are checked when the call is made.
impl<M> Call<M> {
    /// The length of each rank's part of the input: in a reduce-scatter, in an all-to-all, or at
    /// the root of a scatter.
    pub fn input_parts(mut self, counts: &[usize]) -> Self {
        self.terms.input_parts = counts.to_vec();
        self
    }

    /// The length of each rank's part of the output: in an all-gather, in an all-to-all, or at the
    /// root of a gather.
    pub fn output_parts(mut self, counts: &[usize]) -> Self {
        self.terms.output_parts = counts.to_vec();
        self
    }

    /// Multiplies the result of a floating-point reduction: after an average's division, and before
    /// `f16` and `bf16` are rounded. All ranks give the same factor.
    pub fn scale(mut self, factor: f64) -> Self {
        self.terms.scale = factor;
        self
    }

    /// How long this call may wait for the other ranks, in place of the group's timeout.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.terms.timeout = Some(timeout);
        self
    }

    /// For device memory: the call comes after the work on this stream, and later work there sees
    /// its result. Otherwise that is CUDA's default stream.
    pub fn stream(mut self, stream: Stream) -> Self {
        self.terms.stream = Some(stream);
        self
    }

    fn new(
        collective: Collective,
        (dtype, stream): (DType, Option<Stream>),
        memory: M,
        locate: fn(&mut M, &mut Errand),
    ) -> Self {
        let (input_parts, output_parts, scale, timeout) = (Vec::new(), Vec::new(), 1.0, None);
        let terms =
            Terms { collective, dtype, locate, input_parts, output_parts, scale, timeout, stream };
        Self { memory, terms }
    }
}

fn kind<T: Element, M: Input<T>>() -> (DType, Option<Stream>) {
    (T::DTYPE, usual_stream::<T, M>())
}

impl<M> fmt::Debug for Call<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("operation", &self.terms.collective)
            .field("dtype", &self.terms.dtype)
            .finish_non_exhaustive()
    }
}
