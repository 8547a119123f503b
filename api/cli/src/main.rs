//! The `ringfold` command.

mod bench;
mod coordinator;
mod doctor;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod launch;
mod operator;
mod run;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Collective communication for training jobs.
#[derive(Parser)]
#[command(name = "ringfold", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start the ranks of a job, on this host or on many, and watch over them
    Run(run::Arguments),
    /// Serve as the meeting point of jobs, and run no rank
    Coordinator(coordinator::Arguments),
    /// Change the number of ranks of a running job
    Resize(operator::Resize),
    /// Print a running job's members, paths, calls and counters, and who is late
    Status(operator::Status),
    /// Print the token for a job's HTTP routes
    Token(operator::Target),
    /// Report what this host offers, test it, and say how to fix each problem
    Doctor(doctor::Arguments),
    /// Check and time a collective, in shared memory and over TCP
    Bench(bench::Arguments),
    /// The launcher's second process, which it starts by itself
    #[command(name = launch::keeper::SUBCOMMAND, hide = true)]
    Keeper { channel: i32 },
    /// The launcher on each of --hosts, which the first one starts
    #[command(name = launch::ssh::agent::SUBCOMMAND, hide = true)]
    Agent { patience_ms: u64 },
    /// Asks CUDA's driver for the GPUs, on a launcher's behalf
    #[command(name = launch::gpus::SUBCOMMAND, hide = true)]
    Probe,
    /// Examines one part of the host, on the doctor's behalf
    #[command(name = doctor::SUBCOMMAND, hide = true)]
    Examine { part: doctor::Part },
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    // `run` and `doctor` say more of their variables, and the launcher's helpers come after `run`.
    if !matches!(
        command,
        Command::Run(_) | Command::Doctor(_) | Command::Keeper { .. } | Command::Agent { .. }
    ) {
        launch::warn_of_typos();
    }
    match command {
        Command::Run(arguments) => run::main(arguments),
        Command::Coordinator(arguments) => coordinator::main(&arguments),
        Command::Resize(arguments) => operator::resize(&arguments),
        Command::Status(arguments) => operator::status(&arguments),
        Command::Token(target) => operator::token(&target),
        Command::Doctor(arguments) => doctor::main(&arguments),
        Command::Examine { part } => doctor::examine(part),
        Command::Agent { patience_ms } => launch::ssh::agent::main(patience_ms),
        Command::Bench(arguments) => bench::main(arguments),
        Command::Keeper { channel } => launch::keeper::main(channel),
        Command::Probe => launch::gpus::main(),
    }
}
