//! The one executor, which runs every plan.
//!
//! An [`Operation`] is a call in progress. [`Executor::advance`] takes it as far as it can go
//! without waiting, so any thread can drive it, and [`Executor::cancel`] ends it early.
//!
//! | Layer | Files |
//! |---|---|
//! | What to do | `work` is a checked call, whose elements may lie in `pieces`. |
//! | Which plan | `plans` keeps those of the lane, and `subsets` those of our host and our rail. |
//! | Doing it | `operation` sees a call through, `direct` agrees to share its buffers, and `run` does its steps. |
//! | The short cut | `brief` does a small call in one host without a plan. |
//! | Waiting | `pace` tells the driver how, since nothing here waits for a message. |

#![allow(unsafe_code)]

mod brief;
mod direct;
mod operation;
mod pace;
mod pieces;
mod plans;
mod run;
mod subsets;
mod work;

pub(crate) use self::brief::{Brief, Pattern};
pub(crate) use self::operation::{Executor, Halt, Operation, Progress};
pub(crate) use self::pace::{Backoff, Pace};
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
