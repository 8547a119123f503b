//! A job's status, for programs. `docs/diagnosis.md` lists the fields.

use ringfold_engine::census::{Census, Late, Member, Pairs, Phase, Position, State};
use ringfold_engine::{Roll, Totals};
use serde_json::{Value, json};

use super::{TRANSPORTS, name};
use crate::operator::client;

pub(super) fn describe(roll: &Roll, census: Option<&Census>) -> Value {
    let mut status = client::describe(roll);
    let Some(Census { members, lanes, paths, late }) = census else { return status };
    let mut calls = vec![Vec::new(); members.len()];
    for lane in lanes {
        lane.positions.iter().for_each(|it| calls[it.rank].push(call(&lane.title, it)));
    }
    status["ranks"] = members.iter().zip(calls).map(rank).collect();
    status["paths"] = paths.iter().map(pairs).collect();
    status["late"] = late.iter().map(latecomer).collect();
    status
}

fn rank((member, calls): (&Member, Vec<Value>)) -> Value {
    let paths = member.paths.iter().map(|(transport, peers)| (name(*transport), peers.runs()));
    json!({
        "host": member.process.as_ref().map(|it| &it.host),
        "pid": member.process.as_ref().map(|it| it.pid),
        "state": match member.state {
            State::Running => "running",
            State::Broken => "broken",
            State::Recovering => "recovering",
            State::Changing => "changing",
            State::Silent => "silent",
            State::Lost => "lost",
        },
        "error": member.error,
        "calls": calls,
        "paths": Value::from_iter(paths.map(|(transport, runs)| (transport, json!(runs)))),
        "counters": member.totals.as_ref().map(counters),
    })
}

fn call(lane: &str, Position { call, phase, waiting, unmarked, .. }: &Position) -> Value {
    json!({
        "lane": lane,
        "number": call.as_ref().map(|(number, _)| number),
        "call": call.as_ref().map(|(_, call)| call),
        "state": match phase {
            Phase::Idle => "idle",
            Phase::Busy => "busy",
            Phase::Broken => "broken",
        },
        "waiting_for": waiting.map(|(peer, _)| peer),
        "waited": waiting.map(|(_, time)| time.as_secs_f64()),
        "unmarked": unmarked,
    })
}

fn counters(totals: &Totals) -> Value {
    let waited = totals.waited.iter().map(|(peer, time)| (peer.to_string(), time.as_secs_f64()));
    json!({
        "bytes_sent": Value::from_iter(TRANSPORTS.map(|it| (it.to_string(), totals.bytes_sent(it)))),
        "waited": Value::from_iter(waited),
        "recoveries": totals.recoveries,
    })
}

fn pairs(Pairs { transport, count, examples, reason }: &Pairs) -> Value {
    json!({ "transport": name(*transport), "pairs": count, "examples": examples, "reason": reason })
}

fn latecomer(Late { rank, reason, lane, waited }: &Late) -> Value {
    let waited = waited.map(|time| time.as_secs_f64());
    json!({ "rank": rank, "reason": reason, "lane": lane, "waited": waited })
}
