//! In a call that is exposed, results reach their places in the output by whatever means.

#![allow(unsafe_code)]

use std::thread;

use ringfold_transport::shm::arena;
use ringfold_transport::{CallMemory, Channel, Stop};

use crate::drive::*;
use crate::fixture::Fabric;

/// A call's input and output, in place.
pub(crate) struct Memory {
    start: usize,
    bytes: usize,
    private: Option<Vec<u8>>,
}

impl Memory {
    pub(crate) fn new(contents: Vec<u8>, allocated: bool) -> Self {
        let (mut contents, mut start) = (contents, None);
        if allocated {
            let buffer = arena::allocate(contents.len()).unwrap().as_ptr();
            // SAFETY: it is new, and as long.
            unsafe { buffer.copy_from(contents.as_ptr(), contents.len()) };
            start = Some(buffer as usize);
        }
        let (start, bytes) = (start.unwrap_or(contents.as_mut_ptr() as usize), contents.len());
        Self { start, bytes, private: (!allocated).then_some(contents) }
    }

    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: it lasts until we are dropped.
        unsafe { std::slice::from_raw_parts_mut(self.start as *mut u8, self.bytes) }
    }

    /// The test keeps the memory until the channel has finished or is cancelled.
    pub(crate) fn expose(&self, channel: &mut Channel, peer: usize, call: usize) {
        let all = self.start..self.start + self.bytes;
        let memory = CallMemory { input: all.clone(), output: all };
        // SAFETY: as above.
        complete(channel, |channel| unsafe { channel.expose(&[peer], &tag(call), &memory) });
    }

    /// Sends some of it to the same place at rank 1.
    pub(crate) fn place(
        &mut self,
        channel: &mut Channel,
        call: usize,
        (offset, bytes): (usize, usize),
    ) -> Result<(), Stop> {
        // SAFETY: it has been exposed, and no test changes what it sends.
        unsafe {
            channel.send_borrowed(&[1], &tag(call), &self.bytes()[offset..][..bytes], Some(offset))
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.private.is_none() {
            // SAFETY: not used again.
            assert!(unsafe { arena::free(self.start as *mut u8) });
        }
    }
}

pub(crate) fn results_reach_their_places_and_no_others(fabric: Fabric) {
    let mesh = fabric.connect();
    let ([mut a, mut b], long) = (mesh.open(0), mesh.bytes_max());
    let places = [(3 * long + 7, long), (0, 1), (9, 0), (100, long - 1), (2 * long, 5000)];
    let (bytes, kinds) =
        (4 * long + 8, [[true, true], [true, false], [false, true], [false, false]]);
    // Twice, since a new buffer can have the address of one that was freed.
    for (call, allocated) in [kinds, kinds].into_iter().flatten().enumerate() {
        let (sent, mut expected) = (payload(call, bytes), payload(99, bytes));
        let mut source = Memory::new(sent.clone(), allocated[0]);
        let mut output = Memory::new(expected.clone(), allocated[1]);
        thread::scope(|scope| {
            scope.spawn(|| {
                source.expose(&mut a, 1, call);
                places.iter().for_each(|&place| complete(&mut a, |a| source.place(a, call, place)));
                complete(&mut a, Channel::finish);
            });
            output.expose(&mut b, 0, call);
            for (offset, bytes) in places {
                complete(&mut b, |b| {
                    b.receive(0, &tag(call), &mut output.bytes()[offset..][..bytes])
                });
                expected[offset..][..bytes].copy_from_slice(&sent[offset..][..bytes]);
            }
            complete(&mut b, Channel::finish);
        });
        assert!(output.bytes() == expected, "with {allocated:?} allocated");
    }
}

/// Rank 0 sends a result after rank 1 has cancelled. Returns how rank 0's call ends.
pub(crate) fn send_after_a_cancel(fabric: Fabric) -> Result<(), Stop> {
    let [mut a, mut b] = fabric.connect().open(0);
    let [mut source, mut output] = [1, 2].map(|number| Memory::new(payload(number, 9000), true));
    source.expose(&mut a, 1, 0);
    output.expose(&mut b, 0, 0);
    b.cancel();
    complete(&mut a, |a| source.place(a, 0, (0, 9000)));
    let outcome = conclude(&mut a, Channel::finish);
    a.cancel();
    assert!(output.bytes() == payload(2, 9000));
    outcome
}

pub(crate) fn nothing_is_written_after_a_cancel(fabric: Fabric) {
    let _ = send_after_a_cancel(fabric);
}
