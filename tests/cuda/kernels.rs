//! The kernels alone, in shapes that would take too many ranks to reach.

use std::ffi::CString;

use ringfold::Op;
use ringfold_engine::reduce::{DType, Form, Operand, Reducer};

use crate::gpu::{self, Array, cu};
use crate::ranks;
use crate::values::{Values, assert_same, operations};

#[repr(C)]
struct Reduction {
    sources: [usize; 64],
    target: usize,
    count: usize,
    factor: f64,
    /// The sources, the operation, the ranks, and whether it reads and writes partials.
    numbers: [u32; 6],
}

fn load() -> usize {
    let ptx = CString::new(include_str!("../../transport/src/cuda/kernels.ptx")).unwrap();
    let mut module = 0usize;
    gpu::select(0);
    cu!(cuModuleLoadData(&raw mut module, ptx.as_ptr()));
    module
}

fn launch<T>(module: usize, name: &str, rows: usize, argument: &T) {
    let (name, mut kernel) = (CString::new(name).unwrap(), 0usize);
    let arguments = [std::ptr::from_ref(argument)];
    cu!(cuModuleGetFunction(&raw mut kernel, module, name.as_ptr()));
    cu!(cuLaunchKernel(kernel, 2, rows, 1, 512, 1, 1, 0, 0, arguments.as_ptr(), 0));
}

#[derive(Debug)]
struct Shape {
    dtype: DType,
    op: Op,
    sources: usize,
    forms: [Form; 2],
    factor: f64,
    /// How many values the last source lies past a multiple of 16 bytes.
    skew: usize,
}

fn reduce_on_both(module: usize, scratch: &Array<u8>, shape: Shape) {
    const COUNT: usize = 333;
    const STRIDE: usize = 2720;
    let Shape { dtype, op, sources, forms: [read, written], factor, skew } = shape;
    let is_widened = dtype.bytes(read) != dtype.bytes(Form::Element);
    let start =
        |source| source * STRIDE + usize::from(source + 1 == sources) * skew * dtype.bytes(read);
    let mut memory = vec![0xee; (sources + 1) * STRIDE];
    for source in 0..sources {
        let stored = if is_widened { DType::F32 } else { dtype };
        let bytes = Values::Awkward.bytes(stored, op, source, COUNT);
        memory[start(source)..][..bytes.len()].copy_from_slice(&bytes);
    }
    let target = if read == written && sources % 2 == 1 { start(0) } else { sources * STRIDE };
    gpu::write(scratch.data, &memory);

    let [reads_partials, writes_partials] =
        [read, written].map(|form| (form == Form::Partial).into());
    let reduction = Reduction {
        sources: std::array::from_fn(|source| scratch.data as usize + start(source)),
        target: scratch.data as usize + target,
        count: COUNT,
        factor,
        numbers: [sources as u32, op as u32, 67, reads_partials, writes_partials, 0],
    };
    launch(module, &format!("reduce_{dtype}"), 1, &reduction);

    let (base, reducer) = (memory.as_mut_ptr(), Reducer::new(dtype, op, 67).unwrap());
    let operand = |source| Operand { data: base.wrapping_add(start(source)), form: read };
    let operands: Vec<_> = (0..sources).map(operand).collect();
    let reducer = reducer.scaled(factor).unwrap_or(reducer);
    // SAFETY: all lie in the memory, and the target is apart or in place.
    unsafe { reducer.reduce(&operands, &[base.add(target)], written, COUNT) };
    assert_same(&gpu::read(scratch.data, memory.len()), &memory, shape);
}

#[test]
fn reductions_of_up_to_64_sources_give_the_bits_of_the_cpu() {
    use Form::*;
    ranks(1).run(|_| {
        let (module, scratch) = (load(), Array::of(&vec![0; 200_000]));
        let mut random = fastrand::Rng::with_seed(7);
        let forms =
            [[Element, Element], [Element, Partial], [Partial, Element], [Partial, Partial]];
        for (dtype, op) in DType::ALL.iter().flat_map(|&it| operations(it).map(move |op| (it, op)))
        {
            let is_ordered = dtype.is_float() && op == Op::Avg;
            let counts = if is_ordered { (1..=64).collect() } else { vec![1, 2, 3, 4, 7, 13, 64] };
            for (turn, sources) in counts.into_iter().enumerate() {
                let factor = if dtype.is_float() && random.bool() { -0.3 } else { 1.0 };
                let (forms, skew) = (forms[turn % 4], usize::from(random.u8(..3) == 0));
                reduce_on_both(module, &scratch, Shape { dtype, op, sources, forms, factor, skew });
            }
        }
    });
}

#[test]
fn copies_at_any_alignment_touch_only_their_bytes() {
    ranks(1).run(|_| {
        let module = load();
        for bytes in [0, 1, 15, 16, 47, 1000, 70_001] {
            let stride = usize::next_multiple_of(bytes + 32, 16);
            let source = Values::Exact.bytes(DType::U8, Op::Sum, 0, stride);
            let mut expected = vec![0xee; 128 * stride];
            let (from, to) = (Array::of(&source), Array::of(&expected));
            let segments: [[usize; 3]; 128] = std::array::from_fn(|row| {
                let (start, skew) = (row * stride + row / 16 * 2 % 15, row % 16);
                expected[start..][..bytes].copy_from_slice(&source[skew..][..bytes]);
                [to.data as usize + start, from.data as usize + skew, bytes]
            });
            launch(module, "copy", 128, &segments);
            assert_same(&to.read(), &expected, bytes);
        }
    });
}
