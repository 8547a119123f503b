//! Any bytes, as a request. `TOKEN` in them stands for the right one.

use std::io::Read;

use ringfold_engine::settings::Coordinator;
use ringfold_engine::store::Secret;

use super::{Access, Answer, REQUEST_BYTES_MAX, receive, token};
use crate::fuzz::kit::Input;

/// None gets through without the token, and it makes no difference how one is cut into packets.
pub(crate) fn requests(input: Input<'_>) {
    let secret = Secret::new("a".into());
    let token = token::derive(&secret);
    let access = Access { coordinator: Coordinator::Unix("unused".into()), secret };
    let mut bytes = input.0.to_vec();
    let place = bytes.windows(5).position(|word| word == b"TOKEN");
    place.inspect(|&start| drop(bytes.splice(start..start + 5, token.bytes())));

    let [whole, cut] = [bytes.len(), bytes.len() * 7 / 8].map(|first| {
        let (head, tail) = bytes.split_at(first);
        let request = receive(&mut head.chain(tail), &access);
        request.map(|it| (it.method, it.path, it.body)).map_err(|Answer(status, _)| status)
    });
    assert_eq!(whole, cut);
    match whole {
        Ok((_, _, body)) => {
            assert!(bytes.windows(token.len()).any(|word| word == token.as_bytes()));
            assert!(body.len() < REQUEST_BYTES_MAX);
        }
        Err(status) => assert!(status.starts_with('4'), "{status}"),
    }
}
