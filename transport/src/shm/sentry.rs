//! Notices at once that a local peer has died.
//!
//! The kernel frees a dead process's memory before it closes its sockets, which takes 0.1 s for one
//! that has merely imported PyTorch. But it releases robust futexes first. So each member has a
//! thread that holds one, its *pulse*, and sleeps on that of one peer. A death that no sentry sees is
//! still told by the sockets.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::thread::futex::{self, OWNER_DIED, WAITERS};

use super::{Peer, Pool};
use crate::waker::timespec;

/// If the sentry misses the news of another ward, it finds that out after so long.
const LOOK_ROUND: Duration = Duration::from_secs(1);
/// By the time that one thread has died, the kernel has interrupted all the others of its process.
/// This is far longer than an interrupt takes to arrive, so none of them still writes to our memory.
const LAST_BREATH: Duration = Duration::from_micros(200);

/// What a sentry's thread is told.
#[derive(Default)]
pub struct Sentry {
    orders: Mutex<Orders>,
    changed: Condvar,
}

#[derive(Default)]
struct Orders {
    ward: Option<Arc<Peer>>,
    /// The peer that the thread may be sleeping on.
    watched: Option<Arc<Peer>>,
    is_dismissed: bool,
}

/// The kernel's `robust_list_head`, and its one entry.
#[repr(C)]
struct RobustList {
    first: *const usize,
    futex_offset: isize,
    pending: usize,
    entry: usize,
}

impl Sentry {
    /// Runs until `dismiss`, on a thread that does nothing else.
    pub fn stand(&self, pool: &Pool) {
        let pulse = pool.mapping.pulse();
        let mut list =
            RobustList { first: std::ptr::null(), futex_offset: 0, pending: 0, entry: 0 };
        let (head, entry) = (&raw mut list, &raw mut list.entry);
        // SAFETY: this replaces libc's list, which this thread has no use for. Ours is withdrawn
        // before it goes out of scope.
        let set = |head: *mut RobustList| unsafe {
            libc::syscall(libc::SYS_set_robust_list, head, size_of::<[usize; 3]>()) == 0
        };
        let futex_offset = pulse.as_ptr().addr().wrapping_sub(entry.addr()) as isize;
        // SAFETY: it is ours.
        unsafe {
            head.write(RobustList { first: entry, futex_offset, pending: 0, entry: head as usize })
        };
        if set(head) {
            pulse.store(rustix::thread::gettid().as_raw_pid() as u32 | WAITERS, Release);
        }
        while let Some(ward) = self.next_ward() {
            let beat = ward.pool.pulse().load(Acquire);
            if beat & OWNER_DIED == 0 {
                let timeout = timespec(LOOK_ROUND);
                let _ = futex::wait(ward.pool.pulse(), futex::Flags::empty(), beat, Some(&timeout));
                continue;
            }
            // The kernel wakes only one sleeper.
            wake_all(ward.pool.pulse());
            std::thread::sleep(LAST_BREATH);
            ward.pronounce_dead();
            self.orders().ward.take_if(|it| Arc::ptr_eq(it, &ward));
        }
        pulse.store(0, Release);
        set(std::ptr::null_mut());
    }

    /// Has it watch this peer, or none.
    pub fn post(&self, ward: Option<Arc<Peer>>) {
        let mut orders = self.orders();
        orders.ward = ward;
        self.rouse(&orders);
    }

    /// Returns once it has let go of every peer.
    pub fn dismiss(&self) {
        let mut orders = self.orders();
        (orders.ward, orders.is_dismissed) = (None, true);
        self.rouse(&orders);
        while orders.watched.is_some() {
            let waited = self.changed.wait_timeout(orders, Duration::from_millis(1));
            orders = waited.unwrap_or_else(PoisonError::into_inner).0;
            self.rouse(&orders);
        }
    }

    fn next_ward(&self) -> Option<Arc<Peer>> {
        let mut orders = self.orders();
        orders.watched = None;
        self.changed.notify_all();
        let is_idle = |orders: &mut Orders| orders.ward.is_none() && !orders.is_dismissed;
        let mut orders =
            self.changed.wait_while(orders, is_idle).unwrap_or_else(PoisonError::into_inner);
        orders.watched = orders.ward.clone();
        orders.ward.clone()
    }

    fn rouse(&self, orders: &Orders) {
        orders.watched.iter().for_each(|peer| wake_all(peer.pool.pulse()));
        self.changed.notify_all();
    }

    fn orders(&self) -> MutexGuard<'_, Orders> {
        self.orders.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn wake_all(pulse: &AtomicU32) {
    let _ = futex::wake(pulse, futex::Flags::empty(), i32::MAX as u32);
}
