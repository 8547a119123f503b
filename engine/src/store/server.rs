//! The embedded store: a thread in the launcher, or else in rank 0.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ringfold_transport::Waker;
use ringfold_transport::control::{Address, Event, Secret, Switchboard};

use super::table::Table;
use crate::settings::{Coordinator, Settings};
use crate::{Error, Result};

/// How long a stopping server goes on sending replies that it owes.
const LINGER: Duration = Duration::from_secs(1);

/// Serves until it is dropped.
pub struct Server {
    address: String,
    secret: Secret,
    stop: Arc<AtomicBool>,
    waker: Waker,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    /// A store that only this user on this host can reach. Unless the user set a secret, it has a
    /// fresh one.
    pub fn private() -> Result<Self> {
        let secret = Settings::load(&[])?.given_secret()?.map_or_else(Secret::random, Ok);
        let chosen = secret.and_then(|secret| Ok((Address::private()?, secret)));
        let (address, secret) = chosen.map_err(|error| Error::system("get random bytes", error))?;
        Self::start(&address, secret)
            .map_err(|error| Error::system(&format!("listen on {address}"), error))
    }

    /// A store at `coordinator`, if that is this host. A name is served on every address, whatever
    /// it resolves to here; an address or `localhost`, only there.
    ///
    /// The error's kind is `AddrNotAvailable` if it is another host, `AddrInUse` if the port is
    /// taken, and `NotFound` if the name does not resolve, which may yet change.
    pub fn host(coordinator: &Coordinator, secret: Secret) -> io::Result<Self> {
        let mut server = Self::start(&coordinator.binding()?, secret)?;
        server.address = coordinator.to_string();
        Ok(server)
    }

    pub(crate) fn start(address: &Address, secret: Secret) -> io::Result<Self> {
        let mut switchboard = Switchboard::new(secret.clone())?;
        let address = switchboard.listen(address)?.to_string();
        let (stop, waker) = (Arc::new(AtomicBool::new(false)), switchboard.waker());
        let stopping = Arc::clone(&stop);
        let thread = crate::thread::spawn("ringfold-store", move || {
            if let Err(error) = serve(switchboard, &stopping) {
                tracing::error!("the store has stopped: {error}");
            }
        });
        let thread = thread.map_err(io::Error::other)?;
        Ok(Self { address, secret, stop, waker, thread: Some(thread) })
    }

    /// The value for `RINGFOLD_COORDINATOR`.
    pub fn address(&self) -> String {
        self.address.clone()
    }

    /// The value for `RINGFOLD_SECRET`.
    pub fn secret(&self) -> String {
        self.secret.reveal().to_owned()
    }
}

fn serve(mut switchboard: Switchboard, stop: &AtomicBool) -> io::Result<()> {
    let mut table = Table::new();
    while !stop.load(Ordering::Acquire) {
        let replies = match switchboard.next(Instant::now() + Duration::from_secs(3600))? {
            None | Some((_, Event::Opened)) => continue,
            Some((client, Event::Closed(_))) => table.handle_disconnect(client),
            Some((client, Event::Frame(frame))) => match frame.decode() {
                Some(request) => table.handle_request(client, request),
                None => {
                    switchboard.close(client);
                    table.handle_disconnect(client)
                }
            },
        };
        replies.iter().for_each(|(client, reply)| switchboard.send(*client, reply));
    }
    switchboard.drain(Instant::now() + LINGER);
    Ok(())
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Release);
        self.waker.wake();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
