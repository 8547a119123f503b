//! Trains with a gradient set, whose exchange overlaps the backward pass.
//!
//! `cargo build --release --bins --examples`, then
//! `target/release/ringfold run -n 4 -- target/release/examples/gradients`.

use ringfold::{GradientOptions, Tensor};

const LAYERS: [(&str, usize); 3] = [("embedding", 1 << 20), ("hidden", 4096), ("bias", 64)];

fn main() -> ringfold::Result<()> {
    let mut group = ringfold::init()?;
    let mut weights = LAYERS.map(|(_, count)| vec![0f32; count]);

    let tensors = LAYERS.map(|(name, count)| Tensor::new::<f32>(name, count));
    let set = group.gradient_set(&tensors, &GradientOptions::new().average(true))?;
    let handles = (0..tensors.len()).map(|index| set.gradient::<f32>(index));
    let mut gradients = handles.collect::<ringfold::Result<Vec<_>>>()?;

    for _step in 0..10 {
        // Each gradient is computed in the fused buffer, and can travel while the next one is.
        for gradient in gradients.iter_mut().rev() {
            gradient.data()?.fill(group.rank() as f32);
            gradient.ready()?;
        }
        // Each layer is updated as soon as its result is there.
        for (layer, gradient) in weights.iter_mut().zip(&mut gradients).rev() {
            layer.iter_mut().zip(gradient.wait()?).for_each(|(weight, by)| *weight -= 0.5 * *by);
        }
    }
    println!("rank {} of {}: weight {}", group.rank(), group.size(), weights[0][0]);
    Ok(())
}
