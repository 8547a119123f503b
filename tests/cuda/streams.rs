//! A call keeps its place in its stream, and holds up nothing else.

use ringfold::{Call, Group, Op};
use ringfold_tests::{Job, oracle};

use crate::gpu::{self, Array, Hold, Stream};
use crate::{hosts, init, needs_double, on_each_route, ranks, staging, sum, summand};

const COUNT: usize = 300_001;

/// Its input is written, and its output read, by work on the stream that the host never waits for.
fn sum_between_copies(group: &mut Group, stream: Option<Stream>) {
    let source = Array::of(&summand(group.rank(), COUNT));
    let [data, result] = [0, 1].map(|stale| Array::of(&vec![stale; COUNT]));
    let (call, queue) = (Call::allreduce(data.lend(), Op::Sum), stream.unwrap_or(Stream::NULL));
    let call = stream.into_iter().fold(call, |call, stream| call.stream(stream.for_call()));

    let hold = Hold::on(queue);
    queue.copy(data.data, source.data, COUNT);
    let request = group.start(call).unwrap();
    queue.copy(result.data, data.data, COUNT);
    assert!(!request.test() && !queue.is_idle());
    hold.open();

    queue.synchronize();
    oracle::assert_reduced(&result.read(), 0..group.size(), Op::Sum);
    request.wait().unwrap();
}

fn on_every_kind_of_stream(job: Job) {
    job.run(|rank| {
        let mut group = init(&rank);
        sum(&mut group, 1).unwrap();
        let made = [Stream::blocking(), Stream::non_blocking()];
        sum_between_copies(&mut group, None);
        for stream in [Stream::LEGACY, Stream::PER_THREAD].into_iter().chain(made) {
            sum_between_copies(&mut group, Some(stream));
        }
    });
}

#[test]
fn a_call_starts_at_once_follows_the_work_on_its_stream_and_is_seen_by_later_work() {
    on_each_route().into_iter().chain([ranks(1)]).for_each(on_every_kind_of_stream);
}

#[test]
fn that_holds_when_all_streams_share_one_hardware_queue() {
    // Each of the two drivers has its own setting.
    for job in [ranks(2), staging(2), hosts(&[0, 1, 0])] {
        let job = job.env(None, "CUDA_DOUBLE_ONE_QUEUE", 1);
        on_every_kind_of_stream(job.env(None, "CUDA_DEVICE_MAX_CONNECTIONS", 1));
    }
}

#[test]
fn a_start_waits_for_no_peer_and_memory_can_be_freed_while_it_is_pending() {
    for job in on_each_route() {
        job.run(|rank| {
            let mut group = init(&rank);
            sum(&mut group, 1).unwrap();
            let (data, spare) = (Array::of(&summand(rank.index, COUNT)), Array::of(&[0u8]));
            if rank.index > 0 {
                rank.wait_for(&format!("started-{}", rank.index - 1));
            }
            let request = group.start(Call::allreduce(data.lend(), Op::Sum)).unwrap();
            assert!(rank.index == 2 || !request.test());
            rank.post(&format!("started-{}", rank.index));
            // It waits for the call's streams, and no thread can call the driver meanwhile.
            drop(spare);
            oracle::assert_reduced(&data.read(), 0..3, Op::Sum);
            request.wait().unwrap();
        });
    }
}

#[test]
fn more_calls_than_the_driver_can_queue_end_in_order_among_calls_on_the_host() {
    for job in [ranks(2), staging(2)] {
        job.run(|rank| {
            let mut group = init(&rank);
            sum(&mut group, 1).unwrap();
            let (data, streams) = (Array::of(&[1u64]), [Stream::blocking(), Stream::NULL]);
            let mut requests = Vec::new();
            if rank.index == 1 {
                rank.wait_for("nearly full");
            }
            for step in 0..400 {
                let op = if step % 10 == 0 { Op::Sum } else { Op::Max };
                let call = Call::allreduce(data.lend(), op).stream(streams[step % 2].for_call());
                let on_device = group.start(call).unwrap();
                requests.push((
                    on_device,
                    group.start(Call::allreduce(vec![step as u64], Op::Sum)).unwrap(),
                ));
                if step == 20 {
                    rank.post("nearly full");
                }
            }
            assert_eq!(data.read(), [1 << 40]);
            for (step, (on_device, on_host)) in requests.into_iter().enumerate() {
                on_device.wait().unwrap();
                assert_eq!(on_host.wait().unwrap(), [2 * step as u64]);
            }
        });
    }
}

#[test]
fn a_stream_that_is_held_up_holds_up_no_call_on_another() {
    needs_double!("since a GPU's streams may share a queue");
    ranks(2).run(|rank| {
        let mut group = init(&rank);
        let mut other = group.split(Some(0), 0).unwrap().unwrap();
        [&mut group, &mut other].into_iter().for_each(|group| sum(group, 1).unwrap());
        let [late, prompt] = [0; 2].map(|_| Array::of(&summand(rank.index, COUNT)));
        let hold = Hold::on(Stream::NULL);
        let request = group.start(Call::allreduce(late.lend(), Op::Sum)).unwrap();
        let call = Call::allreduce(prompt.lend(), Op::Sum);
        other.run(call.stream(Stream::non_blocking().for_call())).unwrap();
        assert!(!request.test());
        hold.open();
        request.wait().unwrap();
        [late, prompt].iter().for_each(|it| oracle::assert_reduced(&it.read(), 0..2, Op::Sum));
    });
}

#[test]
fn two_ranks_that_send_to_each_other_on_streams_of_their_own_both_end() {
    needs_double!("since a GPU's streams may share a queue");
    ranks(2).run(|rank| {
        let (mut group, peer) = (init(&rank), 1 - rank.index);
        let [ours, theirs] = [0; 2].map(|_| Array::of(&summand(rank.index, 30 * COUNT)));
        let streams = [Stream::non_blocking(), Stream::non_blocking()].map(Stream::for_call);
        let send = group.start(Call::send(ours.lend(), peer).stream(streams[0])).unwrap();
        let receive = group.start(Call::receive(theirs.lend(), peer).stream(streams[1])).unwrap();
        [send, receive].into_iter().for_each(|request| _ = request.wait().unwrap());
        oracle::assert_reduced(&theirs.read(), peer..peer + 1, Op::Sum);
    });
}

#[test]
fn a_thread_with_no_context_can_call_and_is_left_with_none() {
    ranks(2).run(|rank| {
        let mut group = init(&rank);
        let data = Array::of(&summand(rank.index, COUNT));
        let call = Call::allreduce(data.lend(), Op::Sum);
        let stranger = std::thread::spawn(move || {
            let mut context = usize::MAX;
            group.run(call).unwrap();
            gpu::cu!(cuCtxGetCurrent(&raw mut context));
            context
        });
        assert_eq!(stranger.join().unwrap(), 0);
        oracle::assert_reduced(&data.read(), 0..2, Op::Sum);
    });
}

#[test]
fn the_memory_of_a_dropped_request_lasts_until_its_call_has_ended() {
    ranks(2).run(|rank| {
        let mut group = init(&rank);
        sum(&mut group, 1).unwrap();
        let data = crate::upload(&group, &summand(rank.index, COUNT));
        if rank.index == 0 {
            drop(group.start(Call::allreduce(data, Op::Sum)).unwrap());
            rank.post("dropped");
        } else {
            rank.wait_for("dropped");
            let data = group.start(Call::allreduce(data, Op::Sum)).unwrap().wait().unwrap();
            oracle::assert_reduced(&crate::download(&data), 0..2, Op::Sum);
        }
        sum(&mut group, 2).unwrap();
    });
}
