//! Where members listen, and the sockets that get there.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::{fmt, io};

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};
use serde::{Deserialize, Serialize};

use crate::fork::Fd;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// One place to connect to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Address {
    /// A TCP port.
    Tcp(SocketAddr),
    /// An abstract Unix socket: it leaves no file, and only our own user is let in.
    Unix(String),
    /// A Unix socket in the file system, which unlike an abstract one can be reached from another
    /// network namespace. Only our own user is let in.
    File(PathBuf),
}

impl Address {
    /// A Unix address that nobody has.
    pub fn private() -> io::Result<Self> {
        Ok(Self::Unix(format!("ringfold-{}", crate::random_name()?)))
    }

    /// A port on every address of this host, in both families if it has both.
    pub fn everywhere(port: u16) -> Self {
        let both = Self::Tcp((Ipv6Addr::UNSPECIFIED, port).into());
        if both.socket().is_ok() { both } else { Self::Tcp((Ipv4Addr::UNSPECIFIED, port).into()) }
    }

    pub(super) fn is_unix(&self) -> bool {
        !matches!(self, Self::Tcp(_))
    }

    fn socket(&self) -> io::Result<(Fd, SocketAddrAny)> {
        let address: SocketAddrAny = match self {
            Self::Tcp(address) => (*address).into(),
            Self::Unix(name) => SocketAddrUnix::new_abstract_name(name.as_bytes())?.into(),
            Self::File(path) => SocketAddrUnix::new(path)?.into(),
        };
        let family = address.address_family();
        let socket = Fd::open(|| net::socket_with(family, SocketType::STREAM, FLAGS, None))?;
        if family != AddressFamily::UNIX {
            // Accepted sockets inherit this.
            sockopt::set_tcp_nodelay(&socket, true)?;
        }
        Ok((socket, address))
    }

    /// Also returns the address with its port filled in.
    pub(super) fn listen(&self) -> io::Result<(Fd, Self)> {
        let (socket, address) = self.socket()?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        if address.address_family() == AddressFamily::INET6 {
            sockopt::set_ipv6_v6only(&socket, false)?;
        }
        if let Self::File(_) = self {
            // The file is made with the socket's mode.
            rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
        }
        net::bind(&socket, &address)?;
        net::listen(&socket, i32::MAX)?;
        let bound = local_address(&socket).map_or_else(|| self.clone(), Self::Tcp);
        Ok((socket, bound))
    }

    /// Starts to connect. A failure may show only when the socket is first used.
    pub(super) fn connect(&self) -> io::Result<Fd> {
        let (socket, address) = self.socket()?;
        match net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => Ok(socket),
            Err(error) => Err(error.into()),
        }
    }
}

pub(super) fn accept(listener: &Fd) -> io::Result<Fd> {
    Fd::open(|| net::accept_with(listener, FLAGS))
}

pub(super) fn local_address(socket: &Fd) -> Option<SocketAddr> {
    net::getsockname(socket).ok()?.try_into().ok()
}

pub(super) fn peer_address(socket: &Fd) -> Option<SocketAddr> {
    net::getpeername(socket).ok()??.try_into().ok()
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(name) => write!(f, "unix:{name}"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}
