//! Any bytes, as what comes through ssh in either direction.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::wire::{Down, Up};
use crate::fuzz::kit::Input;
use crate::launch::channel::{decode, encode};

/// A message takes exactly its own bytes and survives being sent on, and an outcome can be reported.
pub(crate) fn messages(input: Input<'_>) {
    let body = [&(input.0.len() as u32).to_le_bytes(), input.0].concat();
    for stream in [input.0, &body] {
        read::<Down>(stream, drop);
        read(stream, |message| {
            if let Up::Ended(outcome) = message {
                drop((outcome.exit_code(), outcome.to_string()));
            }
        });
    }
}

fn read<T: Serialize + DeserializeOwned>(mut stream: &[u8], check: impl Fn(T)) {
    while let Some(&prefix) = stream.first_chunk() {
        let left = stream.len();
        let Ok(message) = decode::<T>(&mut stream) else { return };
        assert_eq!(left - stream.len(), 4 + u32::from_le_bytes(prefix) as usize);
        let sent = encode(&message).unwrap();
        assert_eq!(encode(&decode::<T>(&sent[..]).unwrap()).unwrap(), sent);
        check(message);
    }
}
