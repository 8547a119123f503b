//! Test data, and the ways to see an operation through.

#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use ringfold_transport::{Channel, Stop, Tag};

/// Only a hang takes this long.
pub(crate) const FOREVER: Duration = Duration::from_secs(30);

/// SplitMix64's mixer: a seeded stream with no state.
pub(crate) fn mix(seed: u64) -> u64 {
    let x = seed.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

pub(crate) fn tag(number: usize) -> Tag {
    let call = std::array::from_fn(|word| mix((4 * number + word) as u64) as u32);
    Tag { epoch: 7, sequence: number as u32, call }
}

/// Differs from message to message and from place to place.
pub(crate) fn payload(number: usize, bytes: usize) -> Vec<u8> {
    let word = |index: usize| mix((number as u64) << 32 | index as u64).to_le_bytes();
    let mut payload = (0..bytes.div_ceil(8)).map(word).collect::<Vec<_>>().into_flattened();
    payload.truncate(bytes);
    payload
}

/// `None` if the operation blocked.
#[track_caller]
pub(crate) fn attempt<T>(outcome: Result<T, Stop>) -> Option<T> {
    match outcome {
        Ok(value) => Some(value),
        Err(Stop::Blocked(_)) => None,
        Err(Stop::Failed(peer, error)) => panic!("the link to {peer} failed: {error}"),
    }
}

pub(crate) fn send(
    channel: &mut Channel,
    to: &[usize],
    number: usize,
    bytes: usize,
) -> Result<(), Stop> {
    channel.send(to, &tag(number), &payload(number, bytes))
}

/// Sends messages 0, 1, ... until one blocks, and returns how many went.
pub(crate) fn fill(channel: &mut Channel, to: usize, bytes: usize) -> usize {
    // Generous, since the kernel's socket buffers count too.
    const UNRECEIVED_BYTES_MAX: usize = 64 << 20;
    (0..UNRECEIVED_BYTES_MAX / (bytes + size_of::<Tag>()))
        .find(|&number| attempt(send(channel, &[to], number, bytes)).is_none())
        .expect("the link has no bound")
}

/// Repeats an operation until it does not block, on a thread that also has to flush the sender.
pub(crate) fn pump<T>(
    sender: &mut Channel,
    mut operation: impl FnMut() -> Result<T, Stop>,
) -> Result<T, Stop> {
    let deadline = Instant::now() + FOREVER;
    loop {
        match operation() {
            Err(Stop::Blocked(_)) => _ = attempt(sender.flush()),
            outcome => return outcome,
        }
        assert!(Instant::now() < deadline, "the operation stayed blocked");
        std::thread::yield_now();
    }
}

/// Receives a message from rank 0 and checks it.
#[track_caller]
pub(crate) fn expect(sender: &mut Channel, receiver: &mut Channel, number: usize, bytes: usize) {
    let mut buffer = vec![0; bytes];
    pump(sender, || receiver.receive(0, &tag(number), &mut buffer)).unwrap();
    assert!(buffer == payload(number, bytes), "message {number} of {bytes} bytes differs");
}

/// A copy of the next message, which stays where it is.
pub(crate) fn peek(
    channel: &mut Channel,
    from: usize,
    number: usize,
    bytes: usize,
) -> Result<Vec<u8>, Stop> {
    // SAFETY: the message has not been released.
    channel.peek(from, &tag(number), bytes).map(|message| unsafe { &*message }.to_vec())
}

/// Writes `answer` over the next message, which was lent, and sends it back.
pub(crate) fn answer(
    channel: &mut Channel,
    from: usize,
    number: usize,
    answer: &[u8],
) -> Result<(), Stop> {
    let message = channel.peek(from, &tag(number), answer.len())?;
    channel.check_room(from)?;
    // SAFETY: the message was lent, and has not been released.
    unsafe { &mut *message }.copy_from_slice(answer);
    channel.reply(from, &tag(number))
}

#[track_caller]
pub(crate) fn sleep_until_woken(channel: &mut Channel, peer: usize) {
    let deadline = Instant::now() + FOREVER;
    channel.sleep(peer, FOREVER).unwrap();
    assert!(Instant::now() < deadline, "nothing ended the sleep on {peer}");
}

/// Sees through an operation that must not fail.
#[track_caller]
pub(crate) fn complete<T>(
    channel: &mut Channel,
    operation: impl FnMut(&mut Channel) -> Result<T, Stop>,
) -> T {
    conclude(channel, operation).unwrap()
}

/// Sees an operation through as the engine does, but with no spinning to hide a lost wake-up.
#[track_caller]
pub(crate) fn conclude<T>(
    channel: &mut Channel,
    mut operation: impl FnMut(&mut Channel) -> Result<T, Stop>,
) -> Result<T, Stop> {
    let (deadline, mut armed) = (Instant::now() + FOREVER, false);
    loop {
        let peer = match operation(channel) {
            Err(Stop::Blocked(peer)) => peer,
            outcome => {
                channel.disarm();
                return outcome;
            }
        };
        if let Err(failure @ Stop::Failed(..)) = channel.flush() {
            return Err(failure);
        }
        if std::mem::replace(&mut armed, true) {
            channel.sleep(peer, FOREVER).unwrap();
        }
        assert!(Instant::now() < deadline, "the wait for {peer} did not end");
        channel.arm();
    }
}

/// Sleeps until a message is here, and checks it.
#[track_caller]
pub(crate) fn await_message(channel: &mut Channel, from: usize, number: usize, bytes: usize) {
    let mut buffer = vec![0; bytes];
    complete(channel, |channel| channel.receive(from, &tag(number), &mut buffer));
    assert!(buffer == payload(number, bytes), "message {number} of {bytes} bytes differs");
}
