//! Mistyped names and bad values, in each command.

use crate::harness::{RINGFOLD, ringfold, run, shell};
use crate::table;

const WARNING: &str = "ringfold: RINGFOLD_TIMEUOT is not a setting, and has no effect; \
    the nearest is RINGFOLD_TIMEOUT\n";
const BENCH: &str = "bench --max-bytes 8 --samples 3 --json";

#[test]
fn a_mistyped_name_gets_one_warning_however_many_ranks_have_it() {
    let (typo, bench) = ("export RINGFOLD_TIMEUOT=1m", format!("{RINGFOLD} {BENCH}"));
    let rank = Vec::from_iter(bench.split(' '));
    let launchers = [
        run("-n 2", &rank).after(typo),
        run("-n 2 -x RINGFOLD_TIMEUOT=1m", &rank),
        run("--hosts localhost:2", &rank).after(typo),
        // Only the ranks can see this one.
        shell("-n 2 --no-label", &format!("{typo}; exec {bench}")),
        ringfold(BENCH).after(typo),
        ringfold("token").after(&format!("{typo} RINGFOLD_SECRET=hush")),
    ];
    for launcher in launchers {
        let (words, mut job) = (launcher.0.join(" "), launcher.start());
        let stderr = job.expect_exit(0).read("stderr");
        assert!(stderr.starts_with(WARNING), "{words}: {stderr}");
        assert_eq!(stderr.matches("not a setting").count(), 1, "{words}: {stderr}");
    }
}

#[test]
fn what_the_launcher_sets_or_the_user_has_listed_gets_no_warning() {
    let mut job = run("-n 1 --min 1 --max 2", &[RINGFOLD, "token"])
        .start_with_gpus("export RINGFOLD_HOME=/opt RINGFOLD_IGNORE=RINGFOLD_HOME");
    assert_eq!(job.expect_exit(0).read("stderr"), "");
}

#[test]
fn the_launcher_refuses_each_bad_value_before_it_starts_a_rank() {
    for case in table::cases() {
        let Some((bad, forms)) = case.bad else { continue };
        let name = &case.variable;
        let exported = run("-n 2", &["echo"]).start_with(|it| it.env(name, bad));
        let passed =
            ringfold("run -n 2").start_with(|it| it.arg(format!("-x{name}={bad}")).arg("echo"));
        for mut job in [exported, passed] {
            job.expect_exit(2)
                .expect_stderr(&format!("ringfold: {name} is {bad:?}"))
                .expect_stderr(forms);
            assert_eq!(
                (job.read("stderr").lines().count(), job.read("stdout")),
                (1, String::new())
            );
        }
    }
}

#[test]
fn every_other_command_refuses_a_bad_value() {
    for words in ["bench", "coordinator", "resize 2", "status", "token"] {
        let mut job = ringfold(words).after("export RINGFOLD_TIMEOUT=soon").start();
        job.expect_exit(2).expect_stderr("RINGFOLD_TIMEOUT is \"soon\": expected a duration");
    }
}
