//! What goes wrong in real jobs, and what each rank is then told.

#![allow(unsafe_code)]

mod absence;
mod death;
mod guest;
mod mismatch;
