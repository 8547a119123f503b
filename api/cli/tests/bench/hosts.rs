//! `ringfold bench` on the three hosts and the Slurm cluster of tests/tiers/bench-hosts, one
//! test at a time.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::RINGFOLD;

/// Runs a rank in each place: a host, and any command to go before the rank's own. Rank 0 is on h1.
fn bench(places: &[&str], options: &str) -> String {
    let start = |(rank, place): (usize, &&str)| {
        let mut command = Command::new("on");
        command.args(place.split(' ')).args([RINGFOLD, "bench", "--samples=3", "--factor=4096"]);
        command.args(options.split(' ')).stdout(Stdio::piped());
        command.env("RINGFOLD_RANK", rank.to_string());
        command.env("RINGFOLD_SIZE", places.len().to_string());
        command.env("RINGFOLD_COORDINATOR", "h1:7000");
        command.envs([("RINGFOLD_SECRET", "for the tests"), ("RINGFOLD_TIMEOUT", "60s")]);
        command.spawn().unwrap()
    };
    let ranks: Vec<_> = places.iter().enumerate().map(start).collect();
    let outputs: Vec<_> = ranks.into_iter().map(|rank| rank.wait_with_output().unwrap()).collect();
    assert!(outputs.iter().all(|output| output.status.success()), "{outputs:?}");
    assert!(outputs[1..].iter().all(|output| output.stdout.is_empty()));
    String::from_utf8(outputs[0].stdout.clone()).unwrap()
}

fn report(places: &[&str], options: &str) -> Value {
    serde_json::from_str(&bench(places, &format!("{options} --json"))).unwrap()
}

fn links(report: &Value) -> &[Value] {
    report["matrix"]["links"].as_array().unwrap()
}

/// The transport and ranks of each row.
fn side(report: &Value, scope: &str) -> Value {
    let rows = ["one_pair", "all_pairs", "collective"].map(|row| &report["summary"][scope][row]);
    rows.iter().map(|row| json!([row["transport"], row["ranks"]])).collect()
}

/// `launcher` starts two ranks on h1 and two on h2, and they have no setting of ours.
fn assert_joins(launcher: &mut Command) {
    launcher.args([RINGFOLD, "bench", "--samples=3", "--max-bytes=4K", "--json"]);
    // The hosts share /run, so the secret is made there.
    launcher.env("HOME", "/run/hosts").env_remove("XDG_CONFIG_HOME").stdin(Stdio::null());
    let output = launcher.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    // A second document would be an error.
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let hosts = json!([{"name": "h1", "ranks": [0, 1]}, {"name": "h2", "ranks": [2, 3]}]);
    assert_eq!(report["hosts"], hosts);
    assert_eq!(side(&report, "intra_host")[2], json!(["shm", [0, 1]]));
    assert_eq!(side(&report, "inter_host")[0], json!(["tcp", [0, 2]]));
}

/// With a deadline, since we cannot give the ranks one.
fn launcher(words: &str) -> Command {
    let mut command = Command::new("timeout");
    command.arg("150").args(words.split(' '));
    command
}

fn tc(host: &str, arguments: &str) {
    let status = Command::new("on").args([host, "tc"]).args(arguments.split(' ')).status();
    assert!(status.unwrap().success(), "tc {arguments}");
}

#[test]
#[ignore = "needs hosts: tests/run extended bench-hosts"]
fn it_joins_the_job_of_srun() {
    assert_joins(&mut launcher("srun -w h1,h2 --ntasks-per-node 2"));
}

#[test]
#[ignore = "needs hosts: tests/run extended bench-hosts"]
fn it_joins_the_job_of_mpirun() {
    let shell = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/launchers/remote-shell");
    let mut mpirun = launcher("on h1 mpirun.openmpi --allow-run-as-root --bind-to none");
    mpirun.args(["--host", "h1:2,h2:2", "--mca", "plm_rsh_agent", shell]);
    assert_joins(mpirun.env("TMPDIR", "/dev/shm"));
}

/// It is the innermost launcher, and so the one that counts.
#[test]
#[ignore = "needs hosts: tests/run extended bench-hosts"]
fn it_joins_the_job_of_torchrun_under_srun() {
    let script = r#"exec "$TEST_TORCHRUN" --nnodes 2 --nproc-per-node 2 --master-addr h1 \
        --node-rank "$SLURM_NODEID" --no-python "$0" "$@""#;
    assert_joins(launcher("srun -w h1,h2 -n2 sh -c").arg(script));
}

#[test]
#[ignore = "needs hosts: tests/run extended bench-hosts"]
fn uneven_hosts_in_any_rank_order_get_their_labels_and_transports() {
    let places = ["h1", "h2", "h1", "h2", "h3", "h2"];
    let report = report(&places, "--max-bytes 64K");
    let hosts = json!([
        {"name": "h1", "ranks": [0, 2]},
        {"name": "h2", "ranks": [1, 3, 5]},
        {"name": "h3", "ranks": [4]},
    ]);
    assert_eq!(report["hosts"], hosts);
    let (within, all) = (side(&report, "intra_host"), [0, 1, 2, 3, 4, 5]);
    assert_eq!(within, json!([["shm", [1, 3]], ["shm", [0, 1, 2, 3]], ["shm", [1, 3, 5]]]));
    let between = side(&report, "inter_host");
    assert_eq!(between, json!([["tcp", [0, 1]], ["tcp", all], ["shm+tcp", all]]));
    assert_eq!(links(&report).len(), 15);
    for link in links(&report) {
        let [one, other] = [0, 1].map(|end| places[link["ranks"][end].as_u64().unwrap() as usize]);
        let expected = if one == other { ["intra_host", "shm"] } else { ["inter_host", "tcp"] };
        assert_eq!([&link["scope"], &link["transport"]], expected, "{link}");
    }

    let table = bench(&places, "--max-bytes 64K");
    assert!(table.lines().any(|it| it.contains("- intra-host -") && it.contains("- inter-host -")));
    let row = table.lines().find_map(|line| line.strip_prefix("all pairs at once")).unwrap();
    assert!(row.split_whitespace().step_by(4).eq(["shm", "tcp"]), "{table}");
}

#[test]
#[ignore = "needs hosts: tests/run extended bench-hosts"]
fn a_plot_sets_a_whole_sweep_within_a_host_beside_that_of_the_job() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = folder.path().join("plot.svg");
    let options = format!("--max-bytes 64K --plot {}", path.display());
    // Rank 0 draws it, and is not in the host that is measured.
    let report = report(&["h1", "h2", "h2"], &options);
    for scope in ["intra_host", "inter_host"] {
        let rows = report["summary"][scope]["collective"]["rows"].as_array().unwrap();
        assert!(rows.iter().map(|row| &row["bytes"]).eq([8, 4096, 65536].iter()), "{rows:?}");
    }
    let plot = std::fs::read_to_string(path).unwrap();
    assert!(plot.contains(">intra-host, shm: 2 ranks on h2<"), "{plot}");
    assert!(plot.contains(">inter-host, shm+tcp: 3 ranks on 2 hosts<"), "{plot}");
    assert_eq!(plot.matches("<circle").count(), 12);
}

#[test]
#[ignore = "needs hosts: tests/run extended bench-hosts"]
fn loopback_is_intra_host_even_between_containers() {
    let report =
        report(&["h1", "h1 unshare --mount --uts", "h2"], "--operation barrier --transport tcp");
    assert_eq!(side(&report, "intra_host"), json!(vec![json!(["tcp", [0, 1]]); 3]));
    let scopes = links(&report).iter().map(|link| &link["scope"]);
    assert!(scopes.eq(["intra_host", "inter_host", "inter_host"].iter()));
}

#[test]
#[ignore = "needs hosts: tests/run extended bench-hosts"]
fn the_job_is_named_for_transports_that_rank_zero_lacks() {
    let report = report(&["h1", "h2", "h2"], "--operation barrier");
    assert_eq!(report["runs"][0]["transport"], "shm+tcp");
}

#[test]
#[ignore = "needs hosts: tests/run extended bench-hosts"]
fn hosts_of_one_rank_have_no_intra_host_figures() {
    let table = bench(&["h1", "h2"], "--operation broadcast --max-bytes 4K");
    assert!(table.contains("- inter-host -") && !table.contains("- intra-host -"), "{table}");
    assert!(table.contains("there are no intra-host figures"), "{table}");
}

#[test]
#[ignore = "needs hosts: tests/run extended bench-hosts"]
fn a_job_too_large_for_every_pair_still_tests_every_rank() {
    let report = report(&["h1", "h2", "h3"].repeat(12), "--max-bytes 1K");
    assert_eq!(report["matrix"]["complete"], false);
    for rank in 0..36 {
        let own =
            links(&report).iter().filter(|it| it["ranks"][0] == rank || it["ranks"][1] == rank);
        let mut transports: Vec<_> = own.map(|link| link["transport"].as_str().unwrap()).collect();
        transports.sort_unstable();
        assert_eq!(transports, ["shm", "shm", "tcp", "tcp"]);
    }
}

/// A swap takes a quarter of a second there, and a thousandth of that elsewhere. Load may get
/// other links marked too, but cannot make them the slowest.
#[test]
#[ignore = "needs hosts: tests/run extended bench-hosts"]
fn the_matrix_marks_a_link_that_is_slow_in_one_direction() {
    tc("h2", "qdisc add dev eth0 root handle 1: htb");
    tc("h2", "class add dev eth0 parent 1: classid 1:1 htb rate 8mbit");
    tc("h2", "filter add dev eth0 parent 1: protocol ip u32 match ip dst 198.18.0.3 flowid 1:1");
    let (places, options) = (["h1", "h1", "h2", "h3"], "--max-bytes 256K");
    let (report, table) = (report(&places, options), bench(&places, options));
    tc("h2", "qdisc del dev eth0 root");

    let rate = |link: &&Value| link["gb_per_s"].as_f64().unwrap();
    let slowest = links(&report).iter().min_by(|a, b| rate(a).total_cmp(&rate(b))).unwrap();
    assert_eq!([&slowest["ranks"], &slowest["low_bandwidth"]], [&json!([2, 3]), &json!(true)]);
    let last_row = table.lines().rfind(|line| line.starts_with("h3  3")).unwrap();
    assert!(last_row.split_whitespace().nth(4).unwrap().ends_with('!'), "{table}");
    assert!(table.contains("ranks 2 (h2) and 3 (h3), tcp"), "{table}");
}
