//! Our settings, and other launchers' variables.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ringfold_engine::fuzz::feed("settings", bytes);
});
