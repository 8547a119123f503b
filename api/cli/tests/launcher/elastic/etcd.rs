//! Launchers that meet in the etcd of `tests/tiers/etcd`.

use std::net::TcpListener;

use rustix::process::Signal;

use crate::harness::Launcher;
use crate::meeting::Venue;

#[test]
#[ignore = "tier etcd"]
fn no_launcher_is_vital() {
    let ports = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [clients, peers] = ports.map(|port| port.local_addr().unwrap());
    let command = format!(
        "etcd --listen-client-urls http://{clients} --advertise-client-urls http://{clients} \
         --listen-peer-urls http://{peers} --initial-advertise-peer-urls http://{peers} \
         --initial-cluster default=http://{peers}"
    );
    let _etcd = Launcher(command.split_whitespace().map(String::from).collect()).start();
    let venue = Venue(format!("etcd://{clients}/launchers"));

    let options = "--slots 2 --min 1 --max-restarts 1 --grace 30m";
    let [founder, mut second, mut third] = venue.hosts(1, options);
    founder.signal(Signal::KILL);
    founder.await_no_processes();
    crate::harness::eventually("a replacement", || {
        (second.started() + third.started() == 3).then_some(())
    });
    third.await_size(3);
    second.signal(Signal::TERM);
    second.expect_exit(0);
    third.await_size(2);
    let mut fourth = venue.host(&format!("-n 1 {options}"));
    fourth.await_size(3);
    fourth.operate("resize 4").expect_exit(0);
    third.finish();
    fourth.finish();
}
