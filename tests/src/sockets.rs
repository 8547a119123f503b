//! This process's sockets, as the kernel tells of them. Sessions with a TCP store are left out: each
//! member has one, and the rank that runs the store has all their other ends.

use std::collections::BTreeSet;
use std::fs;
use std::net::{IpAddr, SocketAddr};

/// A TCP socket.
#[derive(Debug)]
pub struct Tcp {
    /// Our end.
    pub local: SocketAddr,
    /// The other end, unless it is a listener.
    pub remote: Option<SocketAddr>,
}

impl Tcp {
    fn is_session(&self) -> bool {
        let coordinator = std::env::var("RINGFOLD_COORDINATOR").unwrap_or_default();
        let is_its = |end: SocketAddr| coordinator.ends_with(&format!(":{}", end.port()));
        self.remote.is_some_and(|remote| is_its(remote) || is_its(self.local))
    }
}

/// How many there are, of every kind.
pub fn count() -> usize {
    inodes().len() - all_tcp().iter().filter(|socket| socket.is_session()).count()
}

/// Those that are TCP, in either family.
pub fn tcp() -> Vec<Tcp> {
    all_tcp().into_iter().filter(|socket| !socket.is_session()).collect()
}

fn all_tcp() -> Vec<Tcp> {
    let inodes = inodes();
    let read = |name| fs::read_to_string(format!("/proc/self/net/{name}"));
    let tables: String = ["tcp", "tcp6"].into_iter().flat_map(read).collect();
    let rows = tables.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| inodes.contains(row[9]))
        .map(|row| Tcp {
            local: address(row[1]),
            remote: Some(address(row[2])).filter(|remote| remote.port() != 0),
        })
        .collect()
}

/// The addresses that it is connected to.
pub fn peers() -> BTreeSet<String> {
    tcp().iter().filter_map(|socket| Some(socket.remote?.ip().to_string())).collect()
}

fn inodes() -> BTreeSet<String> {
    let inode = |entry: fs::DirEntry| {
        let target = fs::read_link(entry.path()).ok()?;
        Some(target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.to_owned())
    };
    fs::read_dir("/proc/self/fd").unwrap().flatten().filter_map(inode).collect()
}

/// The kernel prints an address as 32-bit words in the machine's byte order.
fn address(text: &str) -> SocketAddr {
    let (ip, port) = text.split_once(':').unwrap();
    let word = |at| u32::from_str_radix(&ip[at..at + 8], 16).unwrap().to_ne_bytes();
    let bytes: Vec<u8> = (0..ip.len()).step_by(8).flat_map(word).collect();
    let ip = match <[u8; 4]>::try_from(bytes) {
        Ok(short) => IpAddr::from(short),
        Err(long) => IpAddr::from(<[u8; 16]>::try_from(long).unwrap()),
    };
    (ip.to_canonical(), u16::from_str_radix(port, 16).unwrap()).into()
}
