//! A call that has been checked, with all that the executor needs to run it.

use std::time::Duration;

use super::{Buffers, Pieces};
use crate::Call;
use crate::call::Signature;
use crate::plan::{Choice, Chooser, Parts};
use crate::reduce::{Form, Narrow, Operand, Reducer};

pub(crate) struct Work {
    pub(crate) call: Call,
    pub(crate) buffers: Buffers,
    /// Every reduction has one.
    pub(crate) reducer: Option<Reducer>,
    /// How the buffers divide among the ranks, if they do.
    pub(crate) parts: Option<Parts>,
    /// Where the elements are, unless they are in one array. `buffers` is then the first piece.
    pub(crate) pieces: Option<Box<Pieces>>,
    /// Whether local peers may work on the buffers directly, if they were allocated through us. Pieces
    /// must then be in rising order, and as far from each other on every rank.
    pub(crate) may_offer: bool,
    /// The form in which f32 values go between hosts. The call must be in place.
    pub(crate) narrow: Option<Narrow>,
    /// In place of the group's.
    pub(crate) timeout: Option<Duration>,
    /// If this is one step of a call on device memory.
    pub(crate) role: Option<Box<Role>>,
}

/// What a step of a call on device memory has besides.
#[derive(Clone, Copy)]
pub(crate) struct Role {
    /// The call as the program made it. The ranks compare that, and errors show it.
    pub(crate) whole: Call,
    pub(crate) among: Among,
    /// Whether the step's own buffers are device memory, which only NICs may touch.
    pub(crate) is_gpudirect: bool,
}

/// Who takes part in a call. Its root and its parts count only those ranks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Among {
    All,
    /// The ranks of our host.
    Host,
    /// Those at our place in each host, or ourselves alone if some host has no such place.
    Rail,
}

impl Work {
    #[inline]
    pub(crate) fn new(call: Call, buffers: Buffers, reducer: Option<Reducer>) -> Self {
        Self {
            call,
            buffers,
            reducer,
            parts: None,
            pieces: None,
            may_offer: true,
            narrow: None,
            timeout: None,
            role: None,
        }
    }

    /// The same call, with no memory.
    pub(crate) fn stub(&self) -> Self {
        Self { timeout: self.timeout, ..Self::new(self.call, Buffers::NONE, None) }
    }

    #[inline(always)]
    pub(crate) fn signature(&self) -> Signature {
        self.role.as_ref().map_or(&self.call, |role| &role.whole).signature()
    }

    #[inline(always)]
    pub(super) fn choose(&self, chooser: &Chooser) -> Choice {
        match &self.parts {
            None => chooser.choose(&self.call),
            Some(parts) => chooser.choose_for_parts(&self.call, parts.longest()),
        }
    }

    /// The bytes of both buffers among so many ranks, unless it reduces in place, and so has just read
    /// what it writes.
    pub(super) fn footprint(&self, size: usize) -> Option<usize> {
        let (Buffers { input, output }, width) =
            (self.buffers, self.call.dtype.bytes(Form::Element));
        let counts = |parts: &Parts| [parts.input.count(size), parts.output.count(size)];
        let [read, written] =
            self.parts.as_ref().map_or([self.call.count; 2], counts).map(|it| it * width);
        match (output.addr()..output.addr() + written).contains(&input.addr()) {
            true => self.reducer.is_none().then_some(written),
            false => Some(read + written),
        }
    }

    /// An allreduce in place.
    pub(crate) fn in_pieces(call: Call, pieces: Pieces, reducer: Option<Reducer>) -> Self {
        let first = pieces.all().next();
        let buffers = first.map_or(Buffers::NONE, |it| Buffers { input: it.data, output: it.data });
        let pieces = (pieces.all().count() > 1).then(|| Box::new(pieces));
        Self { pieces, may_offer: false, ..Self::new(call, buffers, reducer) }
    }
}

/// Does the work of a group of one.
///
/// # Safety
/// That of [`Executor::start`](super::Executor::start).
pub(crate) unsafe fn alone(work: &Work) {
    let (Buffers { input, output }, width) = (work.buffers, work.call.dtype.bytes(Form::Element));
    let Some(reducer) = work.reducer else {
        if let Some(parts) = work.parts.as_ref().filter(|_| input != output) {
            // SAFETY: each buffer is the one part, and they are disjoint.
            unsafe { output.copy_from_nonoverlapping(input, parts.longest() * width) };
        }
        return;
    };
    let finish = |input, output, count| {
        let input = Operand { data: input, form: Form::Element };
        // SAFETY: the buffers are ours, and are the same or disjoint.
        unsafe { reducer.reduce(&[input], &[output], Form::Element, count) };
    };
    match &work.pieces {
        Some(pieces) => pieces.all().for_each(|it| finish(it.data, it.data, it.bytes / width)),
        None => finish(input, output, work.call.count),
    }
}
