//! Averages a gradient over the ranks.
//!
//! `cargo build --release --bins --examples`, then
//! `target/release/ringfold run -n 4 -- target/release/examples/average`.

use ringfold::Op;

fn main() -> ringfold::Result<()> {
    let mut group = ringfold::init()?;

    // Every rank starts from the weights of rank 0.
    let mut weights = vec![group.rank() as f32 + 1.0; 1000];
    group.broadcast(&mut weights, 0)?;

    // Any slice will do. One from `alloc` is reduced with no copy.
    let mut gradients = group.alloc::<f32>(weights.len())?;
    gradients.fill(group.rank() as f32);
    group.allreduce(&mut gradients, Op::Avg)?;

    group.barrier()?;
    println!(
        "rank {} of {}: weight {}, mean gradient {}",
        group.rank(),
        group.size(),
        weights[0],
        gradients[0]
    );
    Ok(())
}
