//! What `ringfold bench` runs: a [`Workload`] is measured on a group, and the [`Run`]s of one or
//! more groups make a [`Report`]. A job that a launcher started also gets a [`Survey`] of its links.

mod cuda;
pub mod elastic;
mod measure;
mod memory;
pub mod model;
mod names;
mod pattern;
mod plot;
mod report;
pub mod scale;
mod size;
mod survey;
mod trial;
pub mod tune;
mod values;
mod workload;

pub use self::cuda::measure_on_gpu;
pub use self::measure::measure;
pub use self::report::{Report, Run};
pub use self::survey::{Survey, survey};
pub use self::workload::Workload;
