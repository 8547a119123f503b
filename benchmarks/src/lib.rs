//! What `ringfold bench` runs.
