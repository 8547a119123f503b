//! `ringfold run`, with real processes.

mod failures;
mod harness;
mod orphans;
mod output;
mod signals;
mod start;
mod terminal;
