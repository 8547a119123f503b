//! Shared memory between the members of one host.
//!
//! Each member owns three kinds of sealed memfd, and hands them to its local peers:
//!
//! | Segment | One for each | Holds |
//! |---|---|---|
//! | [`Pool`] | member | the rings of payload slots, and each channel's doorbell and [`Board`] |
//! | mailbox | peer | for each channel, the queue of cells that announce messages, and shuttles |
//! | [`arena`] | process | the buffers that the program allocated through us |
//!
//! Segments are sparse, so only the pages in use cost memory.

pub mod arena;
mod berth;
mod board;
mod cache;
mod courier;
mod doorbell;
mod envelope;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod link;
mod peer;
mod pool;
mod queue;
mod ring;
mod segment;
mod sentry;
mod shuttle;
mod stagger;
mod stores;
mod sync;

pub use berth::{Berth, Mooring};
pub use board::{Board, Offer, Posting};
pub(crate) use courier::Payload;
pub(crate) use doorbell::Doorbell;
pub(crate) use link::Local;
pub use link::Trade;
pub use peer::{Invitation, Nonce, Peer};
pub use pool::{CHANNELS_MAX, Pool};
pub use ring::{Geometry, LOCAL_RANKS_MAX};
pub use sentry::Sentry;
pub use stores::Stores;
