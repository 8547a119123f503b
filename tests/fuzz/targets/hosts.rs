//! Host files and lists, and the operator's HTTP requests.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ringfold_cli::fuzz::feed("hosts", bytes);
});
