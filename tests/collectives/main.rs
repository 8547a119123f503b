//! Right answers from real processes.

mod algorithms;
mod arithmetic;
mod buffers;
mod startup;
mod trees;
