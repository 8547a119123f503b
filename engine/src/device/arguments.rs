//! Whether a call is on device memory, and whether it is all on the right GPU.

use ringfold_transport::cuda::{self, Residence};

use super::{Binding, Gpu, Stream};
use crate::execute::Work;
use crate::reduce::Form;
use crate::{Collective, Errand, Rank, Span};

/// The GPU of a call, if it is on one. `work` is what the errand was prepared into.
#[inline]
pub(crate) fn find_gpu(
    errand: &Errand,
    work: &Work,
    rank: Rank,
    binding: &Binding,
) -> Result<Option<&'static Gpu>, String> {
    // A call that all ranks know to be empty has no data to be ordered.
    let is_empty = work.call.count == 0 && !work.call.is_pairwise();
    match errand.stream {
        Some(_) if errand.collective == Collective::Barrier => {
            Err("a barrier takes no stream".into())
        }
        None if !cuda::is_loaded() => Ok(None),
        _ if is_empty => Ok(None),
        _ => examine(errand, rank, binding),
    }
}

fn examine(errand: &Errand, rank: Rank, binding: &Binding) -> Result<Option<&'static Gpu>, String> {
    let width = errand.dtype.bytes(Form::Element);
    let spans = || buffers(errand, rank).filter(|(_, span)| span.count > 0);
    // Managed memory serves the host as well, unless the call has a stream.
    let counts = |home: &Residence| !home.is_managed || errand.stream.is_some();
    let on_device =
        |(name, span): (Name, Span)| Some((name, cuda::locate(span.data).filter(counts)?));
    let gpu = match (spans().find_map(on_device), spans().next(), errand.stream) {
        (Some((first, home)), ..) => {
            let gpu = binding.get(binding.ordinal().or(Some(home.ordinal)))?;
            for (name, span) in spans() {
                if cuda::locate(span.data).is_none() {
                    return Err(format!(
                        "{name} is in host memory, but {first} is on GPU {}",
                        home.ordinal
                    ));
                }
                gpu.check(span.data, span.count, width).map_err(|why| format!("{name} {why}"))?;
            }
            gpu
        }
        (None, Some((name, _)), Some(_)) => {
            return Err(format!("the call has a CUDA stream, but {name} is in host memory"));
        }
        (None, Some(_), None) => return Ok(None),
        // Only this rank's parts are empty, and it must still go the way of the others.
        (None, None, stream) => match buffers(errand, rank).find_map(on_device) {
            None if stream.is_none() => return Ok(None),
            home => binding.get(binding.ordinal().or(home.map(|(_, home)| home.ordinal)))?,
        },
    };
    gpu.device.check_stream(errand.stream.unwrap_or(Stream::DEFAULT)).map(|()| Some(gpu))
}

impl Gpu {
    /// What is wrong with a buffer of so many elements of this width, as the rest of a sentence.
    pub(crate) fn check(&self, start: *const u8, count: usize, width: usize) -> Result<(), String> {
        let (ours, last) = (self.device.ordinal(), start.wrapping_add(count * width - 1));
        let is_ours = |home: Residence| home.ordinal == ours;
        match cuda::locate(start) {
            None => Err(format!("is in host memory, and not on GPU {ours}")),
            Some(home) if !is_ours(home) => {
                Err(format!("is on GPU {}, but this rank uses GPU {ours}", home.ordinal))
            }
            Some(home) if !self.device.shares_context(&home) => {
                Err(format!("is not in the primary context of GPU {ours}"))
            }
            Some(home) if last.addr() >= home.end && !cuda::locate(last).is_some_and(is_ours) => {
                Err(format!("runs {} bytes past its allocation", last.addr() + 1 - home.end))
            }
            Some(_) if !start.addr().is_multiple_of(width) => {
                Err(format!("is on a GPU, and so must be aligned to {width} bytes"))
            }
            Some(_) => Ok(()),
        }
    }
}

#[derive(Clone, Copy)]
enum Name {
    Input,
    Output,
    Array(usize),
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Input => f.write_str("the input"),
            Self::Output => f.write_str("the output"),
            Self::Array(index) => write!(f, "array {index} of the list"),
        }
    }
}

/// Those that this rank uses.
fn buffers(errand: &Errand, rank: Rank) -> impl Iterator<Item = (Name, Span)> {
    use Collective::*;
    let (reads, writes, list) = match errand.collective {
        AllreduceList(_) => (false, false, &errand.list[..]),
        Reduce(_, root) | Gather(root) => (true, rank == root, &[][..]),
        Scatter(root) => (rank == root, true, &[][..]),
        Broadcast(_) | Receive(_) => (false, true, &[][..]),
        Send(_) => (true, false, &[][..]),
        _ => (true, true, &[][..]),
    };
    let sides = [
        reads.then_some((Name::Input, errand.input)),
        writes.then_some((Name::Output, errand.output)),
    ];
    let arrays = list.iter().enumerate().map(|(index, &span)| (Name::Array(index), span));
    sides.into_iter().flatten().chain(arrays)
}
