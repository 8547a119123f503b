//! Gradient sets.

use std::ffi::{c_char, c_void};

use ringfold_engine::device::Stream;
use ringfold_engine::reduce::Narrow;
use ringfold_engine::{GradientSet, Mark, SetOptions, TensorSpec};

use super::arguments;
use super::boundary::{guard, invalid, ringfold_group, with_group};
use super::constants::{RINGFOLD_BF16, RINGFOLD_F16, ringfold_dtype, ringfold_status};
use crate::Result;

/// Tensors that are summed over the ranks once a step, while the program is still computing. Any
/// threads may call a set at once.
pub struct ringfold_gradients(GradientSet);

/// One tensor of a gradient set. It never grows.
#[repr(C)]
pub struct ringfold_tensor {
    /// What errors call it. No other tensor of the set has the same name.
    pub name: *const c_char,
    /// The number of its elements.
    pub count: usize,
    /// Their type, which is not `RINGFOLD_BOOL`.
    pub dtype: ringfold_dtype,
}

/// What a gradient set computes. Zero it, which means a plain sum, then set `struct_size` and what
/// you need. All ranks give the same options, except for `prescale`, `passes` and `timeout_ms`.
#[repr(C)]
pub struct ringfold_gradient_options {
    /// `sizeof(ringfold_gradient_options)`, which lets later releases add fields.
    pub struct_size: usize,
    /// Divides the sum by the number of ranks that are not idle; not by the number of passes.
    pub average: bool,
    /// Lets ranks run out of data at different steps: see `ringfold_gradients_idle`.
    pub uneven: bool,
    /// How many times each tensor is marked in a step. Only the last starts its exchange. 0 means 1.
    pub passes: u32,
    /// `RINGFOLD_BF16` or `RINGFOLD_F16` to send f32 tensors between hosts in that type, or 0.
    pub compression: ringfold_dtype,
    /// Multiplies this rank's gradients before they are summed. 0 means 1, so pass -0.0 for zero.
    pub prescale: f64,
    /// Multiplies the result. 0 means 1.
    pub postscale: f64,
    /// How much is exchanged at a time. 0 means the default for the group's transports.
    pub chunk_bytes: usize,
    /// How long a step may wait. 0 means the group's timeout.
    pub timeout_ms: u64,
}

/// Registers `count` tensors, without waiting for the other ranks. `options` may be null. All ranks
/// make the same sets in the same order, and their first step compares them. A set survives changes
/// of membership.
///
/// Each pass marks every tensor once, in any order, as ready, added to or skipped. A mark names the
/// tensor by its index, and gives its place in this step as `data`: null for the fused buffer, or
/// memory of your own. The result arrives there. From the step's last pass until a wait for it
/// returns, the tensor is in flight, and its place is ringfold's. No two places overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_gradients_create(
    group: *mut ringfold_group,
    tensors: *const ringfold_tensor,
    count: usize,
    options: *const ringfold_gradient_options,
    set: *mut *mut ringfold_gradients,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe { create(group, (tensors, count), (options, false), set) }
}

/// Like `ringfold_gradients_create`, for tensors on this rank's GPU. A mark does not wait: it comes
/// after the work on its tensor's stream. Once a wait has returned, every stream sees the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_gradients_create_device(
    group: *mut ringfold_group,
    tensors: *const ringfold_tensor,
    count: usize,
    options: *const ringfold_gradient_options,
    set: *mut *mut ringfold_gradients,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe { create(group, (tensors, count), (options, true), set) }
}

/// Gives a tensor on a GPU a `cudaStream_t` for its later marks, in place of the default one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_gradients_set_stream(
    set: *mut ringfold_gradients,
    index: usize,
    stream: *mut c_void,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe { with_set(set, |set| set.set_stream(index, Stream::from_raw(stream))) }
}

/// Gives a tensor's place in the fused buffer, where a gradient can be computed with no copy. It
/// starts as zeroes, is aligned to 64 bytes, and stays the same until the set is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_gradients_data(
    set: *mut ringfold_gradients,
    index: usize,
    data: *mut *mut c_void,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe { ask(set, "address", data, |set| Ok(set.home(index)?.cast())) }
}

/// Marks a tensor as holding its gradient; with several passes, their sum so far.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_gradients_ready(
    set: *mut ringfold_gradients,
    index: usize,
    data: *mut c_void,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe { with_set(set, |set| set.mark(index, data.cast(), Mark::Ready)) }
}

/// Marks a tensor, after copying `values` into it; or after adding them, if an earlier pass of this
/// step gave it a gradient. They do not overlap the tensor, and are not kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_gradients_add(
    set: *mut ringfold_gradients,
    index: usize,
    data: *mut c_void,
    values: *const c_void,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe { with_set(set, |set| set.mark(index, data.cast(), Mark::Add(values.cast()))) }
}

/// Marks a tensor as having no gradient in this pass. It still gets the other ranks' result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_gradients_skip(
    set: *mut ringfold_gradients,
    index: usize,
    data: *mut c_void,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe { with_set(set, |set| set.mark(index, data.cast(), Mark::Skip)) }
}

/// Says whether a tensor's result has arrived. If so, a wait for it returns at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_gradients_test(
    set: *mut ringfold_gradients,
    index: usize,
    arrived: *mut bool,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe { ask(set, "answer", arrived, |set| set.test_one(index)) }
}

/// Waits for a tensor that has had its last pass. That may take the marks of others, since they
/// share chunks. The step ends once each has been waited for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_gradients_wait(
    set: *mut ringfold_gradients,
    index: usize,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe { with_set(set, |set| set.wait_one(index)) }
}

/// Waits for every tensor, and ends the step. If the step has failed, the values are undefined, and
/// it can be run again after `ringfold_recover`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_gradients_wait_all(
    set: *mut ringfold_gradients,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe { with_set(set, GradientSet::wait) }
}

/// For a rank that is out of data, in an `uneven` set. It takes part in one step with zeroes, leaves
/// the others' result in the tensors, and gives true. Once all ranks are idle, it makes no step and
/// gives false. `places` has each tensor's `data`, or is null if all lie in the fused buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_gradients_idle(
    set: *mut ringfold_gradients,
    places: *const *mut c_void,
    stepped: *mut bool,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe {
        ask(set, "answer", stepped, |set| {
            let count = if places.is_null() { 0 } else { set.tensors().len() };
            set.idle(arguments::list("places", places.cast(), count).map_err(invalid)?)
        })
    }
}

/// Fails a step in flight, on all ranks, and frees the set and its fused buffer, before or after
/// `ringfold_finalize`. No other thread may be calling the set. Null is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_gradients_free(set: *mut ringfold_gradients) -> ringfold_status {
    guard(|| {
        if !set.is_null() {
            // SAFETY: it came from `ringfold_gradients_create`, and the caller gives it up.
            drop(unsafe { Box::from_raw(set) });
        }
        Ok(())
    })
}

/// # Safety
/// The header's conventions.
unsafe fn create(
    group: *mut ringfold_group,
    (tensors, count): (*const ringfold_tensor, usize),
    (options, is_on_device): (*const ringfold_gradient_options, bool),
    set: *mut *mut ringfold_gradients,
) -> ringfold_status {
    // SAFETY: the caller's promise.
    unsafe {
        with_group(group, |group| {
            let place = arguments::place("set", set).map_err(invalid)?;
            let tensors = read_tensors(tensors, count).map_err(invalid)?;
            let options = SetOptions { is_on_device, ..read_options(options).map_err(invalid)? };
            let made = ringfold_gradients(group.engine.gradient_set(tensors, options)?);
            place.write(Box::into_raw(Box::new(made)));
            Ok(())
        })
    }
}

/// # Safety
/// `handle` is null or a live handle.
#[inline]
unsafe fn with_set(
    handle: *mut ringfold_gradients,
    action: impl FnOnce(&GradientSet) -> Result<()>,
) -> ringfold_status {
    // SAFETY: the caller's promise.
    let handle = unsafe { handle.as_ref() };
    guard(|| action(&handle.ok_or_else(|| invalid("the set is a null pointer"))?.0))
}

/// # Safety
/// Each pointer is null or valid.
unsafe fn ask<T>(
    handle: *mut ringfold_gradients,
    what: &str,
    out: *mut T,
    question: impl FnOnce(&GradientSet) -> Result<T>,
) -> ringfold_status {
    // SAFETY: the caller's promise.
    unsafe {
        with_set(handle, |set| {
            let place = arguments::place(what, out).map_err(invalid)?;
            question(set).map(|answer| place.write(answer))
        })
    }
}

/// # Safety
/// `tensors` is null, or points to `count` of them.
unsafe fn read_tensors(
    tensors: *const ringfold_tensor,
    count: usize,
) -> Result<Vec<TensorSpec>, String> {
    let read = |&ringfold_tensor { name, count, dtype }| {
        // SAFETY: the header's conventions.
        let name = unsafe { arguments::name(name) }?.to_owned();
        Ok(TensorSpec { name, dtype: arguments::dtype(dtype)?, count })
    };
    // SAFETY: the caller's promise.
    let tensors = unsafe { arguments::list("tensors", tensors, count) }?.iter().enumerate();
    let blame = |index, why: String| format!("in tensor {index}: {why}");
    tensors.map(|(index, tensor)| read(tensor).map_err(|why| blame(index, why))).collect()
}

/// # Safety
/// `options` is null, or points to as many bytes as its first field says.
unsafe fn read_options(options: *const ringfold_gradient_options) -> Result<SetOptions, String> {
    if options.is_null() {
        return Ok(SetOptions::default());
    }
    // SAFETY: the caller's promise.
    let given = unsafe { arguments::sized("ringfold_gradient_options", options) }?;
    let wire = match given.compression {
        0 => None,
        RINGFOLD_BF16 => Some(Narrow::Bf16),
        RINGFOLD_F16 => Some(Narrow::F16),
        other => {
            return Err(format!(
                "the compression is {other}: use RINGFOLD_BF16, RINGFOLD_F16 or 0"
            ));
        }
    };
    Ok(SetOptions {
        average: given.average,
        prescale: arguments::factor(given.prescale),
        postscale: arguments::factor(given.postscale),
        passes: given.passes.max(1),
        wire,
        uneven: given.uneven,
        chunk_bytes: (given.chunk_bytes > 0).then_some(given.chunk_bytes),
        timeout: arguments::timeout(given.timeout_ms),
        is_on_device: false,
    })
}
