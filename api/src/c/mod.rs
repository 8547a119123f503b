//! The C ABI. `include/ringfold.h` is generated from this folder, comments included.

#![allow(unsafe_code, non_camel_case_types, unreachable_pub)]

mod arguments;
mod boundary;
mod call;
mod collectives;
mod constants;
mod counters;
mod elastic;
mod gradients;
mod lifecycle;
mod memory;
mod peer_store;
mod subgroup;
