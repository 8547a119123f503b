//! The options for many hosts, as far as they can be tried on one.

use crate::harness::run;

#[test]
fn options_that_make_no_job_are_refused_with_the_fix() {
    for (options, advice) in [
        ("-n 2 --coordinator localhost:1", "give --size"),
        ("-n 2 --size 4", "give --coordinator"),
        ("-n 4 --size 2 --coordinator localhost:1", "size is 2"),
        ("-n 2 --size 4 --coordinator localhost", "expected HOST:PORT"),
        ("-n 3 --hosts localhost:2", "only 2 slots"),
        ("--hosts localhost:x", "not a number of slots"),
        ("--hosts localhost --hostfile hosts", "cannot be used with"),
        ("--hosts localhost --size 2", "cannot be used with"),
        ("--hostfile absent", "host file absent: No such file"),
        ("--hostfile hosts", "host file hosts: line 3: cannot understand \"slot=2\""),
        ("-n 1 -x NOT_SET_ANYWHERE", "it is not set here"),
        ("-n 1 -x RINGFOLD_SECRET=hush", "export it instead"),
    ] {
        let write = r"printf '# rack 1\r\n\r\nlocalhost slot=2\r\n' > hosts";
        let mut job = run(options, &["true"]).after(write).start();
        job.expect_exit(2).expect_stderr(advice);
        assert!(!job.read("stderr").contains("hush"));
    }
}

#[test]
fn a_list_with_only_this_host_needs_no_ssh_and_opens_no_port() {
    let script = "echo $RANK $WORLD_SIZE ${RINGFOLD_COORDINATOR%%:*}";
    let mut job = run("--hosts localhost:2 --ssh false", &["sh", "-c", script]).start();
    assert_eq!(job.expect_exit(0).sorted_lines("stdout"), ["[0] 0 2 unix", "[1] 1 2 unix"]);
}
