//! What the tests share: a way to run a closure as real processes, and an oracle.

mod artifacts;
mod hosts;
mod job;
pub mod oracle;
mod rank;
pub mod settings;
pub mod sockets;

pub use self::artifacts::{artifacts, repository, stdout_of};
pub use self::hosts::{Hosts, with_hosts};
pub use self::job::{Job, Running, on_each_layout, on_each_transport};
pub use self::rank::{Rank, assert_error};
