//! Groups of some of the ranks.

use std::ffi::c_int;
use std::ptr::null_mut;

use super::arguments;
use super::boundary::{invalid, ringfold_group, with_group};
use super::constants::ringfold_status;
use crate::Group;

/// Forms a subgroup of the ranks that give the same `color`, in the order of their keys and then of
/// their ranks here. Every rank calls it. One whose color is negative gets null.
///
/// Another thread may call a subgroup while `group` is in use. It cannot change its membership, and
/// its calls fail once that of the whole group has changed, or the whole group has been finalized.
/// `ringfold_finalize` frees it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_split(
    group: *mut ringfold_group,
    color: i64,
    key: i64,
    subgroup: *mut *mut ringfold_group,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe {
        with_group(group, |group| {
            let place = arguments::place("subgroup", subgroup);
            let place = place.map_err(|reason| group.engine.refuse(reason))?;
            place.write(handle(group.split(color.try_into().ok(), key)?));
            Ok(())
        })
    }
}

/// Forms a subgroup of these `count` ranks, in this order, without waiting for them. Each of them
/// calls it with the same list, and equally often. Any other rank may too, and gets null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_subgroup(
    group: *mut ringfold_group,
    ranks: *const c_int,
    count: usize,
    subgroup: *mut *mut ringfold_group,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe {
        with_group(group, |group| {
            let place = arguments::place("subgroup", subgroup).map_err(invalid)?;
            let ranks = arguments::list("ranks", ranks, count).map_err(invalid)?;
            let ranks: Result<Vec<_>, _> =
                ranks.iter().map(|&rank| arguments::rank("member", rank)).collect();
            place.write(handle(group.subgroup(&ranks.map_err(invalid)?)?));
            Ok(())
        })
    }
}

fn handle(subgroup: Option<Group>) -> *mut ringfold_group {
    subgroup.map_or(null_mut(), |group| Box::into_raw(Box::new(ringfold_group::new(group))))
}
