//! Safe calls on the engine's group, which alone can change its thresholds.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use ringfold::{Error, ErrorKind, Op, Result};
use ringfold_engine::reduce::DType;
use ringfold_engine::{Call, Collective, Errand, Group, Span, arena};

/// For figures. Every rank gets the same bits.
pub(super) fn allreduce(group: &mut Group, figures: &mut [f64], op: Op) -> Result<()> {
    let call = Call::new(Collective::Allreduce(op), DType::F64, figures.len());
    let data = figures.as_mut_ptr().cast::<u8>();
    // SAFETY: the figures are borrowed until the call returns.
    unsafe { group.call(&call, data, data) }
}

pub(super) fn of_rank_0<const N: usize>(group: &mut Group, ours: [f64; N]) -> Result<[f64; N]> {
    let mut figures = if group.rank() == 0 { ours } else { [0.0; N] };
    allreduce(group, &mut figures, Op::Sum).map(|()| figures)
}

/// By the same way as a program's call. With no `input`, it is in place.
pub(super) fn run(
    group: &mut Group,
    collective: Collective,
    input: Option<&[f32]>,
    output: &mut [f32],
) -> Result<()> {
    let output = Span { count: output.len(), data: output.as_mut_ptr().cast() };
    let input =
        input.map_or(output, |it| Span { count: it.len(), data: it.as_ptr().cast_mut().cast() });
    if let Collective::Allreduce(_) | Collective::Broadcast(_) | Collective::Exchange(_) =
        collective
    {
        assert_eq!(input.count, output.count);
        let call = Call::new(collective, DType::F32, output.count);
        // SAFETY: both hold that many elements, and are borrowed until the call returns.
        return unsafe { group.call(&call, input.data, output.data) };
    }
    // SAFETY: both are borrowed until the call returns, and it only reads the input.
    unsafe { group.run(&Errand::new(collective, DType::F32, input, output)) }
}

/// Memory that the ranks of a host reach with no copy.
pub(super) struct Allocated(NonNull<[f32]>);

impl Allocated {
    pub(super) fn new(count: usize) -> Result<Self> {
        let bytes = count * size_of::<f32>();
        let start = arena::allocate(bytes).map_err(|error| {
            Error::new(ErrorKind::System, format!("cannot allocate {bytes} bytes: {error}"))
        })?;
        Ok(Self(NonNull::slice_from_raw_parts(start.cast(), count)))
    }

    pub(super) fn elements(&mut self) -> &mut [f32] {
        // SAFETY: the memory is ours, starts on a page and was zeroed.
        unsafe { self.0.as_mut() }
    }
}

impl Drop for Allocated {
    fn drop(&mut self) {
        // SAFETY: nothing borrows from us any more.
        unsafe { arena::free(self.0.as_ptr().cast()) };
    }
}
