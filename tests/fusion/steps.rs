//! Steps that succeed.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ringfold::{GradientOptions, Op, Tensor, bf16};
use ringfold_tests::{Job, on_each_layout, on_each_transport, oracle};

use crate::*;

#[test]
fn tensors_are_summed_in_any_order_wherever_each_rank_keeps_them() {
    for (size, elsewhere) in [(2, 0), (3, 1), (4, 2)] {
        for job in on_each_layout(size) {
            job.run(|rank| {
                let mut group = rank.init();
                let mut model = Model::new(&mut group, &COUNTS, &small_chunks());
                for step in 0..7 {
                    // From the middle on, some tensors move out: to private memory, or to allocated.
                    for tensor in (0..COUNTS.len())
                        .filter(|it| step == 5 && (it + rank.index) % 3 <= elsewhere)
                    {
                        match tensor % 2 {
                            0 => model.gradients[tensor].attach(vec![0.0; COUNTS[tensor]]).unwrap(),
                            _ => model.gradients[tensor]
                                .attach(group.alloc(COUNTS[tensor]).unwrap())
                                .unwrap(),
                        }
                    }
                    model
                        .mark(rank.index, step, shuffled(COUNTS.len(), 10 * step + rank.index))
                        .unwrap();
                    model.set.wait().unwrap();
                    model.assert_holds(|tensor, index| sum(0..size, tensor, step, index));
                }
            });
        }
    }
}

#[test]
fn each_tensor_is_marked_and_waited_for_on_a_thread_of_its_own() {
    for job in on_each_transport(3) {
        job.run(|rank| {
            let (mut group, rank) = (rank.init(), &rank);
            let mut model = Model::new(&mut group, &COUNTS, &small_chunks());
            for step in 0..10 {
                std::thread::scope(|scope| {
                    for (tensor, gradient) in model.gradients.iter_mut().enumerate() {
                        scope.spawn(move || {
                            compute(gradient, rank.index, tensor, step).unwrap();
                            let expected =
                                (0..COUNTS[tensor]).map(|index| sum(0..3, tensor, step, index));
                            assert!(gradient.wait().unwrap().iter().copied().eq(expected));
                        });
                    }
                });
            }
        });
    }
}

#[test]
fn once_the_order_is_learned_the_first_tensors_finish_before_the_last_are_marked() {
    for job in on_each_layout(3) {
        job.run(|rank| {
            let (mut group, order) = (rank.init(), shuffled(200, 1));
            let mut model =
                Model::new(&mut group, &[256; 200], &GradientOptions::new().chunk_bytes(16 << 10));
            for step in 0..6 {
                model.mark(rank.index, step, order[..100].iter().copied()).unwrap();
                if step > 0 {
                    rank.wait_until(|| {
                        order[..96].iter().all(|&it| model.gradients[it].test().unwrap())
                    });
                }
                oracle::allreduce(&mut group, &mut [0f32; 30_000], Op::Sum);
                model.mark(rank.index, step, order[100..].iter().copied()).unwrap();
                group.barrier().unwrap();
                model.set.wait().unwrap();
                model.assert_holds(|tensor, index| sum(0..3, tensor, step, index));
            }
        });
    }
}

#[test]
fn two_sets_and_one_of_a_subgroup_step_at_once_in_different_orders() {
    Job::on_hosts(&[0, 0, 1]).run(|rank| {
        let mut group = rank.init();
        let mut part = group.subgroup(&[0, 1, 2]).unwrap().unwrap();
        let own = [&COUNTS[..], &COUNTS[3..]]
            .map(|counts| Model::new(&mut group, counts, &small_chunks()));
        let mut models: Vec<_> =
            own.into_iter().chain([Model::new(&mut part, &COUNTS, &small_chunks())]).collect();
        models.rotate_left(rank.index);
        for step in 0..3 {
            models
                .iter_mut()
                .for_each(|it| it.mark(rank.index, step, 0..it.gradients.len()).unwrap());
            for model in &mut models {
                model.set.wait().unwrap();
                model.assert_holds(|tensor, index| sum(0..3, tensor, step, index));
            }
        }
    });
}

#[test]
fn types_mix_in_one_set_and_half_precision_is_rounded_once() {
    for job in on_each_layout(4) {
        job.run(|rank| {
            let mut group = rank.init();
            let tensor = |index: usize| match (index.to_string(), COUNTS[index / 2]) {
                (name, count) if index.is_multiple_of(2) => Tensor::new::<bf16>(name, count),
                (name, count) => Tensor::new::<i64>(name, count),
            };
            let set = group
                .gradient_set(&(0..24).map(tensor).collect::<Vec<_>>(), &small_chunks())
                .unwrap();
            let pair = |index: usize| {
                (
                    set.gradient::<bf16>(2 * index).unwrap(),
                    set.gradient::<i64>(2 * index + 1).unwrap(),
                )
            };
            let mut pairs: Vec<_> = (0..12).map(pair).collect();
            for (half, whole) in &mut pairs {
                oracle::fill(half.data().unwrap(), rank.index, Op::Sum);
                oracle::fill(whole.data().unwrap(), rank.index, Op::Sum);
                half.ready().and(whole.ready()).unwrap();
            }
            for (half, whole) in &mut pairs {
                oracle::assert_reduced(half.wait().unwrap(), 0..4, Op::Sum);
                oracle::assert_reduced(whole.wait().unwrap(), 0..4, Op::Sum);
            }
        });
    }
}

#[test]
fn a_hundred_thousand_tensors_and_none_are_both_sets() {
    for job in [Job::new(1), Job::new(2)] {
        job.run(|rank| {
            let mut group = rank.init();
            for counts in [vec![], vec![3; 100_000]] {
                let mut model = Model::new(&mut group, &counts, &GradientOptions::new());
                (0..2).for_each(|step| model.step(&group, step).unwrap());
            }
        });
    }
}

/// Runs steps with a random order and random delays. Returns each one's results.
fn steps_at_random(group: &mut Group, seed: usize) -> Vec<Vec<Vec<f32>>> {
    let (mut model, rank) =
        (Model::new(group, &COUNTS, &small_chunks().average(true)), group.rank());
    let step = |step| {
        for tensor in shuffled(COUNTS.len(), 100 * seed + 10 * step + rank) {
            std::thread::sleep(Duration::from_micros(
                oracle::bits(rank, tensor, seed + step) % 500,
            ));
            model.gradients[tensor].add(&touchy(rank, tensor)).unwrap();
        }
        model.gradients.iter_mut().map(|gradient| gradient.wait().unwrap().to_vec()).collect()
    };
    (0..4).map(step).collect()
}

fn touchy(rank: usize, tensor: usize) -> Vec<f32> {
    (0..COUNTS[tensor]).map(|index| oracle::touchy(rank, index + tensor)).collect()
}

#[test]
fn reproducible_results_have_the_same_bits_fused_and_unfused() {
    for hosts in [&[0, 0, 0, 0, 0][..], &[0, 1, 2, 3, 4], &[0, 0, 0, 1, 2, 2]] {
        Job::on_hosts(hosts).set("REPRODUCIBLE", 1).run(|rank| {
            let mut group = rank.init();
            let mut unfused: Vec<_> =
                (0..COUNTS.len()).map(|tensor| touchy(rank.index, tensor)).collect();
            unfused.iter_mut().for_each(|values| group.allreduce(values, Op::Avg).unwrap());
            assert!(steps_at_random(&mut group, 1).iter().all(|fused| *fused == unfused));
        });
    }
}

#[test]
fn the_order_that_is_learned_never_changes_the_bits() {
    for algorithm in ["auto", "ring"] {
        Job::on_hosts(&[0, 1, 1, 2, 3, 4]).set("ALLREDUCE_ALGORITHM", algorithm).run(|rank| {
            let mut group = rank.init();
            let steps = [1, 2].map(|seed| steps_at_random(&mut group, seed)).concat();
            assert!(steps.iter().all(|step| *step == steps[0]));
        });
    }
}

#[test]
fn a_wait_for_all_that_comes_before_the_marks_waits_for_them() {
    Job::new(2).run(|rank| {
        let mut group = rank.init();
        let Model { set, gradients } = &mut Model::new(&mut group, &[100], &small_chunks());
        for step in 0..50 {
            let is_marked = AtomicBool::new(false);
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    std::thread::sleep(Duration::from_micros(200));
                    is_marked.store(true, SeqCst);
                    compute(&mut gradients[0], rank.index, 0, step).unwrap();
                    assert_eq!(gradients[0].wait().unwrap()[7], sum(0..2, 0, step, 7));
                });
                set.wait().unwrap();
                assert!(is_marked.load(SeqCst));
            });
        }
    });
}
