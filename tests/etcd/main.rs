//! The contract of a store, held against both kinds, and what only etcd can do. The tests that need
//! etcd are run by `tests/tiers/etcd`.

mod access;
mod cluster;
mod contract;
mod failover;
mod jobs;
mod relay;
mod session;
