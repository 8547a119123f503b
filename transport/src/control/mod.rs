//! Authenticated connections that carry small frames, for everything but the data itself.
//!
//! A [`Switchboard`] serves many of them. Each `connection` starts with a `handshake`, and comes from
//! a `listener` or from dialling an `address`. If a peer has several, `race` says when to try which.
//! `interfaces` lists our own, and `credentials` keeps other users from our Unix sockets.

mod address;
mod connection;
mod credentials;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod handshake;
mod interfaces;
mod listener;
mod race;
mod switchboard;

pub use address::Address;
pub use connection::{Closed, FRAME_BYTES_MAX, Frame};
pub use credentials::is_our_user;
pub use handshake::{Refusal, Secret};
pub use interfaces::{Interface, Subnet};
pub use listener::remove_if_abandoned;
pub use race::Target;
pub use switchboard::{ConnectionId, Event, Switchboard};
