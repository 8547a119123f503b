//! Memory that only a NIC can reach. `tests/rdma/dma_buf.c` lets a file stand for a GPU's.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::{ptr, slice};

use ringfold_transport::{CallMemory, Channel, DeviceRegion, MESSAGE_BYTES_MAX, Stop};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

use crate::drive::*;
use crate::fixture::{RDMA, SHM, TCP};

const BYTES: usize = 2 * MESSAGE_BYTES_MAX;

/// The processor faults at its addresses.
struct DeviceMemory {
    addresses: Range<usize>,
    file: File,
    region: Arc<DeviceRegion>,
}

impl DeviceMemory {
    fn new(number: usize) -> Self {
        let file = File::from(memfd_create("device", MemfdFlags::CLOEXEC).unwrap());
        file.write_all_at(&payload(number, BYTES), 0).unwrap();
        // SAFETY: the kernel chooses the place.
        let start = unsafe {
            mmap_anonymous(ptr::null_mut(), BYTES, ProtFlags::empty(), MapFlags::PRIVATE)
        };
        let addresses = start.map(|start| start as usize..start as usize + BYTES).unwrap();
        let region = DeviceRegion::new(addresses.clone(), file.try_clone().unwrap().into());
        Self { addresses, file, region: Arc::new(region.unwrap()) }
    }

    fn contents(&self) -> Vec<u8> {
        let mut contents = vec![0; BYTES];
        self.file.read_exact_at(&mut contents, 0).unwrap();
        contents
    }

    fn at(&mut self, (offset, bytes): (usize, usize)) -> &mut [u8] {
        // SAFETY: it is never unmapped, and a channel passes on only its address.
        unsafe { slice::from_raw_parts_mut((self.addresses.start + offset) as *mut u8, bytes) }
    }

    fn expose(&self, channel: &mut Channel, peer: usize) {
        let memory = CallMemory { input: self.addresses.clone(), output: self.addresses.clone() };
        // SAFETY: nothing else uses it.
        complete(channel, |channel| unsafe { channel.expose(&[peer], &tag(0), &memory) });
    }

    fn place(&mut self, channel: &mut Channel, part: (usize, usize)) -> Result<(), Stop> {
        // SAFETY: no test changes what it sends.
        conclude(channel, |it| unsafe {
            it.send_borrowed(&[1], &tag(0), self.at(part), Some(part.0))
        })
    }
}

/// Two ranks, each with memory that its end of their link reaches.
fn pair() -> [(Channel, DeviceMemory); 2] {
    let [a, b] = RDMA.connect().open(0);
    [(a, 0), (b, 1)].map(|(mut channel, rank)| {
        let memory = DeviceMemory::new(rank);
        channel.reach(1 - rank, &memory.region).unwrap();
        (channel, memory)
    })
}

#[track_caller]
fn assert_failed(outcome: Result<(), Stop>, text: &str) {
    let is_it = matches!(&outcome, Err(Stop::Failed(_, error)) if error.to_string().contains(text));
    assert!(is_it, "{outcome:?}");
}

#[test]
fn other_links_refuse_device_memory_and_go_on_working() {
    for (fabric, why) in [(TCP, "the link is TCP"), (SHM, "the link is shared memory")] {
        let [mut a, mut b] = fabric.connect().open(0);
        assert_eq!(a.reach(1, &DeviceMemory::new(0).region), Err(why.into()));
        send(&mut a, &[1], 0, 100).unwrap();
        expect(&mut a, &mut b, 0, 100);
    }
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn parts_of_any_size_go_from_device_to_device() {
    let [(mut a, mut source), (mut b, mut output)] = pair();
    let (sent, mut expected) = (source.contents(), output.contents());
    source.expose(&mut a, 1);
    output.expose(&mut b, 0);
    for part @ (offset, bytes) in
        [(0, 1), (9, 0), (17, 40), (4001, MESSAGE_BYTES_MAX), (BYTES - 3, 3)]
    {
        source.place(&mut a, part).unwrap();
        complete(&mut b, |b| b.receive(0, &tag(0), output.at(part)));
        expected[offset..][..bytes].copy_from_slice(&sent[offset..][..bytes]);
    }
    complete(&mut a, Channel::finish);
    complete(&mut b, Channel::finish);
    assert!(output.contents() == expected);
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn what_needs_a_copy_of_device_memory_is_an_error() {
    let [(mut a, mut source), (mut b, mut output)] = pair();
    assert_failed(source.place(&mut a, (0, 8)), "without being exposed");
    assert_failed(a.send(&[1], &tag(0), source.at((0, 8))), "without being exposed");
    send(&mut a, &[1], 0, 8).unwrap();
    assert_failed(conclude(&mut b, |b| b.receive(0, &tag(0), output.at((0, 8)))), "needs a copy");
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn nothing_is_written_to_a_device_after_a_cancel_or_once_its_region_is_dropped() {
    for cancels in [true, false] {
        let [(mut a, mut source), (mut b, mut output)] = pair();
        source.expose(&mut a, 1);
        output.expose(&mut b, 0);
        match cancels {
            true => b.cancel(),
            false => output.region = DeviceMemory::new(2).region,
        }
        let sent = source.place(&mut a, (0, 9000)).and_then(|()| conclude(&mut a, Channel::finish));
        assert_failed(sent, if cancels { "retry counter" } else { "remote access error" });
        assert!(output.contents() == payload(1, BYTES));
    }
}
