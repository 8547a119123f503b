//! A program's own tree.

use ringfold::{ErrorKind, Group, Op, bf16};
use ringfold_tests::{Job, assert_error, on_each_transport, oracle};

/// 2²⁴ + 1 is no `f32`, so the sum shows whether the ones met each other before they met rank 0.
fn telltale_sum(group: &mut Group) -> f32 {
    let mut value = [if group.rank() == 0 { 16_777_216.0f32 } else { 1.0 }];
    group.allreduce(&mut value, Op::Sum).unwrap();
    value[0] - 16_777_216.0
}

#[test]
fn allreduce_follows_the_tree_that_was_set_last() {
    for job in on_each_transport(5) {
        job.run(|rank| {
            let mut group = rank.init();
            let by_default = telltale_sum(&mut group);
            for (parents, ones) in [([0, 0, 1, 2, 3], 4.0), ([1, 2, 3, 4, 4], 0.0)] {
                group.set_tree(&parents).unwrap();
                assert_eq!(telltale_sum(&mut group), ones);
            }
            group.set_tree(&[]).unwrap();
            assert_eq!(telltale_sum(&mut group), by_default);
        });
    }
}

#[test]
fn trees_of_any_shape_are_right_at_any_length() {
    for job in on_each_transport(6) {
        job.run(|rank| {
            let mut group = rank.init();
            for parents in [[3, 3, 3, 3, 3, 3], [0, 0, 1, 2, 3, 4], [2, 2, 5, 4, 5, 5]] {
                group.set_tree(&parents).unwrap();
                for count in [0, 1, 1000, 1_000_003] {
                    oracle::allreduce(&mut group, &mut vec![0f32; count], Op::Avg);
                    oracle::allreduce(&mut group, &mut vec![bf16::ZERO; count], Op::Sum);
                }
            }
        });
    }
}

#[test]
fn what_is_no_tree_is_refused_and_the_group_works_on() {
    Job::new(4).run(|rank| {
        let mut group = rank.init();
        group.set_tree(&[0, 0, 1, 2]).unwrap();
        let before = telltale_sum(&mut group);
        for (parents, reason) in [
            (&[0, 2, 3, 1][..], "cycle"),
            (&[1, 2, 3, 0], "cycle"),
            (&[0, 0, 2, 2], "ranks 0 and 2 are both their own parents"),
            (&[0, 0, 4, 0], "the parent of rank 2 is not a rank"),
            (&[0, 0, 0], "3 parents, but there are 4 ranks"),
        ] {
            assert_error(group.set_tree(parents), ErrorKind::InvalidArgument, &[reason]);
        }
        assert_eq!(telltale_sum(&mut group), before);
    });
}

#[test]
fn ranks_that_set_different_trees_are_all_told_where() {
    Job::new(4).run(|rank| {
        let mut group = rank.init();
        let parents = [0, 0, 0, if rank.index == 2 { 1 } else { 0 }];
        let parts = ["the parent of rank 3", "1 on rank 2"];
        assert_error(group.set_tree(&parents), ErrorKind::Mismatch, &parts);
        let parents = &[0; 4][..if rank.index == 1 { 0 } else { 4 }];
        assert_error(group.set_tree(parents), ErrorKind::Mismatch, &["0 on rank 1"]);
        oracle::allreduce(&mut group, &mut [0i32; 9], Op::Sum);
    });
}
