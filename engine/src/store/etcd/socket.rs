//! The sockets under the HTTP client. Unlike its own, they are closed in a forked child, raise no
//! SIGPIPE, outlast the program's signals, and can all be cut from another thread.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ringfold_transport::fork::Fd;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};
use rustls::{ClientConfig, ClientConnection};
use ureq::http::Uri;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport,
};

use crate::settings::EtcdMember;

const BUFFER_BYTES: usize = 16 << 10;
/// A watch can be idle for hours, and a firewall must not forget it.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);

/// What the sockets to one member share.
#[derive(Debug)]
pub(super) struct Bundle {
    /// Readable for ever once they are cut.
    cut: Fd,
    local_ip: OnceLock<IpAddr>,
}

#[derive(Clone, Debug)]
pub(super) struct Dialler {
    pub(super) member: EtcdMember,
    pub(super) tls: Option<Arc<ClientConfig>>,
    pub(super) bundle: Arc<Bundle>,
}

#[derive(Debug)]
pub(super) struct Connection {
    socket: Socket,
    tls: Option<ClientConnection>,
    buffers: LazyBuffers,
}

#[derive(Debug)]
struct Socket {
    fd: Fd,
    bundle: Arc<Bundle>,
    deadline: Option<Instant>,
}

impl Bundle {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { cut: Fd::open(|| eventfd(0, EventfdFlags::CLOEXEC))?, local_ip: OnceLock::new() })
    }

    /// Ends every wait on these sockets, now and later.
    pub(super) fn cut(&self) {
        let _ = rustix::io::write(&self.cut, &1u64.to_ne_bytes());
    }

    pub(super) fn local_ip(&self) -> Option<IpAddr> {
        self.local_ip.get().copied()
    }
}

impl Socket {
    fn connect(to: SocketAddr, bundle: Arc<Bundle>, deadline: Option<Instant>) -> io::Result<Self> {
        let family = if to.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let fd = Fd::open(|| net::socket_with(family, SocketType::STREAM, flags, None))?;
        sockopt::set_tcp_nodelay(&fd, true)?;
        sockopt::set_socket_keepalive(&fd, true)?;
        sockopt::set_tcp_keepidle(&fd, PROBE_INTERVAL)?;
        sockopt::set_tcp_keepintvl(&fd, PROBE_INTERVAL)?;
        let socket = Self { fd, bundle, deadline };
        match net::connect(&socket.fd, &to) {
            Ok(()) | Err(Errno::INPROGRESS) => socket.when(PollFlags::OUT, sockopt_error)?,
            Err(error) => return Err(error.into()),
        }
        if let Ok(local) = SocketAddr::try_from(net::getsockname(&socket.fd)?) {
            socket.bundle.local_ip.get_or_init(|| local.ip().to_canonical());
        }
        Ok(socket)
    }

    /// Does `action` once the socket is ready for it.
    fn when<T>(
        &self,
        ready: PollFlags,
        mut action: impl FnMut(&Fd) -> Result<T, Errno>,
    ) -> io::Result<T> {
        loop {
            let left = self.deadline.map(|end| end.saturating_duration_since(Instant::now()));
            let left = left.and_then(|left| Timespec::try_from(left).ok());
            let mut fds =
                [PollFd::new(&self.bundle.cut, PollFlags::IN), PollFd::new(&self.fd, ready)];
            let outcome = match poll(&mut fds, left.as_ref()) {
                Ok(0) => return Err(io::ErrorKind::TimedOut.into()),
                Ok(_) if !fds[0].revents().is_empty() => Err(Errno::CANCELED),
                polled => polled.and_then(|_| action(&self.fd)),
            };
            if !matches!(outcome, Err(Errno::INTR | Errno::AGAIN)) {
                return Ok(outcome?);
            }
        }
    }
}

fn sockopt_error(fd: &Fd) -> Result<(), Errno> {
    sockopt::socket_error(fd)?
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.when(PollFlags::IN, |fd| Ok(net::recv(fd, &mut *buffer, RecvFlags::empty())?.0))
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.when(PollFlags::OUT, |fd| net::send(fd, bytes, SendFlags::NOSIGNAL))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn deadline(timeout: NextTimeout) -> Option<Instant> {
    (!timeout.after.is_not_happening()).then(|| Instant::now() + *timeout.after)
}

/// The client would look the name up for every request, on a thread that takes signals.
impl Resolver for Dialler {
    fn resolve(
        &self,
        _: &Uri,
        _: &ureq::config::Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        Ok(self.empty())
    }
}

impl Connector for Dialler {
    type Out = Connection;

    fn connect(
        &self,
        details: &ConnectionDetails,
        _: Option<()>,
    ) -> Result<Option<Connection>, ureq::Error> {
        let EtcdMember { host, port } = &self.member;
        let addresses: Vec<_> = (host.as_str(), *port).to_socket_addrs()?.collect();
        let mut socket = Err(io::ErrorKind::NotFound.into());
        let end = deadline(details.timeout);
        for (tried, &address) in addresses.iter().enumerate() {
            // One that does not answer must leave time for the rest.
            let (now, untried) = (Instant::now(), (addresses.len() - tried) as u32);
            let share =
                end.map_or(PROBE_INTERVAL, |end| end.saturating_duration_since(now) / untried);
            socket = socket
                .or_else(|_| Socket::connect(address, Arc::clone(&self.bundle), Some(now + share)));
        }
        let tls = self.tls.clone().map(|config| super::tls::open(config, host)).transpose()?;
        let buffers = LazyBuffers::new(BUFFER_BYTES, BUFFER_BYTES);
        Ok(Some(Connection { socket: socket?, tls, buffers }))
    }
}

impl Transport for Connection {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        self.socket.deadline = deadline(timeout);
        let bytes = &self.buffers.output()[..amount];
        let Some(tls) = &mut self.tls else { return Ok(self.socket.write_all(bytes)?) };
        let mut stream = rustls::Stream::new(tls, &mut self.socket);
        Ok(stream.write_all(bytes).and_then(|()| stream.flush())?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.socket.deadline = deadline(timeout);
        let room = self.buffers.input_append_buf();
        let amount = match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.socket).read(room)?,
            None => self.socket.read(room)?,
        };
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    /// Between requests, anything to read is the end of the connection.
    fn is_open(&mut self) -> bool {
        net::recv(&self.socket.fd, &mut [0], RecvFlags::PEEK) == Err(Errno::AGAIN)
    }

    fn is_tls(&self) -> bool {
        self.tls.is_some()
    }
}
