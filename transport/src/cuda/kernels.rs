//! Loads and launches `kernels.cu`, whose structs these mirror.

use std::ffi::CString;
use std::ptr::null_mut;

use cudarc::driver::sys;

use super::{Address, Device, Queue, Result, call};

const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");

/// The most sources of one reduction.
pub const SOURCES_MAX: usize = 64;
const SEGMENTS_MAX: usize = 128;

const THREADS: u32 = 512;
/// So many blocks keep megabytes of loads in flight, and leave most of a large GPU to the program.
const BLOCKS_MAX: usize = 64;
/// What a block moves with one vector in each thread.
const BLOCK_BYTES: usize = 16 * THREADS as usize;

/// One copy.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Segment {
    pub to: Address,
    pub from: Address,
    pub bytes: u64,
}

/// The argument of a reducing kernel.
#[derive(Clone, Copy)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Reduction {
    pub sources: [Address; SOURCES_MAX],
    pub target: Address,
    pub count: u64,
    pub factor: f64,
    pub source_count: u32,
    pub op: u32,
    pub ranks: u32,
    pub reads_partials: u32,
    pub writes_partials: u32,
    pub unused: u32,
}

/// The kernels, for one device. They are never unloaded.
pub struct Kernels {
    copy: sys::CUfunction,
    reductions: Vec<sys::CUfunction>,
}

// SAFETY: the driver's handles serve any thread.
unsafe impl Send for Kernels {}
// SAFETY: as above.
unsafe impl Sync for Kernels {}

impl Kernels {
    /// Loads the copy, and the reductions of the types with these names.
    ///
    /// A kernel that was left to be loaded at its first launch would wait there for all streams.
    pub fn load(device: Device, types: impl Iterator<Item = String>) -> Result<Self> {
        let (_current, mut module) = (device.enter()?, null_mut());
        // SAFETY: the text ends in NUL.
        unsafe { call!(cuModuleLoadData(&raw mut module, PTX.as_ptr().cast())) }?;
        let find = |name: String| {
            let (name, mut function) = (CString::new(name).expect("a plain name"), null_mut());
            // SAFETY: it only writes its answer.
            unsafe { call!(cuModuleGetFunction(&raw mut function, module, name.as_ptr())) }
                .map(|()| function)
        };
        let reductions = types.map(|name| find(format!("reduce_{name}"))).collect::<Result<_>>()?;
        Ok(Self { copy: find("copy".into())?, reductions })
    }

    /// Copies between any memory that the device reaches.
    ///
    /// # Safety
    /// The memory lasts until the work is done.
    pub unsafe fn copy(&self, queue: &Queue, segments: &[Segment]) -> Result<()> {
        segments.chunks(SEGMENTS_MAX).try_for_each(|segments| {
            let mut table = [Segment::default(); SEGMENTS_MAX];
            table[..segments.len()].copy_from_slice(segments);
            let lengths = segments.iter().map(|segment| segment.bytes as usize);
            let (longest, total) = (lengths.clone().max().unwrap_or(0), lengths.sum::<usize>());
            // Segments of one length share the blocks, and one that dwarfs the rest gets them all.
            let share = (BLOCKS_MAX * longest).div_ceil(total.max(1));
            // SAFETY: the caller's promise.
            unsafe { launch(self.copy, queue, (blocks(longest).min(share), segments.len()), table) }
        })
    }

    /// Runs the kernel of the type that had this index in `load`, on values of this width.
    ///
    /// # Safety
    /// That of [`Self::copy`].
    pub unsafe fn reduce(
        &self,
        queue: &Queue,
        (kind, width): (usize, usize),
        reduction: Reduction,
    ) -> Result<()> {
        let grid = (blocks(reduction.count as usize * width), 1);
        // SAFETY: the caller's promise.
        unsafe { launch(self.reductions[kind], queue, grid, reduction) }
    }
}

fn blocks(bytes: usize) -> usize {
    bytes.div_ceil(BLOCK_BYTES).min(BLOCKS_MAX)
}

/// # Safety
/// The kernel takes this argument, and the memory that it names lasts until the work is done.
unsafe fn launch<T>(
    kernel: sys::CUfunction,
    queue: &Queue,
    (x, y): (usize, usize),
    mut argument: T,
) -> Result<()> {
    let mut arguments = [(&raw mut argument).cast()];
    let (x, y, arguments) = (x.max(1) as u32, y as u32, arguments.as_mut_ptr());
    // SAFETY: the caller's promise. The driver copies the argument.
    unsafe {
        call!(cuLaunchKernel(
            kernel,
            x,
            y,
            1,
            THREADS,
            1,
            1,
            0,
            queue.stream,
            arguments,
            null_mut()
        ))
    }
}
