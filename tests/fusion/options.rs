//! Averages, scales, passes, compression, missing gradients and uneven data.

use ringfold::{Compression, ErrorKind, Op};
use ringfold_tests::{Job, assert_error, on_each_layout, oracle};

use crate::*;

#[test]
fn each_rank_has_its_own_prescale_and_the_average_is_scaled_once_more() {
    for job in on_each_layout(4) {
        job.run(|rank| {
            let mut group = rank.init();
            let options = small_chunks().average(true).prescale(rank.index as f64).postscale(0.5);
            let mut model = Model::new(&mut group, &COUNTS, &options);
            model.mark(rank.index, 0, 0..COUNTS.len()).unwrap();
            model.set.wait().unwrap();
            model.assert_holds(|tensor, index| {
                (0..4).map(|it| it as f32 * value(it, tensor, 0, index)).sum::<f32>() / 8.0
            });
        });
    }
}

#[test]
fn passes_add_up_locally_and_a_tensor_with_no_gradient_counts_as_zero() {
    let has_gradient =
        |rank, tensor, pass| tensor != 7 && !oracle::bits(rank, tensor, pass).is_multiple_of(3);
    for job in on_each_layout(2) {
        job.run(|rank| {
            let mut group = rank.init();
            let mut model = Model::new(&mut group, &COUNTS, &small_chunks().passes(3));
            for passes in [0..3, 3..6] {
                for pass in passes.clone() {
                    for (tensor, gradient) in model.gradients.iter_mut().enumerate() {
                        let values: Vec<_> = (0..COUNTS[tensor])
                            .map(|it| value(rank.index, tensor, pass, it))
                            .collect();
                        if has_gradient(rank.index, tensor, pass) {
                            gradient.add(&values)
                        } else {
                            gradient.skip()
                        }
                        .unwrap();
                    }
                }
                assert_error(
                    model.gradients[0].skip(),
                    ErrorKind::InvalidArgument,
                    &["more than 3 times"],
                );
                model.set.wait().unwrap();
                let givers =
                    |tensor, pass| (0..2).filter(move |&it| has_gradient(it, tensor, pass));
                model.assert_holds(|tensor, index| {
                    passes.clone().map(|it| sum(givers(tensor, it), tensor, it, index)).sum()
                });
            }
        });
    }
}

#[test]
fn compressed_results_are_close_and_the_same_on_all_ranks_and_one_host_is_exact() {
    let layouts: [&[usize]; 4] = [&[0, 1], &[0, 1, 2, 3, 4], &[0, 0, 1, 1, 1, 2], &[0, 0, 0]];
    let algorithms = ["recursive-doubling", "halving-doubling", "ring", "tree", "two-round"];
    for (hosts, algorithm) in layouts.into_iter().flat_map(|hosts| algorithms.map(|it| (hosts, it)))
    {
        Job::on_hosts(hosts).set("ALLREDUCE_ALGORITHM", algorithm).run(|rank| {
            let mut group = rank.init();
            for (compression, precision) in
                [(Compression::Bf16, 1.0 / 256.0), (Compression::F16, 1.0 / 2048.0)]
            {
                let mut model = Model::new(
                    &mut group,
                    &COUNTS,
                    &small_chunks().compression(compression).prescale(1.125),
                );
                model.mark(rank.index, 0, shuffled(COUNTS.len(), rank.index)).unwrap();
                let mut inexact = 0;
                for (tensor, gradient) in model.gradients.iter_mut().enumerate() {
                    let found = gradient.wait().unwrap();
                    for (index, found) in found.iter().enumerate() {
                        let exact = 1.125 * sum(0..hosts.len(), tensor, 0, index);
                        assert!(
                            (found - exact).abs() <= exact * precision * hosts.len() as f32,
                            "{found} for {exact}"
                        );
                        inexact += usize::from(*found != exact);
                    }
                    let mut greatest = found.to_vec();
                    group.allreduce(&mut greatest, Op::Max).unwrap();
                    assert!(greatest == found);
                }
                assert_eq!(inexact > 0, hosts.contains(&1));
            }
        });
    }
}

#[test]
fn ranks_that_run_out_of_data_get_the_others_average_until_all_have() {
    const BATCHES: [usize; 4] = [0, 5, 2, 2];
    for job in on_each_layout(4) {
        job.run(|rank| {
            let mut group = rank.init();
            let mut model =
                Model::new(&mut group, &COUNTS, &small_chunks().average(true).uneven(true));
            for _epoch in 0..2 {
                for step in 0..5 {
                    if step < BATCHES[rank.index] {
                        model
                            .mark(rank.index, step, 0..COUNTS.len())
                            .and(model.set.wait())
                            .unwrap();
                    } else {
                        assert!(model.set.idle(&mut model.gradients).unwrap());
                    }
                    let active = (0..4).filter(|&it| step < BATCHES[it]);
                    model.assert_holds(|tensor, index| {
                        sum(active.clone(), tensor, step, index) / active.clone().count() as f32
                    });
                }
                assert!(!model.set.idle(&mut model.gradients).unwrap());
            }
        });
    }
}

#[test]
fn a_set_that_makes_no_sense_is_refused_and_breaks_nothing() {
    Job::new(2).run(|rank| {
        let mut group = rank.init();
        let (plain, w) = (GradientOptions::new, || Tensor::new::<f32>("w", 1));
        for (tensors, options, complaint) in [
            (vec![w(), w()], plain(), "two tensors are called \"w\""),
            (vec![Tensor::new::<bool>("mask", 1)], plain(), "\"mask\" is of bool"),
            (vec![Tensor::new::<i32>("n", 1)], plain().average(true), "cannot be averaged"),
            (vec![Tensor::new::<f64>("huge", usize::MAX)], plain(), "too large"),
            (vec![Tensor::new::<f32>("n".repeat(1025), 1)], plain(), "1024"),
            (vec![w()], plain().passes(0), "at least one pass"),
            (vec![w()], plain().prescale(f64::NAN), "finite"),
            (vec![w()], plain().chunk_bytes(0), "below the limit"),
        ] {
            assert_error(
                group.gradient_set(&tensors, &options),
                ErrorKind::InvalidArgument,
                &[complaint],
            );
        }
        let mut model = Model::new(&mut group, &[5], &plain());
        assert_error(model.set.idle(&mut model.gradients), ErrorKind::InvalidArgument, &["uneven"]);
        model.step(&group, 0).unwrap();
    });
}
