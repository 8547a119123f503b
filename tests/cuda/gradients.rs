//! Gradient sets that live on a GPU.

use ringfold::cuda::DeviceSlice;
use ringfold::{
    Call, Compression, ErrorKind, Gradient, GradientOptions, GradientSet, Group, Op, Tensor,
};
use ringfold_tests::{assert_error, oracle};
use rustix::process::Signal;

use crate::gpu::{self, Array, Hold, Stream};
use crate::{download, hosts, init, on_each_route, ranks, staging, sum, summand, upload};

/// Empty, tiny, awkward, and longer than a chunk.
const COUNTS: [usize; 7] = [3, 0, 1000, 17, 70_001, 1, 5000];

struct Model {
    set: GradientSet,
    gradients: Vec<Gradient<f32, DeviceSlice<f32>>>,
}

/// Small whole numbers, so that any order of addition is exact, even in 16 bits.
fn values(rank: usize, tensor: usize, step: usize) -> Vec<f32> {
    let start = oracle::bits(rank, tensor, step) as usize % 1000;
    (start..start + COUNTS[tensor]).map(|number| (number % 31) as f32).collect()
}

impl Model {
    fn new(group: &mut Group, options: GradientOptions) -> Self {
        let named = |(index, &count)| Tensor::new::<f32>(format!("layer.{index}"), count);
        let tensors: Vec<_> = COUNTS.iter().enumerate().map(named).collect();
        let set =
            group.gradient_set(&tensors, &options.device(true).chunk_bytes(64 << 10)).unwrap();
        let gradients =
            (0..COUNTS.len()).map(|index| set.device_gradient(index).unwrap()).collect();
        Self { set, gradients }
    }

    fn step(&mut self, rank: usize, step: usize) -> ringfold::Result<()> {
        self.step_with(rank, step, |_| None)
    }

    /// Computes and marks each tensor on one of three streams, which may be held up until all are
    /// marked, and waits for the step.
    fn step_with(
        &mut self,
        rank: usize,
        step: usize,
        hold: fn(Stream) -> Option<Hold>,
    ) -> ringfold::Result<()> {
        let sources: Vec<_> =
            (0..COUNTS.len()).map(|it| Array::of(&values(rank, it, step))).collect();
        let streams = [Stream::NULL, Stream::non_blocking(), Stream::blocking()];
        let holds = streams.map(hold);
        let marked =
            self.gradients.iter_mut().enumerate().rev().try_for_each(|(index, gradient)| {
                let stream = streams[(index + step) % 3];
                gradient.set_stream(stream.for_call())?;
                stream.copy(gradient.data()?.as_mut_ptr(), sources[index].data, COUNTS[index]);
                gradient.ready()
            });
        holds.into_iter().flatten().for_each(Hold::open);
        self.set.wait().and(marked)
    }

    /// Asserts that each tensor is the sum of its values on these ranks and steps, times a factor.
    #[track_caller]
    fn assert_holds(&mut self, terms: impl Iterator<Item = (usize, usize)> + Clone, factor: f32) {
        for (tensor, gradient) in self.gradients.iter_mut().enumerate() {
            let mut expected = vec![0.0; COUNTS[tensor]];
            for term in terms.clone().map(|(rank, step)| values(rank, tensor, step)) {
                expected.iter_mut().zip(term).for_each(|(sum, value)| *sum += value * factor);
            }
            assert!(download(gradient.data().unwrap()) == expected, "tensor {tensor}");
        }
    }
}

fn of_step(size: usize, step: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
    (0..size).map(move |rank| (rank, step))
}

#[test]
fn marks_follow_their_streams_and_steps_give_the_sum() {
    let one_queue = ranks(2).env(None, "CUDA_DOUBLE_ONE_QUEUE", 1);
    for job in on_each_route().into_iter().chain([ranks(1), one_queue]) {
        job.run(|rank| {
            let mut group = init(&rank);
            let mut model = Model::new(&mut group, GradientOptions::new().postscale(0.5));
            for step in 0..4 {
                // The first step sets up, which may wait for every stream.
                let hold = if step == 0 { |_| None } else { |stream| Some(Hold::on(stream)) };
                model.step_with(rank.index, step, hold).unwrap();
                model.assert_holds(of_step(group.size(), step), 0.5);
            }
        });
    }
}

#[test]
fn a_step_and_a_call_that_ranks_start_in_either_order_share_one_hardware_queue() {
    for job in on_each_route() {
        let job =
            job.env(None, "CUDA_DOUBLE_ONE_QUEUE", 1).env(None, "CUDA_DEVICE_MAX_CONNECTIONS", 1);
        job.run(|rank| {
            let mut group = init(&rank);
            let mut model = Model::new(&mut group, GradientOptions::new());
            sum(&mut group, 1).unwrap();
            for step in 0..6 {
                let losses = Array::of(&summand(rank.index, 70_001));
                for (tensor, gradient) in model.gradients.iter_mut().enumerate() {
                    gpu::write(
                        gradient.data().unwrap().as_mut_ptr(),
                        &values(rank.index, tensor, step),
                    );
                }
                let (early, late) = model.gradients.split_at_mut((step + 3 * rank.index) % 8);
                early.iter_mut().for_each(|gradient| gradient.ready().unwrap());
                let request = group.start(Call::allreduce(losses.lend(), Op::Sum)).unwrap();
                late.iter_mut().for_each(|gradient| gradient.ready().unwrap());
                model.set.wait().unwrap();
                request.wait().unwrap();
                model.assert_holds(of_step(3, step), 1.0);
                oracle::assert_reduced(&losses.read(), 0..3, Op::Sum);
            }
        });
    }
}

#[test]
fn passes_add_up_skips_count_as_zero_and_attached_memory_gets_the_result() {
    ranks(2).run(|rank| {
        let mut group = init(&rank);
        let options = GradientOptions::new().passes(2).prescale(4.0).average(true);
        let mut model = Model::new(&mut group, options);
        model.gradients[2].attach(upload(&group, &[f32::NAN; 1000])).unwrap();
        for (first, step) in [(0, 0), (1, 2)] {
            let addend = |(pass, tensor)| Array::of(&values(rank.index, tensor, step + pass));
            let marks = (0..2).flat_map(|pass| (0..COUNTS.len()).map(move |tensor| (pass, tensor)));
            let addends: Vec<_> = marks.clone().map(addend).collect();
            for ((_, tensor), addend) in marks.zip(&addends) {
                let gradient = &mut model.gradients[tensor];
                if rank.index < first { gradient.skip() } else { gradient.add(addend.lend()) }
                    .unwrap();
            }
            model.set.wait().unwrap();
            model.assert_holds((first..2).flat_map(|rank| [(rank, step), (rank, step + 1)]), 2.0);
        }
    });
}

#[test]
fn compression_between_hosts_keeps_small_whole_numbers() {
    for job in [hosts(&[0, 0, 1, 1]), hosts(&[0, 1])] {
        job.run(|rank| {
            let mut group = init(&rank);
            let options = GradientOptions::new().compression(Compression::Bf16);
            let mut model = Model::new(&mut group, options);
            model.step(rank.index, 0).unwrap();
            model.assert_holds(of_step(group.size(), 0), 1.0);
        });
    }
}

#[test]
fn a_rank_that_is_out_of_data_gets_the_result_of_the_others() {
    staging(2).run(|rank| {
        let mut group = init(&rank);
        let mut model = Model::new(&mut group, GradientOptions::new().uneven(true));
        for step in 0..2 {
            match rank.index {
                0 => model.step(0, step).unwrap(),
                _ => assert!(model.set.idle_device(&mut model.gradients).unwrap()),
            }
            model.assert_holds(of_step(1, step), 1.0);
        }
        assert!(!model.set.idle_device(&mut model.gradients).unwrap());
    });
}

#[test]
fn a_step_that_loses_a_peer_can_be_run_again() {
    ranks(3).victim(2).run(|rank| {
        let mut group = init(&rank);
        let mut model = Model::new(&mut group, GradientOptions::new());
        model.step(rank.index, 0).unwrap();
        rank.meet("stepped", 3);
        if rank.index == 2 {
            model.gradients[6].ready().unwrap();
            rank.raise(Signal::KILL);
        }
        assert_error(model.step(rank.index, 1), ErrorKind::PeerLost, &[&rank.name_of(2)]);
        group.recover().unwrap();
        model.step(rank.index, 1).unwrap();
        model.assert_holds(of_step(2, 1), 1.0);
    });
}

#[test]
fn a_set_takes_only_its_own_kind_of_memory_and_must_be_alike_on_all_ranks() {
    staging(2).run(|rank| {
        let (mut group, invalid) = (init(&rank), ErrorKind::InvalidArgument);
        let options = GradientOptions::new().device(rank.index == 0);
        let set = group.gradient_set(&[Tensor::new::<f32>("bias", 4)], &options).unwrap();
        let marked = if rank.index == 0 {
            assert_error(set.gradient::<f32>(0), invalid, &["bias", "is on a GPU"]);
            let mut bias = set.device_gradient::<f32>(0).unwrap();
            let attached = bias.attach(vec![0.0; 4]).map_err(|failure| failure.error);
            assert_error(attached, invalid, &["between the host and a GPU"]);
            gpu::write(bias.data().unwrap().as_mut_ptr(), &[1.0; 4]);
            bias.ready()
        } else {
            assert_error(set.device_gradient::<f32>(0), invalid, &["bias", "is in host memory"]);
            set.gradient::<f32>(0).unwrap().ready()
        };
        assert_error(set.wait().and(marked), ErrorKind::Mismatch, &["on a GPU"]);
    });
}
