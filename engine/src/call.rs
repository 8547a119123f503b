//! The arguments of a collective that all ranks must agree on.

use std::fmt;

use ringfold_transport::Tag;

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
    /// An allreduce of several arrays as one, in place.
    AllreduceList(Op),
    /// This root gets the reduction of all inputs.
    Reduce(Op, Rank),
    /// Each rank gets the reduction of its part of all inputs.
    ReduceScatter(Op),
    /// Every rank gets all inputs, in rank order.
    AllGather,
    /// Each rank gets its part of every input.
    AllToAll,
    /// This root gets all inputs.
    Gather(Rank),
    /// Each rank gets its part of this root's input.
    Scatter(Rank),
    /// This peer gets the input.
    Send(Rank),
    /// The output is what this peer sends.
    Receive(Rank),
    /// A send and its receive, as both see it in their lane of two: from this rank to the other.
    Transfer(Rank),
    /// An allreduce of one chunk of a gradient set. If it is steady, an element's bits must not
    /// depend on its place in the chunk.
    #[allow(missing_docs)]
    Chunk { op: Op, is_steady: bool },
    /// The greatest of all ranks' values, on behalf of another call.
    Vote(Motion),
    /// This rank swaps buffers with a partner, unless that is itself. Partners are not compared.
    Exchange(Rank),
}

impl Collective {
    /// The rank that its plan is built around, if there is one.
    #[inline]
    pub(crate) fn root(self) -> Option<Rank> {
        use Collective::*;
        match self {
            Broadcast(rank)
            | Reduce(_, rank)
            | Gather(rank)
            | Scatter(rank)
            | Exchange(rank)
            | Transfer(rank) => Some(rank),
            _ => None,
        }
    }
}

/// The call that a vote is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Motion {
    SetTree,
    Update,
    Resize,
    SyncState,
    Split,
    GradientStep,
}

impl Motion {
    const ALL: [Self; 6] = [
        Self::SetTree,
        Self::Update,
        Self::Resize,
        Self::SyncState,
        Self::Split,
        Self::GradientStep,
    ];

    fn name(self) -> &'static str {
        ["set_tree", "update", "resize", "sync_state", "split", "the start of a step"]
            [self as usize]
    }
}

/// One call, without its buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// What it does.
    pub collective: Collective,
    /// The type of its elements.
    pub dtype: DType,
    /// How many there are, in all parts together. It is 0 in an all-to-all, a gather or a scatter,
    /// where each message has the count of its own part instead.
    pub count: usize,
    /// Stands for whatever else the ranks must agree on, such as parts or a scale. Its low 48 bits
    /// are compared.
    pub digest: u64,
    /// Whether its buffers are a GPU's.
    pub is_on_device: bool,
}

/// A call, exactly, as it travels with each of its messages.
pub(crate) type Signature = [u32; 4];

impl Call {
    /// A barrier has no elements.
    pub const BARRIER: Self = Self::new(Collective::Barrier, DType::U8, 0);

    /// One with nothing else to agree on.
    #[inline]
    pub const fn new(collective: Collective, dtype: DType, count: usize) -> Self {
        Self { collective, dtype, count, digest: 0, is_on_device: false }
    }

    /// Whether only the two ranks at its ends know the length of each part.
    pub(crate) fn is_pairwise(&self) -> bool {
        use Collective::*;
        matches!(self.collective, AllToAll | Gather(_) | Scatter(_))
    }

    /// The size of each buffer, once the call has been validated.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.count * self.dtype.bytes(Form::Element)
    }

    #[inline(always)]
    pub(crate) fn signature(&self) -> Signature {
        use Collective::*;
        let (kind, op, argument) = match self.collective {
            Allreduce(op) => (1, op as u32, 0),
            Broadcast(root) => (2, 0, root as u32),
            Barrier => (3, 0, 0),
            Vote(motion) => (4, 0, motion as u32),
            Exchange(_) => (5, 0, 0),
            AllreduceList(op) => (6, op as u32, 0),
            Reduce(op, root) => (7, op as u32, root as u32),
            ReduceScatter(op) => (8, op as u32, 0),
            AllGather => (9, 0, 0),
            AllToAll => (10, 0, 0),
            Gather(root) => (11, 0, root as u32),
            Scatter(root) => (12, 0, root as u32),
            Send(_) | Receive(_) | Transfer(_) => (13, 0, 0),
            Chunk { op, is_steady } => (14, op as u32, is_steady.into()),
        };
        let count = self.count as u64;
        let digest = |shift: u32| ((self.digest >> shift) as u32) << 16;
        [
            kind | u32::from(self.is_on_device) << 7
                | (self.dtype as u32) << 8
                | op << 12
                | digest(0),
            argument | digest(16),
            count as u32,
            (count >> 32) as u32 | digest(32),
        ]
    }

    /// In a pairwise call no other rank knows how long a part is, so its messages carry that as the
    /// call's count.
    #[inline]
    pub(crate) fn tag_for_part(&self, tag: &Tag, count: usize) -> Tag {
        Tag { call: Self { count, ..*self }.signature(), ..*tag }
    }

    /// What to report of a message that came in place of this part. If only their counts differ,
    /// the digest is made to hold ours, plus one, so that the error can show both.
    #[cold]
    pub(crate) fn contrast(&self, found: Signature) -> Signature {
        match Self::from_signature(found) {
            Some(theirs)
                if theirs.count != self.count
                    && theirs == Self { count: theirs.count, ..*self } =>
            {
                Self { digest: self.count as u64 + 1, ..theirs }.signature()
            }
            _ => found,
        }
    }

    fn from_signature(words @ [first, second, low, high]: Signature) -> Option<Self> {
        use Collective::*;
        let (op, argument) =
            (Op::from_code((first >> 12 & 0xf) as i32), (second & 0xffff) as usize);
        let collective = match first & 0x7f {
            1 => Allreduce(op?),
            2 => Broadcast(argument),
            3 => Barrier,
            4 => Vote(*Motion::ALL.get(argument)?),
            5 => Exchange(0),
            6 => AllreduceList(op?),
            7 => Reduce(op?, argument),
            8 => ReduceScatter(op?),
            9 => AllGather,
            10 => AllToAll,
            11 => Gather(argument),
            12 => Scatter(argument),
            13 => Transfer(0),
            14 => Chunk { op: op?, is_steady: argument != 0 },
            _ => return None,
        };
        let count = (u64::from(high & 0xffff) << 32 | u64::from(low)) as usize;
        let digest =
            [3, 1, 0].iter().fold(0, |digest, &at| digest << 16 | u64::from(words[at] >> 16));
        Some(Self {
            collective,
            dtype: DType::from_code((first >> 8 & 0xf) as i32)?,
            count,
            digest,
            is_on_device: first & 0x80 != 0,
        })
    }
}

/// Mixes words into one. Ranks may be built by different compilers, so this is not left to the
/// standard library.
pub(crate) fn digest(words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(1, |hash: u64, word| {
        let mixed =
            (hash.rotate_left(29) ^ word).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(32)
    })
}

/// Shows a signature with its number, as in `allreduce #18 (sum of 2000 f32)`.
pub(crate) struct Numbered(pub(crate) u64, pub(crate) Signature);

impl fmt::Display for Numbered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Collective::*;
        let Self(number, signature) = *self;
        let Some(call @ Call { collective, dtype, count, digest, is_on_device }) =
            Call::from_signature(signature)
        else {
            return write!(f, "an unknown call #{number}");
        };
        let is_pairwise = call.is_pairwise();
        let elements =
            if is_pairwise { format!("parts of {dtype}") } else { format!("{count} {dtype}") };
        let elements = if is_on_device { elements + " on a GPU" } else { elements };
        let (name, arguments) = match collective {
            _ if number == 0 => return write!(f, "init"),
            Barrier => return write!(f, "barrier #{number}"),
            Vote(motion) => return write!(f, "{} #{number}", motion.name()),
            Allreduce(op) => ("allreduce", format!("{op} of {elements}")),
            AllreduceList(op) => ("allreduce", format!("{op} of a list of {elements}")),
            Broadcast(root) => ("broadcast", format!("{elements} from root {root}")),
            Reduce(op, root) => ("reduce", format!("{op} of {elements} to root {root}")),
            ReduceScatter(op) => ("reduce-scatter", format!("{op} of {elements}")),
            AllGather => ("all-gather", elements),
            AllToAll => ("all-to-all", elements),
            Gather(root) => ("gather", format!("{elements} to root {root}")),
            Scatter(root) => ("scatter", format!("{elements} from root {root}")),
            Send(_) | Receive(_) | Transfer(_) => ("send or receive", elements),
            Chunk { op, .. } => ("gradient chunk", format!("{op} of {elements}")),
            Exchange(_) => ("exchange", elements),
        };
        match digest {
            0 => write!(f, "{name} #{number} ({arguments})"),
            _ if is_pairwise => write!(
                f,
                "{name} #{number} with {count} {dtype} for a rank that expects {}",
                digest - 1
            ),
            _ => write!(f, "{name} #{number} ({arguments}; parts or scale {digest:012x})"),
        }
    }
}
