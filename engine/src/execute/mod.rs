//! The one executor, which runs every plan.
//!
//! An [`Operation`] is a call in progress. [`Executor::advance`] takes it as far as it can go
//! without waiting, so any thread can drive it, and [`Executor::cancel`] ends it early.

#![allow(unsafe_code)]

mod brief;
mod direct;
mod gpudirect;
mod leeway;
mod operation;
mod packing;
mod parted;
mod party;
mod patience;
mod pieces;
mod plans;
mod run;
mod trade;
mod work;

pub(crate) use self::brief::{Brief, Pattern};
pub(crate) use self::operation::{Executor, Halt, Operation, Progress};
pub(crate) use self::patience::{Pace, Patience};
pub(crate) use self::pieces::Pieces;
pub(crate) use self::work::{Among, Role, Work, alone};

/// The memory of a call.
#[derive(Clone, Copy)]
pub(crate) struct Buffers {
    pub(crate) input: *const u8,
    pub(crate) output: *mut u8,
}

// SAFETY: only addresses. Whoever starts an operation vouches for the memory, on any thread.
unsafe impl Send for Buffers {}

impl Buffers {
    /// For calls with no elements.
    pub(crate) const NONE: Self =
        Self { input: std::ptr::dangling(), output: std::ptr::dangling_mut() };
}
