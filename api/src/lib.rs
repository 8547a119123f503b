//! Allreduce, broadcast and barrier between the processes of a training job.
//!
//! ```
//! use ringfold::Op;
//!
//! // Under `ringfold run -n 4`, this joins the other three. By itself it is a group of one.
//! let mut group = ringfold::init()?;
//! let mut weights = vec![0.5f32; 1000];
//! group.broadcast(&mut weights, 0)?;
//!
//! let mut gradients = vec![group.rank() as f32; 1000];
//! group.allreduce(&mut gradients, Op::Avg)?;
//! group.barrier()?;
//! # Ok::<(), ringfold::Error>(())
//! ```
//!
//! Every rank must make the same calls in the same order. If they do not, or if one dies or stays
//! away, the others get an [`Error`] that names it.
//!
//! A [`Call`] describes every other operation, and any that should run in the background. A
//! [`GradientSet`] reduces a model's tensors while its backward pass is still running. Both
//! also take a GPU's memory: see [`cuda`].
//!
//! These pages are the whole API. Any release may change what they do not show: hidden items, the
//! insides of sealed traits, and the crates `ringfold-engine` and `ringfold-transport`.

mod buffer;
mod c;
mod call;
mod counters;
pub mod cuda;
mod elastic;
mod element;
mod failure;
mod gradients;
mod group;
mod log;
mod memory;
mod options;
mod peer_store;
mod request;
mod run;
mod subgroup;
#[cfg(test)]
mod tests;

pub use half::{bf16, f16};
pub use ringfold_engine::reduce::Op;
pub use ringfold_engine::{
    AbortHandle, Change, Counters, Error, ErrorKind, Path, Result, Transport,
};

pub use self::buffer::Buffer;
pub use self::call::Call;
pub use self::elastic::StatePart;
pub use self::element::Element;
pub use self::failure::Failure;
pub use self::gradients::{Compression, Gradient, GradientOptions, GradientSet, Tensor};
pub use self::group::Group;
pub use self::memory::{Borrowed, Elements, Input, Output};
pub use self::options::Options;
pub use self::request::Request;

/// Joins the group that the environment describes, and returns when all of its ranks have.
///
/// A process that no launcher started is a group of one. In a newcomer to a running group, this
/// returns once the others have admitted it.
pub fn init() -> Result<Group> {
    init_with(&Options::new())
}

/// Like [`init`], with settings that override the environment.
pub fn init_with(options: &Options) -> Result<Group> {
    ringfold_engine::settings::Environment::current().warn();
    let settings = options.load()?;
    log::enable(settings.log);
    ringfold_engine::Group::join(&settings).map(Group::new)
}
