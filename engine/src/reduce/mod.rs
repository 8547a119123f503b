//! Element-wise reductions.

mod types;

pub use types::{DType, Form, Op};
