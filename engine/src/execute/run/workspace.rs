//! The memory that an executor keeps from call to call.

use ringfold_transport::MESSAGE_BYTES_MAX;

use crate::Rank;
use crate::execute::Buffers;
use crate::plan::SCRATCH_BYTES;
use crate::reduce::Operand;

/// What a run needs besides the call's own buffers. It is allocated once, so that calls need not.
pub(in crate::execute) struct Workspace {
    /// Its pages are not touched until a call needs them.
    pub(super) scratch: Box<[u8]>,
    pub(super) staging: Staging,
    pub(super) operands: Vec<Operand>,
    pub(super) targets: Vec<*mut u8>,
    pub(super) messages: Vec<*mut u8>,
    /// By rank: the peers' buffers, during a direct call.
    pub(in crate::execute) peers: Vec<Buffers>,
    /// The peers that a call in parts exposes its buffers to.
    pub(super) exposed: Vec<Rank>,
}

// SAFETY: the pointers mean something only within one step or one call.
unsafe impl Send for Workspace {}

impl Workspace {
    pub(in crate::execute) fn new(size: usize) -> Self {
        Self {
            scratch: vec![0; SCRATCH_BYTES].into(),
            staging: Staging::default(),
            messages: Vec::new(),
            operands: Vec::with_capacity(size + 1),
            targets: Vec::with_capacity(size + 1),
            peers: vec![Buffers::NONE; size],
            exposed: Vec::with_capacity(size),
        }
    }
}

/// Room for messages that cannot be used where they lie. It grows to what the plans need.
#[derive(Default)]
pub(super) struct Staging(Vec<Box<[u8]>>);

impl Staging {
    pub(super) fn get(&mut self, index: usize) -> *mut u8 {
        while self.0.len() <= index {
            self.0.push(vec![0; MESSAGE_BYTES_MAX].into());
        }
        self.0[index].as_mut_ptr()
    }
}
