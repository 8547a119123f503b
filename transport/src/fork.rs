//! Safety beside `fork`.
//!
//! Peers learn of a death when its sockets close, so a data loader that inherited them would hide
//! its parent's. Every descriptor of ours is therefore an [`Fd`], which a forked child closes
//! before it runs any code of the program.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Once, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// Held exclusively across a fork, so that no [`ForkLock`] is held when one happens.
static GATE: RwLock<()> = RwLock::new(());
static GENERATION: AtomicU64 = AtomicU64::new(0);
static FORKS: AtomicU64 = AtomicU64::new(0);
static OPEN: ForkLock<BTreeSet<RawFd>> = ForkLock::new(BTreeSet::new());

thread_local! {
    static FORKING: RefCell<Option<RwLockWriteGuard<'static, ()>>> = const { RefCell::new(None) };
}

/// Tells a process from the ones that it was forked from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation(u64);

impl Generation {
    /// That of the running process.
    pub fn current() -> Self {
        install_handlers();
        Self(GENERATION.load(Relaxed))
    }

    /// False in a child that inherited the value.
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == GENERATION.load(Relaxed)
    }
}

/// How many times this process and its ancestors have forked.
pub(crate) fn forks() -> u64 {
    FORKS.load(Relaxed)
}

/// Process-wide state that a child never finds locked or half changed.
///
/// Uses must not nest, and opening or dropping an [`Fd`] is a use.
pub struct ForkLock<T>(RwLock<T>);

impl<T> ForkLock<T> {
    /// Wraps the initial state.
    pub const fn new(state: T) -> Self {
        Self(RwLock::new(state))
    }

    /// Looks at the state.
    pub fn read<R>(&self, action: impl FnOnce(&T) -> R) -> R {
        let _gate = hold_off_forks();
        action(&self.0.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Changes the state.
    pub fn write<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        let _gate = hold_off_forks();
        action(&mut self.0.write().unwrap_or_else(PoisonError::into_inner))
    }
}

/// This counts as a use of a [`ForkLock`].
pub(crate) fn hold_off_forks() -> RwLockReadGuard<'static, ()> {
    install_handlers();
    GATE.read().unwrap_or_else(PoisonError::into_inner)
}

fn install_handlers() {
    extern "C" fn prepare() {
        let gate = GATE.write().unwrap_or_else(PoisonError::into_inner);
        FORKS.fetch_add(1, Relaxed);
        let _ = FORKING.try_with(|held| held.replace(Some(gate)));
    }
    extern "C" fn parent() {
        let _ = FORKING.try_with(RefCell::take);
    }
    extern "C" fn child() {
        GENERATION.fetch_add(1, Relaxed);
        if let Ok(mut open) = OPEN.0.try_write() {
            for fd in std::mem::take(&mut *open) {
                // SAFETY: its `Fd` is of the last generation now, and will not close it again.
                drop(unsafe { OwnedFd::from_raw_fd(fd) });
            }
        }
        parent();
    }
    static INSTALL: Once = Once::new();
    // SAFETY: the handlers are plain functions, and libc forgets them if we are unloaded.
    INSTALL.call_once(|| unsafe {
        libc::pthread_atfork(Some(prepare), Some(parent), Some(child));
    });
}

/// A descriptor that a forked child does not keep.
///
/// In the child it may only be dropped; its owners check their [`Generation`] before any use.
#[derive(Debug)]
pub struct Fd {
    raw: RawFd,
    generation: Generation,
}

impl Fd {
    /// Runs `open`, which must not block, with forks held off.
    pub fn open<E>(open: impl FnOnce() -> Result<OwnedFd, E>) -> io::Result<Self>
    where
        io::Error: From<E>,
    {
        Ok(Self::open_with(|adopt| open().map(adopt))?)
    }

    /// The same, for a call that yields any number of descriptors.
    pub(crate) fn open_with<R>(open: impl FnOnce(&mut dyn FnMut(OwnedFd) -> Self) -> R) -> R {
        OPEN.write(|set| {
            open(&mut |fd| {
                let raw = fd.into_raw_fd();
                set.insert(raw);
                Self { raw, generation: Generation::current() }
            })
        })
    }

    /// Gives the descriptor back to the library that is about to close it.
    pub(crate) fn disown(self) {
        OPEN.write(|set| set.remove(&self.raw));
        std::mem::forget(self);
    }

    /// Another descriptor for the same file.
    pub(crate) fn duplicate(&self) -> io::Result<Self> {
        Self::open(|| self.as_fd().try_clone_to_owned())
    }
}

impl AsFd for Fd {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        assert!(self.generation.is_current(), "a descriptor was used after fork");
        // SAFETY: in this generation it stays open until `self` is dropped.
        unsafe { BorrowedFd::borrow_raw(self.raw) }
    }
}

impl Drop for Fd {
    fn drop(&mut self) {
        if self.generation.is_current() {
            OPEN.write(|set| {
                set.remove(&self.raw);
                // SAFETY: we own it, and no fork has closed it.
                drop(unsafe { OwnedFd::from_raw_fd(self.raw) });
            });
        }
    }
}
