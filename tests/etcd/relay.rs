//! A network between a session and etcd that a test can break.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use crate::cluster::ip;
use crate::session::{HANG, Site};

pub(crate) struct Relay {
    address: String,
    target: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    is_down: bool,
    clients: Vec<TcpStream>,
    trap: Option<mpsc::Sender<Caught>>,
}

/// A write on its way to etcd. Its sender waits until this is dropped, and then hears nothing.
pub(crate) struct Caught {
    pub(crate) request: Vec<u8>,
    client: TcpStream,
}

impl Relay {
    pub(crate) fn to(target: String) -> Self {
        let listener = TcpListener::bind((ip(), 0)).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let relay = Self { address, target: target.clone(), state: Arc::default() };
        let state = Arc::clone(&relay.state);
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let (target, state) = (target.clone(), Arc::clone(&state));
                thread::spawn(move || carry(client, &target, &state));
            }
        });
        relay
    }

    pub(crate) fn site(&self) -> Site {
        Site::new(&format!("etcd://{}", self.address))
    }

    pub(crate) fn set_down(&self, is_down: bool) {
        let mut state = self.state.lock().unwrap();
        state.is_down = is_down;
        state.clients.drain(..).for_each(|client| drop(client.shutdown(Shutdown::Both)));
    }

    pub(crate) fn catch_a_write(&self) -> mpsc::Receiver<Caught> {
        let (trap, caught) = mpsc::channel();
        self.state.lock().unwrap().trap = Some(trap);
        caught
    }

    /// Returns once etcd has acted on it.
    pub(crate) fn deliver(&self, request: &[u8]) {
        let (mut server, mut status) = (TcpStream::connect(&self.target).unwrap(), [0; 12]);
        server.set_read_timeout(Some(HANG)).unwrap();
        server.write_all(request).unwrap();
        server.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
    }
}

impl Drop for Caught {
    fn drop(&mut self) {
        let _ = self.client.shutdown(Shutdown::Both);
    }
}

fn carry(mut client: TcpStream, target: &str, state: &Mutex<State>) -> io::Result<()> {
    match &mut *state.lock().unwrap() {
        State { is_down: true, .. } => return Ok(()),
        state => state.clients.push(client.try_clone()?),
    }
    let mut server = TcpStream::connect(target)?;
    let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut from, &mut to));
    let mut buffer = [0; 4096];
    loop {
        let length = client.read(&mut buffer)?;
        let mut request = buffer[..length].to_vec();
        let is_write = request.starts_with(b"POST /v3/kv/txn");
        if length == 0 {
            return server.shutdown(Shutdown::Both);
        } else if let Some(trap) = state.lock().unwrap().trap.take_if(|_| is_write) {
            client.set_read_timeout(Some(Duration::from_millis(10)))?;
            crate::session::eventually("the whole request", || {
                let _ = client.read_to_end(&mut request);
                request.ends_with(b"}").then_some(())
            });
            return trap.send(Caught { request, client }).map_err(io::Error::other);
        }
        server.write_all(&request)?;
    }
}
