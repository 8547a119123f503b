//! One step: fill the tensors, time their exchange, check every result.

use std::time::Instant;

use ringfold::{Buffer, Gradient, GradientOptions, GradientSet, Group, Op, Result, Tensor};
use serde::{Deserialize, Serialize};

use super::backward::Backward;
use super::shapes::Shape;
use crate::pattern::Pattern;
use crate::trial::Sample;

/// The fused buffer, the tensors that live elsewhere, and the flat buffer.
pub(super) const COPIES: usize = 3;

/// A kind of step. All but `Flat` take the tensors last first, as a backward pass does.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Way {
    /// An allreduce for each tensor, in private memory.
    PerTensor,
    /// A gradient set whose tensors lie in its fused buffer.
    Fused,
    /// A gradient set whose tensors lie in private memory.
    Packed,
    /// One allreduce of as many bytes, in an allocated buffer.
    Flat,
    /// The backward pass, with no exchange.
    Backward,
    /// `Fused`, with each tensor marked as the backward pass finishes it.
    Overlapped,
}

/// What this rank contributes, and what it must get back.
pub(super) struct Patterns {
    pub(super) input: Pattern<f32>,
    pub(super) expected: Pattern<f32>,
}

/// One rank's copies of a list of tensors. Each is made when a step first needs it.
pub(super) struct Trial<'a> {
    shapes: &'a [Shape],
    options: GradientOptions,
    patterns: &'a Patterns,
    fused: Option<Set>,
    packed: Option<Set>,
    flat: Option<Buffer<f32>>,
    pub(super) backward: Backward,
    /// It shifts the patterns, so that an old result is a wrong one.
    steps: usize,
}

struct Set {
    set: GradientSet,
    gradients: Vec<Gradient<f32>>,
}

impl<'a> Trial<'a> {
    pub(super) fn new(
        shapes: &'a [Shape],
        options: GradientOptions,
        patterns: &'a Patterns,
    ) -> Self {
        let (fused, packed, flat, backward, steps) = Default::default();
        Self { shapes, options, patterns, fused, packed, flat, backward, steps }
    }

    pub(super) fn counts(&self) -> impl Iterator<Item = usize> {
        self.shapes.iter().map(|&(_, count)| count)
    }

    /// Makes the memory that `way` works on. That of `Packed` also serves `PerTensor`.
    pub(super) fn prepare(&mut self, group: &mut Group, way: Way) -> Result<()> {
        match way {
            Way::Fused | Way::Overlapped if self.fused.is_none() => {
                self.fused = Some(self.register(group)?);
            }
            Way::Packed | Way::PerTensor if self.packed.is_none() => {
                let mut set = self.register(group)?;
                for (gradient, count) in set.gradients.iter_mut().zip(self.counts()) {
                    gradient.attach(vec![0f32; count])?;
                }
                self.packed = Some(set);
            }
            Way::Flat if self.flat.is_none() => {
                self.flat = Some(group.alloc(self.counts().sum())?);
            }
            _ => {}
        }
        Ok(())
    }

    fn register(&self, group: &mut Group) -> Result<Set> {
        let tensors = self.shapes.iter().map(|(name, count)| Tensor::new::<f32>(name, *count));
        let set = group.gradient_set(&tensors.collect::<Vec<_>>(), &self.options)?;
        let gradients = (0..self.shapes.len()).map(|index| set.gradient(index));
        Ok(Set { gradients: gradients.collect::<Result<_>>()?, set })
    }

    pub(super) fn sample(&mut self, group: &mut Group, way: Way) -> Result<Sample> {
        let Patterns { input, expected } = self.patterns;
        self.prepare(group, way)?;
        self.steps += 1;
        self.visit(way, |phase, tensor| input.fill(phase, tensor))?;
        let seconds = self.step(group, way)?;
        // Checking would take memory bandwidth, or the core, from a rank that is still timing.
        group.barrier()?;
        let mut wrong = 0;
        self.visit(way, |phase, tensor| wrong += expected.count_wrong(phase, tensor))?;
        Ok(Sample { seconds, wrong })
    }

    /// Each tensor takes up the pattern where the last left it, so that no two are alike.
    fn visit(&mut self, way: Way, mut action: impl FnMut(usize, &mut [f32])) -> Result<()> {
        let mut phase = self.steps;
        let set = match way {
            Way::Fused | Way::Overlapped => &mut self.fused,
            Way::Packed | Way::PerTensor => &mut self.packed,
            Way::Backward => return Ok(()),
            Way::Flat => {
                action(phase, &mut prepared(&mut self.flat)[..]);
                return Ok(());
            }
        };
        for gradient in &mut prepared(set).gradients {
            let tensor = gradient.data()?;
            action(phase, tensor);
            phase += tensor.len();
        }
        Ok(())
    }

    fn step(&mut self, group: &mut Group, way: Way) -> Result<f64> {
        let compute = |index: usize| self.backward.compute(self.shapes[index].1);
        match way {
            Way::PerTensor => {
                let gradients = prepared(&mut self.packed).gradients.iter_mut().rev();
                let mut tensors = gradients.map(Gradient::data).collect::<Result<Vec<_>>>()?;
                timed(group, |group| {
                    tensors.iter_mut().try_for_each(|tensor| group.allreduce(tensor, Op::Sum))
                })
            }
            Way::Fused => timed(group, |_| prepared(&mut self.fused).step(|_| {})),
            Way::Packed => timed(group, |_| prepared(&mut self.packed).step(|_| {})),
            Way::Flat => {
                timed(group, |group| group.allreduce(&mut prepared(&mut self.flat)[..], Op::Sum))
            }
            Way::Backward => timed(group, |_| {
                (0..self.shapes.len()).rev().for_each(compute);
                Ok(())
            }),
            Way::Overlapped => timed(group, |_| prepared(&mut self.fused).step(compute)),
        }
    }
}

impl Set {
    fn step(&mut self, compute: impl Fn(usize)) -> Result<()> {
        for (index, gradient) in self.gradients.iter_mut().enumerate().rev() {
            compute(index);
            gradient.ready()?;
        }
        self.set.wait()
    }
}

fn prepared<T>(memory: &mut Option<T>) -> &mut T {
    memory.as_mut().expect("a sample starts by preparing its way")
}

pub(super) fn timed(group: &mut Group, step: impl FnOnce(&mut Group) -> Result<()>) -> Result<f64> {
    group.barrier()?;
    let start = Instant::now();
    step(group).map(|()| start.elapsed().as_secs_f64())
}
