//! What `ringfold bench` runs: a [`Workload`] is measured on a group, and the [`Run`]s of one or
//! more groups make a [`Report`]. It uses only ringfold's public API, as a user's program would.

mod measure;
mod memory;
mod pattern;
mod report;
mod size;
mod trial;
mod values;
mod workload;

pub use self::measure::measure;
pub use self::report::{Report, Run};
pub use self::workload::Workload;
