//! Averages ResNet-50's gradients at each step, while the job grows, shrinks and loses workers.
//!
//! `cargo build --release --bins --examples`, then
//! `target/release/ringfold run -n 1 --min 1 -- target/release/examples/elastic`.

use ringfold::{ErrorKind, Group, Op, Result, StatePart};

const STEPS: u64 = 15;
/// A step, and the size that the job takes before it.
const SCHEDULE: [(u64, usize); 4] = [(3, 2), (6, 3), (9, 4), (12, 1)];

struct Model {
    tensors: Vec<usize>,
    step: u64,
    weights: Vec<f32>,
    gradients: Vec<f32>,
}

fn main() -> Result<()> {
    // A newcomer builds its model first, so that the others need not wait for that.
    let tensors = resnet50();
    let count = tensors.iter().sum();
    let mut model =
        Model { tensors, step: 0, weights: vec![0.0; count], gradients: vec![0.0; count] };
    let mut group = ringfold::init()?;

    let mut stale = true;
    while !group.is_detached() && (stale || model.step < STEPS) {
        stale = if stale {
            group.sync_state(&mut model.step, &mut [StatePart::new(&mut model.weights)])?;
            false
        } else {
            match advance(&mut group, &mut model) {
                Err(error) if error.kind() == ErrorKind::PeerLost => group.recover()?.changed,
                changed => changed?,
            }
        };
    }
    if group.rank() == 0 && !group.is_detached() {
        let (tensors, last) = (model.tensors.len(), model.weights[count - 1]);
        println!("{tensors} tensors, {count} weights, the last of them {last}");
    }
    Ok(())
}

/// Makes a change of membership if one is due, and returns true. Otherwise it takes a step.
fn advance(group: &mut Group, model: &mut Model) -> Result<bool> {
    let change = match SCHEDULE.iter().find(|(step, _)| *step == model.step) {
        Some(&(_, size)) => group.resize(size)?,
        None => group.update()?,
    };
    if change.changed {
        return Ok(true);
    }

    model.gradients.fill(group.rank() as f32 + 1.0);
    let mut rest = &mut model.gradients[..];
    for &count in &model.tensors {
        group.allreduce(rest.split_off_mut(..count).unwrap(), Op::Avg)?;
    }
    // Only now does the state change, so a step that fails can be taken again.
    model.weights.iter_mut().zip(&model.gradients).for_each(|(weight, by)| *weight -= by);
    if group.rank() == 0 {
        println!("step {}: size {}", model.step, group.size());
    }
    model.step += 1;
    Ok(false)
}

/// The number of values in each tensor.
fn resnet50() -> Vec<usize> {
    // A convolution, and the scale and shift of its batch norm.
    let conv = |from: usize, to: usize, side: usize| [to * from * side * side, to, to];
    let (mut layers, mut from) = (vec![conv(3, 64, 7)], 64);
    for (width, blocks) in [(64, 3), (128, 4), (256, 6), (512, 3)] {
        for block in 0..blocks {
            layers.extend([conv(from, width, 1), conv(width, width, 3), conv(width, 4 * width, 1)]);
            layers.extend((block == 0).then(|| conv(from, 4 * width, 1)));
            from = 4 * width;
        }
    }
    layers.into_iter().flatten().chain([1000 * from, 1000]).collect()
}
