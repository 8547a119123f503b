//! The program that the elastic tests launch: this test binary, running only [`work`].
//!
//! It checks every sum. It ends when any worker finds a file `stop`, calls `resize` with the number
//! in a file `resize`, and calls no `update` once there is a file `hold`, which it answers with `held`.

use std::path::Path;
use std::time::Duration;
use std::{env, fs, process, thread};

use ringfold::{ErrorKind, Group, Op, Result, StatePart};

/// A shell command.
pub(crate) fn command() -> String {
    let program = env::current_exe().unwrap();
    format!("exec '{}' -q --nocapture --ignored --exact elastic::worker::work", program.display())
}

#[test]
#[ignore = "other tests run this as their worker"]
fn work() {
    env::var_os("RINGFOLD_WORKER").expect("a launcher starts this");
    if let Err(error) = train() {
        eprintln!("fatal: {error}");
        process::exit(3);
    }
    process::exit(0);
}

fn train() -> Result<()> {
    let mut group = ringfold::init()?;
    let (mut step, mut total, mut stale) = (0, [0u64], true);
    while !group.is_detached() {
        if stale {
            group.sync_state(&mut step, &mut [StatePart::new(&mut total)])?;
            assert_eq!(total[0], (0..step).sum::<u64>(), "wrong state");
        }
        stale = match advance(&mut group, &mut step, &mut total[0], stale) {
            Ok(None) => return Ok(()),
            Ok(Some(changed)) => changed,
            Err(error) if error.kind() == ErrorKind::ResizeFailed => {
                println!("refused: {error}");
                false
            }
            Err(error) if error.kind() == ErrorKind::PeerLost => {
                eprintln!("broken: {error}");
                group.recover().map(|_| true)?
            }
            Err(error) => return Err(error),
        };
    }
    println!("detached");
    Ok(())
}

/// Says whether the group has changed, unless it is time to stop.
fn advance(
    group: &mut Group,
    step: &mut u64,
    total: &mut u64,
    is_new: bool,
) -> Result<Option<bool>> {
    let (rank, size) = (group.rank() as u64, group.size() as u64);
    let mut values: Vec<_> = (0..1000).map(|index| (rank + 1) * (*step + index)).collect();
    group.allreduce(&mut values, Op::Sum)?;
    let expected = (0..1000).map(|index| size * (size + 1) / 2 * (*step + index));
    assert!(values.into_iter().eq(expected), "wrong sum");
    (*total, *step) = (*total + *step, *step + 1);
    if is_new || step.is_multiple_of(20) {
        let (slot, pid) = (env::var("LOCAL_RANK").unwrap(), process::id());
        println!("epoch {}: rank {rank} of {size}, slot {slot}, pid {pid}.", group.epoch());
    }

    let asked = take_order().unwrap_or(0);
    let mut orders = [Path::new("stop").exists().into(), Path::new("hold").exists().into(), asked];
    group.allreduce::<u64>(&mut orders, Op::Max)?;
    if asked > 0 {
        println!("an order has been passed on");
    }
    thread::sleep(Duration::from_millis(10));
    Ok(match orders {
        [1, ..] => None,
        [_, 1, _] => {
            fs::write("held", "").unwrap();
            Some(false)
        }
        [_, _, 0] => Some(group.update()?.changed),
        [_, _, size] => Some(group.resize(size as usize)?.changed),
    })
}

/// The file is claimed before it is read. Removing it afterwards might remove the next order.
fn take_order() -> Option<u64> {
    let ours = format!("resize.{}", process::id());
    fs::rename("resize", &ours).ok()?;
    fs::read_to_string(ours).unwrap().parse().ok()
}
