//! The C ABI, from C99 and C++, through the shared library and the static one.

use std::path::{Path, PathBuf};
use std::process::Command;

use ringfold_tests::{artifacts, repository, settings, stdout_of};

#[derive(Clone, Copy, Debug)]
enum Linkage {
    Shared,
    Static,
}

/// Compiles a file of the repository, with no warning allowed.
fn compile(
    compiler: &str,
    standard: &str,
    source: &str,
    linkage: Linkage,
    folder: &Path,
) -> PathBuf {
    let program = folder.join(format!("{linkage:?}"));
    let mut command = Command::new(compiler);
    command
        .args([
            standard,
            "-O1",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-pedantic",
            "-Iapi/include",
            source,
            "-o",
        ])
        .arg(&program);
    match linkage {
        Linkage::Shared => command
            .arg("-L")
            .arg(artifacts())
            .arg("-lringfold")
            .arg(format!("-Wl,-rpath,{}", artifacts().display())),
        Linkage::Static => command.arg(artifacts().join("libringfold.a")),
    };
    stdout_of(command.args(["-lpthread", "-ldl", "-lm"]).current_dir(repository()));
    program
}

fn launch(ranks: &str, transport: &str, program: &Path) -> Command {
    let mut command = Command::new(artifacts().join("ringfold"));
    command
        .args(["run", "-n", ranks, "--"])
        .arg(program)
        .envs([("RINGFOLD_TRANSPORT", transport), ("RINGFOLD_TIMEOUT", "2m")]);
    command
}

#[test]
fn the_c_example_runs_with_either_library() {
    let folder = tempfile::tempdir().unwrap();
    for linkage in [Linkage::Shared, Linkage::Static] {
        let program = compile("cc", "-std=c99", "api/examples/average.c", linkage, folder.path());
        let output = stdout_of(&mut launch("3", "auto", &program));
        (0..3).for_each(|rank| {
            assert!(
                output.contains(&format!("rank {rank} of 3: weight 1, mean gradient 1\n")),
                "{output}"
            )
        });
    }
}

#[test]
fn init_refuses_each_bad_setting_and_warns_of_a_mistyped_one_even_with_nobody_reading() {
    let folder = tempfile::tempdir().unwrap();
    let program =
        compile("cc", "-std=c99", "api/examples/average.c", Linkage::Shared, folder.path());
    let with = |name: &str, value: &str| {
        let output = Command::new(&program).env(name, value).output().unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    for (name, (bad, forms)) in settings::cases().filter_map(|it| Some((it.variable, it.bad?))) {
        let (has_run, error) = with(&name, bad);
        assert!(!has_run && error.contains(&name) && error.contains(forms), "{error}");
    }
    let (has_run, warning) = with("RINGFOLD_TIMEUOT", "1m");
    assert!(has_run && warning.ends_with("the nearest is RINGFOLD_TIMEOUT\n"), "{warning}");

    let (_, unread) = std::io::pipe().unwrap();
    stdout_of(Command::new(&program).env("RINGFOLD_TIMEUOT", "1m").stderr(unread));
}

#[test]
fn the_elastic_examples_follow_their_schedule() {
    let folder = tempfile::tempdir().unwrap();
    let c = compile("cc", "-std=c99", "api/examples/elastic.c", Linkage::Shared, folder.path());
    let steps = [1, 2, 3, 4, 1].into_iter().flat_map(|size| [size; 3]).enumerate();
    let steps: String = steps.map(|(step, size)| format!("step {step}: size {size}\n")).collect();
    for program in [c, artifacts().join("examples/elastic")] {
        let output = stdout_of(&mut launch("1", "auto", &program));
        let lines = output.lines().map(|line| line.split_once("] ").unwrap().1.to_owned() + "\n");
        // The mean gradient of n ranks is (n + 1) / 2.
        let end = "161 tensors, 25557032 weights, the last of them -24\n";
        assert_eq!(lines.collect::<String>(), format!("{steps}{end}"));
    }
}

#[test]
#[ignore = "needs a C++ compiler; `tests/run extended` runs it"]
fn the_cpp_example_runs_ranks_as_threads_with_either_library() {
    let folder = tempfile::tempdir().unwrap();
    for linkage in [Linkage::Shared, Linkage::Static] {
        let program =
            compile("c++", "-std=c++11", "api/examples/threads.cpp", linkage, folder.path());
        assert_eq!(stdout_of(&mut Command::new(program)).matches("total 10\n").count(), 4);
    }
}

#[test]
fn the_gradient_set_examples_train() {
    let folder = tempfile::tempdir().unwrap();
    let c = compile("cc", "-std=c99", "api/examples/gradients.c", Linkage::Shared, folder.path());
    for program in [c, artifacts().join("examples/gradients")] {
        let output = stdout_of(&mut launch("3", "auto", &program));
        assert_eq!(output.matches(" of 3: weight -5\n").count(), 3, "{output}");
    }
}

fn assert_all_cases_pass(source: &str) {
    let folder = tempfile::tempdir().unwrap();
    let program = compile("cc", "-std=c99", source, Linkage::Shared, folder.path());
    for transport in ["shm", "tcp"] {
        assert_eq!(
            stdout_of(&mut launch("3", transport, &program)).matches("all cases passed").count(),
            3
        );
    }
}

#[test]
fn the_abi_refuses_bad_arguments_and_takes_awkward_ones() {
    assert_all_cases_pass("tests/c/abi.c");
}

#[test]
fn descriptors_subgroups_and_the_peer_store_work_and_refuse_bad_arguments() {
    assert_all_cases_pass("tests/c/calls.c");
}

#[test]
fn gradient_sets_work_and_refuse_bad_arguments() {
    assert_all_cases_pass("tests/c/gradients.c");
}

#[test]
fn the_header_is_up_to_date() {
    stdout_of(Command::new(artifacts().join("examples/header")).arg("--check"));
}
