//! Allocated buffers, and very long ones.

use ringfold::{ErrorKind, Op};
use ringfold_tests::{Job, assert_error, on_each_transport, oracle};

#[test]
fn the_direct_plan_is_used_exactly_when_every_buffer_is_allocated() {
    for private_rank in [None, Some(0), Some(2)] {
        Job::new(3).set("LOG", "debug").run_with(
            |rank| {
                let mut group = rank.init();
                let (mut private, mut shared) =
                    (vec![0f32; 100_000], group.alloc(100_000).unwrap());
                let input = if private_rank == Some(rank.index) {
                    &mut private[..]
                } else {
                    &mut shared[..]
                };
                let mut output = group.alloc(100_000).unwrap();
                oracle::allreduce_into(&mut group, input, &mut output, Op::Sum);
                rank.post(&format!("done-{}", rank.index));
            },
            |running| {
                for rank in 0..3 {
                    running.wait_for(&format!("done-{rank}"));
                    assert_eq!(
                        running.log(rank).contains("planned direct"),
                        private_rank.is_none()
                    );
                }
            },
        );
    }
}

#[test]
fn ranks_may_allocate_differently_and_free_between_calls() {
    Job::new(3).run(|rank| {
        let mut group = rank.init();
        let mut kept = Vec::new();
        for call in 0..200 {
            let (count, start) =
                (2000 + 997 * call, oracle::bits(rank.index, call, 0) as usize % 5000);
            let mut buffer = group.alloc::<u16>(start + count).unwrap();
            assert!(buffer.iter().all(|&value| value == 0));
            oracle::allreduce(&mut group, &mut buffer[start..], Op::Xor);
            assert!(buffer[..start].iter().all(|&value| value == 0));
            kept.extend(start.is_multiple_of(7).then_some(buffer));
        }
    });
}

#[test]
fn a_buffer_outlives_its_group_and_serves_the_next() {
    Job::new(2).run(|rank| {
        let mut buffer = rank.init().alloc::<f64>(50_000).unwrap();
        buffer.fill(1.5);
        rank.init().allreduce(&mut buffer, Op::Sum).unwrap();
        assert!(buffer.iter().all(|&value| value == 3.0));
    });
}

#[test]
fn an_impossible_allocation_is_refused_and_breaks_nothing() {
    Job::new(2).run(|rank| {
        let mut group = rank.init();
        for count in [1 << 45, usize::MAX] {
            assert_error(
                group.alloc::<f32>(count),
                ErrorKind::System,
                &["cannot allocate", "has only"],
            );
        }
        assert!(group.alloc::<f32>(0).unwrap().is_empty());
        group.barrier().unwrap();
    });
}

#[test]
#[ignore = "needs 9 GiB of memory; `tests/run extended` runs it"]
fn more_than_2_to_the_32_elements_are_reduced_and_broadcast() {
    const COUNT: usize = (1 << 32) + 5;
    for job in on_each_transport(2) {
        job.run(|rank| {
            let mut group = rank.init();
            let mut private = vec![0u8; COUNT];
            oracle::allreduce(&mut group, &mut private, Op::Sum);
            oracle::broadcast(&mut group, &mut private, 1);
        });
    }
    Job::new(2).run(|rank| {
        let mut group = rank.init();
        let mut shared = group.alloc::<u8>(COUNT).unwrap();
        oracle::allreduce(&mut group, &mut shared, Op::Sum);
    });
}
