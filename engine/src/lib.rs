//! Plans, their executor, and membership.

pub mod reduce;
