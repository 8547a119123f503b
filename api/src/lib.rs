//! Collective communication for training jobs.
