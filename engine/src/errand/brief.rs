//! Recognises the calls that may take the short cut, from nothing but numbers in registers.
//!
//! It gives no reasons. Whatever it has a doubt about goes the long way, where it is checked in full.

use super::Span;
use crate::execute::{Brief, Buffers, Pattern};
use crate::reduce::{DType, Form, Op, Reducer};
use crate::{Call, Collective, Rank};

/// No lane takes a longer message this way.
const BYTES_MAX: usize = 64 << 10;
/// More than a buffer of such messages has, and so few that nothing overflows.
const COUNT_MAX: usize = 1 << 20;

impl Brief {
    /// For an errand with no options, if that is valid for this rank among so many.
    #[inline(always)]
    pub(crate) fn new(
        collective: Collective,
        dtype: DType,
        [input, output]: [Span; 2],
        (rank, size): (Rank, usize),
    ) -> Option<Self> {
        use Collective::*;
        if collective == Barrier {
            let (call, pattern, buffers) = (Call::BARRIER, Pattern::Barrier, Buffers::NONE);
            return Some(Self { call, pattern, buffers, count: 0, bytes: 0, reducer: None });
        }
        let input = if let Broadcast(_) = collective { output } else { input };
        let is_plain = |span: Span| (1..COUNT_MAX).contains(&span.count) && !span.data.is_null();
        if !(is_plain(input) && is_plain(output)) {
            return None;
        }
        // The elements of a message, and how many messages each buffer would make.
        let (pattern, count, lengths) = match collective {
            Allreduce(_) | Vote(_) => (Pattern::Allreduce, output.count, [1, 1]),
            Broadcast(root) if root < size => (Pattern::Broadcast(root), output.count, [1, 1]),
            ReduceScatter(_) => (Pattern::ReduceScatter, output.count, [size, 1]),
            AllGather => (Pattern::AllGather, input.count, [1, size]),
            AllToAll => (Pattern::AllToAll, output.count / size, [size, size]),
            _ => return None,
        };
        let bytes = count * dtype.bytes(Form::Element);
        let (from, to) = (input.data.addr(), output.data.addr());
        let is_apart = to.wrapping_sub(from) >= lengths[0] * bytes
            && from.wrapping_sub(to) >= lengths[1] * bytes;
        let (is_in_place, whole) = match pattern {
            Pattern::ReduceScatter => (to.wrapping_sub(from) == rank * bytes, input.count),
            Pattern::AllGather => (from.wrapping_sub(to) == rank * bytes, output.count),
            Pattern::AllToAll => (false, 0),
            _ => (from == to, count),
        };
        let fits = bytes <= BYTES_MAX
            && input.count == lengths[0] * count
            && output.count == lengths[1] * count;
        let reducer = match collective {
            Allreduce(op) | ReduceScatter(op) => Some(Reducer::new(dtype, op, size as u32).ok()?),
            Vote(_) => Some(Reducer::new(dtype, Op::Max, size as u32).ok()?),
            _ => None,
        };
        let (call, buffers) = (
            Call::new(collective, dtype, whole),
            Buffers { input: input.data, output: output.data },
        );
        (fits && (is_apart || is_in_place)).then_some(Self {
            call,
            pattern,
            buffers,
            count,
            bytes,
            reducer,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Errand;

    #[test]
    fn it_takes_the_calls_with_elements_that_the_long_way_takes_and_sees_the_same_call() {
        use Collective::*;
        let span =
            |(address, count)| Span { data: std::ptr::without_provenance_mut(address), count };
        let spans =
            || (0..=26).step_by(2).flat_map(|at| (0..=6).map(move |count| (at, count))).map(span);
        let collectives = [
            Allreduce(Op::Sum),
            Allreduce(Op::Xor),
            Broadcast(2),
            ReduceScatter(Op::Avg),
            AllGather,
            AllToAll,
        ];
        let mut taken = 0;
        for (collective, place) in
            collectives.into_iter().flat_map(|it| [(it, (1, 2)), (it, (0, 3)), (it, (2, 3))])
        {
            for (input, output) in
                spans().flat_map(|input| spans().map(move |output| (input, output)))
            {
                let brief = Brief::new(collective, DType::F32, [input, output], place);
                let work =
                    Errand::new(collective, DType::F32, input, output).prepare(place.0, place.1);
                let expected = work.ok().filter(|_| output.count > 0).map(|work| work.call);
                assert_eq!(
                    brief.map(|it| it.call),
                    expected,
                    "{collective:?} {input:?} {output:?} {place:?}"
                );
                taken += usize::from(expected.is_some());
            }
        }
        assert!(taken > 1000);
    }
}
