//! This crate's parts of the targets in `tests/fuzz`.

#[path = "../../tests/fuzz/kit.rs"]
pub(crate) mod kit;

use std::os::unix::net::UnixStream;

use crate::fork::Fd;
use crate::{control, rdma, shm, tcp};

const PARTS: &[kit::Part] = &[
    ("handshake", control::fuzz::tampered_handshake),
    ("handshake", control::fuzz::stranger),
    ("handshake", rdma::fuzz::negotiation),
    ("frames", control::fuzz::frames),
    ("frames", tcp::fuzz::frames),
    ("frames", rdma::fuzz::frames),
    ("rings", shm::fuzz::rings),
];

/// Gives an input to each part of a target.
pub fn feed(target: &str, bytes: &[u8]) {
    kit::feed(PARTS, target, bytes);
}

/// A socket for the code under test, and the other end of it. Neither blocks.
pub(crate) fn socket_pair() -> (Fd, UnixStream) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    [&ours, &theirs].map(|end| end.set_nonblocking(true)).into_iter().for_each(Result::unwrap);
    (Fd::open(|| Ok::<_, std::io::Error>(ours.into())).unwrap(), theirs)
}

#[test]
fn the_seeds_pass() {
    kit::replay(PARTS);
}
