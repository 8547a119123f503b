//! Gradient sets between real processes.

mod failures;
mod options;
mod steps;

use ringfold::{Gradient, GradientOptions, GradientSet, Group, Tensor};
use ringfold_tests::oracle;

/// Empty, tiny, awkward, and longer than the tests' chunks.
const COUNTS: [usize; 12] = [3, 0, 64, 1000, 17, 70_001, 1, 5000, 16_384, 250_003, 900, 31];

/// A set of f32 tensors, with all of its handles.
struct Model {
    set: GradientSet,
    gradients: Vec<Gradient<f32>>,
}

/// A small whole number, so that any order of addition is exact.
fn value(rank: usize, tensor: usize, step: usize, index: usize) -> f32 {
    ((oracle::bits(rank, tensor, step) % 251) as usize + index % 1009) as f32
}

fn small_chunks() -> GradientOptions {
    GradientOptions::new().chunk_bytes(256 << 10)
}

impl Model {
    fn new(group: &mut Group, counts: &[usize], options: &GradientOptions) -> Self {
        let named = |(index, &count)| Tensor::new::<f32>(format!("layer.{index}"), count);
        let tensors: Vec<_> = counts.iter().enumerate().map(named).collect();
        let set = group.gradient_set(&tensors, options).unwrap();
        let gradients = (0..counts.len()).map(|index| set.gradient(index).unwrap()).collect();
        Self { set, gradients }
    }

    /// Computes and marks these tensors.
    fn mark(
        &mut self,
        rank: usize,
        step: usize,
        tensors: impl IntoIterator<Item = usize>,
    ) -> ringfold::Result<()> {
        tensors
            .into_iter()
            .try_for_each(|tensor| compute(&mut self.gradients[tensor], rank, tensor, step))
    }

    /// Asserts that each element is this function of its tensor and its index.
    #[track_caller]
    fn assert_holds(&mut self, expected: impl Fn(usize, usize) -> f32) {
        for (tensor, gradient) in self.gradients.iter_mut().enumerate() {
            for (index, &found) in gradient.data().unwrap().iter().enumerate() {
                assert_eq!(found, expected(tensor, index), "element {index} of tensor {tensor}");
            }
        }
    }

    /// A whole step in backward order, checked.
    fn step(&mut self, group: &Group, step: usize) -> ringfold::Result<()> {
        let marked = self.mark(group.rank(), step, (0..self.gradients.len()).rev());
        self.set.wait().and(marked)?;
        self.assert_holds(|tensor, index| sum(0..group.size(), tensor, step, index));
        Ok(())
    }
}

fn compute(
    gradient: &mut Gradient<f32>,
    rank: usize,
    tensor: usize,
    step: usize,
) -> ringfold::Result<()> {
    let elements = gradient.data()?.iter_mut().enumerate();
    elements.for_each(|(index, element)| *element = value(rank, tensor, step, index));
    gradient.ready()
}

fn sum(ranks: impl Iterator<Item = usize>, tensor: usize, step: usize, index: usize) -> f32 {
    ranks.map(|rank| value(rank, tensor, step, index)).sum()
}

fn shuffled(count: usize, seed: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..count).collect();
    fastrand::Rng::with_seed(seed as u64).shuffle(&mut order);
    order
}
