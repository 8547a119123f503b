//! This process's sockets, as the kernel tells of them.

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

/// How many there are, of every kind.
pub fn count() -> usize {
    inodes().len()
}

/// Those that are TCP, in either family.
pub fn tcp() -> Vec<Tcp> {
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
