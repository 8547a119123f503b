//! Moves bytes between members.
