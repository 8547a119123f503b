//! A call as a program describes it, and what can be wrong with one rank's arguments.
//!
//! An [`Errand`] that passes becomes the executor's [`Work`]. `parts` checks the calls that divide their
//! buffers, and `brief` recognises those that may take the short cut.

mod brief;
mod parts;

use std::time::Duration;

use crate::call::digest;
use crate::device::Stream;
use crate::execute::{Buffers, Pieces, Work};
use crate::reduce::{DType, Form, Op, Reducer};
use crate::{Call, Collective, Rank};

/// The largest buffer: 128 TiB, which is all that a process can address on most systems.
const BYTES_MAX: usize = 1 << 47;

/// Some elements in the caller's memory.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Span {
    pub data: *mut u8,
    pub count: usize,
}

/// Any call, with its buffers and its options.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Errand {
    pub collective: Collective,
    pub dtype: DType,
    /// Only read, unless the output lies in it.
    pub input: Span,
    /// Only the root of a reduce or a gather needs one, as only that of a scatter needs an input.
    pub output: Span,
    /// The arrays of [`Collective::AllreduceList`].
    pub list: Vec<Span>,
    /// By rank, how many elements of the input are for it. If empty, the parts are even.
    pub input_parts: Vec<usize>,
    /// By rank, how many elements of the output come from it.
    pub output_parts: Vec<usize>,
    /// What the result of a reduction is multiplied by.
    pub scale: f64,
    /// In place of `RINGFOLD_TIMEOUT`.
    pub timeout: Option<Duration>,
    /// What a call on device memory is ordered on, if not the default stream. With one, a call whose
    /// buffers are all empty still counts as one on device memory.
    pub stream: Option<Stream>,
}

impl Span {
    /// No elements.
    pub const NONE: Self = Self { data: std::ptr::null_mut(), count: 0 };

    #[inline(always)]
    fn bytes(self, dtype: DType) -> Result<usize, String> {
        let Self { data, count } = self;
        match count.saturating_mul(dtype.bytes(Form::Element)) {
            bytes if bytes > BYTES_MAX => {
                Err(format!("{count} {dtype} are more than the limit of {BYTES_MAX} bytes"))
            }
            1.. if data.is_null() => Err(format!("a buffer of {count} {dtype} is a null pointer")),
            bytes => Ok(bytes),
        }
    }
}

impl Errand {
    /// One with no options.
    pub fn new(collective: Collective, dtype: DType, input: Span, output: Span) -> Self {
        let (list, input_parts, output_parts, timeout) = Default::default();
        Self {
            collective,
            dtype,
            input,
            output,
            list,
            input_parts,
            output_parts,
            scale: 1.0,
            timeout,
            stream: None,
        }
    }

    /// Whether it has no option that shows in its messages.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        let has_parts = !(self.input_parts.is_empty() && self.output_parts.is_empty());
        !has_parts && self.scale.to_bits() == 1f64.to_bits() && self.stream.is_none()
    }

    /// The work of this rank, or why it must refuse. That of a send or a receive is for their lane.
    pub(crate) fn prepare(&self, rank: Rank, size: usize) -> Result<Work, String> {
        use Collective::*;
        let Self { collective, dtype, input, output, .. } = *self;
        let in_place = |collective, span: Span| {
            flat(&Call::new(collective, dtype, span.count), span.data, span.data, size)
        };
        let mut work = match collective {
            ReduceScatter(_) | AllGather | AllToAll | Gather(_) | Scatter(_) => {
                self.prepare_parts(rank, size)
            }
            _ if !(self.input_parts.is_empty() && self.output_parts.is_empty()) => {
                Err("this operation takes no parts".into())
            }
            Reduce(_, root) if rank != root => in_place(collective, input).map(|mut work| {
                work.buffers.output = Buffers::NONE.output;
                work
            }),
            Allreduce(_) | Reduce(..) if input.count != output.count => Err(format!(
                "the input has {} elements, but the output has {}",
                input.count, output.count
            )),
            Allreduce(_) | Reduce(..) => {
                flat(&Call::new(collective, dtype, output.count), input.data, output.data, size)
            }
            AllreduceList(op) => self.prepare_list(op, size),
            Broadcast(_) => in_place(collective, output),
            Barrier => flat(&Call::BARRIER, input.data, output.data, size),
            Send(peer) | Receive(peer) if peer >= size => {
                Err(format!("the peer is {peer}, but the ranks are 0 to {}", size - 1))
            }
            Send(peer) | Receive(peer) if peer == rank => {
                Err(format!("rank {rank} cannot send to itself, or receive from itself"))
            }
            Send(_) => in_place(Transfer(0), input),
            Receive(_) => in_place(Transfer(0), output),
            _ => Err(format!("{collective:?} is not a call that a program can make")),
        }?;
        work.timeout = self.timeout;
        if self.scale != 1.0 {
            work.reducer = Some(scaled(work.reducer, self.scale)?);
            work.call.digest = digest([work.call.digest, self.scale.to_bits()]);
        }
        Ok(work)
    }

    fn prepare_list(&self, op: Op, size: usize) -> Result<Work, String> {
        let (dtype, mut pieces, mut ranges) = (self.dtype, Pieces::default(), Vec::new());
        for (index, span) in self.list.iter().enumerate() {
            let bytes = span.bytes(dtype).map_err(|why| format!("in array {index}: {why}"))?;
            pieces.push(span.data, bytes);
            ranges.extend((bytes > 0).then_some((span.data.addr(), bytes, index)));
        }
        ranges.sort_unstable();
        if let Some(pair) = ranges.windows(2).find(|pair| pair[1].0 - pair[0].0 < pair[0].1) {
            return Err(format!("arrays {} and {} of the list overlap", pair[0].2, pair[1].2));
        }
        let count = pieces.bytes() / dtype.bytes(Form::Element);
        let digest = digest(self.list.iter().map(|span| span.count as u64));
        let call = Call { digest, ..Call::new(Collective::AllreduceList(op), dtype, count) };
        Ok(Work::in_pieces(call, pieces, Some(reducer(dtype, op, size)?)))
    }
}

/// For a call whose input and output are each one array of its count.
#[inline(always)]
pub(crate) fn flat(
    call: &Call,
    input: *const u8,
    output: *mut u8,
    size: usize,
) -> Result<Work, String> {
    let Call { collective, dtype, count, .. } = *call;
    let reducer = match collective {
        Collective::Allreduce(op) => Some(reducer(dtype, op, size)?),
        Collective::Vote(_) => Some(reducer(dtype, Op::Max, size)?),
        Collective::Reduce(op, root) => {
            check_root(root, size)?;
            Some(reducer(dtype, op, size)?)
        }
        Collective::Broadcast(root) => check_root(root, size).map(|()| None)?,
        Collective::Exchange(partner) if partner >= size => {
            return Err(format!("the partner is {partner}, but the ranks are 0 to {}", size - 1));
        }
        _ => None,
    };
    if count == 0 {
        return Ok(Work::new(*call, Buffers::NONE, reducer));
    }
    Span { data: input.cast_mut(), count }.bytes(dtype)?;
    let bytes = Span { data: output, count }.bytes(dtype)?;
    let distance = input.addr().abs_diff(output.addr());
    if (1..bytes).contains(&distance) {
        return Err(format!(
            "the input and the output overlap in part: they are {bytes} bytes long and start {distance} apart"
        ));
    }
    Ok(Work::new(*call, Buffers { input, output }, reducer))
}

#[inline]
fn check_root(root: Rank, size: usize) -> Result<(), String> {
    let stranger = || format!("the root is {root}, but the ranks are 0 to {}", size - 1);
    (root < size).then_some(()).ok_or_else(stranger)
}

#[inline(always)]
fn reducer(dtype: DType, op: Op, size: usize) -> Result<Reducer, String> {
    Reducer::new(dtype, op, size as u32).map_err(|why| why.to_string())
}

fn scaled(reducer: Option<Reducer>, scale: f64) -> Result<Reducer, String> {
    if !scale.is_finite() {
        return Err(format!("the scale is {scale}, but must be a finite number"));
    }
    let scaled = reducer.and_then(|reducer| reducer.scaled(scale));
    scaled.ok_or_else(|| "only a reduction of floating-point values takes a scale".into())
}
