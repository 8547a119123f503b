//! What a gradient set is made from.

use std::time::Duration;

use ringfold_engine::reduce::Narrow;
use ringfold_engine::{SetOptions, TensorSpec};

use crate::Element;

/// The name, type and length of one tensor of a [`GradientSet`](crate::GradientSet).
#[derive(Clone, Debug)]
pub struct Tensor(pub(super) TensorSpec);

impl Tensor {
    /// `count` elements of any type but `bool`. No other tensor of the set has the same name.
    pub fn new<T: Element>(name: impl Into<String>, count: usize) -> Self {
        Self(TensorSpec { name: name.into(), dtype: T::DTYPE, count })
    }
}

/// A 16-bit format in which `f32` gradients cross between hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// The range of `f32`, with 8 significant bits.
    Bf16,
    /// 11 significant bits. A value or a partial sum beyond 65504 becomes infinite.
    F16,
}

/// What a [`GradientSet`](crate::GradientSet) computes. With no options, that is a plain sum.
///
/// All ranks give the same options, except for `prescale`, `passes` and `timeout`. Values are
/// checked by [`Group::gradient_set`](crate::Group::gradient_set).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GradientOptions(pub(super) SetOptions);

impl GradientOptions {
    /// No options yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Divides the sum by the number of ranks that are not idle; not by the number of passes.
    pub fn average(self, average: bool) -> Self {
        Self(SetOptions { average, ..self.0 })
    }

    /// Multiplies this rank's gradients before they are summed.
    pub fn prescale(self, factor: f64) -> Self {
        Self(SetOptions { prescale: factor, ..self.0 })
    }

    /// Multiplies the result.
    pub fn postscale(self, factor: f64) -> Self {
        Self(SetOptions { postscale: factor, ..self.0 })
    }

    /// How many times each tensor is marked in a step. Only the last time starts its exchange.
    pub fn passes(self, passes: u32) -> Self {
        Self(SetOptions { passes, ..self.0 })
    }

    /// Sends `f32` tensors between hosts in 16 bits. All ranks still get the same result.
    pub fn compression(self, compression: Compression) -> Self {
        let narrow = match compression {
            Compression::Bf16 => Narrow::Bf16,
            Compression::F16 => Narrow::F16,
        };
        Self(SetOptions { wire: Some(narrow), ..self.0 })
    }

    /// Lets ranks run out of data at different steps: see [`idle`](crate::GradientSet::idle).
    pub fn uneven(self, uneven: bool) -> Self {
        Self(SetOptions { uneven, ..self.0 })
    }

    /// How much is exchanged at a time, in place of the default for the group's transports.
    pub fn chunk_bytes(self, bytes: usize) -> Self {
        Self(SetOptions { chunk_bytes: Some(bytes), ..self.0 })
    }

    /// Puts the tensors on this rank's GPU: see [`device_gradient`](crate::GradientSet::device_gradient).
    pub fn device(self, is_on_device: bool) -> Self {
        Self(SetOptions { is_on_device, ..self.0 })
    }

    /// How long a step may wait, in place of the group's timeout.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self(SetOptions { timeout: Some(timeout), ..self.0 })
    }
}
