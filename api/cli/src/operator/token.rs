//! The bearer token of the HTTP routes. Whoever has it can resize the job, but cannot join it.

use hmac::{Hmac, KeyInit, Mac};
use ringfold_engine::store::Secret;
use sha2::Sha256;

pub(super) fn derive(secret: &Secret) -> String {
    let bytes = mac(secret, b"ringfold http token").finalize().into_bytes();
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Compares the MACs of the two, in constant time, and so tells nothing of where they differ.
pub(super) fn verify(secret: &Secret, token: &str) -> bool {
    let expected = mac(secret, derive(secret).as_bytes()).finalize().into_bytes();
    mac(secret, token.as_bytes()).verify(&expected).is_ok()
}

fn mac(secret: &Secret, message: &[u8]) -> Hmac<Sha256> {
    let mac = Hmac::new_from_slice(secret.reveal().as_bytes());
    Mac::chain_update(mac.expect("HMAC takes a key of any length"), message)
}
