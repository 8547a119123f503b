//! Joining a group, asking about it, and leaving it.

use std::ffi::{CStr, c_char, c_int};

use ringfold_engine::Place;

use super::arguments;
use super::boundary::{guard, invalid, ringfold_group, with_group};
use super::constants::{ringfold_status, ringfold_transport, transport_code};
use crate::{Options, Result};

/// Settings that override the environment. Zero it, then set `struct_size` and what you need.
#[repr(C)]
pub struct ringfold_options {
    /// `sizeof(ringfold_options)`, which lets later releases add fields.
    pub struct_size: usize,
    /// This rank, from 0. It is used only if `size` is not 0.
    pub rank: c_int,
    /// The number of ranks.
    pub size: c_int,
    /// Where the ranks meet: `HOST:PORT`, or `unix:NAME` within one host. If nothing listens there,
    /// rank 0 does.
    pub coordinator: *const c_char,
    /// The text that all ranks, and nobody else, know.
    pub secret: *const c_char,
    /// Any other settings, such as `"timeout=30s"`, and then a null pointer. A setting's name is
    /// that of its variable in lower case, without `RINGFOLD_`.
    pub settings: *const *const c_char,
}

/// Joins the group that the environment describes, and returns when all of its ranks have. A
/// process that no launcher started is a group of one. In a newcomer to a running group, this returns
/// once the others have admitted it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_init(group: *mut *mut ringfold_group) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe { ringfold_init_with(std::ptr::null(), group) }
}

/// Like `ringfold_init`, with `options`, which may be null. Ranks can be threads of one process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_init_with(
    options: *const ringfold_options,
    group: *mut *mut ringfold_group,
) -> ringfold_status {
    guard(|| {
        let place = arguments::place("group", group).map_err(invalid)?;
        let options = match options.is_null() {
            true => Options::new(),
            // SAFETY: the header's conventions.
            false => unsafe { read_options(options) }?,
        };
        let handle = Box::new(ringfold_group::new(crate::init_with(&options)?));
        // SAFETY: the header's conventions.
        unsafe { place.write(Box::into_raw(handle)) };
        Ok(())
    })
}

/// Leaves the group and frees the handle, even if the group is broken. It does not wait for the
/// other ranks, who can still finish the calls that this one has. Requests that have not ended fail.
/// Null is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_finalize(group: *mut ringfold_group) -> ringfold_status {
    guard(|| {
        // SAFETY: the header's conventions.
        if let Some(handle) = unsafe { group.as_ref() } {
            handle.claim()?;
            handle.outlast_aborts();
            // SAFETY: it came from `ringfold_init_with`, and no call is using it.
            drop(unsafe { Box::from_raw(group) });
        }
        Ok(())
    })
}

/// Fails the call in progress and every later one, on all ranks, until they recover. Any thread or
/// signal handler may call this, but not once `ringfold_finalize` may have begun. It never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_abort(group: *mut ringfold_group) {
    // SAFETY: the header's conventions.
    if let Some(handle) = unsafe { group.as_ref() } {
        handle.abort();
    }
}

/// This rank, from 0; or -1 for a null group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_rank(group: *const ringfold_group) -> c_int {
    // SAFETY: the header's conventions.
    unsafe { ask(group, Place::rank) }
}

/// The number of ranks; or -1 for a null group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_size(group: *const ringfold_group) -> c_int {
    // SAFETY: the header's conventions.
    unsafe { ask(group, Place::size) }
}

/// This rank's place among the ranks of its host; or -1 for a null group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_local_rank(group: *const ringfold_group) -> c_int {
    // SAFETY: the header's conventions.
    unsafe { ask(group, Place::local_rank) }
}

/// The number of ranks on this host; or -1 for a null group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_local_size(group: *const ringfold_group) -> c_int {
    // SAFETY: the header's conventions.
    unsafe { ask(group, Place::local_size) }
}

/// Counts the group's memberships, from 1; or 0 for a null group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_epoch(group: *const ringfold_group) -> u64 {
    // SAFETY: the header's conventions.
    unsafe { group.as_ref() }.map_or(0, |handle| handle.place.epoch())
}

/// Whether a change has taken this rank out of the group. Its calls then fail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_detached(group: *const ringfold_group) -> bool {
    // SAFETY: the header's conventions.
    unsafe { group.as_ref() }.is_some_and(|handle| handle.place.is_detached())
}

/// Says what carries data between this rank and `peer`, and writes the reason, for people to read,
/// into the `reason_bytes` at `reason`. It is cut short if need be, and ends in NUL. Either of
/// `transport` and `reason` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_path(
    group: *mut ringfold_group,
    peer: c_int,
    transport: *mut ringfold_transport,
    reason: *mut c_char,
    reason_bytes: usize,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe {
        with_group(group, |group| {
            let path = peer.try_into().ok().and_then(|peer| group.path(peer));
            let path = path.ok_or_else(|| invalid(format!("{peer} is not another rank")))?;
            if !transport.is_null() {
                transport.write(transport_code(path.transport()));
            }
            if let Some(room) = reason_bytes.checked_sub(1).filter(|_| !reason.is_null()) {
                let text = path.reason();
                let bytes = (0..=room.min(text.len())).rfind(|&end| text.is_char_boundary(end));
                let bytes = bytes.unwrap_or(0);
                reason.copy_from_nonoverlapping(text.as_ptr().cast(), bytes);
                reason.add(bytes).write(0);
            }
            Ok(())
        })
    }
}

unsafe fn ask(group: *const ringfold_group, question: fn(&Place) -> usize) -> c_int {
    // SAFETY: the caller passes null or a live handle.
    unsafe { group.as_ref() }.map_or(-1, |handle| question(&handle.place) as c_int)
}

/// # Safety
/// `options` points to as many bytes as its first field says, and its strings end in NUL.
unsafe fn read_options(options: *const ringfold_options) -> Result<Options> {
    // SAFETY: the caller's promise.
    let given = unsafe { arguments::sized("ringfold_options", options) }.map_err(invalid)?;
    let text = |name: &str, start: *const c_char| {
        // SAFETY: the caller's promise.
        let text = (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_str());
        text.transpose().map_err(|_| invalid(format!("{name} is not UTF-8")))
    };
    let mut options = Options::new();
    for index in (0..).take_while(|_| !given.settings.is_null()) {
        // SAFETY: the list goes on until a null pointer.
        let Some(setting) = text("a setting", unsafe { given.settings.add(index).read() })? else {
            break;
        };
        let (name, value) = setting
            .split_once('=')
            .ok_or_else(|| invalid(format!("setting {index} is not NAME=VALUE")))?;
        options = options.set(name, value);
    }
    if given.size != 0 {
        options = options.set("rank", given.rank.to_string()).set("size", given.size.to_string());
    }
    for (name, start) in [("coordinator", given.coordinator), ("secret", given.secret)] {
        options =
            text(name, start)?.into_iter().fold(options, |options, value| options.set(name, value));
    }
    Ok(options)
}
