//! Shared memory between the members of one host.
//!
//! Each member owns three kinds of sealed memfd, and hands them to its local peers:
//!
//! | Segment | One for each | Holds |
//! |---|---|---|
//! | [`Pool`] | member | the rings of payload slots, and each channel's doorbell and [`Board`] |
//! | mailbox | peer | for each channel, the queue of cells that announce messages, and shuttles |
//! | [`arena`] | process | the buffers that the program allocated through us, and any annexes |
//!
//! Segments are sparse, so only the pages in use cost memory.
//!
//! From the bottom up:
//!
//! | Layer | Files |
//! |---|---|
//! | The processor | [`cache`] prefetches, and `stores` copies through the cache or past it. |
//! | Protocols, checked by loom | `queue` carries cells, `doorbell` wakes a sleeper, and `board` offers buffers. `sync` has their atomics. |
//! | Where a payload goes | In the `envelope` that a cell holds, in a `shuttle` that goes back and forth, or in a slot of a `ring`. |
//! | Memory | A `segment` is one memfd. `pool` and [`arena`] are ours, an `annex` holds a ring that the pool has no room for, and `peer` has the mailboxes and maps the rest. |
//! | Lifetimes | `berth` lets a channel's id be used again, and `sentry` notices a peer's death. |
//! | Messages | `link` puts it all together for one channel. |

mod annex;
pub mod arena;
mod berth;
mod board;
pub mod cache;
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
mod stores;
mod sync;

pub use berth::{Berth, Mooring};
pub use board::{Board, Offer, Posting};
pub(crate) use doorbell::Doorbell;
pub use link::Trade;
pub(crate) use link::{Local, Payload};
pub use peer::{Invitation, Nonce, Peer};
pub use pool::{CHANNELS_MAX, Pool};
pub use ring::{Geometry, LOCAL_RANKS_MAX};
pub use sentry::Sentry;
pub use stores::Stores;
