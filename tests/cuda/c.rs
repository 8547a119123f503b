//! Device pointers and streams through the C ABI.

use std::path::PathBuf;
use std::process::Command;

use ringfold_tests::{artifacts, repository, stdout_of};

use crate::LIBRARY_PATH;

#[test]
fn the_c_abi_takes_device_pointers_and_streams() {
    let folder = tempfile::tempdir().unwrap();
    // `tests/run gpu` has the command and the program ready, and may have no compiler.
    let (launcher, program) = match std::env::var_os("TEST_PREBUILT").map(PathBuf::from) {
        Some(prebuilt) => (prebuilt.join("ringfold"), prebuilt.join("calls")),
        None => {
            let (mut cc, program) = (Command::new("cc"), folder.path().join("calls"));
            cc.args([
                "-std=c99",
                "-Wall",
                "-Wextra",
                "-Werror",
                "-Iapi/include",
                "tests/cuda/calls.c",
            ]);
            cc.arg("-o").arg(&program).arg("-L").arg(artifacts()).args(["-lringfold", "-ldl"]);
            stdout_of(
                cc.arg(format!("-Wl,-rpath,{}", artifacts().display())).current_dir(repository()),
            );
            (artifacts().join("ringfold"), program)
        }
    };
    let mut run = Command::new(launcher);
    run.args(["run", "-n", "3", "--"]).arg(program);
    run.envs([("LD_LIBRARY_PATH", LIBRARY_PATH.as_str()), ("RINGFOLD_TIMEOUT", "1m")]);
    assert_eq!(stdout_of(&mut run).matches("all cases passed").count(), 3);
}
