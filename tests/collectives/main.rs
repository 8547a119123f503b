//! Right answers from real processes.

mod algorithms;
mod arithmetic;
mod buffers;
mod layouts;
mod startup;
mod trees;
