//! Meddles with the network of the Soft-RoCE guest, and with no other.

use std::process::Command;

pub(crate) fn is_emulated() -> bool {
    std::env::var_os("TEST_SOFT_ROCE").is_some()
}

/// It is undone when this is dropped.
pub(crate) struct Change {
    undo: String,
}

impl Change {
    /// Pulls the cable from a port of the switch.
    pub(crate) fn unplug(port: &str) -> Self {
        run(&format!("ip link set {port} down"));
        Self { undo: format!("ip link set {port} up") }
    }

    /// Holds back what leaves the switch by a port.
    pub(crate) fn delay(port: &str, time: &str) -> Self {
        run(&format!("tc qdisc add dev {port} root netem delay {time}"));
        Self { undo: format!("tc qdisc delete dev {port} root") }
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        run(&self.undo);
    }
}

fn run(command: &str) {
    assert!(is_emulated());
    let (program, arguments) = command.split_once(' ').unwrap();
    assert!(Command::new(program).args(arguments.split(' ')).status().unwrap().success());
}
