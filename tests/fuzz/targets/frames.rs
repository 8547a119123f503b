//! Frames of control links, TCP, RDMA and ssh, and the control messages in them.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ringfold_transport::fuzz::feed("frames", bytes);
    ringfold_engine::fuzz::feed("frames", bytes);
    ringfold_cli::fuzz::feed("frames", bytes);
});
