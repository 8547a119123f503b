//! The embedded store's requests, etcd's replies, and what members and launchers keep there.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ringfold_engine::fuzz::feed("store", bytes);
    ringfold_cli::fuzz::feed("store", bytes);
});
