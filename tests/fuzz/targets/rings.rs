//! Cells, counters and boards in shared memory.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ringfold_transport::fuzz::feed("rings", bytes);
});
