//! Right answers from real processes.

mod algorithms;
mod arithmetic;
mod buffers;
mod layouts;
mod parts;
mod parts_misused;
mod short_cut;
mod startup;
mod trees;
mod tuning;
