//! What to measure.

use std::fmt::{self, Display, Formatter};

use clap::{ValueEnum, value_parser};
use ringfold::{Group, Op};
use serde::{Deserialize, Serialize};

use crate::{memory, names, size};

/// The call to measure, and at which sizes.
#[derive(Clone, Debug, clap::Args)]
pub struct Workload {
    /// The collective
    #[arg(long, value_enum, default_value = "allreduce")]
    pub(crate) operation: Operation,

    /// The type of the elements
    #[arg(long = "type", value_name = "TYPE", value_enum, default_value = "f32")]
    pub(crate) dtype: Type,

    /// How allreduce combines elements [default: sum; for bool, or]
    #[arg(long, value_enum)]
    reduction: Option<Reduction>,

    /// The smallest size
    #[arg(long, value_name = "SIZE", default_value = "8", value_parser = size::parse)]
    min_bytes: usize,

    /// The largest size; with --device cuda, 256M by default
    #[arg(long, value_name = "SIZE", default_value = "64M", value_parser = size::parse)]
    #[arg(default_value_if("device", "cuda", "256M"))]
    pub(crate) max_bytes: usize,

    /// The sizes between those two are the powers of this
    #[arg(long, value_name = "N", default_value = "4", value_parser = value_parser!(u32).range(2..))]
    factor: u32,

    /// Whose memory holds the buffers
    #[arg(long, value_enum, default_value = "cpu")]
    pub(crate) device: Processor,

    /// Where the buffers come from
    #[arg(long, value_enum, default_value = "private")]
    pub(crate) buffers: Buffers,

    /// Give allreduce an output buffer apart from its input
    #[arg(long)]
    pub(crate) out_of_place: bool,

    /// Timed samples at each size [default: as many as fit in 0.4 s, from 10 to 10000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000_000))]
    pub(crate) samples: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Operation {
    Allreduce,
    Broadcast,
    Barrier,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Type {
    F16,
    Bf16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    Bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Reduction {
    Sum,
    Avg,
    Prod,
    Min,
    Max,
    And,
    Or,
    Xor,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Buffers {
    /// Ordinary memory
    Private,
    /// From ringfold's allocator, which the ranks of a host reach with no copy
    Allocated,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Processor {
    /// The host's
    Cpu,
    /// That of each rank's GPU
    Cuda,
}

impl Workload {
    /// Whether it is for [`measure_on_gpu`](crate::measure_on_gpu).
    pub fn is_on_gpu(&self) -> bool {
        self.device == Processor::Cuda
    }

    /// Says why `local_ranks` ranks on this host cannot run it, if so.
    pub fn validate(&self, local_ranks: usize) -> Result<(), String> {
        let reduces = self.operation == Operation::Allreduce;
        if !reduces && (self.reduction.is_some() || self.out_of_place) {
            return Err("--reduction and --out-of-place apply only to allreduce".into());
        }
        if self.is_on_gpu()
            && (self.operation == Operation::Barrier || self.buffers != Buffers::Private)
        {
            return Err("--operation barrier and --buffers do not apply to --device cuda".into());
        }
        let (dtype, allowed) = (self.dtype, self.dtype.reductions());
        if let Some(reduction) = self.reduction.filter(|reduction| !allowed.contains(reduction)) {
            let allowed: Vec<_> = allowed.iter().map(name).collect();
            let (reduction, dtype, allowed) = (name(&reduction), name(&dtype), allowed.join(", "));
            return Err(format!("{dtype} has no {reduction}; its reductions are {allowed}"));
        }
        if self.min_bytes > self.max_bytes {
            let (min, max) = (size::show(self.min_bytes), size::show(self.max_bytes));
            return Err(format!("--min-bytes, {min}, is above --max-bytes, {max}"));
        }
        let buffers = local_ranks * (1 + usize::from(self.out_of_place));
        let most = memory::available_bytes().unwrap_or(isize::MAX as usize) / buffers;
        if self.operation != Operation::Barrier && self.max_bytes > most {
            let (max, most) = (size::show(self.max_bytes), most >> 20);
            return Err(format!(
                "this host lacks the memory for {buffers} × {max}; keep --max-bytes below {most}M"
            ));
        }
        Ok(())
    }

    /// `None` unless the operation reduces.
    pub(crate) fn reduction(&self) -> Option<Reduction> {
        let default = if self.dtype == Type::Bool { Reduction::Or } else { Reduction::Sum };
        (self.operation == Operation::Allreduce).then(|| self.reduction.unwrap_or(default))
    }

    /// The first rank whose workload is not rank 0's. Every rank calls this, and gets one answer.
    pub fn dissenter(&self, group: &mut Group) -> ringfold::Result<Option<usize>> {
        names::dissenter(group, self)
    }

    /// The same, with as few sizes between the smallest and the largest as can be.
    pub(crate) fn ends(&self) -> Self {
        Self { factor: u32::MAX, ..self.clone() }
    }

    /// The element counts to measure, ascending.
    pub(crate) fn counts<T>(&self) -> Vec<usize> {
        if self.operation == Operation::Barrier {
            return vec![0];
        }
        let sizes = size::sweep(self.min_bytes, self.max_bytes, self.factor as usize);
        let mut counts: Vec<_> = sizes.map(|bytes| (bytes / size_of::<T>()).max(1)).collect();
        counts.dedup();
        counts
    }
}

impl Display for Workload {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", name(&self.operation))?;
        if self.operation == Operation::Barrier {
            return Ok(());
        }
        write!(f, " of {}", name(&self.dtype))?;
        if let Some(reduction) = self.reduction() {
            let place = if self.out_of_place { "out of place" } else { "in place" };
            write!(f, ", {}, {place}", name(&reduction))?;
        }
        match self.device {
            Processor::Cpu => write!(f, ", {} buffers", name(&self.buffers)),
            Processor::Cuda => write!(f, ", CUDA buffers"),
        }
    }
}

impl Type {
    fn reductions(self) -> &'static [Reduction] {
        use Reduction::*;
        match self {
            Self::F16 | Self::Bf16 | Self::F32 | Self::F64 => &[Sum, Avg, Prod, Min, Max],
            Self::Bool => &[Min, Max, And, Or, Xor],
            _ => &[Sum, Prod, Min, Max, And, Or, Xor],
        }
    }
}

impl From<Reduction> for Op {
    fn from(reduction: Reduction) -> Self {
        match reduction {
            Reduction::Sum => Self::Sum,
            Reduction::Avg => Self::Avg,
            Reduction::Prod => Self::Prod,
            Reduction::Min => Self::Min,
            Reduction::Max => Self::Max,
            Reduction::And => Self::And,
            Reduction::Or => Self::Or,
            Reduction::Xor => Self::Xor,
        }
    }
}

/// As the command line spells it.
pub(crate) fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
