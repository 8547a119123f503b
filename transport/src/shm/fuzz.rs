//! Two real ends of a channel, of which one also scribbles over its cells, its counter and its desk.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Invitation, Offer, Peer, Pool, Posting};
use crate::fuzz::kit::{Input, assert_presentable};
use crate::{Channel, Stop, Tag};

const LENGTHS: [usize; 8] = [0, 8, 32, 33, 96, 97, 4096, 5000];

struct End {
    channel: Channel,
    pool: Arc<Pool>,
    peer: Arc<Peer>,
    /// What it has been sent and has not read, as far as the sender knows.
    due: VecDeque<Message>,
}

#[derive(Clone, Copy)]
struct Message {
    tag: Tag,
    bytes: usize,
    is_lent: bool,
}

impl End {
    fn open(index: usize, pool: Arc<Pool>, peer: Arc<Peer>) -> Self {
        let local = vec![(1 - index, Arc::clone(&peer))];
        let channel = Channel::new(0, 2, Some(&pool), local).unwrap();
        Self { channel, pool, peer, due: VecDeque::new() }
    }
}

/// Until the first scribble, every message arrives whole and in order. After it, an operation may
/// fail, but names the peer if it does, and gives out no memory that is not mapped.
pub(crate) fn rings(mut input: Input<'_>) {
    let pools = [(); 2].map(|()| Pool::new().unwrap());
    let [(first, to_second), (second, to_first)] =
        pools.each_ref().map(|pool| Invitation::new(pool).unwrap());
    let peers = [first.pair(to_first, pools[1].nonce()), second.pair(to_second, pools[0].nonce())];
    let peers = peers.map(|peer| Arc::new(peer.unwrap()));
    let open = |index: usize| End::open(index, pools[index].clone(), peers[index].clone());
    let (mut ends, mut is_scribbled) = ([0, 1].map(open), false);
    let mut tag = Tag { epoch: 1, sequence: 0, call: [2, 3, 4, 5] };

    while !input.is_empty() {
        let choice = input.byte();
        let (index, other) = (usize::from(choice & 1), usize::from(!choice & 1));
        let [end, far] = ends.get_disjoint_mut([index, other]).unwrap();
        let outcome = match choice >> 1 & 7 {
            action @ (0 | 1) => {
                tag.sequence += 1;
                let message = Message { tag, bytes: LENGTHS[input.below(8)], is_lent: action == 1 };
                send(end, other, message).map(|()| far.due.push_back(message))
            }
            2 | 3 => receive(end, other, is_scribbled).map(|reply| far.due.extend(reply)),
            4 => {
                let offer = Offer { input: input.byte().into(), output: input.byte().into() };
                end.channel.board().offer(&tag, offer);
                Ok(())
            }
            5 => look(end, other, &tag),
            6 => {
                is_scribbled = true;
                scribble(end, &mut input);
                Ok(())
            }
            // As a new view does.
            _ => {
                drop(ends);
                for (pool, peer) in pools.iter().zip(&peers) {
                    pool.renew(std::slice::from_ref(peer)).unwrap();
                }
                (ends, tag.epoch) = ([0, 1].map(open), tag.epoch + 1);
                ends.iter_mut().for_each(|end| end.channel.discard_before(tag.epoch));
                Ok(())
            }
        };
        match outcome {
            Ok(()) => {}
            Err(Stop::Blocked(peer)) => assert_eq!(peer, other),
            Err(Stop::Failed(peer, why)) => {
                assert!(is_scribbled && peer == other, "{why}");
                return assert_presentable(&why.to_string());
            }
        }
    }
}

fn payload(message: Message) -> Vec<u8> {
    vec![message.tag.sequence as u8; message.bytes]
}

fn send(end: &mut End, to: usize, message: Message) -> Result<(), Stop> {
    match message.is_lent {
        true => end.channel.lend(to, &message.tag, &payload(message)),
        false => end.channel.send(&[to], &message.tag, &payload(message)),
    }
}

/// Returns the reply, if the message was lent.
fn receive(end: &mut End, from: usize, is_scribbled: bool) -> Result<Option<Message>, Stop> {
    let Some(&message) = end.due.front() else { return Ok(None) };
    end.channel
        .check_room(from)
        .or_else(|stop| if message.is_lent { Err(stop) } else { Ok(()) })?;
    let found = end.channel.peek(from, &message.tag, message.bytes);
    assert!(is_scribbled || found.is_ok(), "a message is missing: {found:?}");
    // SAFETY: the message has not been released, and its sender does not run meanwhile.
    let found = std::hint::black_box(unsafe { &*found? }.to_vec());
    assert!(found == payload(message) || (is_scribbled && found.len() == message.bytes));
    end.due.pop_front();
    if !message.is_lent {
        end.channel.release(from);
        return Ok(None);
    }
    end.channel.reply(from, &message.tag).map(|()| Some(Message { is_lent: false, ..message }))
}

fn look(end: &mut End, at: usize, tag: &Tag) -> Result<(), Stop> {
    let Posting::Offered(_, offer) = end.channel.local_peer(at).1.look(tag) else { return Ok(()) };
    let last = offer.input.max(offer.output);
    // Nothing may have been allocated, so a refusal is always right.
    if let Ok(arena) = end.channel.map_arena(at, last.saturating_add(1)) {
        // SAFETY: it is mapped so far.
        unsafe { arena.add(last as usize).read_volatile() };
    }
    Ok(())
}

fn scribble(end: &End, input: &mut Input<'_>) {
    fn bytes<T>(shared: &T) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(std::ptr::from_ref(shared) as *mut u8, size_of::<T>())
    }
    let half = &end.peer.ours().halves[0];
    let target = match input.below(4) {
        0 => bytes(&*half.popped),
        1 => bytes(end.pool.desk(0)),
        _ => bytes(&half.cells[input.below(half.cells.len())]),
    };
    // SAFETY: it is shared memory of plain integers, which nothing else touches meanwhile.
    input.damage(unsafe { &mut *target });
}
