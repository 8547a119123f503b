//! `ringfold run`, with real processes.

mod elastic;
mod failures;
mod harness;
mod meeting;
mod options;
mod orphans;
mod output;
mod signals;
mod ssh;
mod start;
mod terminal;
