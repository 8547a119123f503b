//! `ringfold status`, the counters and the trace, on real processes.

mod counters;
mod perfetto;
mod status;
mod trace;

use ringfold::{GradientOptions, GradientSet, Group, Tensor};

/// A name that would end a JSON string, a line or a terminal's colours.
const AWKWARD: &str = "fc\"1\\\n\x1b[0m\u{e9}";

/// Two tensors, of which the first has the awkward name.
fn gradient_set(group: &mut Group) -> GradientSet {
    let tensors = [AWKWARD, "bias"].map(|name| Tensor::new::<f32>(name, 10));
    group.gradient_set(&tensors, &GradientOptions::new()).unwrap()
}

fn mark(set: &GradientSet, tensor: usize) {
    set.gradient::<f32>(tensor).unwrap().ready().unwrap();
}
