//! The handshake and the framing, against a peer that sends anything.

use std::io::{Read, Write};

use super::connection::{self, Connection};
use super::handshake::{HANDSHAKE_BYTES_MAX, Handshake};
use super::{Closed, FRAME_BYTES_MAX, Refusal, Secret};
use crate::fuzz::kit::{Input, assert_presentable};
use crate::fuzz::socket_pair;

/// Two real ends, with frames altered between them. Each accepts the other if and only if they have
/// one secret and nothing that it depends on was altered.
pub(crate) fn tampered_handshake(mut input: Input<'_>) {
    let (same_secret, same_name) = (!input.flag(), !input.flag());
    let secrets = ["a", if same_secret { "a" } else { "b" }].map(|it| Secret::new(it.into()));
    let mut dialler = Handshake::new(true, 7).unwrap();
    let mut listener = Handshake::new(false, if same_name { 7 } else { 8 }).unwrap();
    let mut is_sound = same_secret && same_name;
    // Delivers a frame, and says whether all has been sound so far.
    let mut carry = |frame: &[u8], to: &mut Handshake, secret| {
        let mut altered = frame[..frame.len() - input.below(frame.len() + 1)].to_vec();
        input.damage(&mut altered);
        is_sound &= altered == frame;
        let answer = to.handle(&altered, secret);
        if let Some(Err(refusal)) = &answer.verdict {
            assert_presentable(&refusal.to_string());
            assert!(!is_sound, "a genuine peer was refused: {refusal}");
        }
        (answer, is_sound)
    };

    let (greeted, _) = carry(dialler.greeting(), &mut listener, &secrets[1]);
    assert_eq!(greeted.send, None, "the listener has answered before any proof");
    let (proof, _) = carry(listener.greeting(), &mut dialler, &secrets[0]);
    let (None, Some(proof)) = (greeted.verdict, proof.send) else { return };
    let (answer, is_sound) = carry(&proof, &mut listener, &secrets[1]);
    assert_eq!(answer.verdict, Some(is_sound.then_some(()).ok_or(Refusal::Secret)));
    let proof = answer.send.unwrap();
    assert_eq!(proof.is_empty(), !is_sound, "only one that has proved itself gets our proof");
    let (last, is_sound) = carry(&proof, &mut dialler, &secrets[0]);
    assert_eq!(last.verdict, Some(is_sound.then_some(()).ok_or(Refusal::Secret)));
}

/// Without the secret, no bytes open a connection or get more than a handshake's worth back.
pub(crate) fn stranger(mut input: Input<'_>) {
    let ((socket, mut far), dialled) = (socket_pair(), input.flag());
    let handshake = Handshake::new(dialled, 7).unwrap();
    let mut connection = Connection::new(socket, input.flag(), handshake).unwrap();
    if input.flag() {
        let greeting = Handshake::new(!dialled, 7).unwrap().greeting().to_vec();
        far.write_all(&[&(greeting.len() as u32).to_le_bytes(), &greeting[..]].concat()).unwrap();
    }
    far.write_all(input.take(4 * HANDSHAKE_BYTES_MAX)).unwrap();
    match connection.read(&Secret::new("a".into())) {
        Ok(None) | Err(Closed::Refused(_)) => {}
        Ok(Some(_)) => panic!("a stranger was let in"),
        Err(other) => panic!("a stranger is not named as one: {other}"),
    }
    assert!(far.read(&mut [0; 4096]).unwrap() <= 2 * HANDSHAKE_BYTES_MAX);
}

/// However a stream is cut up, an open connection finds the frames that are in it.
pub(crate) fn frames(mut input: Input<'_>) {
    let ((socket, mut far), secret) = (socket_pair(), Secret::new("a".into()));
    let handshake = Handshake::new(true, 7).unwrap();
    let mut connection = Connection::new(socket, input.flag(), handshake).unwrap();
    connection.handshake = None;
    let piece_bytes = (1 + input.below(256)).max(input.0.len() / 16);

    let (mut expected, mut rest, mut overflows) = (Vec::new(), input.0, false);
    while let Some((prefix, after)) = rest.split_first_chunk() {
        let length = u32::from_le_bytes(*prefix) as usize;
        overflows = length > FRAME_BYTES_MAX;
        let Some((body, after)) = after.split_at_checked(length) else { break };
        expected.push(body);
        rest = after;
    }
    let mut found = Vec::new();
    let outcome = input.0.chunks(piece_bytes).try_for_each(|piece| {
        far.write_all(piece).unwrap();
        while let Some(connection::Input::Frame(frame)) = connection.read(&secret)? {
            found.push(frame.body().to_vec());
        }
        Ok(())
    });
    assert_eq!(found, expected);
    assert!(matches!((outcome, overflows), (Ok(()), false) | (Err(Closed::Overflow), true)));
}
