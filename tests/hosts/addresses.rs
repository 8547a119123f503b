//! Which of a host's addresses its peers end up using.

use ringfold::ErrorKind;
use ringfold_tests::{Hosts, assert_error, sockets, with_hosts};

use crate::join_and_exercise;

/// Asserts that this rank has connections, and only to addresses that start so.
#[track_caller]
fn assert_peers_in(prefix: &str) {
    let peers = sockets::peers();
    assert!(!peers.is_empty() && peers.iter().all(|ip| ip.starts_with(prefix)), "{peers:?}");
}

/// Gives each of these hosts an `eth1`, at 198.19.0.K on a switch of its own.
fn add_second_network(hosts: &Hosts, members: &[usize]) {
    hosts.on_switch("ip link add second up type bridge");
    for &host in members {
        hosts.on_switch(&format!(
            "ip link add s{host} master second up type veth peer eth1 netns $(cat /run/hosts/h{host})"
        ));
        hosts.on(host, "ip address add 198.19.0.$K/24 dev eth1; ip link set eth1 up");
    }
}

const ADD_IPV6: &str = "ip address add 2001:2::$K/64 dev eth0 nodad";
const DROP_IPV4: &str = "ip -4 address flush dev eth0";

#[test]
#[ignore = "needs root"]
fn a_hostname_on_loopback_and_the_same_docker0_everywhere_need_no_setting() {
    with_hosts(3, |hosts| {
        hosts.on_each(
            r#"sed "s/.* h$K\$/127.0.1.1 h$K/" /etc/hosts >/run/hosts/names-$K
            mount --bind /run/hosts/names-$K /etc/hosts
            test "$(hostname -i)" = 127.0.1.1
            ip link add docker0 up type bridge
            ip link add container master docker0 up type veth peer inside
            ip link set inside up
            ip address add 172.17.0.1/16 dev docker0"#,
        );
        let placement = [1, 2, 3, 1, 2, 3];
        hosts.job(&placement).run(|rank| {
            let _group = join_and_exercise(&placement);
            assert_peers_in("198.18.0.");
            rank.meet("checked", placement.len());
        });
    });
}

#[test]
#[ignore = "needs root"]
fn an_address_that_leads_to_another_member_is_passed_over() {
    with_hosts(3, |hosts| {
        // Rank 0 tries rank 1 first where rank 2 listens, with the right secret.
        let job = hosts.job(&[1, 2, 3]).set("PORTS", 50_000).set_on(1, "ADVERTISE", "h3");
        job.run(|rank| {
            let _group = join_and_exercise(&[1, 2, 3]);
            assert_eq!(sockets::peers().len(), 2);
            rank.meet("checked", 3);
        });
    });
}

#[test]
#[ignore = "needs root"]
fn a_black_hole_is_passed_over_even_if_it_leads_to_the_coordinator() {
    with_hosts(3, |hosts| {
        add_second_network(hosts, &[2, 3]);
        let swallow = "nft 'add table ip wall
            add chain ip wall in { type filter hook input priority 0; }
            add rule ip wall in ip saddr 198.18.0.2 counter drop'";
        hosts.on(3, swallow);
        hosts.job(&[1, 2, 3]).run_with(
            |rank| {
                let _group = join_and_exercise(&[1, 2, 3]);
                if rank.index == 1 {
                    assert_eq!(Vec::from_iter(sockets::peers()), ["198.18.0.1", "198.19.0.3"]);
                }
                rank.meet("checked", 3);
            },
            |running| {
                running.wait_for("checked-1");
                assert!(!hosts.on(3, "nft list ruleset").contains("packets 0"), "never tried");
            },
        );
    });
}

#[test]
#[ignore = "needs root"]
fn hosts_with_only_ipv6_meet_by_name_or_by_address() {
    with_hosts(2, |hosts| {
        hosts.on_each(&format!("{ADD_IPV6}; {DROP_IPV4}; ip -4 address flush dev lo"));
        hosts.on_switch("echo 2001:2::1 six >>/run/hosts/names");
        for coordinator in ["six:29400", "[2001:2::1]:29400"] {
            hosts.job(&[1, 2, 2]).set("COORDINATOR", coordinator).run(|rank| {
                let _group = join_and_exercise(&[1, 2, 2]);
                assert_peers_in("2001:2::");
                rank.meet("checked", 3);
            });
        }
    });
}

#[test]
#[ignore = "needs root"]
fn each_pair_uses_a_family_that_both_have() {
    with_hosts(3, |hosts| {
        hosts.on_each(ADD_IPV6);
        hosts.on_switch("echo 2001:2::1 h1 >>/run/hosts/names");
        hosts.on(2, DROP_IPV4);
        hosts.job(&[1, 2, 3]).run(|_| drop(join_and_exercise(&[1, 2, 3])));
        hosts.on(3, "echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6");
        hosts.job(&[1, 3]).run(|_| drop(join_and_exercise(&[1, 3])));
        // Now h2 and h3 have none in common.
        hosts.job(&[1, 2, 3]).set("LIVENESS", "5s").run(|_| {
            let outcome = ringfold::init().and_then(|mut group| group.barrier());
            let parts = ["rank 1 (h2, ", "rank 2 (h3, ", "198.18.0.3:", "unreachable"];
            assert_error(outcome, ErrorKind::PeerLost, &parts);
        });
    });
}

#[test]
#[ignore = "needs root"]
fn the_setting_chooses_the_network_and_closes_the_others() {
    with_hosts(2, |hosts| {
        add_second_network(hosts, &[1, 2]);
        for filter in ["eth1", "^eth0", "198.19.0.0/16"] {
            hosts.job(&[1, 2]).set("INTERFACES", filter).run(|rank| {
                let _group = join_and_exercise(&[1, 2]);
                // Rank 0 also has the coordinator's port.
                if rank.index == 1 {
                    assert_peers_in("198.19.0.");
                    assert!(
                        sockets::tcp().iter().all(|it| it.local.ip().to_string() == "198.19.0.2")
                    );
                }
                rank.meet("checked", 2);
            });
        }
        hosts.job(&[1]).set("SIZE", 2).set("INTERFACES", "ib0").run(|_| {
            let parts = ["RINGFOLD_INTERFACES", "eth0 (198.18.0.1)", "eth1 (198.19.0.1)"];
            assert_error(ringfold::init(), ErrorKind::InvalidArgument, &parts);
        });
    });
}
