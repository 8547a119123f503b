//! `ringfold run` and `ringfold doctor`, with real processes.

mod doctor;
mod double;
mod elastic;
mod failures;
mod gpus;
mod harness;
mod meeting;
mod options;
mod orphans;
mod output;
mod settings;
mod signals;
mod ssh;
mod start;
#[path = "../../../../tests/src/settings.rs"]
#[allow(dead_code, unreachable_pub)]
mod table;
mod terminal;
