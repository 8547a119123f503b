//! Which gradients to exchange, and how.

use clap::builder::RangedU64ValueParser;
use clap::{ValueEnum, value_parser};
use ringfold::{Compression, GradientOptions, Group};
use serde::Serialize;

use super::shapes::{self, Shape};
use super::trial::COPIES;
use crate::pattern::NARROW_RANKS_MAX;
use crate::{memory, names, size};

const TENSORS_DEFAULT: usize = 1000;
const TENSOR_BYTES_DEFAULT: usize = 1024;
const TENSORS_MAX: u64 = 1_000_000;
/// Each length of `--tensors` takes two gradient sets, and all are alive at once.
const LENGTHS_MAX: usize = 8;
/// The least that a gradient set accepts.
const CHUNK_BYTES_MIN: usize = 256;

/// A model's gradients, and the options of their set.
#[derive(Clone, Debug, clap::Args)]
pub struct Workload {
    /// Whose gradients to exchange
    #[arg(value_enum)]
    pub(super) model: Model,

    /// How many tensors a uniform model has; several numbers are set side by side [default: 1000]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = RangedU64ValueParser::<usize>::from(1..=TENSORS_MAX))]
    tensors: Vec<usize>,

    /// The size of each tensor of a uniform model [default: 1K]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    tensor_bytes: Option<usize>,

    /// How much a gradient set exchanges at a time [default: chosen for the transport]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    pub(super) chunk_bytes: Option<usize>,

    /// Have gradient sets send 16 bits an element between hosts
    #[arg(long, value_name = "TYPE", value_enum)]
    pub(super) compress: Option<Compress>,

    /// Measure how much of the transfer a simulated backward pass of the same length hides
    #[arg(long)]
    pub(super) overlap: bool,

    /// Timed steps of each kind [default: as many as fit in 5 s, from 7 to 1000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    pub(super) rounds: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Model {
    /// ResNet-50
    Resnet50,
    /// VGG-16
    Vgg16,
    /// BERT-base
    Bert,
    /// Tensors of one size
    Uniform,
}

#[derive(Clone, Copy, Debug, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Compress {
    Bf16,
    F16,
}

impl Workload {
    /// Says why these options make no sense together, if so.
    pub fn validate(&self) -> Result<(), String> {
        let is_shaped = !self.tensors.is_empty() || self.tensor_bytes.is_some();
        if is_shaped && self.model != Model::Uniform {
            Err("--tensors and --tensor-bytes apply only to the uniform model".into())
        } else if self.tensors.len() > LENGTHS_MAX {
            Err(format!("--tensors takes at most {LENGTHS_MAX} numbers"))
        } else if self.chunk_bytes.is_some_and(|bytes| bytes < CHUNK_BYTES_MIN) {
            Err(format!("--chunk-bytes must be at least {CHUNK_BYTES_MIN}"))
        } else {
            Ok(())
        }
    }

    /// Says why so many ranks, `local_ranks` of them on this host, cannot run it, if so.
    pub fn fits(&self, ranks: usize, local_ranks: usize) -> Result<(), String> {
        if self.compress.is_some() && ranks > NARROW_RANKS_MAX {
            return Err(format!(
                "--compress takes at most {NARROW_RANKS_MAX} ranks: longer sums cannot be checked exactly"
            ));
        }
        let counts = self.lists().into_iter().flatten().map(|(_, count)| count as u128);
        let needed = counts.sum::<u128>() * (size_of::<f32>() * COPIES * local_ranks) as u128;
        match memory::available_bytes().unwrap_or(isize::MAX as usize) as u128 {
            free if needed > free => Err(format!(
                "this host lacks the memory for {local_ranks} × {COPIES} copies of the gradients: they take {} MiB, and {} MiB is free",
                needed >> 20,
                free >> 20
            )),
            _ => Ok(()),
        }
    }

    /// The first rank whose workload is not rank 0's. Every rank calls this, and gets one answer.
    pub fn dissenter(&self, group: &mut Group) -> ringfold::Result<Option<usize>> {
        names::dissenter(group, self)
    }

    /// A line for each tensor, with its name and its bytes, in the order of the forward pass.
    pub fn listing(&self) -> String {
        let line = |(name, count): Shape| format!("{name} {}\n", count * size_of::<f32>());
        self.lists().into_iter().flatten().map(line).collect()
    }

    /// The lists of tensors to measure.
    pub(super) fn lists(&self) -> Vec<Vec<Shape>> {
        match self.model {
            Model::Resnet50 => vec![shapes::resnet50()],
            Model::Vgg16 => vec![shapes::vgg16()],
            Model::Bert => vec![shapes::bert()],
            Model::Uniform => {
                let count = self.tensor_bytes.unwrap_or(TENSOR_BYTES_DEFAULT) / size_of::<f32>();
                let lengths =
                    if self.tensors.is_empty() { &[TENSORS_DEFAULT] } else { &self.tensors[..] };
                lengths.iter().map(|&tensors| shapes::uniform(tensors, count.max(1))).collect()
            }
        }
    }

    pub(super) fn set_options(&self) -> GradientOptions {
        let options = match self.compress {
            None => GradientOptions::new(),
            Some(Compress::Bf16) => GradientOptions::new().compression(Compression::Bf16),
            Some(Compress::F16) => GradientOptions::new().compression(Compression::F16),
        };
        match self.chunk_bytes {
            None => options,
            Some(bytes) => options.chunk_bytes(bytes),
        }
    }
}
