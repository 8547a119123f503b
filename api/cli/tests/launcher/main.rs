//! `ringfold run`, with real processes.

mod double;
mod elastic;
mod failures;
mod gpus;
mod harness;
mod meeting;
mod options;
mod orphans;
mod output;
mod signals;
mod ssh;
mod start;
mod terminal;
