//! A link over InfiniBand or RoCE v2.
//!
//! - A [`Host`] is the ports that a rank may use. `route` says which of them a pair should try, and
//!   [`negotiate`] tries them, over a socket, until a write has passed each way.
//! - A link is one reliable connection, and a ring at each end that the other writes `frame`s into.
//!   Each write ends with a notice, which wakes the reader and carries credits back.
//! - In a large call the NIC reads payloads from allocated buffers, and writes results into them.
//!   It does so in a call of any size on a [`DeviceRegion`], which the processor cannot touch.
//!
//! A NIC does not reliably tell that its peer has gone, so finding that out is left to the caller.
//!
//! | Layer | Files |
//! |---|---|
//! | The library | `verbs` |
//! | Finding a way | `survey` reads the ports, `config` and `host` choose among them, `route` pairs them, and `handshake` tries the pairs. |
//! | Registering memory | `buffers` on the host, and `region` on a GPU |
//! | Moving data | `outbound` writes each `frame` and `inbound` reads it. `link` joins the two, and `wire` shows that to a channel. |

mod buffers;
mod config;
mod frame;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod handshake;
mod host;
mod inbound;
mod link;
mod outbound;
mod region;
mod route;
mod survey;
mod verbs;
mod wire;

pub(crate) use self::buffers::Pins;
pub use self::config::{Config, DeviceList};
pub use self::handshake::{Outcome, Party, negotiate};
pub use self::host::{Host, Lack, Rail};
pub use self::link::{LINGER, PINNED_BYTES};
pub use self::outbound::Counters;
pub use self::region::DeviceRegion;
pub use self::survey::port_states;
pub use self::wire::{Monitor, RdmaLink};
