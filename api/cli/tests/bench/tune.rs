//! `ringfold bench tune`, as a user runs it. Nothing here depends on which values win.

use std::fs;
use std::process::Command;

use ringfold_engine::plan::Tuning;
use ringfold_engine::settings::Thresholds;
use serde_json::{Value, json};

use super::{RINGFOLD, assert_refused, column, text};

const BRIEFLY: &str = "bench tune --rounds 9 --max-bytes 16K";

fn ringfold(words: &str) -> Command {
    let mut command = Command::new(RINGFOLD);
    command.env_clear().args(words.split_whitespace());
    command
}

/// A job whose ranks each run a script, in which `$0` is the command.
fn launched(ranks: usize, script: &str) -> Command {
    let mut command = ringfold(&format!("run -n{ranks} --no-label -- /bin/sh -c"));
    command.args([script, RINGFOLD]);
    command
}

#[test]
fn the_saved_file_holds_the_table_and_the_printed_setting_and_a_job_accepts_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "block_bytes=5000\n".repeat(100)).unwrap();
    let printed =
        text(ringfold(BRIEFLY).arg("--save").arg(file.path()).env("RINGFOLD_TUNING", file.path()));
    let (table, setting) = printed.trim_end().split_once("\nRINGFOLD_TUNING=").unwrap();
    assert!(table.starts_with("2 ranks in 1 host, 9 rounds\n"), "{table}");
    assert!(!table.contains("5000") && !table.contains("latency_bytes"), "{table}");

    let saved = fs::read_to_string(&file).unwrap();
    assert!(table.lines().all(|line| saved.contains(line)), "{saved}");
    assert_eq!(saved.parse::<Thresholds>().unwrap().to_string(), setting);
    text(
        ringfold("bench --transport shm --samples 1 --max-bytes 64K")
            .env("RINGFOLD_TUNING", file.path()),
    );
}

#[test]
fn a_launched_job_of_unlike_hosts_measures_all_four_and_sets_those_that_it_chose() {
    let script = format!("RINGFOLD_SHM_DOMAIN=$((RINGFOLD_RANK % 3)) exec $0 {BRIEFLY} --json");
    let report: Value = serde_json::from_str(&text(&mut launched(4, &script))).unwrap();
    assert_eq!([&report["ranks"], &report["hosts"], &report["wrong"]], [4, 3, 0]);
    let rows = report["thresholds"].as_array().unwrap();
    let names = column(&report["thresholds"], "name");
    assert_eq!(names, json!(["block_bytes", "one_round_bytes", "stream_bytes", "latency_bytes"]));
    assert!(rows.iter().all(|row| [&row["derived"], &row["candidate"]].contains(&&row["chosen"])));

    let [derived, chosen] = ["derived", "chosen"].map(|column| {
        let [block_bytes, one_round_bytes, stream_bytes, latency_bytes] =
            [0, 1, 2, 3].map(|row| rows[row][column].as_u64().unwrap() as usize);
        Tuning { one_round_bytes, block_bytes, stream_bytes, latency_bytes }
    });
    let setting: Thresholds = report["setting"].as_str().unwrap().parse().unwrap();
    assert_eq!(setting.over(derived), chosen);
}

#[test]
fn the_setting_may_name_the_file_that_is_yet_to_be_written() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new.tuning");
    let mut command = ringfold(BRIEFLY);
    command.env("RINGFOLD_TRANSPORT", "tcp").env("RINGFOLD_TUNING", &path);
    text(command.arg("--save").arg(&path));
    fs::read_to_string(path).unwrap().parse::<Thresholds>().unwrap();
}

#[test]
fn ranks_that_share_no_memory_measure_only_their_link() {
    let table = text(ringfold(BRIEFLY).env("RINGFOLD_TRANSPORT", "tcp"));
    assert!(table.starts_with("2 ranks in 2 hosts"), "{table}");
    assert!(table.contains("\nlatency_bytes") && !table.contains("block_bytes"), "{table}");
}

#[test]
fn what_cannot_work_is_refused_and_an_old_file_is_kept() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "block_bytes=8192\n").unwrap();
    let path = file.path().display();
    let unwritable = format!("{BRIEFLY} --save {path}/below");
    assert_refused(ringfold(&unwritable), "cannot write the tuning to");
    assert_refused(launched(2, &format!("exec $0 {unwritable}")), "cannot write the tuning to");
    assert_refused(ringfold(&format!("{BRIEFLY} -n1 --save {path}")), "nothing to tune");
    assert_refused(ringfold("bench tune --rounds 8"), "9..=1000");
    let unlike = format!("exec $0 bench tune --rounds 1$RINGFOLD_RANK --save {path}");
    assert_refused(launched(2, &unlike), "ranks 0 and 1 have different options");
    assert_eq!(fs::read_to_string(&file).unwrap(), "block_bytes=8192\n");
}
