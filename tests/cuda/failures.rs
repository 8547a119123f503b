//! A call that fails lets its stream go on, and leaves the context usable.

use std::time::Duration;

use ringfold::{Call, ErrorKind, Op};
use ringfold_tests::{assert_error, oracle};
use rustix::process::Signal;

use crate::gpu::{Array, Hold, Stream, cu};
use crate::{init, needs_double, on_each_route, ranks, staging, sum, summand};

const COUNT: usize = 300_001;

#[test]
fn a_peer_killed_in_mid_call_is_named_and_the_survivors_recover() {
    for job in on_each_route() {
        job.set("LIVENESS", "1h").victim(2).run(|rank| {
            let mut group = init(&rank);
            sum(&mut group, 1).unwrap();
            let (data, stream) = (Array::of(&summand(rank.index, COUNT)), Stream::non_blocking());
            let [source, later] = [7u32, 0].map(|value| Array::of(&[value]));
            // The victim's GPU never gets to the call.
            let _hold = (rank.index == 2).then(|| Hold::on(stream));
            let call = || Call::allreduce(data.lend(), Op::Sum).stream(stream.for_call());
            let requests = [0; 2].map(|_| group.start(call()).unwrap());
            stream.copy(later.data, source.data, 1);
            rank.meet("started", 3);
            if rank.index == 2 {
                rank.raise(Signal::KILL);
            }

            // No thread of the program is in ringfold when the stream is released.
            stream.synchronize();
            assert_eq!(later.read(), [7]);
            for request in requests {
                let outcome = request.wait().map_err(|failure| failure.error);
                assert_error(outcome, ErrorKind::PeerLost, &[&rank.name_of(2)]);
            }
            group.recover().unwrap();
            assert_eq!(group.size(), 2);
            sum(&mut group, COUNT).unwrap();
        });
    }
}

#[test]
fn a_peer_killed_at_any_moment_gives_the_right_sum_or_an_error() {
    for (job, millis) in on_each_route().into_iter().zip([13, 29, 7]) {
        job.victim(1).run_with(
            |rank| {
                let mut group = init(&rank);
                sum(&mut group, COUNT).unwrap();
                rank.meet("running", 3);
                let outcome =
                    std::iter::repeat_with(|| sum(&mut group, COUNT)).find(Result::is_err);
                assert_error(outcome.unwrap(), ErrorKind::PeerLost, &[&rank.name_of(1)]);
                group.recover().unwrap();
                sum(&mut group, COUNT).unwrap();
            },
            |running| {
                (0..3).for_each(|rank| drop(running.wait_for(&format!("running-{rank}"))));
                std::thread::sleep(Duration::from_millis(millis));
                running.signal(1, Signal::KILL);
            },
        );
    }
}

#[test]
fn a_peer_killed_before_the_set_up_is_named() {
    ranks(3).victim(2).run(|rank| {
        let mut group = init(&rank);
        rank.meet("joined", 3);
        if rank.index == 2 {
            rank.raise(Signal::KILL);
        }
        assert_error(sum(&mut group, 8), ErrorKind::PeerLost, &[&rank.name_of(2)]);
        group.recover().unwrap();
        sum(&mut group, 8).unwrap();
        assert_eq!(group.device_path(), Some("ipc"));
    });
}

#[test]
fn a_peer_that_has_done_its_part_can_leave_before_our_gpu_has_the_data() {
    staging(2).run(|rank| {
        let mut group = init(&rank);
        let data = Array::of(&summand(rank.index, 8));
        if rank.index == 0 {
            for count in [1, 8] {
                group.run(Call::send(&data.lend()[..count], 1)).unwrap();
            }
            drop(group);
            return rank.post("left");
        }
        // The first receive may have to wait for the GPU, to set up.
        group.run(Call::receive(&mut data.lend()[..1], 0)).unwrap();
        let hold = Hold::on(Stream::NULL);
        let request = group.start(Call::receive(data.lend(), 0)).unwrap();
        rank.wait_for("left");
        // Time for the news to arrive.
        std::thread::sleep(Duration::from_millis(50));
        hold.open();
        request.wait().unwrap();
        oracle::assert_reduced(&data.read(), 0..1, Op::Sum);
    });
}

#[test]
fn a_failed_call_is_reported_only_once_its_gpu_can_write_no_more() {
    staging(2).run(|rank| {
        let mut group = init(&rank);
        sum(&mut group, 1).unwrap();
        rank.meet("ready", 2);
        if rank.index == 1 {
            rank.wait_for("aborted");
            return;
        }
        let (data, stream) = (Array::of(&summand(0, COUNT)), Stream::non_blocking());
        let hold = Hold::on(stream);
        let call = Call::allreduce(data.lend(), Op::Sum).stream(stream.for_call());
        let request = group.start(call).unwrap();
        group.abort_handle().abort();
        assert_error(group.barrier(), ErrorKind::Aborted, &[]);
        rank.post("aborted");
        assert!(!request.test());
        hold.open();
        assert_error(request.wait().map_err(|failure| failure.error), ErrorKind::Aborted, &[]);
        crate::gpu::write(data.data, &summand(5, COUNT));
        cu!(cuCtxSynchronize());
        oracle::assert_reduced(&data.read(), 5..6, Op::Sum);
    });
}

#[test]
fn a_stream_that_never_gets_to_the_call_times_it_out() {
    staging(2).run(|rank| {
        let mut group = init(&rank);
        sum(&mut group, 1).unwrap();
        let data = Array::of(&[0u32; 8]);
        let call = Call::allreduce(data.lend(), Op::Sum);
        let outcome = if rank.index == 0 {
            let hold = Hold::on(Stream::NULL);
            let request = group.start(call.timeout(Duration::from_millis(100))).unwrap();
            rank.wait_for("failed");
            hold.open();
            request.wait().map(drop).map_err(|failure| failure.error)
        } else {
            (group.run(call), rank.post("failed")).0
        };
        assert_error(outcome, ErrorKind::Timeout, &[&format!("the GPU of {}", rank.name_of(0))]);
        group.recover().unwrap();
        sum(&mut group, 8).unwrap();
    });
}

#[test]
fn a_context_that_dies_in_mid_call_fails_every_rank() {
    needs_double!("to kill a context");
    for job in [ranks(2), staging(2)] {
        job.run(|rank| {
            const ILLEGAL_ADDRESS: i32 = 700;
            let mut group = init(&rank);
            sum(&mut group, 1).unwrap();
            let data = std::mem::ManuallyDrop::new(Array::of(&[0u32; 8]));
            if rank.index == 1 {
                cu!(cuDoubleHoldStream(0));
            }
            let request = group.start(Call::allreduce(data.lend(), Op::Sum)).unwrap();
            if rank.index == 1 {
                cu!(cuDoubleRaiseError(ILLEGAL_ADDRESS));
            }
            let error = request.wait().unwrap_err().error.to_string();
            assert!(
                error.contains("GPU 1 has failed") && error.contains("ILLEGAL_ADDRESS"),
                "{error}"
            );
            group.recover().unwrap();
            oracle::allreduce(&mut group, &mut [0u32; 8], Op::Sum);
        });
    }
}

#[test]
fn dropping_a_group_with_a_call_pending_lets_the_stream_go_on() {
    ranks(2).run(|rank| {
        let mut group = init(&rank);
        sum(&mut group, 1).unwrap();
        rank.meet("ready", 2);
        if rank.index == 0 {
            let data = Array::of(&[0u32; 8]);
            let request = group.start(Call::allreduce(data.lend(), Op::Sum)).unwrap();
            drop(group);
            Stream::NULL.synchronize();
            assert!(request.wait().is_err());
        }
        rank.meet("over", 2);
    });
}
