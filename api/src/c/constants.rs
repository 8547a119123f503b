//! Statuses, types and reductions. Their values never change.

use ringfold_engine::reduce::{DType, Op};

use crate::{ErrorKind, Transport};

/// What a function did. Later releases may add values.
pub type ringfold_status = i32;

/// It succeeded.
pub const RINGFOLD_OK: ringfold_status = 0;
/// An argument or a setting of this rank is wrong.
pub const RINGFOLD_INVALID_ARGUMENT: ringfold_status = 1;
/// The ranks disagree: on a call, on their settings, on the secret or on the version.
pub const RINGFOLD_MISMATCH: ringfold_status = 2;
/// A rank crashed, went silent or left.
pub const RINGFOLD_PEER_LOST: ringfold_status = 3;
/// A rank did not arrive in time.
pub const RINGFOLD_TIMEOUT: ringfold_status = 4;
/// A rank called `ringfold_abort`.
pub const RINGFOLD_ABORTED: ringfold_status = 5;
/// This rank was silent for so long that the others gave it up.
pub const RINGFOLD_EVICTED: ringfold_status = 6;
/// This rank was taken out of the group by a resize.
pub const RINGFOLD_DETACHED: ringfold_status = 7;
/// No rank that held the job's state has survived.
pub const RINGFOLD_STATE_LOST: ringfold_status = 8;
/// The system refused memory, a descriptor, a thread or an address.
pub const RINGFOLD_SYSTEM: ringfold_status = 9;
/// A bug in ringfold.
pub const RINGFOLD_INTERNAL: ringfold_status = 10;

/// The workers that a resize needs did not come. The group works on at its old size.
pub const RINGFOLD_RESIZE_FAILED: ringfold_status = 11;
/// The membership cannot change without the coordinator. A group that was whole still is.
pub const RINGFOLD_COORDINATOR_LOST: ringfold_status = 12;

/// The type of a buffer's elements. A buffer need not be aligned.
pub type ringfold_dtype = i32;

/// IEEE half precision. Partial results are kept as `float`, and rounded once.
pub const RINGFOLD_F16: ringfold_dtype = 1;
/// bfloat16. Partial results are kept as `float`, and rounded once.
pub const RINGFOLD_BF16: ringfold_dtype = 2;
/// `float`.
pub const RINGFOLD_F32: ringfold_dtype = 3;
/// `double`.
pub const RINGFOLD_F64: ringfold_dtype = 4;
/// `int8_t`.
pub const RINGFOLD_I8: ringfold_dtype = 5;
/// `int16_t`.
pub const RINGFOLD_I16: ringfold_dtype = 6;
/// `int32_t`.
pub const RINGFOLD_I32: ringfold_dtype = 7;
/// `int64_t`.
pub const RINGFOLD_I64: ringfold_dtype = 8;
/// `uint8_t`.
pub const RINGFOLD_U8: ringfold_dtype = 9;
/// `uint16_t`.
pub const RINGFOLD_U16: ringfold_dtype = 10;
/// `uint32_t`.
pub const RINGFOLD_U32: ringfold_dtype = 11;
/// `uint64_t`.
pub const RINGFOLD_U64: ringfold_dtype = 12;
/// One byte, true unless it is 0. A reduction gives 0 or 1.
pub const RINGFOLD_BOOL: ringfold_dtype = 13;

/// How the ranks' elements are combined.
pub type ringfold_op = i32;

/// The sum. Integers wrap. Not for `RINGFOLD_BOOL`.
pub const RINGFOLD_SUM: ringfold_op = 1;
/// The sum divided by the number of ranks. For floating-point types only.
pub const RINGFOLD_AVG: ringfold_op = 2;
/// The product. Integers wrap. Not for `RINGFOLD_BOOL`.
pub const RINGFOLD_PROD: ringfold_op = 3;
/// The least value. NaN wins.
pub const RINGFOLD_MIN: ringfold_op = 4;
/// The greatest value. NaN wins.
pub const RINGFOLD_MAX: ringfold_op = 5;
/// Bitwise and of integers; logical and of booleans.
pub const RINGFOLD_AND: ringfold_op = 6;
/// Bitwise or of integers; logical or of booleans.
pub const RINGFOLD_OR: ringfold_op = 7;
/// Bitwise exclusive or of integers; logical exclusive or of booleans.
pub const RINGFOLD_XOR: ringfold_op = 8;

/// What carries data between two ranks. Later releases may add values.
pub type ringfold_transport = i32;
/// The choice between RDMA and TCP waits for the first call that links the two.
pub const RINGFOLD_UNDECIDED: ringfold_transport = 0;
/// Shared memory.
pub const RINGFOLD_SHM: ringfold_transport = 1;
/// InfiniBand or RoCE.
pub const RINGFOLD_RDMA: ringfold_transport = 2;
/// TCP.
pub const RINGFOLD_TCP: ringfold_transport = 3;

// The engine's discriminants are these values.
const _: () = {
    let dtypes = [
        RINGFOLD_F16,
        RINGFOLD_BF16,
        RINGFOLD_F32,
        RINGFOLD_F64,
        RINGFOLD_I8,
        RINGFOLD_I16,
        RINGFOLD_I32,
        RINGFOLD_I64,
        RINGFOLD_U8,
        RINGFOLD_U16,
        RINGFOLD_U32,
        RINGFOLD_U64,
        RINGFOLD_BOOL,
    ];
    let ops = [
        RINGFOLD_SUM,
        RINGFOLD_AVG,
        RINGFOLD_PROD,
        RINGFOLD_MIN,
        RINGFOLD_MAX,
        RINGFOLD_AND,
        RINGFOLD_OR,
        RINGFOLD_XOR,
    ];
    let mut index = 0;
    while index < dtypes.len() {
        assert!(dtypes[index] == DType::ALL[index] as i32);
        assert!(index >= ops.len() || ops[index] == Op::ALL[index] as i32);
        index += 1;
    }
};

pub(super) fn status(kind: ErrorKind) -> ringfold_status {
    match kind {
        ErrorKind::InvalidArgument => RINGFOLD_INVALID_ARGUMENT,
        ErrorKind::Mismatch => RINGFOLD_MISMATCH,
        ErrorKind::PeerLost => RINGFOLD_PEER_LOST,
        ErrorKind::Timeout => RINGFOLD_TIMEOUT,
        ErrorKind::Aborted => RINGFOLD_ABORTED,
        ErrorKind::Evicted => RINGFOLD_EVICTED,
        ErrorKind::System => RINGFOLD_SYSTEM,
        ErrorKind::Detached => RINGFOLD_DETACHED,
        ErrorKind::StateLost => RINGFOLD_STATE_LOST,
        ErrorKind::ResizeFailed => RINGFOLD_RESIZE_FAILED,
        ErrorKind::CoordinatorLost => RINGFOLD_COORDINATOR_LOST,
        _ => RINGFOLD_INTERNAL,
    }
}

pub(super) fn transport_code(transport: Option<Transport>) -> ringfold_transport {
    match transport {
        Some(Transport::Shm) => RINGFOLD_SHM,
        Some(Transport::Rdma) => RINGFOLD_RDMA,
        Some(Transport::Tcp) => RINGFOLD_TCP,
        _ => RINGFOLD_UNDECIDED,
    }
}
