//! The RDMA ports and GIDs that a rank would use.

use ringfold_engine::settings::Settings;
use ringfold_transport::Transport;
use ringfold_transport::rdma::{Host, Lack, Rail, port_states};
use serde_json::json;

use super::Examination;
use super::report::Check;
use super::self_test::Trial;

pub(super) const TO_MEND_THE_DRIVER: &str = "see `ibv_devinfo` and `dmesg`, and reload the NIC's \
    driver; until then, set RINGFOLD_TRANSPORT=shm,tcp";

pub(super) fn examine(settings: &Settings) -> Examination {
    let rails = match settings.transports.allows(Transport::Rdma) {
        true => Host::survey(&settings.rdma, settings.liveness).map(|host| host.rails()),
        false => Err(Lack::NotAllowed),
    };
    judge(settings, rails, &port_states())
}

fn judge(
    settings: &Settings,
    rails: Result<Vec<Rail>, Lack>,
    states: &[(String, String)],
) -> Examination {
    let mut check = Check::default();
    let rails = rails.inspect_err(|&lack| explain(settings, lack, states, &mut check));
    let rails = rails.unwrap_or_default();
    let (mut trials, mut facts) = (Vec::new(), Vec::new());
    for Rail { name, fabric, gigabits, gids } in &rails {
        let shown: Vec<_> = gids.iter().map(|(index, ip)| format!("GID {index} is {ip}")).collect();
        let port = format!("{name}, {fabric} at {gigabits} Gb/s");
        if gids.is_empty() {
            check.info(format!("{port}, has no GID that a link can use"));
        } else {
            check.ok(format!("{port}: {}", shown.join(", ")));
            trials.push(Trial::Rdma { port: name.clone() });
        }
        let gids = gids.iter().map(|(index, ip)| json!({"index": index, "address": ip}));
        let gids = Vec::from_iter(gids);
        facts.push(
            json!({"port": name, "fabric": fabric, "gigabits_per_second": gigabits, "gids": gids}),
        );
    }
    for (port, state) in states.iter().filter(|it| rails.iter().all(|rail| rail.name != it.0)) {
        check.info(format!("{port} is {state}, and not used"));
    }
    if trials.is_empty() && !rails.is_empty() {
        match settings.rdma.gid_index {
            Some(index) => check.problem(
                format!("no port has GID {index}"),
                "unset RINGFOLD_RDMA_GID_INDEX: the right GID is then found on each host",
            ),
            None => check.problem(
                "no port has a RoCE v2 GID",
                "give its interface an IP address; in a container, use the host's network",
            ),
        }
    }
    check.fact("ports", facts);
    Examination { check, trials }
}

/// A lack is a problem if there is a port that works, or the user has left no other way out of the host.
fn explain(settings: &Settings, lack: Lack, states: &[(String, String)], check: &mut Check) {
    let active = states.iter().filter(|(_, state)| state == "ACTIVE").map(|(port, _)| &**port);
    let active = Vec::from_iter(active).join(",");
    let fix = match lack {
        Lack::NotAllowed => return check.info("RINGFOLD_TRANSPORT rules it out"),
        _ if active.is_empty() && settings.transports.allows(Transport::Tcp) => {
            return check.info(format!("this host {lack}, so it reaches others over TCP"));
        }
        Lack::NoDevice => "add tcp to RINGFOLD_TRANSPORT, or unset it".into(),
        Lack::NoLibrary => "install libibverbs1 and ibverbs-providers, or rdma-core".into(),
        Lack::NoAccess => "install ibverbs-providers or rdma-core, and `modprobe ib_uverbs`; give \
            a container --device /dev/infiniband; or set RINGFOLD_TRANSPORT=shm,tcp"
            .into(),
        Lack::NoActivePort => "check the cable and, on InfiniBand, the subnet manager; or add tcp \
            to RINGFOLD_TRANSPORT"
            .into(),
        Lack::NoneListed => format!("unset RINGFOLD_RDMA_DEVICES, or choose among {active}"),
    };
    check.problem(format!("this host {lack}"), fix);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The status, and the fixes.
    fn outcome(
        settings: &Settings,
        rails: Result<Vec<Rail>, Lack>,
        state: &str,
    ) -> (String, String) {
        let check = json!(judge(settings, rails, &[("mlx5_0:1".into(), state.into())]).check);
        let fixes =
            check["findings"].as_array().unwrap().iter().filter_map(|it| it["fix"].as_str());
        (check["status"].as_str().unwrap().into(), fixes.collect())
    }

    #[test]
    fn a_lack_is_a_problem_only_if_a_working_port_goes_unused_or_rdma_is_required() {
        for (transports, lack, state, status, fix) in [
            ("auto", Lack::NoActivePort, "DOWN", "info", ""),
            ("auto", Lack::NoLibrary, "DOWN", "info", ""),
            ("shm,tcp", Lack::NotAllowed, "ACTIVE", "info", ""),
            ("shm,rdma", Lack::NoActivePort, "INIT", "problem", "subnet manager"),
            ("auto", Lack::NoLibrary, "ACTIVE", "problem", "libibverbs1"),
            ("auto", Lack::NoAccess, "ACTIVE", "problem", "/dev/infiniband"),
            ("auto", Lack::NoneListed, "ACTIVE", "problem", "among mlx5_0:1"),
        ] {
            let mut settings = Settings::default();
            settings.transports = transports.parse().unwrap();
            let found = outcome(&settings, Err(lack), state);
            assert!(found.0 == status && found.1.contains(fix), "{lack}: {found:?}");
        }
    }

    #[test]
    fn a_port_with_no_gid_is_blamed_on_the_setting_if_there_is_one() {
        for (index, fix) in [(Some(9), "unset RINGFOLD_RDMA_GID_INDEX"), (None, "IP address")] {
            let rail =
                Rail { name: "mlx5_0:1".into(), fabric: "RoCE", gigabits: 100, gids: vec![] };
            let mut settings = Settings::default();
            settings.rdma.gid_index = index;
            let found = outcome(&settings, Ok(vec![rail]), "ACTIVE");
            assert!(found.0 == "problem" && found.1.contains(fix), "{found:?}");
        }
    }
}
