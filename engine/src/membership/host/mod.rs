//! What a member finds out about its host, and where it listens there.
//!
//! Its [`placement`] and its [`quota`] say who is beside it and whether it may spin. Other hosts
//! reach it at its [`endpoint`], and other containers at its [`door`].

pub(super) mod door;
pub(super) mod endpoint;
pub(super) mod placement;
pub(super) mod quota;

pub(super) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
