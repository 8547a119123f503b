//! Steps of gradient sets, whose tensors each rank keeps and marks in a way of its own.

use fastrand::Rng;
use ringfold::{GradientOptions, GradientSet, Group, Op, Result, Tensor, bf16};
use ringfold_tests::oracle::{self, Sample};

use crate::drills::up_to;

const LASTING: [usize; 6] = [1, 64, 1000, 4096, 30_000, 300_000];

/// The set that every worker has for life.
pub(crate) fn lasting(group: &mut Group) -> Result<GradientSet> {
    register::<f32>(group, &LASTING, &GradientOptions::new())
}

pub(crate) fn step_lasting(set: &GradientSet, group: &Group, common: &mut Rng) -> Result<()> {
    step::<f32>(set, &LASTING, Op::Sum, group, common)
}

pub(crate) fn step_new(group: &mut Group, bytes_max: usize, common: &mut Rng) -> Result<()> {
    let counts: Vec<_> = (0..common.usize(1..=24)).map(|_| up_to(bytes_max / 32, common)).collect();
    match common.u8(..4) {
        0 => train::<i64>(group, &counts, Op::Sum, common),
        1 => train::<bf16>(group, &counts, Op::Sum, common),
        2 => train::<f32>(group, &counts, Op::Sum, common),
        _ => train::<f32>(group, &counts, Op::Avg, common),
    }
}

/// For up to a few more steps than the set takes to learn its order.
fn train<T: Sample>(group: &mut Group, counts: &[usize], op: Op, common: &mut Rng) -> Result<()> {
    let mut options = GradientOptions::new().average(op == Op::Avg).uneven(common.bool());
    if common.bool() {
        options = options.chunk_bytes(4096 << common.u32(..10));
    }
    let set = register::<T>(group, counts, &options)?;
    (0..common.u8(1..=7)).try_for_each(|_| step::<T>(&set, counts, op, group, common))
}

fn register<T: Sample>(
    group: &mut Group,
    counts: &[usize],
    options: &GradientOptions,
) -> Result<GradientSet> {
    let tensor = |(index, &count)| Tensor::new::<T>(format!("tensor {index}"), count);
    group.gradient_set(&counts.iter().enumerate().map(tensor).collect::<Vec<_>>(), options)
}

fn step<T: Sample>(
    set: &GradientSet,
    counts: &[usize],
    op: Op,
    group: &Group,
    common: &mut Rng,
) -> Result<()> {
    let (base, is_fused) = (common.usize(..usize::MAX / 2), common.bool());
    let first_input = |index| base + index * group.size();
    let mut own = Rng::with_seed((base + group.rank()) as u64);
    let gradients = (0..counts.len()).map(|index| Ok((index, set.gradient::<T>(index)?)));
    let mut gradients = gradients.collect::<Result<Vec<_>>>()?;
    own.shuffle(&mut gradients);
    for (index, gradient) in &mut gradients {
        // An earlier step may have attached some.
        let _ = gradient.detach::<Vec<T>>();
        if !is_fused && own.bool() {
            gradient.attach(vec![T::default(); counts[*index]])?;
        }
        oracle::fill(gradient.data()?, first_input(*index) + group.rank(), op);
        gradient.ready()?;
    }
    set.wait()?;
    for (index, gradient) in &mut gradients {
        oracle::assert_reduced(gradient.data()?, first_input(*index)..first_input(*index + 1), op);
    }
    Ok(())
}
