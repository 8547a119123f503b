//! Gradient sets, subgroups, messages and fetches, each on queue pairs of its own.

use ringfold::{Call, Compression, ErrorKind, GradientOptions, Op, Tensor, Transport};
use ringfold_tests::{assert_error, oracle};

use crate::{assert_path, job};

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn gradients_are_summed_in_the_fused_buffer_elsewhere_and_compressed() {
    const COUNTS: [usize; 6] = [70_001, 3, 9001, 9003, 40_000, 9005];
    job(2).run(|rank| {
        let mut group = rank.init();
        let tensors = COUNTS.map(|count| Tensor::new::<f32>(count.to_string(), count));
        let plain = GradientOptions::new().chunk_bytes(200 << 10);
        for options in [plain.clone(), plain.compression(Compression::F16)] {
            let set = group.gradient_set(&tensors, &options).unwrap();
            let mut gradients = [0, 1, 2, 3, 4, 5].map(|index| set.gradient::<f32>(index).unwrap());
            if rank.index == 1 {
                gradients[4].attach(vec![0.0; COUNTS[4]]).unwrap();
            }
            for step in 0..2 {
                let value = |rank: usize, index: usize| (index % 509 + rank + step) as f32;
                for gradient in &mut gradients {
                    let elements = gradient.data().unwrap().iter_mut().enumerate();
                    elements.for_each(|(index, element)| *element = value(rank.index, index));
                    gradient.ready().unwrap();
                }
                for gradient in &mut gradients {
                    let mut elements = gradient.wait().unwrap().iter().enumerate();
                    assert!(elements.all(|(index, &sum)| sum == value(0, index) + value(1, index)));
                }
            }
        }
        assert_path(&group, 1 - rank.index, Transport::Rdma, &["RDMA works"]);
    });
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn parts_messages_and_fetches_arrive_and_a_dropped_subgroup_is_no_fault() {
    const PART: usize = 30_001;
    job(3).run(|rank| {
        let (mut group, me) = (rank.init(), rank.index);
        let [mut own, mut other] = [(); 2].map(|()| group.alloc::<u32>(PART).unwrap());
        let mut all = group.alloc::<u32>(3 * PART).unwrap();
        oracle::fill(&mut own, me, Op::Max);
        group.publish("own", &own).unwrap();
        let mut part = group.subgroup(&[0, 1, 2]).unwrap().unwrap();
        part.run(Call::all_gather(&own, &mut all)).unwrap();
        (all.chunks(PART).zip(0..))
            .for_each(|(part, of)| oracle::assert_reduced(part, of..of + 1, Op::Max));
        part.run(Call::reduce_scatter(&all, &mut other, Op::Max)).unwrap();
        assert!(other[..] == own[..]);
        drop(part);

        let (next, previous) = ((me + 1) % 3, (me + 2) % 3);
        let sending = group.start(Call::send(own, next)).unwrap();
        group.run(Call::receive(&mut other, previous)).unwrap();
        oracle::assert_reduced(&other, previous..previous + 1, Op::Max);
        sending.wait().unwrap();
        assert_eq!(group.fetch(next, "own", &mut other).unwrap(), Some(1));
        oracle::assert_reduced(&other, next..next + 1, Op::Max);
        group.barrier().unwrap();
    });
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn a_long_send_that_differs_from_its_receive_is_a_mismatch() {
    job(2).run(|rank| {
        let (mut group, mut values) = (rank.init(), vec![0f32; 40_000 + rank.index]);
        let outcome = match rank.index {
            0 => group.run(Call::send(&values, 1)),
            _ => group.run(Call::receive(&mut values, 0)),
        };
        assert_error(outcome, ErrorKind::Mismatch, &["40000 f32", "40001 f32"]);
        rank.meet("failed", 2);
    });
}
