//! The control handshake, and RDMA's negotiation.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ringfold_transport::fuzz::feed("handshake", bytes);
});
