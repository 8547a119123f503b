//! The double catches the mistakes that the other tests count on it to catch.

use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::Signal;

use crate::gpu::{self, Array, Hold, Stream, cu, status};
use crate::{needs_double, ranks};

/// Fails unless the mistake kills its process with this signal, and this on standard error.
fn assert_fatal(signal: Signal, message: &str, mistake: fn()) {
    ranks(1).doomed(0, signal).run_with(
        |_| {
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
                .unwrap();
            gpu::select(0);
            mistake();
        },
        |running| {
            assert_eq!(running.wait_for_exit(0).signal(), Some(signal.as_raw()));
            assert!(running.log(0).contains(message), "{}", running.log(0));
        },
    );
}

#[test]
fn the_host_cannot_touch_device_memory() {
    needs_double!("to fault");
    // SAFETY: none; the process is meant to die.
    assert_fatal(Signal::SEGV, "", || _ = unsafe { Array::of(&[1u8]).data.read_volatile() });
}

#[test]
fn work_beyond_an_allocation_or_after_its_end_aborts() {
    needs_double!("to abort");
    assert_fatal(Signal::ABORT, "overrun", || drop(gpu::read(Array::of(&[1u8; 10]).data, 11)));
    assert_fatal(Signal::ABORT, "was freed", || {
        let stale = Array::of(&[1u8; 10]).data;
        gpu::read(stale, 1);
    });
}

#[test]
fn a_missing_dependency_gives_a_wrong_result_and_an_event_mends_it() {
    needs_double!("to run streams out of step");
    ranks(1).run(|_| {
        gpu::select(0);
        let (producer, consumer, mut event) =
            (Stream::non_blocking(), Stream::non_blocking(), 0usize);
        let [source, middle, result] = [0u32; 3].map(|zero| Array::of(&[zero]));
        cu!(cuEventCreate(&raw mut event, 0));
        let wrong = |steps: std::ops::Range<u32>, is_ordered: bool| {
            let is_wrong = |&step: &u32| {
                gpu::write(source.data, &[step]);
                producer.copy(middle.data, source.data, 1);
                if is_ordered {
                    cu!(cuEventRecord(event, producer.0));
                    cu!(cuStreamWaitEvent(consumer.0, event, 0));
                }
                consumer.copy(result.data, middle.data, 1);
                cu!(cuCtxSynchronize());
                result.read() != [step]
            };
            steps.filter(is_wrong).count()
        };
        assert!(wrong(1..100, false) > 0);
        assert_eq!(wrong(100..200, true), 0);
    });
}

#[test]
fn only_blocking_streams_wait_for_the_default_one_unless_all_share_a_queue() {
    needs_double!("to choose the number of queues");
    for one_queue in [false, true] {
        ranks(1).env(None, "CUDA_DOUBLE_ONE_QUEUE", u8::from(one_queue)).run(|rank| {
            gpu::select(0);
            let array = Array::of(&[0u8; 4]);
            let hold = Hold::on(Stream::NULL);
            let streams = [Stream::blocking(), Stream::PER_THREAD, Stream::non_blocking()];
            for (index, stream) in streams.iter().enumerate() {
                stream.copy(array.data.wrapping_add(index + 1), array.data, 1);
            }
            rank.wait_until(|| one_queue || streams[2].is_idle());
            std::thread::sleep(Duration::from_millis(20));
            assert_eq!(streams.map(Stream::is_idle), [false, false, !one_queue]);
            hold.open();
            streams.into_iter().for_each(Stream::synchronize);
        });
    }
}

#[test]
fn freeing_waits_for_every_stream() {
    needs_double!("to be sure that freeing waits");
    ranks(1).run(|_| {
        gpu::select(0);
        let (array, hold) = (Array::of(&[0u8]), Hold::on(Stream::non_blocking()));
        let is_open = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(20));
                is_open.store(true, Ordering::SeqCst);
                hold.open();
            });
            drop(array);
            assert!(is_open.load(Ordering::SeqCst));
        });
    });
}

#[test]
fn a_call_with_no_context_or_the_wrong_one_fails() {
    needs_double!("for two GPUs");
    ranks(1).run(|_| {
        let [not_initialized, invalid_context, invalid_handle] = [3, 201, 400];
        let mut address = 0usize;
        assert_eq!(status!(cuMemAlloc_v2(&raw mut address, 1)), not_initialized);
        cu!(cuInit(0));
        assert_eq!(status!(cuMemAlloc_v2(&raw mut address, 1)), invalid_context);
        gpu::select(0);
        let stream = Stream::blocking();
        gpu::select(1);
        let array = Array::of(&[0u8]);
        assert_eq!(status!(cuMemsetD8Async(array.data, 0, 1, stream.0)), invalid_handle);
    });
}
