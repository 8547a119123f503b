//! The arguments of a collective that all ranks must agree on.

use std::fmt;

use crate::Rank;
use crate::reduce::{DType, Form, Op};

/// What a call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collective {
    /// Every rank gets the reduction of all inputs.
    Allreduce(Op),
    /// Every rank gets the buffer of this root.
    Broadcast(Rank),
    /// No rank returns before all have arrived.
    Barrier,
    /// The greatest of all ranks' values, on behalf of another call.
    Vote(Motion),
    /// This rank swaps buffers with a partner, unless that is itself. Partners are not compared.
    Exchange(Rank),
}

/// The call that a vote is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Motion {
    SetTree,
    Update,
    Resize,
    SyncState,
}

impl Motion {
    const ALL: [Self; 4] = [Self::SetTree, Self::Update, Self::Resize, Self::SyncState];

    fn name(self) -> &'static str {
        ["set_tree", "update", "resize", "sync_state"][self as usize]
    }
}

/// One call, without its buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// What it does.
    pub collective: Collective,
    /// The type of its elements.
    pub dtype: DType,
    /// How many there are.
    pub count: usize,
}

/// A call, exactly, as it travels with each of its messages.
pub(crate) type Signature = [u32; 4];

impl Call {
    /// A barrier has no elements.
    pub const BARRIER: Self = Self { collective: Collective::Barrier, dtype: DType::U8, count: 0 };

    /// The size of each buffer, once the call has been validated.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.count * self.dtype.bytes(Form::Element)
    }

    #[inline]
    pub(crate) fn signature(&self) -> Signature {
        let (kind, argument) = match self.collective {
            Collective::Allreduce(op) => (1, op as u32),
            Collective::Broadcast(root) => (2, root as u32),
            Collective::Barrier => (3, 0),
            Collective::Vote(motion) => (4, motion as u32),
            Collective::Exchange(_) => (5, 0),
        };
        let count = self.count as u64;
        [kind | (self.dtype as u32) << 8, argument, count as u32, (count >> 32) as u32]
    }

    fn from_signature([kind, argument, low, high]: Signature) -> Option<Self> {
        let collective = match kind & 0xff {
            1 => Collective::Allreduce(Op::from_code(argument as i32)?),
            2 => Collective::Broadcast(argument as Rank),
            3 => Collective::Barrier,
            4 => Collective::Vote(*Motion::ALL.get(argument as usize)?),
            5 => Collective::Exchange(0),
            _ => return None,
        };
        let count = (u64::from(high) << 32 | u64::from(low)) as usize;
        Some(Self { collective, dtype: DType::from_code((kind >> 8) as i32)?, count })
    }
}

/// Shows a signature with its number, as in `allreduce #18 (sum of 2000 f32)`.
pub(crate) struct Numbered(pub(crate) u64, pub(crate) Signature);

impl fmt::Display for Numbered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(number, signature) = *self;
        let Some(Call { collective, dtype, count }) = Call::from_signature(signature) else {
            return write!(f, "an unknown call #{number}");
        };
        match collective {
            _ if number == 0 => write!(f, "init"),
            Collective::Allreduce(op) => write!(f, "allreduce #{number} ({op} of {count} {dtype})"),
            Collective::Broadcast(root) => {
                write!(f, "broadcast #{number} ({count} {dtype} from root {root})")
            }
            Collective::Barrier => write!(f, "barrier #{number}"),
            Collective::Vote(motion) => write!(f, "{} #{number}", motion.name()),
            Collective::Exchange(_) => write!(f, "exchange #{number} ({count} {dtype})"),
        }
    }
}
