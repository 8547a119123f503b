//! The C ABI. `include/ringfold.h` is generated from this folder, comments included.

#![allow(unsafe_code, non_camel_case_types, unreachable_pub)]

mod boundary;
mod collectives;
mod constants;
mod elastic;
mod lifecycle;
mod memory;
