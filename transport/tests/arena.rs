//! Allocated buffers, as their owner and a local peer see them.

#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ringfold_transport::Channel;
use ringfold_transport::shm::{Invitation, Pool, arena};
use rustix::param::page_size;

/// A peer of this process. The arena is the whole process's, so one test has it at a time.
struct Onlooker {
    channel: Channel,
    _turn: MutexGuard<'static, ()>,
}

impl Onlooker {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let (ours, owners) = (Pool::new().unwrap(), Pool::new().unwrap());
        let segments = Invitation::new(&owners).unwrap().1;
        let owner = Invitation::new(&ours).unwrap().0.pair(segments, owners.nonce()).unwrap();
        let channel = Channel::new(0, 2, Some(&ours), vec![(1, Arc::new(owner))]).unwrap();
        Self { channel, _turn }
    }

    fn reach(&mut self, offset: u64, bytes: usize) -> Span {
        let arena = self.channel.map_arena(1, offset + bytes as u64).unwrap();
        Span { start: arena.wrapping_add(offset as usize), bytes }
    }
}

/// Mapped memory, which the tests use only until they free it.
struct Span {
    start: *mut u8,
    bytes: usize,
}

impl Span {
    fn allocate(bytes: usize) -> Self {
        Self { start: arena::allocate(bytes).unwrap().as_ptr(), bytes }
    }

    fn part(&self, from: usize, bytes: usize) -> Self {
        Self { start: self.start.wrapping_add(from), bytes }
    }

    fn locate(&self) -> Option<u64> {
        arena::locate(self.start, self.bytes)
    }

    fn read(&self) -> Vec<u8> {
        // SAFETY: mapped, and nothing writes meanwhile.
        unsafe { std::slice::from_raw_parts(self.start, self.bytes) }.to_vec()
    }

    /// Returns what it wrote.
    fn scribble(&self, seed: usize) -> Vec<u8> {
        let data: Vec<_> = (0..self.bytes).map(|index| ((index + seed) % 251 + 1) as u8).collect();
        // SAFETY: mapped, and nothing else uses it meanwhile.
        unsafe { self.start.copy_from(data.as_ptr(), self.bytes) };
        data
    }

    fn free(&self) -> bool {
        // SAFETY: the tests do not touch a span after this.
        unsafe { arena::free(self.start) }
    }
}

#[test]
fn only_bytes_inside_a_live_buffer_are_located() {
    let (_peer, page) = (Onlooker::new(), page_size());
    let buffer = Span::allocate(2 * page);
    let offset = buffer.locate().unwrap();
    assert_eq!(buffer.part(5, 2 * page - 5).locate(), Some(offset + 5));
    assert_eq!(buffer.part(5, 2 * page - 4).locate(), None);
    assert_eq!(buffer.part(5, usize::MAX).locate(), None);
    assert_eq!(arena::locate([0u8; 8].as_ptr(), 8), None);
    assert!(!buffer.part(page, page).free());
    assert!(buffer.free());
    assert_eq!(buffer.locate(), None);
    assert!(!buffer.free());
}

#[test]
fn a_peer_reads_and_writes_buffers_allocated_after_it_paired() {
    let mut peer = Onlooker::new();
    let buffers = [1, 10_000, 300_000].map(|bytes| {
        let buffer = Span::allocate(bytes);
        let theirs = peer.reach(buffer.locate().unwrap(), bytes);
        assert!(buffer.scribble(bytes) == theirs.read());
        assert!(theirs.scribble(bytes + 1) == buffer.read());
        buffer
    });
    assert!(peer.channel.map_arena(1, 1 << 40).is_err());
    assert!(buffers.iter().all(Span::free));
}

#[test]
fn freed_neighbours_are_reused_as_one_range_of_zeroes() {
    let (_peer, page) = (Onlooker::new(), page_size());
    let buffers = [0; 4].map(|_| Span::allocate(page));
    let (first, kept) = (buffers[0].locate(), buffers[3].scribble(3));
    for index in [0, 2, 1] {
        buffers[index].scribble(index);
        assert!(buffers[index].free());
    }
    let again = Span::allocate(3 * page);
    assert_eq!(again.locate(), first);
    assert!(again.read() == vec![0; 3 * page] && buffers[3].read() == kept);
    assert!(again.free() && buffers[3].free());
}

#[test]
fn revoking_keeps_the_contents_and_cuts_a_peer_off_for_good() {
    let (mut peer, bytes) = (Onlooker::new(), 4 * page_size());
    let buffer = Span::allocate(bytes);
    let (offset, contents) = (buffer.locate().unwrap(), buffer.scribble(1));
    let output = buffer.part(page_size() - 3, 2 * page_size());
    let theirs = peer.reach(output.locate().unwrap(), output.bytes);
    // SAFETY: located above, and this thread alone has it.
    unsafe { arena::revoke(output.start, output.bytes) }.unwrap();
    theirs.scribble(2);
    assert!(buffer.read() == contents);
    assert_eq!(buffer.locate(), None);

    assert!(buffer.free());
    let next = Span::allocate(bytes);
    theirs.scribble(3);
    assert_ne!(next.locate(), Some(offset));
    assert!(next.read() == vec![0; bytes]);
    assert!(next.free());
}

#[test]
fn more_than_the_hosts_memory_is_refused() {
    assert_eq!(arena::allocate(usize::MAX).unwrap_err().kind(), std::io::ErrorKind::OutOfMemory);
}
