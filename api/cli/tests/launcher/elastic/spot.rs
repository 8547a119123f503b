//! The commands of `api/examples/kubernetes.yaml`, on the hosts of `tests/tiers/spot`. h1 has the
//! name of the manifest's service, and h2 to h4 are spot nodes.

use std::process::Command;
use std::{env, fs};

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Launcher, Running, eventually, ringfold};

/// The manifest's object of this kind.
fn object(kind: &str) -> Value {
    // Anywhere else, these names could lead to real hosts.
    let manifest = env::var_os("TEST_MANIFEST").expect("run `tests/run extended spot`");
    let objects: Vec<Value> = serde_json::from_slice(&fs::read(manifest).unwrap()).unwrap();
    objects.into_iter().find(|object| object["kind"] == kind).unwrap()
}

fn container(kind: &str) -> Value {
    object(kind)["spec"]["template"]["spec"]["containers"][0].take()
}

/// Runs a container's command, with its variables. The working directory has the program.
fn pod(kind: &str, host: &str) -> Running {
    let container = container(kind);
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let variables = container["env"].as_array().unwrap().iter().map(|variable| {
        let is_secret = variable["valueFrom"]["secretKeyRef"].is_object();
        (text(&variable["name"]), if is_secret { "hush".into() } else { text(&variable["value"]) })
    });
    let command = Launcher(container["command"].as_array().unwrap().iter().map(text).collect());
    let install = r#"printf '#!/bin/sh\n%s' "$WORKER" > train; chmod +x train"#;
    let launcher = command.under(&["on", host]).after(install);
    launcher.start_with(|it| it.envs(variables).env("WORKER", super::worker::command()))
}

fn switch(host: &str, state: &[&str]) {
    assert!(Command::new("ip").args(["link", "set", host]).args(state).status().unwrap().success());
}

#[test]
#[ignore = "tier spot"]
fn hosts_join_get_notice_are_lost_and_come_back_under_their_names() {
    let service = object("Service");
    let port = |name: &str| {
        let mut ports = service["spec"]["ports"].as_array().unwrap().iter();
        ports.find(|port| port["name"] == name).unwrap()["port"].clone()
    };
    let name = service["metadata"]["name"].as_str().unwrap();
    let token = ringfold("token")
        .start_with(|it| it.env("RINGFOLD_SECRET", "hush"))
        .expect_exit(0)
        .read("stdout");
    let curl = |route: &str, more: &[&str]| {
        let (url, bearer) = (
            format!("http://{name}:{}/v1/{route}", port("http")),
            format!("Authorization: Bearer {}", token.trim()),
        );
        let words = ["curl", "-fsS", "--noproxy", "*", "-H", &bearer, &url]
            .into_iter()
            .chain(more.iter().copied());
        Launcher(words.map(String::from).collect()).start()
    };
    let await_hosts = |witness: &Running, expected: &[&str]| {
        eventually(&format!("members on {expected:?}"), || {
            witness.await_size_by(expected.len(), || curl("membership", &[]));
            let roll: Value =
                serde_json::from_str(&curl("membership", &[]).expect_exit(0).read("stdout"))
                    .unwrap();
            let hosts = roll["members"].as_array()?.iter().map(|it| it["host"].as_str());
            hosts.eq(expected.iter().copied().map(Some)).then_some(())
        });
    };

    // Pods start in any order.
    let mut h2 = pod("Job", "h2");
    let _coordinator = pod("Deployment", "h1");
    await_hosts(&h2, &["h2", "h2"]);
    let mut h3 = pod("Job", "h3");
    await_hosts(&h3, &["h2", "h2", "h3", "h3"]);

    h2.signal(Signal::TERM);
    h2.expect_exit(0).expect_no_stderr("broken");
    await_hosts(&h3, &["h3", "h3"]);
    h3.expect_no_stderr("broken");
    let h2 = pod("Job", "h2");
    await_hosts(&h2, &["h3", "h3", "h2", "h2"]);

    // A node that is switched off closes no connection.
    switch("h3", &["nomaster"]);
    h3.signal(Signal::KILL);
    h3.child.wait().unwrap();
    h3.await_no_processes();
    await_hosts(&h2, &["h2", "h2"]);
    switch("h3", &["master", "switch"]);
    let mut h3 = pod("Job", "h3");
    await_hosts(&h3, &["h2", "h2", "h3", "h3"]);

    h2.signal(Signal::KILL);
    let mut h2 = pod("Job", "h2");
    await_hosts(&h2, &["h3", "h3", "h2", "h2"]);
    let mut h4 = pod("Job", "h4");
    await_hosts(&h4, &["h3", "h3", "h2", "h2", "h4", "h4"]);

    curl("size", &["-X", "PUT", "-d", r#"{"size": 3}"#]).expect_exit(0);
    await_hosts(&h3, &["h3", "h3", "h2"]);
    // On a host of the job, the command needs neither its address nor its secret.
    ringfold("resize 6").under(&["on", "h4"]).start().expect_exit(0);
    h3.finish();
    h2.finish();
    h4.finish();
}
