//! A member's links to all of its peers, for one ordered stream of calls.
//!
//! This file sends and receives, `open` gets the links, and `sleep` waits for them. The rest serve
//! special calls: `brief` the smallest in one host, and `direct` and `exposure` those that copy
//! nothing, in shared memory and over wires.

mod brief;
mod direct;
mod exposure;
mod open;
mod sleep;

use std::time::Duration;

pub use self::brief::LocalLinks;
use crate::shm::{Berth, Local, Payload, Stores, Trade};
use crate::{LinkError, Odometer, Stop, Tag, Waker, Wire};

/// Tells a member's channels apart.
pub type ChannelId = u16;

enum Link {
    /// Ourselves, or a peer whose wire has not been needed yet.
    Unopened,
    Local(usize),
    Wire(Box<dyn Wire>),
}

/// What becomes of a payload.
#[derive(Clone, Copy, PartialEq)]
enum Postage {
    Copied,
    /// With its place in the peers' output, if it has one.
    Borrowed(Option<usize>),
    Lent,
}

/// Peers are numbered by the channel's owner. No operation blocks but [`Channel::sleep`].
///
/// Channels share no lock and no queue, so each can be driven by its own thread, and one that
/// stalls holds up no other.
pub struct Channel {
    links: Vec<Link>,
    local: Option<Local>,
    /// After `local`, which uses it.
    berth: Option<Berth>,
    /// The wires that have something to flush.
    backlog: Vec<usize>,
    /// The peers that the current call's memory is exposed to.
    exposed: Vec<usize>,
    /// The wire on which the last receive came up short.
    reading: Option<usize>,
    /// A flush has emptied a wire or made room in it since the last sleep. No descriptor would
    /// tell of that, and it may be what the blocked operation was waiting for.
    unblocked: bool,
    nap: Duration,
    waker: Waker,
    odometer: Odometer,
}

impl Channel {
    /// Succeeds if the link to `peer` can take a message.
    #[inline]
    pub fn check_room(&mut self, peer: usize) -> Result<(), Stop> {
        let room = match &mut self.links[peer] {
            Link::Local(link) => local(&mut self.local).has_room(*link),
            Link::Wire(wire) => wire.has_room(),
            Link::Unopened => false,
        };
        if room { Ok(()) } else { Err(Stop::Blocked(peer)) }
    }

    /// Sends one message to all of `peers` or, if that would block, to none.
    #[inline]
    pub fn send(&mut self, peers: &[usize], tag: &Tag, payload: &[u8]) -> Result<(), Stop> {
        self.post(peers, tag, payload, Postage::Copied)
    }

    /// Like `send`, but a wire that cannot send `payload` at once keeps no copy of it.
    ///
    /// With an `offset`, it is a result that the peers will `receive` at that place in their
    /// outputs. In a call that is exposed, it may be there before they ask.
    ///
    /// # Safety
    /// The payload stays as it is until `flush`, `finish` or `reclaim` succeeds, or until `cancel`.
    /// Receiving into it is safe, since `receive` reclaims its buffer.
    #[inline]
    #[allow(unsafe_code)]
    pub unsafe fn send_borrowed(
        &mut self,
        peers: &[usize],
        tag: &Tag,
        payload: &[u8],
        offset: Option<usize>,
    ) -> Result<(), Stop> {
        if offset.is_some() && !self.exposed.is_empty() {
            self.await_exposure(peers, tag)?;
        }
        self.post(peers, tag, payload, Postage::Borrowed(offset))
    }

    fn wire(&mut self, peer: usize) -> Option<&mut dyn Wire> {
        if let Link::Wire(wire) = &mut self.links[peer] { Some(wire.as_mut()) } else { None }
    }

    /// Succeeds once no wire is borrowing any of `memory`.
    #[inline]
    pub fn reclaim(&mut self, memory: *const [u8]) -> Result<(), Stop> {
        for &peer in &self.backlog {
            if let Link::Wire(wire) = &mut self.links[peer] {
                let addresses = memory.addr()..memory.addr() + memory.len();
                if !wire.reclaim(addresses).map_err(|error| Stop::failed(peer, error))? {
                    return Err(Stop::Blocked(peer));
                }
            }
        }
        Ok(())
    }

    /// Makes every wire let go of the caller's memory. The channel may be of no further use.
    pub fn cancel(&mut self) {
        self.exposed.clear();
        for link in &mut self.links {
            if let Link::Wire(wire) = link {
                wire.cancel();
            }
        }
    }

    /// Sends a message that `peer` will overwrite and [`Channel::reply`] with.
    #[inline]
    pub fn lend(&mut self, peer: usize, tag: &Tag, payload: &[u8]) -> Result<(), Stop> {
        self.post(&[peer], tag, payload, Postage::Lent)
    }

    #[inline]
    fn post(
        &mut self,
        peers: &[usize],
        tag: &Tag,
        payload: &[u8],
        postage: Postage,
    ) -> Result<(), Stop> {
        if let [peer] = *peers
            && let Link::Local(link) = self.links[peer]
        {
            let local = local(&mut self.local);
            if !local.has_room(link) {
                return Err(Stop::Blocked(peer));
            }
            local.send((std::iter::once(link), 1), tag, payload, postage == Postage::Lent)?;
            local.wake_later(link);
            return Ok(());
        }
        self.post_anywhere(peers, tag, payload, postage)
    }

    #[allow(unsafe_code)]
    fn post_anywhere(
        &mut self,
        peers: &[usize],
        tag: &Tag,
        payload: &[u8],
        postage: Postage,
    ) -> Result<(), Stop> {
        peers.iter().try_for_each(|&peer| self.check_room(peer))?;
        let count = self.post_locally(peers, tag, payload, postage == Postage::Lent)?;
        if count < peers.len() {
            let send = |wire: &mut dyn Wire| match postage {
                // SAFETY: promised to `send_borrowed`.
                Postage::Borrowed(offset) => unsafe { wire.send_borrowed(tag, payload, offset) },
                Postage::Copied | Postage::Lent => wire.send(tag, payload),
            };
            peers.iter().try_for_each(|&peer| self.write(peer, send))?;
        }
        Ok(())
    }

    /// Sends or lends a message to local peers only. `write` puts it where they will read it.
    pub fn send_in_place(
        &mut self,
        peers: &[usize],
        tag: &Tag,
        bytes: usize,
        lend: bool,
        write: impl Fn(&mut [u8]),
    ) -> Result<(), Stop> {
        peers.iter().try_for_each(|&peer| self.check_room(peer))?;
        self.post_locally(peers, tag, (bytes, write), lend).map(drop)
    }

    /// Returns how many of the peers are local.
    fn post_locally(
        &mut self,
        peers: &[usize],
        tag: &Tag,
        payload: impl Payload,
        lend: bool,
    ) -> Result<usize, Stop> {
        let links = peers.iter().filter_map(|&peer| match self.links[peer] {
            Link::Local(link) => Some(link),
            _ => None,
        });
        let count = links.clone().count();
        if count > 0 {
            let local = local(&mut self.local);
            local.send((links.clone(), count), tag, payload, lend)?;
            links.for_each(|link| local.wake_later(link));
        }
        Ok(count)
    }

    /// The next message from `peer`, which must have this tag and length.
    ///
    /// The pointer is good until `release` or `reply`, and for writing only if the message was lent.
    #[inline]
    pub fn peek(&mut self, peer: usize, tag: &Tag, bytes: usize) -> Result<*mut [u8], Stop> {
        match &mut self.links[peer] {
            Link::Local(link) => {
                let message = local(&mut self.local).peek(*link, tag, bytes)?;
                Ok(std::ptr::slice_from_raw_parts_mut(message, bytes))
            }
            Link::Wire(wire) => {
                let message = wire.peek(tag, bytes).map_err(|error| Stop::failed(peer, error))?;
                self.reading = message.is_none().then_some(peer);
                message.map(std::ptr::from_mut).ok_or(Stop::Blocked(peer))
            }
            Link::Unopened => Err(Stop::Blocked(peer)),
        }
    }

    /// Discards the message that `peek` returned.
    #[inline]
    pub fn release(&mut self, peer: usize) {
        match &mut self.links[peer] {
            Link::Local(link) => {
                let local = local(&mut self.local);
                local.release(*link);
                local.wake_later(*link);
            }
            Link::Wire(wire) => wire.release(),
            Link::Unopened => {}
        }
    }

    /// Sends back the lent message that `peek` returned. Call `check_room` first.
    #[inline]
    pub fn reply(&mut self, peer: usize, tag: &Tag) -> Result<(), Stop> {
        match self.links[peer] {
            Link::Local(link) => {
                let local = local(&mut self.local);
                local.reply(link, tag).map(|()| local.wake_later(link))
            }
            _ => self.write(peer, |wire| wire.reply(tag)),
        }
    }

    /// Receives the next message into `buffer`. If this blocks, repeat it with the same buffer.
    #[inline]
    pub fn receive(&mut self, peer: usize, tag: &Tag, buffer: &mut [u8]) -> Result<(), Stop> {
        self.receive_with(peer, tag, buffer, Stores::Cached)
    }

    /// The same, with these stores if the peer is local.
    #[inline]
    pub fn receive_with(
        &mut self,
        peer: usize,
        tag: &Tag,
        buffer: &mut [u8],
        stores: Stores,
    ) -> Result<(), Stop> {
        self.reclaim(buffer)?;
        match &mut self.links[peer] {
            Link::Local(link) => {
                let local = local(&mut self.local);
                local.receive(*link, tag, buffer, stores).map(|()| local.wake_later(*link))
            }
            Link::Wire(wire) => {
                let whole = wire.receive(tag, buffer).map_err(|error| Stop::failed(peer, error))?;
                self.reading = (!whole).then_some(peer);
                if whole { Ok(()) } else { Err(Stop::Blocked(peer)) }
            }
            Link::Unopened => Err(Stop::Blocked(peer)),
        }
    }

    /// A `receive` and then a `send` or a `lend`, in one pass over the data. Returns false, and does
    /// nothing, if it cannot do that at once.
    pub fn trade(&mut self, peer: usize, trade: Trade<'_>) -> bool {
        let (&Link::Local(link), []) = (&self.links[peer], &self.backlog[..]) else { return false };
        let local = local(&mut self.local);
        local.trade(link, trade).then(|| local.wake_later(link)).is_some()
    }

    fn write(
        &mut self,
        peer: usize,
        action: impl FnOnce(&mut dyn Wire) -> Result<(), LinkError>,
    ) -> Result<(), Stop> {
        if let Link::Wire(wire) = &mut self.links[peer] {
            action(wire.as_mut()).map_err(|error| Stop::failed(peer, error))?;
            if !wire.is_flushed() && !self.backlog.contains(&peer) {
                self.backlog.push(peer);
            }
        }
        Ok(())
    }

    /// Wakes the peers that we have done something for, and sends what the wires still hold.
    /// Call it whenever an operation blocks. It succeeds when no peer depends on our calling again.
    #[inline]
    pub fn flush(&mut self) -> Result<(), Stop> {
        if let Some(local) = &mut self.local {
            local.wake_peers();
        }
        if self.backlog.is_empty() { Ok(()) } else { self.flush_wires() }
    }

    fn flush_wires(&mut self) -> Result<(), Stop> {
        for index in (0..self.backlog.len()).rev() {
            let peer = self.backlog[index];
            if let Link::Wire(wire) = &mut self.links[peer] {
                let was_full = !wire.has_room();
                wire.flush().map_err(|error| Stop::failed(peer, error))?;
                self.unblocked |= wire.is_flushed() || (was_full && wire.has_room());
                if wire.is_flushed() {
                    self.backlog.swap_remove(index);
                }
            }
        }
        self.backlog.first().map_or(Ok(()), |&peer| Err(Stop::Blocked(peer)))
    }

    /// Ends a call: flushes, and lets other channels borrow the ring. Nothing may be out on loan.
    #[inline]
    pub fn finish(&mut self) -> Result<(), Stop> {
        if let Some(local) = &mut self.local {
            local.return_ring();
        }
        self.flush()?;
        while let Some(peer) = self.exposed.pop() {
            self.wire(peer).into_iter().for_each(Wire::conceal);
        }
        Ok(())
    }
}

#[inline]
fn local(local: &mut Option<Local>) -> &mut Local {
    local.as_mut().expect("a channel with local peers has a pool")
}
