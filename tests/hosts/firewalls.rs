//! Networks on which only some ports, or only some other address, lead to a rank.

use ringfold::ErrorKind;
use ringfold_tests::{assert_error, sockets, with_hosts};

use crate::join_and_exercise;

const FIREWALL: &str = "nft 'add table inet wall
    add chain inet wall in { type filter hook input priority 0; }
    add rule inet wall in tcp flags syn / syn,ack tcp dport != { 29400, 30000-30002 } drop'";

#[test]
#[ignore = "needs root"]
fn a_port_for_each_rank_of_a_host_is_enough() {
    with_hosts(2, |hosts| {
        hosts.on_each(FIREWALL);
        let placement = [1, 2, 2, 1, 1, 2];
        let job = hosts.job(&placement).set("PORTS", "30000-30002").set("TCP_STREAMS", 2);
        // The second run finds the ports in TIME_WAIT.
        for _ in 0..2 {
            job.run(|_| drop(join_and_exercise(&placement)));
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_closed_port_is_named_on_every_rank() {
    with_hosts(2, |hosts| {
        hosts.on_each(FIREWALL);
        hosts.job(&[1, 2]).set("PORTS", 31_000).set("LIVENESS", "5s").run(|_| {
            let outcome = ringfold::init().and_then(|mut group| group.barrier());
            let parts = ["rank 0 (h1, ", "rank 1 (h2, ", "198.18.0.2:31000", "RINGFOLD_PORTS"];
            assert_error(outcome, ErrorKind::PeerLost, &parts);
        });
    });
}

#[test]
#[ignore = "needs root"]
fn a_range_with_no_free_port_is_refused() {
    with_hosts(1, |hosts| {
        hosts.job(&[1]).set("SIZE", 2).set("PORTS", "30000-30001").run(|_| {
            let _taken = [30_000, 30_001].map(|port| std::net::TcpListener::bind(("::", port)));
            let parts = ["30000 to 30001", "RINGFOLD_PORTS", "one for each rank"];
            assert_error(ringfold::init(), ErrorKind::System, &parts);
        });
    });
}

/// As with `docker run -p`: h3 is a container in h1, h4 one in h2, and both are 172.17.0.2.
#[test]
#[ignore = "needs root"]
fn containers_behind_published_ports_advertise_their_hosts() {
    with_hosts(4, |hosts| {
        for host in [1, 2] {
            hosts.on(host + 2, "ip link delete eth0");
            hosts.on(
                host,
                "ip link add docker0 up type veth peer eth0 netns $(cat /run/hosts/h$((K + 2)))
                ip address add 172.17.0.1/16 dev docker0
                echo 1 >/proc/sys/net/ipv4/ip_forward
                nft 'add table ip nat
                add chain ip nat in { type nat hook prerouting priority -100; }
                add chain ip nat out { type nat hook postrouting priority 100; }
                add rule ip nat in iif eth0 tcp dport { 29400, 30000 } dnat to 172.17.0.2
                add rule ip nat in iif eth0 tcp dport 7000 dnat to 172.17.0.2:30000
                add rule ip nat out oif eth0 masquerade'",
            );
            hosts.on(
                host + 2,
                "ip address add 172.17.0.2/16 dev eth0; ip link set eth0 up
                ip route add default via 172.17.0.1",
            );
        }
        let job = hosts.job(&[3, 4]).set("COORDINATOR", "h1:29400").set("PORTS", 30_000);
        let job = job.set_on(0, "COORDINATOR", "0.0.0.0:29400");
        for port in ["", ":7000"] {
            let job = job.clone().set_on(0, "ADVERTISE", format!("h1{port}"));
            job.set_on(1, "ADVERTISE", format!("h2{port}")).run(|rank| {
                let _group = join_and_exercise(&[3, 4]);
                assert!(sockets::peers().contains(["198.18.0.2", "198.18.0.1"][rank.index]));
                rank.meet("checked", 2);
            });
        }
    });
}
