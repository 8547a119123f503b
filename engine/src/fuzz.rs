//! This crate's parts of the targets in `tests/fuzz`.

#[path = "../../tests/fuzz/kit.rs"]
pub(crate) mod kit;

use crate::{membership, settings, store};

const PARTS: &[kit::Part] = &[
    ("frames", membership::fuzz::messages),
    ("store", store::requests),
    ("store", store::replies),
    ("store", membership::fuzz::records),
    ("store", membership::fuzz::cards),
    ("store", membership::census::fuzz::reports),
    ("settings", settings::fuzz::environment),
    ("settings", settings::fuzz::values),
    ("settings", settings::fuzz::launchers),
];

/// Gives an input to each part of a target.
pub fn feed(target: &str, bytes: &[u8]) {
    kit::feed(PARTS, target, bytes);
}

#[test]
fn the_seeds_pass() {
    kit::replay(PARTS);
}
