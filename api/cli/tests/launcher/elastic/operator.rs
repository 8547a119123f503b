//! `ringfold resize`, and the HTTP routes.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::elastic;
use crate::harness::{Running, eventually, ringfold};
use crate::meeting::{Venue, start};

fn dial(server: &Running) -> TcpStream {
    let address = || {
        Some(server.read("stderr").split_once("serving HTTP at ")?.1.split_once('\n')?.0.to_owned())
    };
    TcpStream::connect(eventually("the HTTP address", address)).unwrap()
}

fn answer(mut connection: TcpStream) -> (u16, Value) {
    let mut text = String::new();
    connection.read_to_string(&mut text).unwrap();
    (
        text[9..12].parse().unwrap(),
        serde_json::from_str(text.split_once("\r\n\r\n").unwrap().1).unwrap(),
    )
}

fn send(server: &Running, text: &str) -> (u16, Value) {
    let mut connection = dial(server);
    connection.write_all(text.as_bytes()).unwrap();
    answer(connection)
}

fn request(server: &Running, token: &str, route: &str, body: &str) -> (u16, Value) {
    let (token, length) = (token.trim(), body.len());
    send(
        server,
        &format!(
            "{route} HTTP/1.1\r\nauthorization: Bearer {token}\r\nContent-Length: {length}\r\n\r\n{body}"
        ),
    )
}

#[test]
fn a_private_job_is_resized_within_its_range_by_command_or_over_http() {
    let mut job = elastic("-n 2 --min 2 --max 4 --http 127.0.0.1:0", "").start();
    job.await_size(2);
    assert_eq!(job.operate("resize 4").expect_exit(0).read("stdout"), "the job's size is 4\n");
    for size in [1, 5] {
        job.operate(&format!("resize {size}")).expect_exit(2).expect_stderr("range of 2 to 4");
    }
    job.await_size(4);
    job.expect_answers();
    let token = job.operate("token").expect_exit(0).read("stdout");
    assert_eq!(request(&job, &token, "PUT /v1/size", r#"{"size": 3}"#).0, 202);
    job.await_size(3);
    job.finish().operate("resize 2").expect_exit(2).expect_stderr("no launcher of yours with pid");
}

#[test]
fn the_coordinator_answers_only_the_token_and_only_sound_requests() {
    let venue = Venue::new();
    let server = start(ringfold(&format!("coordinator {} --http 127.0.0.1:0", venue.0)));
    let command = |words: &str| start(ringfold(&format!("{words} --coordinator {}", venue.0)));
    let token = command("token").expect_exit(0).read("stdout");
    // From Python's hmac module.
    assert_eq!(token, "97de9c156877057b34cdf3bcb63a5fb68fec365cd4a92f9f8bc56dd1f910f601\n");
    let dawdler = dial(&server);
    assert_eq!(request(&server, &token, "GET /v1/membership", "").0, 409);
    command("resize 2").expect_exit(1).expect_stderr("no group is running");

    let mut job = start(elastic(&format!("-n 2 --min 1 --max 3 --coordinator {}", venue.0), ""));
    let pids = job.await_size(2);
    for wrong in ["", "open sesame", &token[1..], &token.to_uppercase()] {
        assert_eq!(request(&server, wrong, "PUT /v1/size", r#"{"size": 1}"#).0, 401);
    }
    for (route, body, status) in [
        ("PUT /v1/size", r#"{"size": 4}"#, 422),
        ("PUT /v1/size", r#"{"size": 0}"#, 422),
        ("PUT /v1/size", r#"{"size": -1}"#, 400),
        ("PUT /v1/size", "1", 400),
        ("PUT /v1/size", &" ".repeat(100_000), 413),
        ("GET /v1/size", "", 405),
        ("GET /", "", 404),
    ] {
        assert_eq!(request(&server, &token, route, body).0, status, "{route}");
    }
    assert_eq!(send(&server, "GET /v1/membership HTTP/1.1\r\n\r\n").0, 401);
    assert_eq!(send(&server, &format!("GET /{}", "a".repeat(100_000))).0, 413);
    assert_eq!(send(&server, "\0\r\n\r\n").0, 400);
    assert_eq!(answer(dawdler).0, 408);
    let wrong = ringfold(&format!("resize 1 --coordinator {}", venue.0));
    start(wrong.after("export RINGFOLD_SECRET=other"))
        .expect_exit(1)
        .expect_stderr("different secret");

    let (status, roll) = request(&server, &token, "GET /v1/membership", "");
    assert_eq!(
        (status, &roll["epoch"], &roll["wanted"], &roll["max"]),
        (200, &1.into(), &2.into(), &3.into())
    );
    assert_eq!(roll["members"][1]["pid"], pids[1].as_raw_pid());
    assert_eq!(request(&server, &token, "PUT /v1/size", r#"{"size": 1}"#).0, 202);
    job.await_size(1);
    command("resize 2").expect_exit(0);
    job.finish();
}
