//! Type-checked, and not run.

// A fragment may stop before it has used its result.
#![allow(unused_variables)]

use ringfold::cuda::Stream;
use ringfold::{
    Call, ErrorKind, Gradient, GradientOptions, GradientSet, Group, Op, Result, StatePart, Tensor,
};

pub fn scaled(mut group: Group, gradients: Vec<f32>, mut shard: Vec<f32>) -> Result<()> {
    // sample docs/api.md: group.run(
    Ok(())
}

pub fn started(mut group: Group, gradients: Vec<f32>, compute_something_else: fn()) -> Result<()> {
    // sample docs/api.md: let request
    Ok(())
}

pub fn fetched(
    mut group: Group,
    peer: usize,
    mut weights: Vec<f32>,
    mut theirs: Vec<f32>,
) -> Result<()> {
    // sample docs/api.md: group.publish(
    Ok(())
}

pub fn on_a_gpu(mut group: Group, count: usize, stream: Stream) -> Result<()> {
    // sample docs/cuda.md: let mut gradients
    Ok(())
}

pub fn elastic(
    mut group: Group,
    steps: u64,
    mut weights: Vec<f32>,
    train: fn(&mut Group, &mut [f32]) -> Result<()>,
) -> Result<()> {
    // sample docs/elastic.md: let (mut step
    Ok(())
}

pub fn fused(
    mut group: Group,
    batches: &[Vec<f32>],
    backward_bias: fn(&[f32], &mut [f32]),
    backward_weight: fn(&[f32], &mut [f32]),
    update: fn(&[f32], &[f32]),
) -> Result<()> {
    // sample docs/gradients.md: let tensors
    Ok(())
}

pub fn idle(
    set: GradientSet,
    mut weights: Vec<f32>,
    mut gradients: Vec<Gradient<f32>>,
    update: fn(&mut [f32], &mut [Gradient<f32>]) -> Result<()>,
) -> Result<()> {
    // sample docs/gradients.md: while set.idle(
    Ok(())
}
