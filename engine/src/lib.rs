//! Plans, their executor, and membership.

mod call;
mod error;
pub mod plan;
pub mod reduce;
pub mod settings;
pub mod store;
mod thread;
pub use call::{Call, Collective};
pub use error::{Error, ErrorKind, Result};
/// The most ranks in a group.
pub const RANKS_MAX: usize = 4096;
/// A place in a view.
pub type Rank = usize;
