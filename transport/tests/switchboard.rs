//! Control connections, over real loopback and Unix sockets.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use ringfold_transport::control::{
    Address, Closed, ConnectionId, Event, FRAME_BYTES_MAX, Frame, Refusal, Secret, Switchboard,
    Target,
};
use ringfold_transport::fork::Fd;

/// Only a hang takes this long.
const FOREVER: Duration = Duration::from_secs(20);

fn switchboard(secret: &str) -> Switchboard {
    Switchboard::new(Secret::new(secret.into())).unwrap()
}

fn loopback() -> Address {
    Address::Tcp((Ipv4Addr::LOCALHOST, 0).into())
}

/// A listener and a dialler, served by one thread.
struct Pair {
    boards: [Switchboard; 2],
    address: Address,
    events: [Vec<(ConnectionId, Event)>; 2],
}

const LISTENER: usize = 0;
const DIALLER: usize = 1;

impl Pair {
    fn new(address: &Address, diallers_secret: &str) -> Self {
        let mut boards = [switchboard("secret"), switchboard(diallers_secret)];
        let address = boards[LISTENER].listen(address).unwrap();
        Self { boards, address, events: Default::default() }
    }

    fn serve_until(&mut self, mut done: impl FnMut(&Self) -> bool) {
        let deadline = Instant::now() + FOREVER;
        while !done(self) {
            assert!(Instant::now() < deadline, "nothing happened");
            for (board, events) in self.boards.iter_mut().zip(&mut self.events) {
                events.extend(board.next(Instant::now() + Duration::from_micros(100)).unwrap());
            }
        }
    }

    fn next(&mut self, side: usize) -> (ConnectionId, Event) {
        self.serve_until(|pair| !pair.events[side].is_empty());
        self.events[side].remove(0)
    }

    fn frame(&mut self, side: usize) -> Frame {
        match self.next(side).1 {
            Event::Frame(frame) => frame,
            other => panic!("{other:?} instead of a frame"),
        }
    }

    /// The two ends of a new connection.
    fn open(&mut self) -> [ConnectionId; 2] {
        self.boards[DIALLER].dial(&self.address);
        [LISTENER, DIALLER].map(|side| match self.next(side) {
            (id, Event::Opened) => id,
            (_, other) => panic!("{other:?} instead of an opening"),
        })
    }

    fn stranger(&self) -> TcpStream {
        TcpStream::connect(self.address.to_string()).unwrap()
    }
}

#[test]
fn frames_sent_before_the_handshake_arrive_in_order_and_then_the_close() {
    for address in [loopback(), Address::private().unwrap()] {
        let mut pair = Pair::new(&address, "secret");
        let id = pair.boards[DIALLER].dial(&pair.address);
        // Its length takes three bytes, so the second makes the longest frame.
        let messages = [0, FRAME_BYTES_MAX - 3, 1, 70_000]
            .map(|bytes| (0..bytes).map(|index| (index % 251) as u8).collect::<Vec<_>>());
        messages.iter().for_each(|message| pair.boards[DIALLER].send(id, message));
        assert!(matches!(pair.next(LISTENER).1, Event::Opened));
        for message in messages {
            assert!(pair.frame(LISTENER).decode() == Some(message));
        }
        pair.boards[DIALLER].close(id);
        assert!(matches!(pair.next(LISTENER).1, Event::Closed(Closed::ByPeer)));
    }
}

#[test]
fn a_caller_that_sends_junk_is_dropped_with_no_event() {
    let framed = [&48u32.to_le_bytes()[..], &[b'x'; 48]].concat();
    for junk in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[0; 4], &[0xff; 4], &framed] {
        let mut pair = Pair::new(&loopback(), "secret");
        let mut stranger = pair.stranger();
        stranger.write_all(junk).unwrap();
        stranger.set_nonblocking(true).unwrap();
        pair.serve_until(|_| match stranger.read(&mut [0; 256]) {
            Ok(bytes) => bytes == 0,
            Err(error) => error.kind() != std::io::ErrorKind::WouldBlock,
        });
        assert!(pair.events[LISTENER].is_empty());
        pair.open();
    }
}

#[test]
fn more_silent_callers_than_are_kept_do_not_shut_out_a_member() {
    let mut pair = Pair::new(&loopback(), "secret");
    let mut silent = Vec::new();
    for _ in 0..270 {
        silent.push(pair.stranger());
        assert!(pair.boards[LISTENER].next(Instant::now()).unwrap().is_none());
    }
    pair.open();
    silent[0].set_read_timeout(Some(FOREVER)).unwrap();
    silent[0].read_to_end(&mut Vec::new()).expect("the oldest caller was displaced");
}

#[test]
fn an_oversized_frame_closes_its_connection_and_no_other() {
    let mut pair = Pair::new(&loopback(), "secret");
    let ([_, good], [bad_end, bad]) = (pair.open(), pair.open());
    pair.boards[DIALLER].send(bad, &vec![7u8; FRAME_BYTES_MAX - 2]);
    assert!(matches!(pair.next(LISTENER), (id, Event::Closed(Closed::Overflow)) if id == bad_end));
    pair.boards[DIALLER].send(good, &41u32);
    assert_eq!(pair.frame(LISTENER).decode(), Some(41u32));
}

#[test]
fn a_wrong_secret_is_refused_and_its_frames_are_never_seen() {
    for address in [loopback(), Address::private().unwrap()] {
        let mut pair = Pair::new(&address, "another");
        let id = pair.boards[DIALLER].dial(&pair.address);
        pair.boards[DIALLER].send(id, &41u32);
        assert!(matches!(pair.next(DIALLER).1, Event::Closed(Closed::Refused(Refusal::Secret))));
        assert!(pair.events[LISTENER].is_empty());
    }
}

#[test]
fn descriptors_arrive_with_their_own_frame() {
    let mut pair = Pair::new(&Address::private().unwrap(), "secret");
    let [_, id] = pair.open();
    let counts = [0u8, 3, 0, 1];
    for (number, count) in (0u8..).zip(counts) {
        let pipe = |index| {
            let (reader, mut writer) = std::io::pipe().unwrap();
            writer.write_all(&[number, index]).unwrap();
            Fd::open(|| std::io::Result::Ok(reader.into())).unwrap()
        };
        pair.boards[DIALLER].send_files(id, &number, (0..count).map(pipe).collect());
    }
    for (number, count) in (0u8..).zip(counts) {
        let frame = pair.frame(LISTENER);
        assert_eq!((frame.decode(), frame.files.len()), (Some(number), count.into()));
        for (index, file) in (0..).zip(&frame.files) {
            let mut contents = [0; 2];
            rustix::io::read(file, &mut contents).unwrap();
            assert_eq!(contents, [number, index]);
        }
    }
}

#[test]
fn a_detached_socket_starts_right_after_the_last_frame() {
    let mut pair = Pair::new(&loopback(), "secret");
    let [accepted, dialled] = pair.open();
    pair.boards[DIALLER].send(dialled, &41u32);
    let socket = pair.boards[DIALLER].detach(dialled).unwrap();
    rustix::io::write(&socket, b"raw data").unwrap();
    drop(socket);
    assert_eq!(pair.frame(LISTENER).decode(), Some(41u32));
    let socket = pair.boards[LISTENER].detach(accepted).unwrap();
    let mut stream = TcpStream::from(socket.as_fd().try_clone_to_owned().unwrap());
    stream.set_nonblocking(false).unwrap();
    assert_eq!(std::io::read_to_string(&mut stream).unwrap(), "raw data");
}

#[test]
fn a_wake_that_comes_first_ends_the_next_wait() {
    let (mut board, deadline) = (switchboard("secret"), Instant::now() + FOREVER);
    board.waker().wake();
    assert!(board.next(deadline).unwrap().is_none());
    assert!(Instant::now() < deadline);
}

#[test]
fn a_socket_file_is_private_replaces_only_a_dead_one_and_goes_with_its_listener() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let address = Address::File(path.clone());
    let refusal = || switchboard("secret").listen(&address).unwrap_err().kind();
    std::fs::write(&path, "notes").unwrap();
    assert_eq!(refusal(), std::io::ErrorKind::AddrInUse);
    std::fs::remove_file(&path).expect("the file was left alone");

    drop(UnixListener::bind(&path).unwrap());
    let mut pair = Pair::new(&address, "secret");
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
    assert_eq!(refusal(), std::io::ErrorKind::AddrInUse);
    pair.open();
    drop(pair);
    assert!(!path.exists());
}

#[test]
fn frames_for_a_target_pass_a_silent_port_and_another_listener_and_reach_only_it() {
    let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let mut boards = [7, 8, 0].map(|name| switchboard("secret").named(name));
    let [right, wrong] = [0, 1].map(|index| boards[index].listen(&loopback()).unwrap());
    let addresses = vec![Address::Tcp(silent.local_addr().unwrap()), wrong, right];
    let deadline = Instant::now() + FOREVER;
    let id = boards[2].reach(Target { name: 7, addresses, deadline, persistent: true });
    boards[2].send(id, &41u32);
    loop {
        assert!(Instant::now() < deadline, "nothing happened");
        let soon = Instant::now() + Duration::from_micros(100);
        let [right, wrong, _] = boards.each_mut().map(|board| board.next(soon).unwrap());
        assert!(wrong.is_none());
        if let Some((_, Event::Frame(frame))) = right {
            return assert_eq!(frame.decode(), Some(41u32));
        }
    }
}
