//! What a set holds, and where that lies in the fused buffer.

use std::collections::HashSet;
use std::time::Duration;

use super::Mark;
use super::storage::Change;
use super::tally::Pass;
use crate::reduce::{DType, Form, Narrow, Op, Reducer};

const TENSORS_MAX: usize = 1 << 24;
pub(super) const NAME_BYTES_MAX: usize = 1024;
const CHUNK_BYTES_MIN: usize = 256;
/// Vector loads of a tensor then never straddle a cache line, and no two tensors share one.
const ALIGNMENT: usize = 64;

/// One tensor of a set.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct TensorSpec {
    pub name: String,
    pub dtype: DType,
    pub count: usize,
}

/// The default is a plain sum. All but `prescale`, `passes` and `timeout` are the same on all ranks.
#[derive(Clone, Debug)]
pub struct SetOptions {
    /// Divides the sum by the number of ranks that are not idle.
    pub average: bool,
    /// Multiplies this rank's gradients before they are summed.
    pub prescale: f64,
    /// Multiplies the result before it is rounded.
    pub postscale: f64,
    /// How often each tensor is marked in a step.
    pub passes: u32,
    /// The form in which f32 tensors go between hosts.
    pub wire: Option<Narrow>,
    /// Lets ranks be idle. Each step then starts by counting those that are not.
    pub uneven: bool,
    /// In place of the default for the group's paths.
    pub chunk_bytes: Option<usize>,
    /// In place of `RINGFOLD_TIMEOUT`.
    pub timeout: Option<Duration>,
    /// Whether the tensors are on this rank's GPU.
    pub is_on_device: bool,
}

impl Default for SetOptions {
    fn default() -> Self {
        let (average, wire, uneven, chunk_bytes, timeout, is_on_device) = Default::default();
        Self {
            average,
            prescale: 1.0,
            postscale: 1.0,
            passes: 1,
            wire,
            uneven,
            chunk_bytes,
            timeout,
            is_on_device,
        }
    }
}

impl TensorSpec {
    pub(super) fn bytes(&self) -> usize {
        self.count.saturating_mul(self.dtype.bytes(Form::Element))
    }
}

pub(super) struct Catalogue {
    pub(super) tensors: Vec<TensorSpec>,
    pub(super) options: SetOptions,
    /// Of each tensor, in the fused buffer.
    pub(super) offsets: Vec<usize>,
    pub(super) bytes: usize,
}

impl Catalogue {
    pub(super) fn new(tensors: Vec<TensorSpec>, options: SetOptions) -> Result<Self, String> {
        let SetOptions { average, prescale, postscale, passes, chunk_bytes, .. } = options;
        if tensors.len() > TENSORS_MAX {
            return Err(format!(
                "{} tensors are more than the limit of {TENSORS_MAX}",
                tensors.len()
            ));
        } else if passes == 0 {
            return Err("a step needs at least one pass".into());
        } else if let Some(scale) = [prescale, postscale].iter().find(|scale| !scale.is_finite()) {
            return Err(format!("a scale factor is {scale}, but must be a finite number"));
        } else if let Some(bytes) = chunk_bytes.filter(|&bytes| bytes < CHUNK_BYTES_MIN) {
            return Err(format!(
                "a chunk of {bytes} bytes is below the limit of {CHUNK_BYTES_MIN}"
            ));
        }
        let is_plain = !average && prescale == 1.0 && postscale == 1.0;
        // No tensor lies at the start, so that freeing one by mistake is refused.
        let (mut names, mut offsets, mut bytes) = (HashSet::new(), Vec::new(), ALIGNMENT);
        for (index, tensor @ TensorSpec { name, dtype, .. }) in tensors.iter().enumerate() {
            if name.len() > NAME_BYTES_MAX {
                return Err(format!(
                    "the name of tensor {index} is longer than {NAME_BYTES_MAX} bytes"
                ));
            } else if !names.insert(name) {
                return Err(format!("two tensors are called {name:?}"));
            } else if Reducer::new(*dtype, Op::Sum, 1).is_err() {
                return Err(format!("the tensor {name:?} is of {dtype}, which has no sum"));
            } else if !is_plain && Reducer::new(*dtype, Op::Avg, 1).is_err() {
                return Err(format!(
                    "the tensor {name:?} is of {dtype}, which cannot be averaged or scaled"
                ));
            }
            offsets.push(bytes);
            let end = bytes
                .checked_add(tensor.bytes())
                .and_then(|end| end.checked_next_multiple_of(ALIGNMENT));
            bytes =
                end.ok_or_else(|| format!("the tensor {name:?} is too large for any memory"))?;
        }
        Ok(Self { tensors, options, offsets, bytes })
    }

    pub(super) fn op(&self) -> Op {
        if self.options.average { Op::Avg } else { Op::Sum }
    }

    /// That of a chunk, in a step that so many ranks contribute to.
    pub(super) fn reducer(&self, dtype: DType, ranks: u32) -> Reducer {
        scaled(dtype, self.op(), ranks, self.options.postscale)
    }

    /// What a pass does to the tensor at `data`, which may have had values from earlier ones.
    pub(super) fn change(
        &self,
        index: usize,
        data: *mut u8,
        mark: Mark,
        had_values: bool,
        pass: &Pass,
    ) -> Change {
        let factor = if pass.is_last { self.options.prescale } else { 1.0 };
        let (first, second) = match mark {
            Mark::Add(values) if had_values => (data.cast_const(), Some(values)),
            Mark::Add(values) => (values, None),
            _ if pass.is_last && !pass.has_values => return Change::Zero,
            _ if factor == 1.0 => return Change::None,
            _ => (data.cast_const(), None),
        };
        Change::Reduce(scaled(self.tensors[index].dtype, Op::Sum, 1, factor), first, second)
    }
}

fn scaled(dtype: DType, op: Op, ranks: u32, factor: f64) -> Reducer {
    let reducer = Reducer::new(dtype, op, ranks).expect("the catalogue checked the type");
    reducer.scaled(factor).unwrap_or(reducer)
}
