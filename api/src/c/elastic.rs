//! Growing, shrinking, and going on after a loss.

use std::ffi::{c_int, c_void};

use ringfold_engine::Part;

use super::arguments;
use super::boundary::{ringfold_group, with_group};
use super::constants::{ringfold_dtype, ringfold_status};
use crate::{Change, Group, Result};

/// What a call did to the membership. It never grows. A function that takes one also takes null.
#[repr(C)]
pub struct ringfold_change {
    /// The group's epoch after the call.
    pub epoch: u64,
    /// Whether that is a new one. If so, ranks may have moved, and state should be synchronised.
    pub changed: bool,
    /// Whether this rank is no longer in the group.
    pub detached: bool,
}

/// One array of the state that `ringfold_sync_state` copies. It never grows.
#[repr(C)]
pub struct ringfold_state_part {
    /// Where it starts.
    pub data: *mut c_void,
    /// The number of its elements.
    pub count: usize,
    /// Their type.
    pub dtype: ringfold_dtype,
}

/// Asks for a size, and returns at once. Any one rank may, and the last request wins. Newcomers
/// start and connect while the group goes on, and a `ringfold_update` admits them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_propose(
    group: *mut ringfold_group,
    size: c_int,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe { with_group(group, |group| group.propose(size.try_into().unwrap_or(0))) }
}

/// Applies whatever change is ready. Every rank calls it, typically once a step. With nothing to do,
/// it costs about as much as a barrier.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_update(
    group: *mut ringfold_group,
    change: *mut ringfold_change,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe { with_change(group, change, Group::update) }
}

/// Proposes a size, waits until it can be had, and applies it. Every rank calls it, with the same
/// size. If that is refused, or the newcomers do not come, the group works on as before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_resize(
    group: *mut ringfold_group,
    size: c_int,
    change: *mut ringfold_change,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe { with_change(group, change, |group| group.resize(size.try_into().unwrap_or(0))) }
}

/// Mends a broken group. Every survivor calls it, and all get one new view, which lacks only the
/// dead and the silent. Below the job's least size, it waits for newcomers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_recover(
    group: *mut ringfold_group,
    change: *mut ringfold_change,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe { with_change(group, change, Group::recover) }
}

/// Gives every rank the `progress` and the `count` parts of the rank with the most progress; of
/// equals, the lowest. A newcomer is no candidate until it has been through this once. If a member
/// is lost meanwhile, even the source, the call recovers and starts again, and reports that change.
/// A rank's state is replaced only when all of the new one has arrived.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_sync_state(
    group: *mut ringfold_group,
    progress: *mut u64,
    parts: *const ringfold_state_part,
    count: usize,
    change: *mut ringfold_change,
) -> ringfold_status {
    let part = |index| {
        // SAFETY: the caller passes `count` parts.
        let ringfold_state_part { data, count, dtype } = unsafe { parts.add(index).read() };
        Ok(Part { data: data.cast(), count, dtype: arguments::dtype(dtype)? })
    };
    let sync = |group: &mut Group| {
        if progress.is_null() || (count > 0 && parts.is_null()) {
            return Err(group.engine.refuse("the progress or the parts are a null pointer".into()));
        }
        let parts: Result<Vec<_>, String> = (0..count).map(part).collect();
        let parts = parts.map_err(|reason| group.engine.refuse(reason))?;
        // SAFETY: the header's conventions. The progress is copied, as it may lie within a part.
        unsafe {
            let mut reached = progress.read();
            group.engine.sync_state(&mut reached, &parts).inspect(|_| progress.write(reached))
        }
    };
    // SAFETY: the header's conventions.
    unsafe { with_change(group, change, sync) }
}

/// # Safety
/// Each pointer is null or valid.
#[inline]
unsafe fn with_change(
    handle: *mut ringfold_group,
    out: *mut ringfold_change,
    action: impl FnOnce(&mut Group) -> Result<Change>,
) -> ringfold_status {
    // SAFETY: the caller's promise; `with_group` runs the closure only for a live handle.
    unsafe {
        with_group(handle, |group| {
            let outcome = action(group);
            (*handle).place.refresh(&group.engine);
            let Change { epoch, changed, detached, .. } = outcome?;
            if !out.is_null() {
                out.write(ringfold_change { epoch, changed, detached });
            }
            Ok(())
        })
    }
}
