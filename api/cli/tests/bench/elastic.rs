//! `ringfold bench elastic`.

use super::*;

fn elastic(options: &str) -> Command {
    let mut command = Command::new(RINGFOLD);
    command.env_clear().args(["bench", "elastic"]).args(options.split_whitespace());
    command
}

#[test]
fn elastic_times_each_change_with_each_rank_as_the_victim() {
    let report = report(&mut elastic("--samples 4"));
    assert_eq!(report["ranks"], 4);
    assert_eq!(column(&report["runs"], "transport"), json!(["shm", "tcp"]));
    assert_eq!(column(&report["runs"], "wrong"), json!([0, 0]));
    let rows = [("crash", 4), ("shrink", 4), ("admission", 8), ("update", 40), ("barrier", 40)];
    for (row, samples) in rows {
        for figure in column(&report["runs"], row).as_array().unwrap() {
            let [p50, p90] = ["p50_us", "p90_us"].map(|key| figure[key].as_f64().unwrap());
            assert!(figure["samples"] == samples && 0.0 < p50 && p50 <= p90, "{row}: {figure}");
        }
    }
}

#[test]
fn elastic_prints_a_table_even_for_two_ranks() {
    let table = text(&mut elastic("-n 2 --samples 2 --transport tcp"));
    assert!(table.starts_with("changes of membership, 2 ranks\n") && table.contains("tcp p50"));
    assert_eq!((table.matches(" ms").count(), table.matches(" µs").count()), (6, 4));
    assert!(table.ends_with("none was wrong.\n"));
}

#[test]
fn elastic_refuses_a_launcher_and_options_out_of_range() {
    assert_refused(elastic("-n 1"), "2..=256");
    assert_refused(elastic("--samples 0"), "1..=100000");
    let mut launched = elastic("");
    launched.envs([("RINGFOLD_RANK", "0"), ("RINGFOLD_SIZE", "1")]);
    assert_refused(launched, "run it with no launcher");
}
