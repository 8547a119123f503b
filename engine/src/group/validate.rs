//! What can be wrong with one rank's arguments.

use crate::execute::Buffers;
use crate::reduce::{Form, Op, Reducer};
use crate::{Call, Collective};

/// The largest buffer: 128 TiB, which is all that a process can address on most systems.
const BYTES_MAX: usize = 1 << 47;

/// Returns buffers that are not null, and the reducer if the call needs one.
#[inline]
pub(super) fn validate(
    call: &Call,
    input: *const u8,
    output: *mut u8,
    size: usize,
) -> Result<(Buffers, Option<Reducer>), String> {
    let Call { collective, dtype, count } = *call;
    let reducer = match collective {
        Collective::Allreduce(op) => {
            Some(Reducer::new(dtype, op, size as u32).map_err(|why| why.to_string())?)
        }
        Collective::Broadcast(root) if root >= size => {
            return Err(format!("the root is {root}, but the ranks are 0 to {}", size - 1));
        }
        Collective::Exchange(partner) if partner >= size => {
            return Err(format!("the partner is {partner}, but the ranks are 0 to {}", size - 1));
        }
        Collective::Vote(_) => Reducer::new(dtype, Op::Max, size as u32).ok(),
        Collective::Broadcast(_) | Collective::Barrier | Collective::Exchange(_) => None,
    };
    if count == 0 {
        return Ok((Buffers::NONE, reducer));
    }
    let bytes = count.saturating_mul(dtype.bytes(Form::Element));
    let distance = input.addr().abs_diff(output.addr());
    if bytes > BYTES_MAX {
        Err(format!("{count} {dtype} are more than the limit of {BYTES_MAX} bytes"))
    } else if input.is_null() || output.is_null() {
        Err(format!("a buffer of {count} {dtype} is a null pointer"))
    } else if (1..bytes).contains(&distance) {
        Err(format!(
            "the input and the output overlap in part: they are {bytes} bytes long and start {distance} apart"
        ))
    } else {
        Ok((Buffers { input, output }, reducer))
    }
}
