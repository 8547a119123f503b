//! What a rank costs: its memory after large calls, and its CPU time while it waits.
//!
//! `cargo build --release --bins --example footprint -p ringfold-cli -p ringfold-benchmarks`, then
//! `target/release/ringfold run -n 2 -- target/release/examples/footprint`.

use std::error::Error;
use std::fs;
use std::time::{Duration, Instant};

use ringfold::{Op, bf16};

const WAIT: Duration = Duration::from_secs(1);

/// Anonymous and shared memory, with each shared page divided among the processes that map it.
fn memory_kib() -> Result<u64, Box<dyn Error>> {
    let rollup = fs::read_to_string("/proc/self/smaps_rollup")?;
    let lines =
        rollup.lines().filter(|line| line.starts_with("Pss_Anon") || line.starts_with("Pss_Shmem"));
    Ok(lines.filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok()).sum())
}

/// Of all threads.
fn cpu_time() -> Result<Duration, Box<dyn Error>> {
    let mut nanoseconds = 0;
    for task in fs::read_dir("/proc/self/task")? {
        let statistics = fs::read_to_string(task?.path().join("schedstat"))?;
        nanoseconds += statistics.split(' ').next().unwrap_or_default().parse::<u64>()?;
    }
    Ok(Duration::from_nanos(nanoseconds))
}

fn main() -> Result<(), Box<dyn Error>> {
    let (mut floats, mut halves) = (vec![1f32; 32 << 20], vec![bf16::ONE; 32 << 20]);
    let before = memory_kib()?;
    let mut group = ringfold::init()?;
    for count in [1 << 8, 1 << 18, 1 << 25] {
        group.allreduce(&mut floats[..count], Op::Avg)?;
        group.allreduce(&mut halves[..count], Op::Avg)?;
        (0..group.size()).try_for_each(|root| group.broadcast(&mut floats[..count], root))?;
        let mut most = [memory_kib()?.saturating_sub(before)];
        group.allreduce(&mut most, Op::Max)?;
        if group.rank() == 0 {
            println!("after calls of {:>6} KiB: at most {} KiB a rank", count / 256, most[0]);
        }
    }

    let (began, cpu_before) = (Instant::now(), cpu_time()?);
    if group.rank() != 0 {
        std::thread::sleep(WAIT);
    }
    group.barrier()?;
    if group.rank() == 0 {
        let share = (cpu_time()? - cpu_before).as_secs_f64() / began.elapsed().as_secs_f64();
        println!("waiting for {WAIT:?}: {:.2}% of a core", 100.0 * share);
    }
    Ok(())
}
