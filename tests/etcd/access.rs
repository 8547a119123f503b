//! Who gets into etcd, and which jobs see each other there.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use ringfold_engine::store::{Secret, Server};
use ringfold_tests::{assert_error, stdout_of};
use tempfile::TempDir;

use crate::cluster::{Cluster, ip};
use crate::session::{LONG_LEASE, SHORT_LEASE, Site, far, put, written};

#[track_caller]
fn assert_refused(site: &Site, hint: &str) {
    let deadline = far();
    let outage = site.connect(LONG_LEASE, deadline).err().expect("it let us in");
    let message = format!("{outage} {outage:?}");
    assert!(outage.is_final() && Instant::now() < deadline, "{message}");
    assert!(message.contains(hint) && !message.contains("hush"), "{message}");
}

fn assert_works(site: &Site) {
    let mut session = site.open();
    session.watch("k");
    let revision = session.write(put("k", "v"));
    assert_eq!(session.next(), written("k", revision, "v"));
}

/// Makes `NAME.pem` and `NAME.key`, signed by `ca` unless the name ends in that.
fn certify(folder: &Path, name: &str, subject: &str) {
    let mut words = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj {subject} -keyout {name}.key -out {name}.pem"
    );
    if !name.ends_with("ca") {
        words += " -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
        words += &format!(" -addext subjectAltName=IP:{}", ip());
    }
    stdout_of(Command::new("openssl").args(words.split(' ')).current_dir(folder));
}

/// Lets the user `trainer` work under `/ours/`.
fn demand_passwords(cluster: &Cluster) {
    for words in [
        "user add root:top",
        "user grant-role root root",
        "user add trainer:hush",
        "role add training",
        "role grant-permission training --prefix readwrite /ours/",
        "user grant-role trainer training",
        "auth enable",
    ] {
        cluster.control(words);
    }
}

/// A port of ours at which every connection gets this, and then `filler` without end.
fn impostor(greeting: &'static str, filler: u8) -> Site {
    let listener = TcpListener::bind((ip(), 0)).unwrap();
    let address = format!("etcd://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().map_while(Result::ok) {
            let _ = client.write_all(greeting.as_bytes());
            let _ = io::copy(&mut io::repeat(filler), &mut client);
        }
    });
    Site::new(&address)
}

#[test]
fn nobody_hosts_an_etcd_coordinator() {
    let coordinator = format!("etcd://{}:2379", ip()).parse().unwrap();
    let error = Server::host(&coordinator, Secret::new("s".into())).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::AddrNotAvailable);
}

#[test]
fn a_server_that_is_not_etcd_is_refused() {
    assert_refused(&impostor("HTTP/1.1 404 Not Found\r\n\r\n", b'\n'), "--enable-grpc-gateway");
    assert_refused(&impostor("HTTP/1.1 200 OK\r\n\r\n", b' '), "over 64 MiB");
    assert_refused(&impostor("HTTP/1.1 200 OK\r\n\r\n<html>", b'\n'), "as etcd does");
    assert_refused(&impostor("SSH-2.0\r\n", b'\n'), "does not speak HTTP");
}

#[test]
fn settings_that_cannot_work_are_refused_before_any_connection() {
    let listener = TcpListener::bind((ip(), 0)).unwrap();
    let address = listener.local_addr().unwrap();
    let [plain, tls] = ["etcd", "etcds"].map(|scheme| Site::new(&format!("{scheme}://{address}")));
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "hush").unwrap();
    let path = file.path().to_str().unwrap();
    assert_refused(&tls, "needs RINGFOLD_ETCD_CA");
    assert_refused(&tls.with("etcd_ca", path), "no certificate");
    assert_refused(&tls.with("etcd_ca", &format!("{path}.missing")), "No such file");
    assert_refused(&plain.with("etcd_ca", path), "write etcds://");
    assert_refused(&plain.with("etcd_user", "trainer"), "set together");
    assert_refused(&plain.with("etcd_password_file", path), "set together");

    let home = TempDir::new().unwrap();
    let home = format!("HOME={}", home.path().display());
    plain.job(2).set("SECRET", "").under(0, &["env", &home]).under(1, &["env", &home]).run(|_| {
        assert_error(
            ringfold::init().map(drop),
            ringfold::ErrorKind::Mismatch,
            &["/NAME", "RINGFOLD_SECRET"],
        );
    });
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
#[ignore = "needs etcd"]
fn jobs_that_differ_in_prefix_or_secret_do_not_mix() {
    let cluster = Cluster::start();
    let under = |prefix| Site::new(&format!("{}{prefix}", cluster.address()));
    let sites = ["", "/a", "/ab", "/a/keys"].map(under);
    let sites = [sites.clone(), sites.map(|site| site.with("secret", "another"))].concat();
    let own = |site: &Site| written("k", site.open().write(put("k", "").expecting(0)), "");
    let events: Vec<_> = sites.iter().map(own).collect();
    sites.iter().zip(events).for_each(|(site, own)| assert_eq!(site.open().watch(""), [own]));
    assert!(!cluster.control("get --prefix /").contains("another"));
}

#[test]
#[ignore = "needs etcd"]
fn a_password_is_checked_and_outlasts_its_tokens() {
    let mut cluster = Cluster::start();
    let nobody = Site::new(&format!("{}/ours/job", cluster.address()));
    let user = nobody.with("etcd_user", "trainer");
    let site = user.with("etcd_password", "hush");
    let mut early = site.open();
    demand_passwords(&cluster);
    early.write(put("early", ""));
    assert_refused(&nobody, "RINGFOLD_ETCD_USER");
    assert_refused(&user.with("etcd_password", "hush!"), "RINGFOLD_ETCD_PASSWORD");
    assert_refused(&site.with("coordinator", &cluster.address()), "under the job's prefix");
    let file = cluster.folder.path().join("password");
    fs::write(&file, "hush\n").unwrap();
    assert_works(&user.with("etcd_password_file", file.to_str().unwrap()));

    let (mut watcher, mut writer) = (site.open(), site.open());
    watcher.watch("k");
    // This makes etcd forget the user's tokens.
    cluster.control("--user root:top user delete trainer");
    cluster.control("--user root:top user add trainer:hush");
    cluster.control("--user root:top user grant-role trainer training");
    (0..3).for_each(|member| {
        cluster.kill(member);
        cluster.restart();
    });
    let revision = writer.write(put("k", "later"));
    assert_eq!(watcher.next(), written("k", revision, "later"));
}

#[test]
#[ignore = "needs etcd"]
fn with_tls_each_end_checks_the_others_certificate() {
    let folder = TempDir::new().unwrap();
    let names = [
        ("ca", "/CN=ca"),
        ("other-ca", "/CN=other"),
        ("etcd", "/CN=etcd"),
        ("admin", "/CN=root"),
        ("job", "/O=training"),
    ];
    names.iter().for_each(|(name, subject)| certify(folder.path(), name, subject));
    let root = folder.path().to_str().unwrap().to_owned();
    let mut cluster = Cluster::start_in(folder, true);
    let shows = |site: &Site, cert: &str, key: &str| {
        site.with("etcd_cert", &format!("{root}/{cert}.pem"))
            .with("etcd_key", &format!("{root}/{key}.key"))
    };
    let address = format!("{}/ours", cluster.address());
    let anonymous = Site::new(&address).with("etcd_ca", &format!("{root}/ca.pem"));
    let site = shows(&anonymous, "job", "job");
    assert_works(&site);
    let (mut session, large) = (site.open(), vec![7; 1_000_000]);
    let revision = session.write(put("large", &large));
    assert!(session.get("large") == (revision, large));

    assert_refused(&anonymous, "RINGFOLD_ETCD_CERT");
    assert_refused(&shows(&anonymous, "other-ca", "other-ca"), "RINGFOLD_ETCD_CERT");
    assert_refused(&shows(&anonymous, "job", "admin"), "with RINGFOLD_ETCD_KEY");
    assert_refused(&site.with("etcd_key", &format!("{root}/job.pem")), "no unencrypted key");
    assert_refused(&site.with("etcd_ca", &format!("{root}/other-ca.pem")), "RINGFOLD_ETCD_CA");
    let plain = Site::new(&address.replace("etcds:", "etcd:"));
    let outage = plain.connect(LONG_LEASE, Instant::now() + SHORT_LEASE).err().unwrap();
    assert!(outage.to_string().contains("write etcds://"), "{outage}");

    demand_passwords(&cluster);
    let site = site.with("etcd_user", "trainer").with("etcd_password", "hush");
    assert_refused(&shows(&site, "admin", "admin"), "CommonName");
    cluster.kill_leader();
    assert_works(&site);
}
