//! Sending and taking messages. Waking the peer afterwards is left to the caller.

use std::slice;

use super::{Link, Local, Payload};
use crate::shm::annex::Annex;
use crate::shm::cache::LINE_BYTES;
use crate::shm::envelope::{Envelope, INLINE_BYTES, place};
use crate::shm::shuttle::Shuttles;
use crate::shm::{Posting, Stores, cache};
use crate::{LinkError, Stop, Tag};

/// So much of the next slot is claimed while we wait. That made calls of 1 to 4 KiB a quarter faster.
const PREFETCH_BYTES_MAX: usize = 4 << 10;

/// So much of a payload is fetched as soon as it is found.
const HEAD_BYTES: usize = 1536;

/// A receive, and a send of as many bytes back to the same peer.
pub struct Trade<'a> {
    /// The tag to expect, and where its payload goes.
    pub receive: (&'a Tag, &'a mut [u8]),
    /// The tag and the payload to send.
    pub send: (&'a Tag, &'a [u8]),
    /// Whether that is a loan.
    pub lend: bool,
    /// For what is received.
    pub stores: Stores,
}

impl Local {
    #[inline(always)]
    pub(crate) fn has_room(&mut self, link: usize) -> bool {
        self.links[link].queue.has_room()
    }

    /// Sends one payload on `count` links, all of which have room, unless it has to wait for a slot.
    #[inline(always)]
    pub(crate) fn send(
        &mut self,
        (links, count): (impl Iterator<Item = usize> + Clone, usize),
        tag: &Tag,
        payload: impl Payload,
        lend: bool,
    ) -> Result<(), Stop> {
        let bytes = payload.bytes();
        if bytes <= INLINE_BYTES && !lend {
            for link in links {
                self.links[link].queue.push(
                    #[inline(always)]
                    |envelope| payload.write(envelope.enclose(tag, bytes)),
                );
                self.claim_cell(link, bytes);
            }
            self.odometer.add(bytes * count);
            return Ok(());
        }
        if let (Some(link), 1, false) = (links.clone().next(), count, lend)
            && let Link { queue, shuttles, .. } = &mut self.links[link]
            && let Some((shuttle, number)) = shuttles.take(bytes)
        {
            // SAFETY: it has room, and is ours until we push.
            payload.write(unsafe { slice::from_raw_parts_mut(shuttle, bytes) });
            queue.push(|envelope| envelope.point(tag, bytes, place::SHUTTLE, [number; 2]));
            self.claim_cell(link, 0);
            self.odometer.add(bytes);
            return Ok(());
        }
        self.send_by_ring((links, count), tag, payload, lend)
    }

    fn send_by_ring(
        &mut self,
        (links, count): (impl Iterator<Item = usize>, usize),
        tag: &Tag,
        payload: impl Payload,
        lend: bool,
    ) -> Result<(), Stop> {
        let bytes = payload.bytes();
        assert!(bytes <= self.readers.geometry.slot_bytes);
        if self.ring.is_none() {
            let lack = |error| LinkError::Lack("make another ring, with all in use", error);
            self.borrow_ring().map_err(|error| Stop::failed(self.links[0].rank, lack(error)))?;
        }
        let Some(slot) = self.ring.as_mut().and_then(|ring| ring.take(count)) else {
            let reader = self.ring.as_ref().and_then(|ring| ring.slowest_reader());
            return Err(Stop::Blocked(self.links[reader.unwrap_or(0)].rank));
        };
        let offset = self.ring().offset(slot);
        let target = self.own_slot(offset, bytes).expect("a slot in our memory");
        // SAFETY: the slot is in bounds and was free, so nobody else is using it.
        let target = unsafe { slice::from_raw_parts_mut(target, bytes) };
        let place = if lend {
            // It is usually one that has just come back, and so is in our cache.
            payload.write(target);
            place::LENT
        } else {
            let is_cached = self.copier.fill(target, &payload) == Stores::Cached;
            if is_cached && count == 1 { place::GIVEN } else { place::SENT }
        };
        for link in links {
            let point = |envelope: &mut Envelope| envelope.point(tag, bytes, place, [offset, slot]);
            let until = self.links[link].queue.push(point);
            self.claim_cell(link, 0);
            if !lend {
                self.ring().read_by(slot, link, until);
            }
        }
        self.odometer.add(bytes * count);
        if !lend && bytes <= PREFETCH_BYTES_MAX {
            let next = self.ring().next_offset();
            let next = next.and_then(|offset| self.pool.mapping.payload(offset, bytes));
            next.into_iter().for_each(|next| cache::expect_write(next, bytes));
        }
        Ok(())
    }

    /// Starts to take the cell of a link's next message, if that is like the last, from its reader.
    #[inline(always)]
    fn claim_cell(&self, link: usize, bytes: usize) {
        let cell = self.links[link].queue.next_cells().0.cast::<u8>();
        cache::expect_write(cell, 1);
        cache::expect_write(cell.wrapping_add(Envelope::reach(bytes)), 1);
    }

    /// Whether a link's next message is there.
    #[inline(always)]
    pub(crate) fn has_message(&self, link: usize) -> bool {
        self.links[link].queue.front().is_some()
    }

    /// Watches an empty link for a moment, and returns how many looks were in vain. Going back to the
    /// caller for each look would add half of that round trip, some 50 ns, to every exchange.
    #[inline(always)]
    pub(crate) fn watch(&self, link: usize, bytes: usize) -> u32 {
        let last_line = self.last_line(link, bytes);
        self.spin_until(
            #[inline(always)]
            || {
                cache::expect_read(last_line);
                self.has_message(link)
            },
        )
    }

    /// What a peer has posted for a call, after watching its board for a moment if need be.
    pub(crate) fn posting(&self, link: usize, tag: &Tag) -> Posting {
        let (_, board) = self.peer(link);
        self.spin_until(|| board.look(tag) != Posting::Nothing);
        board.look(tag)
    }

    /// Returns how many looks were in vain, or `u32::MAX` if all were.
    #[inline(always)]
    fn spin_until(&self, is_there: impl Fn() -> bool) -> u32 {
        for misses in 0..self.looks {
            if is_there() {
                return misses;
            }
            std::hint::spin_loop();
        }
        u32::MAX
    }

    /// Watches a link if it is empty. The peer may be waiting for us, so it is woken first.
    #[inline(always)]
    fn await_message(&mut self, link: usize, bytes: usize) {
        if !self.has_message(link) {
            self.wake_peers();
            self.watch(link, bytes);
        }
    }

    /// Like `watch`, for messages that are likely to be in the making on all these links.
    #[inline(always)]
    pub(crate) fn anticipate(&mut self, mut links: impl Iterator<Item = usize>, bytes: usize) {
        let Some(first) = links.next() else { return };
        self.stagger.wait();
        for link in links {
            cache::expect_read(self.last_line(link, bytes));
        }
        self.stagger.learn(self.watch(first, bytes));
    }

    #[inline(always)]
    fn last_line(&self, link: usize, bytes: usize) -> *const u8 {
        self.links[link].queue.next_cells().1.cast::<u8>().wrapping_add(Envelope::reach(bytes))
    }

    /// The payload of a link's next message, if that is there and is what we expect.
    #[inline(always)]
    pub(crate) fn find(&self, link: usize, tag: &Tag, bytes: usize) -> Option<*mut u8> {
        let Link { queue, shuttles, peer, annex, .. } = &self.links[link];
        let envelope = queue.front().filter(|it| it.tag == *tag && it.bytes() == bytes)?;
        let [offset, number] = envelope.location();
        let payload = match envelope.place() {
            place::INLINE => return envelope.enclosure(bytes),
            place::SHUTTLE => shuttles.find(number, bytes),
            place::SENT | place::GIVEN | place::LENT => {
                peer.pool.payload(offset, bytes).or_else(|| annex.as_ref()?.payload(offset, bytes))
            }
            place::RETURNED if self.ring.as_ref()?.is_held(number) => self.own_slot(offset, bytes),
            _ => None,
        }?;
        // Whoever reads it would have only some ten lines on their way at once.
        for offset in (0..bytes.min(HEAD_BYTES)).step_by(LINE_BYTES) {
            cache::expect_read(payload.wrapping_add(offset));
        }
        Some(payload)
    }

    /// Like `find`, but it watches for a moment, and says why there is no such message.
    #[inline]
    pub(crate) fn peek(&mut self, link: usize, tag: &Tag, bytes: usize) -> Result<*mut u8, Stop> {
        self.await_message(link, bytes);
        let rank = self.links[link].rank;
        if !self.has_message(link) {
            return Err(Stop::Blocked(rank));
        }
        match self.find(link, tag, bytes) {
            Some(payload) => Ok(payload),
            None => self.search(link, tag, bytes).map_err(|error| Stop::failed(rank, error)),
        }
    }

    /// For a message that `find` has passed over. It may be the first in the peer's annex.
    #[cold]
    fn search(&mut self, link: usize, tag: &Tag, bytes: usize) -> Result<*mut u8, LinkError> {
        let Link { queue, peer, channel, annex, .. } = &mut self.links[link];
        if let Some(envelope) = queue.front() {
            LinkError::check((&envelope.tag, envelope.bytes()), (tag, bytes))?;
        }
        if annex.is_none() {
            *annex = Annex::visit(peer, *channel)
                .map_err(|error| LinkError::Lack("map a peer's extra ring", error))?;
        }
        self.find(link, tag, bytes).ok_or(LinkError::Violation("a payload outside the ring"))
    }

    /// Copies a link's next message out, and discards it.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        link: usize,
        tag: &Tag,
        target: &mut [u8],
        stores: Stores,
    ) -> Result<(), Stop> {
        let (bytes, payload) = (target.len(), self.peek(link, tag, target.len())?);
        let is_given = self.links[link].queue.front().is_some_and(|it| it.place() == place::GIVEN);
        // SAFETY: the message has not been released, and one that was given has no other reader.
        unsafe {
            match is_given {
                true => stores.copy_and_mark(target, slice::from_raw_parts_mut(payload, bytes)),
                false => stores.copy(target, slice::from_raw_parts(payload, bytes)),
            }
        }
        self.release(link);
        Ok(())
    }

    /// Discards the message that was found.
    #[inline(always)]
    pub(crate) fn release(&mut self, link: usize) {
        let Link { queue, shuttles, .. } = &mut self.links[link];
        let envelope = queue.front().expect("a message was found");
        let (place, [_, number]) = (envelope.place(), envelope.location());
        queue.pop();
        match place {
            place::SHUTTLE => shuttles.keep(number),
            place::RETURNED => self.ring().put_back(number),
            _ => {}
        }
    }

    /// Returns the lent slot at the front of a link that has room.
    #[inline]
    pub(crate) fn reply(&mut self, link: usize, tag: &Tag) -> Result<(), Stop> {
        let Link { queue, rank, .. } = &mut self.links[link];
        let lent = queue.front().expect("a message was found");
        if lent.place() != place::LENT {
            return Err(Stop::failed(*rank, LinkError::Violation("a message that was not lent")));
        }
        let (bytes, location) = (lent.bytes(), lent.location());
        queue.pop();
        queue.push(|envelope| envelope.point(tag, bytes, place::RETURNED, location));
        self.odometer.add(bytes);
        Ok(())
    }

    /// Answers in the very memory that a message came in. Returns false, and does nothing, unless the
    /// message comes in a moment and that memory can make the trip.
    pub(crate) fn trade(&mut self, link: usize, trade: Trade<'_>) -> bool {
        let Trade { receive: (expected, target), send: (tag, source), lend, stores } = trade;
        let bytes = target.len();
        self.await_message(link, bytes);
        let Some(slot) = self.find(link, expected, bytes) else { return false };
        let queue = &mut self.links[link].queue;
        let envelope = queue.front().expect("a message was found");
        let (place, location) = match (envelope.place(), envelope.location(), lend) {
            (place::RETURNED, location, true) => (place::LENT, location),
            (place::SHUTTLE, [_, named], false) => (place::SHUTTLE, [Shuttles::renumber(named); 2]),
            _ => return false,
        };
        if source.len() != bytes || !queue.has_room() {
            return false;
        }
        // SAFETY: it has come back to us, or is a shuttle, and so is ours until we push.
        stores.trade(target, unsafe { slice::from_raw_parts_mut(slot, bytes) }, source);
        queue.pop();
        queue.push(|envelope| envelope.point(tag, bytes, place, location));
        self.odometer.add(bytes);
        true
    }
}
