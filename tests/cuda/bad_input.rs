//! Each mistake gets a clear error, and leaves the context and the group usable.

use ringfold::cuda::DeviceSlice;
use ringfold::{Call, ErrorKind, Group, Op, Result};
use ringfold_tests::{Rank, assert_error, oracle};

use crate::gpu::{self, Array, Stream, cu};
use crate::{init, needs_double, on_each_route, ranks, staging, sum};

/// Rank 1 makes the mistake, while rank 0 waits in a proper call.
fn assert_refused(
    rank: &Rank,
    group: &mut Group,
    reason: &str,
    mistake: fn(&mut Group) -> Result<()>,
) {
    if rank.index == 1 {
        assert_error(mistake(group), ErrorKind::InvalidArgument, &[reason]);
    } else {
        assert_error(sum(group, 8), ErrorKind::Mismatch, &[&rank.name_of(1), reason]);
    }
    group.recover().unwrap();
    sum(group, 8).unwrap();
}

fn sum_at(group: &mut Group, data: *mut u32, count: usize) -> Result<()> {
    // SAFETY: the call is refused before it touches anything.
    let slice = unsafe { DeviceSlice::from_raw_parts_mut(data, count) };
    group.run(Call::allreduce(slice, Op::Sum))
}

#[test]
fn buffers_of_the_wrong_kind_or_shape_and_a_capturing_stream_are_refused() {
    ranks(2).run(|rank| {
        let mut group = init(&rank);
        let mut refused = |reason, mistake| assert_refused(&rank, &mut group, reason, mistake);
        refused("the input is in host memory, but the output is on GPU", |group| {
            group.run(Call::allreduce_into(&[0u32; 8], Array::of(&[0; 8]).lend(), Op::Sum))
        });
        refused("the output is in host memory, but the input is on GPU", |group| {
            group.run(Call::allreduce_into(Array::of(&[0u32; 8]).lend(), &mut [0; 8], Op::Sum))
        });
        refused("the call has a CUDA stream, but the input is in host memory", |group| {
            group.run(Call::allreduce(&mut [0u32; 8], Op::Sum).stream(Stream::LEGACY.for_call()))
        });
        refused("must be aligned to 4 bytes", |group| {
            sum_at(group, Array::of(&[0u32; 9]).data.wrapping_byte_add(2), 8)
        });
        refused("past its allocation", |group| sum_at(group, Array::of(&[0; 8]).data, 1 << 36));
        refused("capturing a CUDA graph", |group| {
            let (data, stream, mut graph) = (Array::of(&[0u32; 8]), Stream::non_blocking(), 0usize);
            cu!(cuStreamBeginCapture_v2(stream.0, 0));
            let outcome =
                group.run(Call::allreduce(data.lend(), Op::Sum).stream(stream.for_call()));
            cu!(cuStreamEndCapture(stream.0, &raw mut graph));
            outcome
        });
    });
}

#[test]
fn a_pointer_or_a_stream_of_another_gpu_is_refused() {
    needs_double!("for two GPUs");
    fn on_gpu_0<T>(make: impl FnOnce() -> T) -> T {
        gpu::select(0);
        (make(), gpu::select(1)).0
    }
    staging(2).run(|rank| {
        let mut group = init(&rank);
        sum(&mut group, 8).unwrap();
        assert_refused(&rank, &mut group, "is on GPU 0, but this rank uses GPU 1", |group| {
            sum_at(group, on_gpu_0(|| Array::of(&[0; 8])).data, 8)
        });
        assert_refused(&rank, &mut group, "the stream is not one of GPU 1's", |group| {
            let (data, stream) = (Array::of(&[0u32; 8]), on_gpu_0(Stream::blocking));
            group.run(Call::allreduce(data.lend(), Op::Sum).stream(stream.for_call()))
        });
    });
}

#[test]
fn running_out_of_device_memory_breaks_nothing() {
    staging(2).run(|rank| {
        let mut group = init(&rank);
        let parts = ["allocate 4398046511104 bytes on GPU", "out of memory"];
        assert_error(group.alloc_device::<u32>(1 << 40), ErrorKind::System, &parts);
        assert_error(group.alloc_device::<u32>(usize::MAX), ErrorKind::System, &["allocate"]);
        sum(&mut group, 8).unwrap();
    });
}

#[test]
fn a_driver_that_is_too_old_is_named_and_the_program_can_still_use_it() {
    needs_double!("to be old");
    ranks(1).env(None, "CUDA_DOUBLE_VERSION", 11_080).run(|rank| {
        let (mut group, parts) = (init(&rank), ["too old", "CUDA 11.8", "12.0 is needed"]);
        assert_error(group.alloc_device::<u32>(1), ErrorKind::System, &parts);
        let data = Array::of(&[7; 8]);
        assert_error(sum_at(&mut group, data.data, 8), ErrorKind::InvalidArgument, &parts);
        assert_eq!(data.read(), [7; 8]);
    });
    staging(2)
        .env(None, "CUDA_DOUBLE_VERSION", 12_000)
        .run(|rank| sum(&mut init(&rank), 8).unwrap());
}

#[test]
fn asking_for_a_gpu_that_is_not_there_breaks_nothing() {
    let hidden = ranks(1).env(None, "CUDA_VISIBLE_DEVICES", "");
    let mut jobs = vec![(hidden, "CUDA_ERROR_NO_DEVICE")];
    // With only one GPU, the setting is ignored.
    jobs.extend(
        (!crate::is_real()).then(|| (ranks(1).set("GPU", 2), "GPU 2: there is no such GPU")),
    );
    for (job, reason) in jobs {
        job.run(|rank| {
            let mut group = rank.init();
            assert_error(group.alloc_device::<u32>(1), ErrorKind::System, &[reason]);
            oracle::allreduce(&mut group, &mut [0u32; 8], Op::Sum);
        });
    }
}

#[test]
fn calls_that_differ_are_shown_and_let_their_streams_go_on() {
    type Odd = fn(&mut Group) -> Result<()>;
    let odd_calls: [(Odd, &str); 3] = [
        (|group| sum(group, 1001), "sum of 1001 u32 on a GPU"),
        (|group| group.allreduce(&mut [0u32; 1000], Op::Sum), "sum of 1000 u32)"),
        (|group| group.run(Call::broadcast(Array::of(&[0u32; 1000]).lend(), 0)), "broadcast"),
    ];
    for job in on_each_route() {
        job.run(|rank| {
            let mut group = init(&rank);
            // The first of these meets a group that has yet to set up.
            for (odd, description) in odd_calls {
                let outcome = if rank.index == 1 { odd(&mut group) } else { sum(&mut group, 1000) };
                let outcome = outcome.and_then(|()| group.barrier());
                assert_error(
                    outcome,
                    ErrorKind::Mismatch,
                    &["sum of 1000 u32 on a GPU", description],
                );
                cu!(cuCtxSynchronize());
                group.recover().unwrap();
                sum(&mut group, 1000).unwrap();
            }
        });
    }
}

#[test]
fn parts_that_differ_between_their_two_ends_are_a_mismatch() {
    for job in [ranks(2), staging(2)] {
        job.run(|rank| {
            let mut group = init(&rank);
            let [input, output] = [0; 2].map(|_| Array::of(&[0u32; 8]));
            let call = Call::all_to_all(input.lend(), &mut output.lend()[rank.index..]);
            let outcome = group.run(call.output_parts(&[4 - rank.index, 4]));
            let outcome = outcome.and_then(|()| group.barrier());
            assert_error(outcome, ErrorKind::Mismatch, &["expects 3 u32 from rank 0"]);
        });
    }
}
