//! Who is at the other end of a Unix socket.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};

/// Whether the peer runs as our user. In another PID namespace its pid reads as 0, which rustix's
/// `socket_peercred` cannot represent.
pub fn is_our_user(unix_socket: &impl AsFd) -> bool {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (fd, mut bytes) = (unix_socket.as_fd().as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    let (level, option) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: it writes at most so many bytes.
    let status =
        unsafe { libc::getsockopt(fd, level, option, (&raw mut peer).cast(), &raw mut bytes) };
    status == 0 && peer.uid == rustix::process::geteuid().as_raw()
}
