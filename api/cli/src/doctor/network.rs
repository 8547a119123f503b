//! The addresses and ports at which other hosts would reach a rank.

use std::net::{Ipv4Addr, TcpListener};

use ringfold_engine::host::offered_addresses;
use ringfold_engine::settings::Settings;
use ringfold_transport::Transport;
use ringfold_transport::control::Interface;
use serde_json::json;

use super::Examination;
use super::report::Check;
use super::self_test::Trial;

pub(super) fn examine(settings: &Settings) -> Examination {
    let mut check = Check::default();
    let interfaces = Interface::list();
    match &interfaces {
        Ok(interfaces) => addresses(settings, interfaces, &mut check),
        Err(error) => check.info(format!(
            "the interfaces cannot be listed, so a rank offers only the address by which it \
             reaches the coordinator: {error}"
        )),
    }
    if let Some(ports) = settings.network.ports.clone() {
        let (range, count) = (format!("{} to {}", ports.start(), ports.end()), ports.len());
        let listen = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        match listen(*ports.start()).or_else(|error| ports.flat_map(listen).next().ok_or(error)) {
            Ok(_) => check.ok(format!("ports {range} leave room for {count} of this host's ranks")),
            Err(error) => check.problem(
                format!("no port from {range} can be listened on: {error}"),
                "give RINGFOLD_PORTS a free range above 1023, with a port for each rank of a host",
            ),
        }
    }
    let is_loopback = |it: &Interface| it.running && it.subnet.ip.is_loopback();
    let mut trials = Vec::new();
    if !settings.transports.allows(Transport::Tcp) {
        check.info("RINGFOLD_TRANSPORT rules out TCP for data");
    } else if interfaces.is_ok_and(|all| !all.iter().any(is_loopback)) {
        check.problem(
            "loopback is down, so TCP cannot link two ranks here",
            "run `ip link set lo up`",
        );
    } else {
        trials.push(Trial::Tcp);
    }
    Examination { check, trials }
}

fn addresses(settings: &Settings, interfaces: &[Interface], check: &mut Check) {
    let ips = offered_addresses(interfaces, &settings.network, None);
    let owner = |ip: &_| interfaces.iter().find(|interface| interface.subnet.ip == *ip);
    let mut facts = Vec::new();
    for Interface { name, subnet, running, megabits_per_second } in ips.iter().filter_map(owner) {
        let place = format!("{} {}", name.escape_debug(), subnet.ip);
        let gigabits = (*megabits_per_second > 0).then(|| f64::from(*megabits_per_second) / 1000.0);
        match (running, gigabits) {
            (false, _) => check.info(format!("{place} has no carrier")),
            (true, None) => check.ok(place),
            (true, Some(gigabits)) => check.ok(format!("{place}, {gigabits} Gb/s")),
        }
        facts.push(json!({
            "interface": name,
            "address": subnet.ip,
            "running": running,
            "gigabits_per_second": gigabits,
        }));
    }
    check.fact("addresses", facts);
    if ips.is_empty() {
        let mut names =
            Vec::from_iter(interfaces.iter().map(|it| it.name.escape_debug().to_string()));
        names.sort();
        names.dedup();
        check.problem(
            "RINGFOLD_INTERFACES leaves this host no address",
            format!("unset it, or choose among {}", names.join(", ")),
        );
    } else if ips.iter().all(|ip| ip.is_loopback()) {
        check.info("a rank would offer only loopback, which other hosts cannot reach");
    }
}
