//! Two-level plans, and reproducible bits, on ranks that share memory in any pattern.

use ringfold::{Group, Op, Transport, bf16};
use ringfold_tests::{Job, oracle};

/// For each rank, its host: even, uneven, dealt out in turn, and shuffled.
pub(crate) const LAYOUTS: [&[usize]; 5] = [
    &[0, 0, 0, 0, 1, 1, 1, 1],
    &[0, 0, 1, 1, 2, 2],
    &[0, 0, 0, 1, 2, 2, 2],
    &[0, 1, 2, 0, 1, 2],
    &[2, 0, 0, 3, 1, 3, 0, 4, 1],
];

#[test]
fn every_algorithm_between_hosts_is_right_on_every_layout() {
    for (turn, hosts) in LAYOUTS.into_iter().enumerate() {
        for algorithm in ["recursive-doubling", "halving-doubling", "ring", "tree"] {
            let job = Job::on_hosts(hosts)
                .set("ALLREDUCE_ALGORITHM", algorithm)
                .set("TCP_STREAMS", 1 + turn % 3);
            job.run(|rank| {
                let mut group = rank.init();
                for count in [0, 1, 7, 1000, 70_001, 1_500_003] {
                    oracle::allreduce(&mut group, &mut vec![0f32; count], Op::Avg);
                    let (mut input, mut output) =
                        (vec![bf16::ZERO; count], vec![bf16::ZERO; count]);
                    oracle::allreduce_into(&mut group, &mut input, &mut output, Op::Sum);
                    oracle::broadcast(&mut group, &mut vec![0u32; count], count % hosts.len());
                }
                for peer in (0..hosts.len()).filter(|&peer| peer != rank.index) {
                    let is_local = hosts[peer] == hosts[rank.index];
                    assert_eq!(group.transport(peer) == Some(Transport::Shm), is_local);
                }
            });
        }
    }
}

/// Pairs ranks 2i and 2i + 1, carries an odd one up, and repeats.
pub(crate) fn in_the_fixed_order(mut values: Vec<f32>) -> f32 {
    while values.len() > 1 {
        values = values
            .chunks(2)
            .map(|pair| pair.iter().copied().reduce(|a, b| a + b).unwrap())
            .collect();
    }
    values[0]
}

fn assert_fixed_order(group: &mut Group) {
    const PERIOD: usize = 1009;
    let column = |index| (0..group.size()).map(|rank| oracle::touchy(rank, index)).collect();
    let expected: Vec<_> = (0..PERIOD).map(|index| in_the_fixed_order(column(index))).collect();
    let mut shared = group.alloc::<f32>(900_000).unwrap();
    for (count, allocated) in
        [(1, false), (500, false), (30_000, false), (900_000, false), (900_000, true)]
    {
        let mut private = vec![0f32; count];
        let buffer = if allocated { &mut shared[..] } else { &mut private[..] };
        (0..count).for_each(|index| buffer[index] = oracle::touchy(group.rank(), index % PERIOD));
        group.allreduce(buffer, Op::Sum).unwrap();
        buffer.chunks(PERIOD).for_each(|part| assert_eq!(part, &expected[..part.len()], "{count}"));
    }
}

#[test]
fn reproducible_sums_have_the_same_bits_at_any_size_on_any_transport_and_layout() {
    for hosts in LAYOUTS {
        let alike =
            ["shm", "tcp"].map(|transport| Job::new(hosts.len()).set("TRANSPORT", transport));
        let overruled = Job::on_hosts(hosts).set("ALLREDUCE_ALGORITHM", "ring");
        for job in alike.into_iter().chain([Job::on_hosts(hosts), overruled]) {
            job.set("REPRODUCIBLE", 1).run(|rank| {
                let mut group = rank.init();
                assert_fixed_order(&mut group);
                group.set_tree(&vec![0; hosts.len()]).unwrap();
                assert_fixed_order(&mut group);
            });
        }
    }
}
