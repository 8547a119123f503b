//! Device memory between hosts. The GPUs are those of the double in `tests/cuda/driver`, and
//! `dma_buf.c` lets a NIC reach them.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};

use ringfold::cuda::DeviceBuffer;
use ringfold::{Call, Group, Op, bf16};
use ringfold_tests::oracle::{self, Sample};
use ringfold_tests::{Job, Rank};

use crate::{job, network};

/// A rank on each of these hosts. Its shim is in this mode, if it has one.
fn hosts(hosts: &[usize], shim: impl Fn(usize) -> Option<&'static str>) -> Job {
    let variable = |name| std::env::var(name).expect("set by tests/rdma/run");
    let ranks = hosts.iter().enumerate();
    ranks.fold(job(hosts.len()).set("TRANSPORT", "shm,rdma"), |job, (rank, host)| {
        let mut words = vec!["env".into(), "CUDA_DOUBLE_DMA_BUF=1".into()];
        words.push(format!("LD_LIBRARY_PATH={}", variable("TEST_CUDA_DOUBLE")));
        if let Some(mode) = shim(rank) {
            words.push(format!("LD_PRELOAD={}", variable("TEST_DMA_BUF_SHIM")));
            words.push(format!("TEST_DMA_BUF={mode}"));
        }
        let job = job.set_on(rank, "SHM_DOMAIN", host).set_on(rank, "GPU", rank % 2);
        job.under(rank, &Vec::from_iter(words.iter().map(String::as_str)))
    })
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
    fn new(rank: &Rank) -> Self {
        let mut meter = Self { group: rank.init(), staged_bytes: 0 };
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
    for (layout, path) in [(&[0, 1, 2][..], "gpudirect"), (&[0, 1, 1, 0], "ipc+gpudirect")] {
        hosts(layout, |_| Some("")).run(|rank| {
            let mut meter = Meter::new(&rank);
            assert_eq!(meter.group.device_path(), Some(path));
            let before = meter.nic_bytes();
            meter.every_collective(3);
            meter.every_collective(40_001);
            let after = meter.nic_bytes();
            assert!(after[0] - before[0] > 4 * 4 * 40_001, "{before:?}, {after:?}");
            assert_eq!((meter.staged_bytes, after[1] - before[1]), (0, 0));
            rank.meet("done", layout.len());
        });
    }
}

fn assert_staged(job: Job, reason: &[&str]) {
    let body = |rank: Rank| {
        let mut meter = Meter::new(&rank);
        assert_eq!(meter.group.device_path(), Some("staging"));
        meter.every_collective(5001);
        assert!(meter.staged_bytes > 0);
    };
    job.run_with(body, |running| {
        for rank in 0..2 {
            running.wait_for_exit(rank);
            let log = running.log(rank);
            let line = log.lines().find(|line| line.contains("without GPUDirect")).unwrap_or(&log);
            assert!(reason.iter().all(|part| line.contains(part)), "{reason:?} is not in: {line}");
        }
    });
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn a_nic_that_reaches_the_wrong_pages_is_found_out_and_both_ranks_stage() {
    let job = hosts(&[0, 1], |rank| Some(["", "astray"][rank]));
    assert_staged(job, &["a check of GPUDirect gave it the wrong answer"]);
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn a_nic_or_a_library_that_takes_no_dma_buf_has_both_ranks_stage() {
    let job = hosts(&[0, 1], |rank| Some(["", "absent"][rank]));
    assert_staged(job, &["on rank 1", "it needs rdma-core 34"]);
    // The double's descriptor is no dma-buf, and a real NIC would say only that.
    let why =
        if network::is_emulated() { "ibv_reg_dmabuf_mr: Operation not supported" } else { "" };
    assert_staged(hosts(&[0, 1], |_| None), &["on rank 0", "cannot reach device memory", why]);
}
