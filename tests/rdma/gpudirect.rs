//! Device memory between hosts. The GPUs are those of the double in `tests/cuda/driver`, and
//! `dma_buf.c` lets a NIC reach them.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};

use ringfold::cuda::DeviceBuffer;
use ringfold::{Call, Group, Op, Options, bf16};
use ringfold_tests::oracle::{self, Sample};
use ringfold_tests::{Job, Rank};

use crate::{job, network};

/// An emulated process takes seconds to get its window, so each job forms several groups in turn.
fn gpu_job(size: usize) -> Job {
    let path = |name| std::env::var(name).expect("set by tests/rdma/run");
    let double = format!("LD_LIBRARY_PATH={}", path("TEST_CUDA_DOUBLE"));
    let shim = format!("LD_PRELOAD={}", path("TEST_DMA_BUF_SHIM"));
    (0..size).fold(job(size).set("TRANSPORT", "shm,rdma"), |job, rank| {
        let job = job.set_on(rank, "GPU", rank % 2);
        job.under(rank, &["env", "CUDA_DOUBLE_DMA_BUF=1", &double, &shim])
    })
}

fn set_shim(mode: Mode) {
    // SAFETY: the shim is preloaded, and reads this `int` only while a call sets a path up.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"dma_buf_mode".as_ptr()).cast::<Mode>().write(mode) }
}

/// As in `dma_buf.c`.
#[derive(Clone, Copy)]
#[repr(C)]
enum Mode {
    Astray = 1,
    Absent,
    Unchanged,
}

/// What this rank's GPU has moved to and from the host, by copies and by kernels.
fn bytes_over_pcie() -> u64 {
    let count = |name: &CStr| {
        // SAFETY: the double is loaded, and this is its function's type.
        unsafe {
            let double = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY);
            let function = libc::dlsym(double, c"cuDoubleCount".as_ptr());
            std::mem::transmute::<*mut _, extern "C" fn(*const c_char) -> u64>(function)(
                name.as_ptr(),
            )
        }
    };
    count(c"to_host") + count(c"to_device")
}

/// Makes calls, and adds up what passes through the host during them.
struct Meter {
    group: Group,
    staged_bytes: u64,
}

impl Meter {
    /// The first call sets the path up, and checks it through the host.
    fn on_host(host: usize) -> Self {
        let options = Options::new().set("shm_domain", host.to_string());
        let mut meter = Self { group: ringfold::init_with(&options).unwrap(), staged_bytes: 0 };
        meter.allreduce::<u8>(1, Op::Max);
        Self { staged_bytes: 0, ..meter }
    }

    /// Returns what the call has left in the second of its buffers.
    fn run<T: Sample>(
        &mut self,
        contents: [&[T]; 2],
        call: impl FnOnce(&mut Group, &mut [DeviceBuffer<T>; 2]) -> ringfold::Result<()>,
    ) -> Vec<T> {
        let mut buffers = contents.map(|values| {
            let mut buffer = self.group.alloc_device(values.len()).unwrap();
            buffer.copy_from_host(values).map(|()| buffer).unwrap()
        });
        let (before, mut result) = (bytes_over_pcie(), contents[1].to_vec());
        call(&mut self.group, &mut buffers).unwrap();
        buffers[1].copy_to_host(&mut result).unwrap();
        self.staged_bytes += bytes_over_pcie() - before - size_of_val(&result[..]) as u64;
        result
    }

    fn input<T: Sample>(&self, count: usize, op: Op) -> Vec<T> {
        let mut values = vec![T::default(); count];
        oracle::fill(&mut values, self.group.rank(), op);
        values
    }

    fn allreduce<T: Sample>(&mut self, count: usize, op: Op) -> Vec<T> {
        let input = self.input(count, op);
        let result =
            self.run([&[], &input], |group, [_, data]| group.run(Call::allreduce(data, op)));
        oracle::assert_reduced(&result, 0..self.group.size(), op);
        result
    }

    /// With so many elements for each rank.
    fn every_collective(&mut self, part: usize) {
        let (rank, size) = (self.group.rank(), self.group.size());
        self.allreduce::<bf16>(part * size + 1, Op::Avg);
        let (sums, input) =
            (self.allreduce::<f32>(part * size, Op::Sum), self.input(part * size, Op::Sum));
        let ours = self.run([&input, &vec![0.5; part]], |group, [input, output]| {
            group.run(Call::reduce_scatter(&*input, output, Op::Sum))
        });
        assert!(ours == sums[rank * part..][..part]);
        let gathered = self.run([&ours, &input], |group, [input, output]| {
            group.run(Call::all_gather(&*input, output))
        });
        assert!(gathered == sums);
        let (root, input) = (size - 1, self.input::<u8>(part, Op::Max));
        let sent =
            self.run([&[], &input], |group, [_, data]| group.run(Call::broadcast(data, root)));
        oracle::assert_reduced(&sent, root..size, Op::Max);
    }

    /// Over all links: the payload that NICs put in its place, and any other.
    fn nic_bytes(&self) -> [u64; 2] {
        let links = (0..self.group.size()).filter_map(|peer| self.group.path(peer)?.counters());
        links.fold([0, 0], |[placed, other], it| {
            [placed + it.placed_bytes, other + it.direct_bytes - it.placed_bytes + it.copied_bytes]
        })
    }
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn collectives_go_from_device_to_device_and_no_byte_through_the_host() {
    const PART: usize = 5001;
    gpu_job(4).run(|rank| {
        for (hosts, path) in [([0, 1, 2, 3], "gpudirect"), ([0, 1, 1, 0], "ipc+gpudirect")] {
            let mut meter = Meter::on_host(hosts[rank.index]);
            assert_eq!(meter.group.device_path(), Some(path));
            let before = meter.nic_bytes();
            meter.every_collective(PART);
            let after = meter.nic_bytes();
            assert!(after[0] - before[0] > 4 * 4 * PART as u64, "{before:?}, {after:?}");
            assert_eq!((meter.staged_bytes, after[1] - before[1]), (0, 0));
            rank.meet(path, 4);
        }
    });
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn a_nic_that_refuses_or_misses_device_memory_has_both_ranks_stage_and_say_why() {
    // Soft-RoCE takes no dma-buf at all, and a real NIC finds that the double's is none.
    let refused = if network::is_emulated() { "Operation not supported" } else { "" };
    // A registration that succeeds is kept, so that comes last.
    let cases = [
        (Mode::Absent, "it needs rdma-core 34".into()),
        (Mode::Unchanged, format!("cannot reach device memory: ibv_reg_dmabuf_mr: {refused}")),
        (Mode::Astray, "a check of GPUDirect gave it the wrong answer".into()),
    ];
    let body = |rank: Rank| {
        for &(mode, _) in &cases {
            (rank.index == 1).then(|| set_shim(mode));
            let mut meter = Meter::on_host(rank.index);
            assert_eq!(meter.group.device_path(), Some("staging"));
            meter.every_collective(101);
            assert!(meter.staged_bytes > 0);
        }
    };
    gpu_job(2).set("LOG", "debug").run_with(body, |running| {
        for rank in 0..2 {
            running.wait_for_exit(rank);
            let log = running.log(rank);
            // The first `init` came before the program had started CUDA.
            let (first, later) = log.split_once("GPU data goes by").unwrap();
            let near = format!("near the GPU at 0000:a{rank}:00.0");
            assert!(!first.contains(&near) && later.contains(&near));
            let mut reasons = log.lines().filter(|line| line.contains("without GPUDirect"));
            for (_, why) in &cases {
                assert!(reasons.next().is_some_and(|line| line.contains(why)), "no {why:?}");
            }
        }
    });
}
