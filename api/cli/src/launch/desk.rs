//! How an operator's command finds the jobs that this user runs on this host.
//!
//! Each launcher has an abstract Unix socket, at which it tells its own user's processes its
//! coordinator and secret. They could read both from a worker's environment anyway. Nothing is
//! written to disk, and nothing outlasts the launcher.

use std::fs;
use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use ringfold_engine::store::Secret;
use ringfold_transport::control::is_our_user;
use rustix::net::{Shutdown, shutdown};
use rustix::process::geteuid;

use super::channel;
use super::inbox::background;
use super::staff::LauncherId;
use crate::operator::Access;

/// A suspended launcher does not answer.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

/// Answers until it is dropped.
pub(super) struct Desk(Arc<UnixListener>);

impl Desk {
    /// A job that cannot be found this way runs all the same.
    pub(super) fn open(id: LauncherId, access: &Access) -> Option<Self> {
        let name = format!("{}{}-{id:x}", prefix(), std::process::id());
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).ok()?).ok()?;
        let answer =
            channel::encode(&(access.coordinator.to_string(), access.secret.reveal())).ok()?;
        let desk = Self(Arc::new(listener));
        let listener = Arc::clone(&desk.0);
        let serve = move || {
            for mut caller in listener.incoming().map_while(Result::ok).filter(is_our_user) {
                let _ = caller.write_all(&answer);
            }
        };
        background(serve).ok().map(|()| desk)
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        let _ = shutdown(&*self.0, Shutdown::Both);
    }
}

/// The launcher with this pid, or else all, with the way into each one's job.
pub(crate) fn find(pid: Option<u32>) -> io::Result<Vec<(u32, Access)>> {
    let (sockets, prefix) = (fs::read("/proc/net/unix")?, prefix());
    let sockets = String::from_utf8_lossy(&sockets);
    let names = sockets.lines().filter_map(|line| Some(line.rsplit_once(" @")?.1));
    let launcher = |name: &str| {
        let owner = name.strip_prefix(&prefix)?.split_once('-')?.0.parse().ok();
        Some((owner.filter(|_| pid.is_none() || pid == owner)?, ask(name)?))
    };
    let mut found: Vec<_> = names.filter_map(launcher).collect();
    found.sort_by_key(|&(pid, _)| pid);
    Ok(found)
}

fn ask(name: &str) -> Option<Access> {
    let desk = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).ok()?);
    let desk = desk.ok().filter(is_our_user)?;
    desk.set_read_timeout(Some(ANSWER_WITHIN)).ok()?;
    let (coordinator, secret): (String, String) = channel::decode(desk).ok()?;
    Some(Access { coordinator: coordinator.parse().ok()?, secret: Secret::new(secret) })
}

fn prefix() -> String {
    format!("ringfold-launcher-{}-", geteuid().as_raw())
}
