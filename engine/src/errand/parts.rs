//! The calls whose buffers have a part for each rank.

use super::{Errand, Span, check_root, reducer};
use crate::call::digest;
use crate::execute::{Buffers, Work};
use crate::plan::{Division, Parts};
use crate::reduce::{DType, Form};
use crate::{Call, Collective, Rank};

/// One of a call's buffers.
#[derive(Clone, Copy)]
struct Side<'a> {
    name: &'static str,
    span: Span,
    lengths: &'a [usize],
}

impl Errand {
    /// Away from its root, a gather ignores the output and a scatter the input, with their parts.
    #[inline(always)]
    pub(super) fn prepare_parts(&self, rank: Rank, size: usize) -> Result<Work, String> {
        use Collective::*;
        let Self { collective, dtype, .. } = *self;
        let mut input = Side { name: "input", span: self.input, lengths: &self.input_parts };
        let mut output = Side { name: "output", span: self.output, lengths: &self.output_parts };
        if let Gather(root) | Scatter(root) = collective {
            check_root(root, size)?;
        }
        match collective {
            Gather(root) if rank != root => output.span = Span::NONE,
            Scatter(root) if rank != root => input.span = Span::NONE,
            _ => {}
        }
        let buffers = Buffers { input: input.start(dtype)?, output: output.start(dtype)? };
        let (from, to) = match collective {
            Gather(root) if rank != root => (input.only(root)?, Division::NONE),
            Scatter(root) if rank != root => (Division::NONE, output.only(root)?),
            ReduceScatter(_) | Scatter(_) => (input.divided(size)?, output.only(rank)?),
            AllGather | Gather(_) => (input.only(rank)?, output.divided(size)?),
            _ => (input.divided(size)?, output.divided(size)?),
        };
        let parts = Parts { input: from, output: to };
        self.check_own_part(&parts, rank, [input.span, output.span])?;

        // Where only each pair knows its part, that is compared in the messages between them.
        let (call, reducer) = match collective {
            ReduceScatter(op) => (input.call(self, &parts.input), Some(reducer(dtype, op, size)?)),
            AllGather => (output.call(self, &parts.output), None),
            _ => (Call::new(collective, dtype, 0), None),
        };
        Ok(Work { parts: Some(parts), ..Work::new(call, buffers, reducer) })
    }

    /// It has one length in both buffers, and is the only memory that they may share.
    #[inline(always)]
    fn check_own_part(&self, parts: &Parts, rank: Rank, spans: [Span; 2]) -> Result<(), String> {
        let own = [parts.input.part(rank), parts.output.part(rank)];
        let [given, taken] = own.each_ref().map(|part| part.len());
        if given != taken {
            return Err(format!(
                "rank {rank}'s own part has {given} elements in the input, but {taken} in the output"
            ));
        }
        let width = self.dtype.bytes(Form::Element);
        let at = |side: usize, index: usize| spans[side].data.addr().saturating_add(index * width);
        let overlap = at(0, 0).max(at(1, 0)) < at(0, spans[0].count).min(at(1, spans[1].count));
        let coincide = at(0, own[0].start) == at(1, own[1].start);
        let in_place = match self.collective {
            Collective::AllToAll if overlap => "an all-to-all does not work in place",
            _ if !overlap || coincide => return Ok(()),
            Collective::AllGather | Collective::Gather(_) => {
                "in place, the input must be this rank's own part of the output"
            }
            _ => "in place, the output must be this rank's own part of the input",
        };
        Err(format!("the input and the output overlap; {in_place}"))
    }
}

impl Side<'_> {
    /// Never null.
    #[inline(always)]
    fn start(&self, dtype: DType) -> Result<*mut u8, String> {
        Ok(if self.span.bytes(dtype)? == 0 { Buffers::NONE.output } else { self.span.data })
    }

    #[inline(always)]
    fn only(&self, rank: Rank) -> Result<Division, String> {
        match self.lengths {
            [] => Ok(Division::Only(rank, self.span.count)),
            _ => Err(format!("the {} of this operation takes no parts", self.name)),
        }
    }

    #[inline(always)]
    fn divided(&self, size: usize) -> Result<Division, String> {
        let Self { name, span: Span { count, .. }, lengths } = *self;
        let sum = || lengths.iter().map(|&length| length as u128).sum::<u128>();
        match lengths.len() {
            0 if count.is_multiple_of(size) => Ok(Division::Even(count / size)),
            0 => Err(format!(
                "the {name} has {count} elements, which do not divide evenly among {size} ranks; give its parts"
            )),
            listed if listed != size => {
                Err(format!("the {name} has {listed} parts, but there are {size} ranks"))
            }
            _ if sum() != count as u128 => {
                Err(format!("the {name} has {count} elements, but its parts add up to {}", sum()))
            }
            _ => Ok(Division::new(lengths)),
        }
    }

    /// The call in which all ranks must divide this buffer alike.
    #[inline(always)]
    fn call(&self, errand: &Errand, division: &Division) -> Call {
        let mut call = Call::new(errand.collective, errand.dtype, self.span.count);
        if let Division::Uneven(_) = division {
            call.digest = digest(self.lengths.iter().map(|&length| length as u64));
        }
        call
    }
}
