//! A listening socket, and its file if it has one.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use super::Address;
use crate::fork::{Fd, Generation};

pub(super) struct Listener {
    pub(super) socket: Fd,
    /// With its port filled in.
    pub(super) address: Address,
    generation: Generation,
}

impl Listener {
    pub(super) fn new(address: &Address) -> io::Result<Self> {
        if let Address::File(path) = address {
            remove_if_abandoned(path);
        }
        let (socket, address) = address.listen()?;
        Ok(Self { socket, address, generation: Generation::current() })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let (Address::File(path), true) = (&self.address, self.generation.is_current()) {
            let _ = fs::remove_file(path);
        }
    }
}

/// Removes a socket of this user's whose process is gone. Anything else stays.
pub fn remove_if_abandoned(path: &Path) {
    let is_our_socket = |file: fs::Metadata| {
        file.file_type().is_socket() && file.uid() == rustix::process::geteuid().as_raw()
    };
    // A live listener is another type of socket, and fails this differently without hearing of it.
    let knock = || UnixDatagram::unbound()?.connect(path);
    if fs::symlink_metadata(path).is_ok_and(is_our_socket)
        && knock().is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    {
        let _ = fs::remove_file(path);
    }
}
