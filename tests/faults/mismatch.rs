//! Ranks that do not make the same call.

use ringfold::{ErrorKind, Group, Op, Result};
use ringfold_tests::{Job, assert_error, on_each_transport};

type Call = fn(&mut Group) -> Result<()>;

fn sum<const COUNT: usize>(group: &mut Group) -> Result<()> {
    group.allreduce(&mut vec![1f32; COUNT], Op::Sum)
}

fn allocated_sum<const COUNT: usize>(group: &mut Group) -> Result<()> {
    group.allreduce(&mut group.alloc::<f32>(COUNT)?, Op::Sum)
}

fn broadcast<const ROOT: usize>(group: &mut Group) -> Result<()> {
    group.broadcast(&mut [group.rank() as u8; 10], ROOT)
}

/// Rank 1 makes the `odd` call. No rank leaves before all have their error, so none learns of the
/// mismatch from a departure.
fn differ(usual: (Call, &str), odd: (Call, &str)) {
    for job in [2, 6].into_iter().flat_map(on_each_transport) {
        job.run(|rank| {
            let mut group = rank.init();
            group.barrier().unwrap();
            let (call, description) = if rank.index == 1 { odd } else { usual };
            // A rank that only sent, or that got what it asked for, learns in its next call.
            let result = call(&mut group).and_then(|()| {
                assert!(description.starts_with("broadcast"), "{description} succeeded");
                group.barrier()
            });
            let error =
                assert_error(result, ErrorKind::Mismatch, &[usual.1, odd.1, &rank.name_of(1)]);
            assert_eq!(error.rank() == Some(1), rank.index != 1, "{error}");
            assert_error(group.barrier(), ErrorKind::Mismatch, &["an earlier call", odd.1]);
            rank.meet("told", group.size());
        });
    }
}

#[test]
fn a_differing_count_shows_both_calls() {
    differ(
        (sum::<1000>, "allreduce #2 (sum of 1000 f32)"),
        (sum::<1001>, "allreduce #2 (sum of 1001 f32)"),
    );
    differ((sum::<1>, "sum of 1 f32"), (sum::<0>, "sum of 0 f32"));
}

#[test]
fn counts_that_choose_different_algorithms_show_both_calls() {
    differ((sum::<2>, "sum of 2 f32"), (sum::<3_000_000>, "sum of 3000000 f32"));
    differ((sum::<3_000_000>, "sum of 3000000 f32"), (sum::<2>, "sum of 2 f32"));
    differ((allocated_sum::<50_000>, "sum of 50000 f32"), (sum::<2>, "sum of 2 f32"));
    differ(
        (allocated_sum::<50_000>, "sum of 50000 f32"),
        (allocated_sum::<40_000>, "sum of 40000 f32"),
    );
}

#[test]
fn a_differing_type_or_reduction_shows_both_calls() {
    differ(
        (sum::<8>, "sum of 8 f32"),
        (|group| group.allreduce(&mut [1i32; 8], Op::Sum), "sum of 8 i32"),
    );
    differ(
        (sum::<8>, "sum of 8 f32"),
        (|group| group.allreduce(&mut [1f32; 8], Op::Max), "max of 8 f32"),
    );
}

#[test]
fn a_differing_operation_shows_both_calls() {
    differ((sum::<0>, "allreduce #2"), (Group::barrier, "barrier #2"));
    differ((Group::barrier, "barrier #2"), (broadcast::<1>, "broadcast #2"));
    differ((broadcast::<0>, "broadcast #2"), (sum::<8>, "allreduce #2"));
}

#[test]
fn two_roots_or_none_show_both_calls() {
    differ(
        (broadcast::<0>, "broadcast #2 (10 u8 from root 0)"),
        (broadcast::<1>, "broadcast #2 (10 u8 from root 1)"),
    );
    differ(
        (broadcast::<1>, "broadcast #2 (10 u8 from root 1)"),
        (broadcast::<0>, "broadcast #2 (10 u8 from root 0)"),
    );
}

#[test]
fn a_waiting_rank_is_told_even_if_the_root_has_gone_off_to_compute() {
    for job in on_each_transport(3) {
        job.set("BROADCAST_ALGORITHM", "flat").run(|rank| {
            let mut group = rank.init();
            // Opens every link, so that sending needs nothing of the receiver.
            (0..3).for_each(|root| group.broadcast(&mut [0u8], root).unwrap());
            if rank.index == 2 {
                assert_error(
                    broadcast::<1>(&mut group),
                    ErrorKind::Mismatch,
                    &["from root 0", "from root 1"],
                );
                rank.post("told");
            } else {
                let _ = broadcast::<0>(&mut group);
                rank.wait_for("told");
            }
        });
    }
}

#[test]
fn invalid_arguments_on_one_rank_leave_no_peer_waiting() {
    let cases: [(Call, &str); 4] = [
        (|group| group.allreduce(&mut [1i32], Op::Avg), "avg is not defined for i32"),
        (|group| group.allreduce(&mut [1f32], Op::Xor), "xor is not defined for f32"),
        (|group| group.allreduce_into(&[1f32; 2], &mut [1f32; 3], Op::Sum), "the output has 3"),
        (broadcast::<3>, "the root is 3"),
    ];
    for (call, reason) in cases {
        for job in on_each_transport(3) {
            job.run(|rank| {
                let mut group = rank.init();
                let error = match rank.index {
                    2 => assert_error(call(&mut group), ErrorKind::InvalidArgument, &[reason]),
                    _ => assert_error(
                        sum::<1>(&mut group),
                        ErrorKind::Mismatch,
                        &[reason, &rank.name_of(2)],
                    ),
                };
                assert_eq!(error.rank(), Some(2));
                rank.meet("told", 3);
            });
        }
    }
}

#[test]
fn a_group_of_one_refuses_the_same_calls() {
    Job::new(1).run(|rank| {
        drop(assert_error(
            broadcast::<1>(&mut rank.init()),
            ErrorKind::InvalidArgument,
            &["the root is 1"],
        ))
    });
}
