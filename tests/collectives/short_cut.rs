//! Small calls in one host, in which some ranks take the short cut and others the executor.

use std::thread::sleep;
use std::time::Duration;

use ringfold::{Call, Op};
use ringfold_tests::{Job, oracle};

/// The late rank finds every message there and takes the short cut, which ends at 13 ranks. The others
/// hand over to the executor.
#[test]
fn small_even_parts_arrive_whichever_rank_is_late() {
    for size in [2, 13, 14] {
        Job::new(size).run(|rank| {
            let mut group = rank.init();
            let me = group.rank();
            for (late, part) in [(0, 1), (size - 1, 30), (size / 2, 1024)] {
                let value = |from: usize, index: usize| (from << 16 | index) as u32;
                let input = Vec::from_iter((0..size * part).map(|index| value(me, index)));
                let ours = |from| (me * part..(me + 1) * part).map(move |index| value(from, index));
                let mut output = vec![0; size * part];
                let dawdle = || sleep(Duration::from_millis(5) * u32::from(me == late));

                dawdle();
                group.run(Call::all_to_all(&input, &mut output)).unwrap();
                assert!(output.iter().copied().eq((0..size).flat_map(ours)));
                dawdle();
                group.run(Call::all_gather(&input[..part], &mut output)).unwrap();
                let firsts = |from| (0..part).map(move |index| value(from, index));
                assert!(output.iter().copied().eq((0..size).flat_map(firsts)));
                dawdle();
                group.run(Call::reduce_scatter(&input, &mut output[..part], Op::Max)).unwrap();
                assert!(output[..part].iter().copied().eq(ours(size - 1)));
            }
            group.barrier().unwrap();
        });
    }
}

/// At these sizes a rank with a private buffer takes the short cut, while one with an allocated buffer
/// offers it. The broadcasts leave the link's shuttles now with one rank and now with the other.
#[test]
fn two_ranks_agree_whichever_has_allocated_its_buffer_or_holds_the_shuttles() {
    Job::new(2).run(|rank| {
        let mut group = rank.init();
        let (mut private, mut shared) = (vec![0f32; 40_000], group.alloc(40_000).unwrap());
        for call in 0..400 {
            let draw = |rank, index| oracle::bits(rank, call, index) as usize;
            let count = [25, 1024, 1025, 3000, 8192, 8193, 40_000][draw(0, 0) % 7];
            let buffer =
                if draw(rank.index, 1) % 2 == 0 { &mut private[..] } else { &mut shared[..] };
            sleep(Duration::from_micros(200) * u32::from(draw(rank.index, 2) % 4 == 0));
            oracle::allreduce(&mut group, &mut buffer[..count], Op::Sum);
            for _ in 0..draw(0, 3) % 6 {
                oracle::broadcast(&mut group, &mut buffer[..count], draw(0, 4) % 2);
            }
        }
        group.barrier().unwrap();
    });
}
