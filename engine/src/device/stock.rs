//! The memory and streams that lanes borrow.
//!
//! None of it is ever freed. That would wait for every stream of the program, and a peer may still
//! have a window mapped.

use std::sync::{Arc, OnceLock, Weak};

use ringfold_transport::DeviceRegion;
use ringfold_transport::cuda::{
    self, Address, Device, Event, Mapping, Memory, OwnedStream, PageLocked,
};

use super::Gpu;
use super::board::Board;
use super::program::STREAMS;
use crate::Request;
use crate::thread::lock;

/// A lane takes the largest that is free, and stages if none is. They add up to 126 MiB.
const WINDOW_MEBIBYTES: [usize; 6] = [64, 32, 16, 8, 4, 2];

/// So many abandoned calls are cleared away even while others are pending.
const ABANDONED_MAX: usize = 64;

/// One for each of a download, a transfer and an upload.
pub(super) const SLOTS: usize = 3;
pub(super) const SLOT_BYTES: usize = 4 << 20;
/// The board has the first page, of any size.
const BOARD_BYTES: usize = 64 << 10;
/// For the data of the set-up's checks.
pub(super) const SAMPLE_BYTES: usize = 256 << 10;

/// Where a lane's page-locked memory starts, for the GPU and for the host.
pub(super) struct Ring {
    pub(super) device: Address,
    pub(super) host: usize,
}

impl Ring {
    pub(super) fn sample(&self) -> Address {
        self.device + BOARD_BYTES as u64
    }

    pub(super) fn slot(&self, round: usize) -> Address {
        self.sample() + (SAMPLE_BYTES + round % SLOTS * SLOT_BYTES) as u64
    }

    pub(super) fn on_host(&self, address: Address) -> *mut u8 {
        (self.host + (address - self.device) as usize) as *mut u8
    }
}

/// What every lane needs.
pub(super) struct Kit {
    memory: Arc<PageLocked>,
    pub(super) ring: Ring,
    /// Made as they are needed, since streams that share a queue of the hardware hold each other up.
    streams: [OnceLock<OwnedStream>; STREAMS],
    pub(super) event: Event,
}

impl Kit {
    fn new(device: Device) -> cuda::Result<Self> {
        let memory = PageLocked::new(device, BOARD_BYTES + SAMPLE_BYTES + SLOTS * SLOT_BYTES)?;
        let ring =
            Ring { device: memory.address(), host: memory.on_host(memory.address()) as usize };
        Ok(Self {
            memory: Arc::new(memory),
            ring,
            streams: Default::default(),
            event: Event::new(device)?,
        })
    }

    pub(super) fn stream(&self, device: Device, index: usize) -> cuda::Result<cuda::Stream> {
        let place = &self.streams[index];
        match place.get() {
            Some(stream) => Ok(stream.get()),
            None => OwnedStream::new(device).map(|stream| place.get_or_init(|| stream).get()),
        }
    }

    /// An error means that the context is dead.
    pub(super) fn is_idle(&self) -> cuda::Result<bool> {
        let mut streams = self.streams.iter().filter_map(OnceLock::get);
        streams.try_fold(true, |is_idle, stream| Ok(is_idle && stream.is_idle()?))
    }
}

pub(super) struct Window {
    pub(super) memory: Memory,
    /// Once NICs have needed it.
    pub(super) region: Option<Arc<DeviceRegion>>,
}

/// What a lane needs for its windowed calls.
#[derive(Default)]
pub(super) struct Holdings {
    pub(super) window: Option<Window>,
    pub(super) mappings: Vec<Mapping>,
}

#[derive(Default)]
pub(super) struct Stock {
    kits: Vec<Arc<Kit>>,
    windows: Vec<Window>,
    windows_made: usize,
    /// Given back, by any thread, while streams may still be using it.
    retired: Vec<(Option<Arc<Kit>>, Holdings)>,
    stale: Vec<Mapping>,
    boards: Vec<Weak<Board>>,
    /// Calls that nobody will wait for, with what must outlast them.
    abandoned: Vec<(Request, Box<dyn Send>)>,
}

impl Stock {
    /// Whether no stream waits for a peer. Freeing or unmapping memory would wait for that peer too.
    fn is_quiet(&mut self) -> bool {
        self.boards.retain(|board| board.strong_count() > 0);
        self.boards.iter().filter_map(Weak::upgrade).all(|board| board.is_open())
    }
}

impl Gpu {
    pub(super) fn take_kit(&self) -> cuda::Result<(Arc<Kit>, Arc<Board>)> {
        self.restock();
        let kit = lock(&self.stock).kits.pop();
        let kit = kit.map_or_else(|| Kit::new(self.device).map(Arc::new), Ok)?;
        let board = Board::new(Arc::clone(&kit.memory));
        lock(&self.stock).boards.push(Arc::downgrade(&board));
        Ok((kit, board))
    }

    pub(super) fn take_window(&self) -> cuda::Result<Window> {
        self.restock();
        let mut stock = lock(&self.stock);
        stock.windows.sort_by_key(|window| window.memory.bytes());
        if let Some(window) = stock.windows.pop() {
            return Ok(window);
        }
        let made = stock.windows_made;
        drop(stock);
        let mebibytes = WINDOW_MEBIBYTES.get(made).ok_or_else(|| {
            format!("{made} other groups and gradient sets hold all of its windows")
        })?;
        // Only the feeder makes windows, so the count is still right.
        let memory = Memory::new(self.device, mebibytes << 20)
            .map_err(|why| format!("cannot allocate {mebibytes} MiB of device memory: {why}"))?;
        lock(&self.stock).windows_made += 1;
        Ok(Window { memory, region: None })
    }

    /// The holdings are in use for as long as the kit's streams are.
    pub(super) fn give_back(&self, kit: Option<Arc<Kit>>, holdings: Holdings) {
        lock(&self.stock).retired.push((kit, holdings));
    }

    pub(crate) fn abandon(&self, request: Request, keep: Box<dyn Send>) {
        lock(&self.stock).abandoned.push((request, keep));
    }

    /// On a thread of the program, since what is dropped may free device memory.
    pub(super) fn sweep(&self) {
        let mut stock = lock(&self.stock);
        if stock.abandoned.is_empty()
            || (stock.abandoned.len() < ABANDONED_MAX && !stock.is_quiet())
        {
            return;
        }
        let mut abandoned = std::mem::take(&mut stock.abandoned);
        drop(stock);
        abandoned.retain(|(request, _)| request.test().is_none());
        lock(&self.stock).abandoned.append(&mut abandoned);
    }

    /// The lock is never held in a call to the driver, since threads that drive lanes take it.
    fn restock(&self) {
        let mut retired = std::mem::take(&mut lock(&self.stock).retired);
        let is_idle = |kit: &Arc<Kit>| kit.is_idle() == Ok(true);
        let idle: Vec<_> =
            retired.extract_if(.., |(kit, _)| kit.as_ref().is_none_or(is_idle)).collect();
        let mut stock = lock(&self.stock);
        stock.retired.append(&mut retired);
        let mut torn = Vec::new();
        for (kit, Holdings { window, mut mappings }) in idle {
            stock.windows.extend(window);
            stock.stale.append(&mut mappings);
            let is_whole = kit.as_ref().is_some_and(|kit| kit.memory.is_whole());
            if is_whole { &mut stock.kits } else { &mut torn }.extend(kit);
        }
        let stale = if stock.is_quiet() { std::mem::take(&mut stock.stale) } else { Vec::new() };
        drop(stock);
        drop((stale, torn));
    }
}
