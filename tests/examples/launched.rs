//! A rank for the tests of other launchers. It checks a sum and prints `RANK/SIZE@HOST`.
//!
//! `launched again` forms more groups, during the first and after it. `launched hold FOLDER` leaves
//! a file there, and keeps its group until the folder is gone.

use std::fs;
use std::path::Path;
use std::time::Duration;

use ringfold::{Group, Op, Result};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let mut group = checked_group()?;
    let (rank, size) = (group.rank(), group.size());
    match &arguments[..] {
        [] => {}
        [mode] if mode == "again" => {
            checked_group()?;
            drop(group);
            group = checked_group()?;
        }
        [mode, folder] if mode == "hold" => {
            fs::write(Path::new(folder).join(rank.to_string()), "").unwrap();
            while Path::new(folder).exists() {
                std::thread::sleep(Duration::from_millis(50));
            }
        }
        _ => panic!("usage: launched [again | hold FOLDER]"),
    }
    group.barrier()?;
    println!("{rank}/{size}@{}", rustix::system::uname().nodename().to_string_lossy());
    Ok(())
}

fn checked_group() -> Result<Group> {
    let mut group = ringfold::init()?;
    let (rank, size) = (group.rank(), group.size());
    let mut values: Vec<_> = (0..1000).map(|index| (1000 * rank + index) as u64).collect();
    group.allreduce(&mut values, Op::Sum)?;
    let sums = (0..1000).map(|index| (500 * size * (size - 1) + size * index) as u64);
    assert!(values.into_iter().eq(sums), "rank {rank} has a wrong sum");
    Ok(group)
}
