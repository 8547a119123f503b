//! The command that starts an agent.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::agent::SUBCOMMAND;
use crate::launch::hosts::Host;

/// Runs `$0` if the host has it, as with a shared file system, and else its own ringfold.
const FIND_RINGFOLD: &str = r#"test -x "$0" && exec "$0" "$@"; exec ringfold "$@""#;

/// Nobody could answer a prompt. The rest would disturb the stream, or a second job.
const SSH_OPTIONS: [&str; 5] = [
    "-T",
    "-oBatchMode=yes",
    "-oConnectTimeout=30",
    "-oRemoteCommand=none",
    "-oClearAllForwardings=yes",
];

/// `ssh` is the user's shell text. It comes first, and ssh keeps an option's first value.
pub(super) fn agent(host: &Host, ssh: &str, ringfold: &Path, patience: Duration) -> Command {
    let patience = patience.as_millis().to_string();
    let mut command;
    if host.is_here() {
        command = Command::new(ringfold);
        command.args([SUBCOMMAND, &patience]);
    } else {
        command = Command::new("/bin/sh");
        command.args(["-c", &format!("exec {ssh} \"$@\""), "sh"]).args(SSH_OPTIONS);
        command.args(host.user.iter().flat_map(|user| ["-l", user]));
        command.args(host.port.map(|port| format!("-p{port}")));
        let words =
            [b"/bin/sh", &b"-c"[..], FIND_RINGFOLD.as_bytes(), ringfold.as_os_str().as_bytes()];
        let words = words.into_iter().chain([SUBCOMMAND.as_bytes(), patience.as_bytes()]);
        let words: Vec<_> = [b"exec".to_vec()].into_iter().chain(words.map(quote)).collect();
        command.arg(&host.name).arg(OsString::from_vec(words.join(&b' ')));
    }
    // `SendEnv` would pass it on, and `ssh -v` would then print it.
    command.env_remove("RINGFOLD_SECRET").env_remove("RINGFOLD_ETCD_PASSWORD");
    command
}

/// For the user's login shell, which may be csh or fish: those act on `!` or `\` even in quotes.
fn quote(word: &[u8]) -> Vec<u8> {
    let mut quoted = vec![b'\''];
    for &byte in word {
        match byte {
            b'\'' | b'!' | b'\\' => quoted.extend([b'\'', b'\\', byte, b'\'']),
            _ => quoted.push(byte),
        }
    }
    quoted.push(b'\'');
    quoted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_gives_back_every_byte_that_was_quoted() {
        let word: Vec<u8> = (1..=255).chain(*b"$(echo a) `echo b` '' \\'").collect();
        let script = OsString::from_vec([&b"printf %s "[..], &quote(&word)].concat());
        assert_eq!(Command::new("sh").arg("-c").arg(script).output().unwrap().stdout, word);
    }
}
