//! Moves bytes between the members of a job, and knows no collective.
//!
//! - [`Channel`] is the data path: one ordered, bounded, non-blocking link to each peer, over
//!   [`shm`] or over a [`Wire`] such as [`rdma`] or [`tcp`].
//!   `link` has the contract that they all keep.
//! - A [`Waker`] ends the sleep of a channel, and a [`Poller`] sleeps on many.
//! - [`control`] is the slow path: authenticated connections that carry small frames.
//! - [`cuda`] moves bytes to, from and between GPUs.
//! - [`fork`] keeps all of them out of a forked child's hands.
//! - [`pci`] says which NICs and cores are near a GPU.

mod caches;
mod channel;
mod choice;
pub mod control;
pub mod cuda;
pub mod fork;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod link;
mod odometer;
pub mod pci;
mod poller;
pub mod rdma;
pub mod shm;
pub mod tcp;
mod waker;

pub use caches::Caches;
pub use channel::{Channel, ChannelId, LocalLinks};
pub use choice::{Transport, Transports};
pub use link::{
    CallMemory, DEPTH, Events, LinkError, MESSAGE_BYTES_MAX, Stop, Tag, WINDOW_BYTES, Wire,
};
pub use odometer::Odometer;
pub use poller::{Interest, Poller};
pub use rdma::DeviceRegion;
pub use waker::Waker;

/// Random bytes from the kernel.
pub fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(std::io::Error::other)?;
    Ok(bytes)
}

/// A random name that no other job will choose.
pub fn random_name() -> std::io::Result<String> {
    Ok(format!("{:032x}", u128::from_le_bytes(random()?)))
}
