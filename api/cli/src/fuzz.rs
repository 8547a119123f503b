//! This crate's parts of the targets in `tests/fuzz`.

#[path = "../../../tests/fuzz/kit.rs"]
pub(crate) mod kit;

use crate::launch::{hosts, meeting, ssh};
use crate::operator::http;

const PARTS: &[kit::Part] = &[
    ("frames", ssh::fuzz::messages),
    ("store", meeting::fuzz::posts),
    ("hosts", hosts::fuzz::lists),
    ("hosts", http::fuzz::requests),
];

/// Gives an input to each part of a target.
pub fn feed(target: &str, bytes: &[u8]) {
    kit::feed(PARTS, target, bytes);
}

#[test]
fn the_seeds_pass() {
    kit::replay(PARTS);
}

/// That crate builds this one's source as its library.
#[test]
fn the_fuzz_crate_has_all_of_our_dependencies() {
    let read = |path| std::fs::read_to_string(path).unwrap();
    let (ours, theirs) = (read("Cargo.toml"), read("../../tests/fuzz/Cargo.toml"));
    let section = ours.split_once("[dependencies]\n").unwrap().1.lines();
    for line in section.take_while(|line| !line.is_empty()).filter(|it| !it.starts_with('#')) {
        let name = line.split(['.', ' ']).next().unwrap();
        assert!(theirs.contains(&format!("\n{name} = ")), "add {name} to tests/fuzz/Cargo.toml");
    }
}
