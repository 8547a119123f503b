//! The `ringfold` command.

mod bench;
mod launch;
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
    /// Start the ranks of a job on this host, and watch over them
    Run(run::Arguments),
    /// Check and time a collective, in shared memory and over TCP
    Bench(bench::Arguments),
    /// The launcher's second process, which it starts by itself
    #[command(name = launch::keeper::SUBCOMMAND, hide = true)]
    Keeper { channel: i32 },
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Run(arguments) => run::main(arguments),
        Command::Bench(arguments) => bench::main(arguments),
        Command::Keeper { channel } => launch::keeper::main(channel),
    }
}
