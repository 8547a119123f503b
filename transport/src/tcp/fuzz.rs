//! A link that reads a genuine sender's stream, damaged and cut up.

use std::io::{Read, Write};

use zerocopy::IntoBytes;

use super::{HEADER_BYTES, TcpLink};
use crate::fuzz::kit::Input;
use crate::fuzz::socket_pair;
use crate::{LinkError, Tag, Wire};

/// A message is taken if and only if its header has the expected tag and length, and its payload
/// is then the bytes that follow.
pub(crate) fn frames(mut input: Input<'_>) {
    let tag = |number: usize| Tag { epoch: 1, sequence: number as u32, call: [2, 3, 4, 5] };
    let lengths: Vec<_> = (0..=input.below(4)).map(|_| input.below(300)).collect();
    let (socket, mut tap) = socket_pair();
    let (mut sender, mut stream) = (TcpLink::new(vec![socket]), Vec::new());
    for (number, &length) in lengths.iter().enumerate() {
        let payload: Vec<_> = (number..number + length).map(|value| value as u8).collect();
        sender.send(&tag(number), &payload).unwrap();
    }
    drop(sender);
    tap.read_to_end(&mut stream).unwrap();
    stream.truncate(stream.len() - input.below(stream.len()));
    input.damage(&mut stream);

    let (socket, mut far) = socket_pair();
    let (mut link, mut unsent, mut unread) = (TcpLink::new(vec![socket]), &stream[..], &stream[..]);
    for (number, &length) in lengths.iter().enumerate() {
        let (tag, mut buffer, peeks) = (tag(number), vec![0; length], input.flag());
        let outcome = loop {
            let peeked = if peeks { link.peek(&tag, length).map(drop) } else { Ok(()) };
            match peeked.and_then(|()| link.receive(&tag, &mut buffer)) {
                Ok(false) if unsent.is_empty() => far.shutdown(std::net::Shutdown::Write).unwrap(),
                Ok(false) => {
                    let bytes = (256 - input.below(256)).min(unsent.len());
                    far.write_all(unsent.split_off(..bytes).unwrap()).unwrap();
                }
                outcome => break outcome,
            }
        };
        let header = unread.split_off(..HEADER_BYTES);
        let fields = header.map(|header| header.split_at(size_of::<Tag>()));
        let right = fields.map(|(found, rest)| {
            (found == tag.as_bytes(), rest.starts_with(&(length as u32).to_ne_bytes()))
        });
        match (outcome, right, unread.split_off(..length)) {
            (Ok(_), Some((true, true)), Some(payload)) => assert_eq!(buffer, payload),
            (Err(LinkError::Unexpected(_)), Some((false, _)), _)
            | (Err(LinkError::Violation(_)), Some((true, false)), _)
            | (Err(LinkError::Closed), None, _)
            | (Err(LinkError::Closed), Some((true, true)), None) => return,
            wrong => panic!("message {number}: {wrong:?}"),
        }
    }
}
