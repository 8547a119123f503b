//! Who may touch a tensor.
//!
//! The engine touches a tensor only in a mark of it, from the last mark until a wait, and in `idle`.
//! Each of those needs the tensor's one [`Claim`], and so does a reference to its elements. Attached
//! memory belongs to the set and not to a claim, so no drop can free it while it is in flight.

use std::any::Any;
use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use ringfold_engine::TensorSpec;

use crate::{Error, ErrorKind, Result};

/// What a set shares with its handles.
pub(super) struct Shared {
    /// Comes first, so that it ends a step in flight before attached memory is freed.
    pub(super) engine: ringfold_engine::GradientSet,
    slots: Box<[Slot]>,
}

#[derive(Default)]
struct Slot {
    claimed: AtomicBool,
    attached: UnsafeCell<Option<Attached>>,
}

// SAFETY: only the holder of the claim reaches `attached`, and only through `&mut Claim`.
unsafe impl Sync for Slot {}

/// Memory in which a tensor lives, in place of the fused buffer.
pub(super) struct Attached {
    pub(super) data: *mut u8,
    pub(super) memory: Box<dyn Any + Send>,
}

// SAFETY: `data` leads into `memory`, and moves with it.
unsafe impl Send for Attached {}

impl Shared {
    pub(super) fn new(engine: ringfold_engine::GradientSet) -> Arc<Self> {
        let slots = engine.tensors().iter().map(|_| Slot::default()).collect();
        Arc::new(Self { engine, slots })
    }
}

/// The sole right to one tensor. It keeps the set alive.
pub(super) struct Claim {
    set: Arc<Shared>,
    index: usize,
}

impl Claim {
    pub(super) fn take(set: &Arc<Shared>, index: usize) -> Result<Self> {
        let Some(slot) = set.slots.get(index) else {
            let message = format!("there is no tensor {index}: the set has {}", set.slots.len());
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        };
        if slot.claimed.swap(true, Acquire) {
            return Err(misuse(&set.engine.tensors()[index], "has a handle elsewhere"));
        }
        Ok(Self { set: Arc::clone(set), index })
    }

    pub(super) fn set(&self) -> &Arc<Shared> {
        &self.set
    }

    pub(super) fn index(&self) -> usize {
        self.index
    }

    pub(super) fn tensor(&self) -> &TensorSpec {
        &self.set.engine.tensors()[self.index]
    }

    /// Where the tensor lives, as the engine takes it: null for the fused buffer.
    pub(super) fn place(&mut self) -> *mut u8 {
        self.slot().as_ref().map_or(std::ptr::null_mut(), |attached| attached.data)
    }

    /// The attached memory, to use or replace, unless the tensor is in flight.
    pub(super) fn at_rest(&mut self) -> Result<&mut Option<Attached>> {
        if self.set.engine.is_in_flight(self.index) {
            return Err(misuse(self.tensor(), "is in flight: wait for it first"));
        }
        Ok(self.slot())
    }

    fn slot(&mut self) -> &mut Option<Attached> {
        // SAFETY: this is the slot's one claim, and it is borrowed for as long.
        unsafe { &mut *self.set.slots[self.index].attached.get() }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.set.slots[self.index].claimed.store(false, Release);
    }
}

#[cold]
pub(super) fn misuse(tensor: &TensorSpec, complaint: &str) -> Error {
    Error::new(ErrorKind::InvalidArgument, format!("the tensor {:?} {complaint}", tensor.name))
}
