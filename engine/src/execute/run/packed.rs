//! The steps of an allreduce whose elements lie in pieces, or are narrowed between hosts.
//!
//! Pieces are gathered straight into a ring's slot, reduced where they lie and scattered straight
//! from a slot, so in shared memory packing is no extra copy.
//!
//! Narrowing keeps every rank's bits the same by two rules. What is sent over a wire is rounded in
//! the sender's memory too, since both ends may go on to reduce it. And a result is rounded as soon
//! as it is finished, so that passing it on loses nothing more.

use std::iter::once;
use std::{ptr, slice};

use ringfold_transport::{Channel, Stop};

use super::{Context, Extent, Run, Workspace};
use crate::Rank;
use crate::execute::pieces::Piece;
use crate::plan::{Action, Buffer, Source, Step};
use crate::reduce::{Form, Operand};

impl Run {
    pub(super) fn perform_packed(
        &self,
        step: &Step,
        extent: &Extent,
        context: &mut Context<'_>,
    ) -> Result<(), Stop> {
        match &step.action {
            Action::Send { from, to } => self.send_packed(*from, to, false, extent, context),
            Action::Lend { from, to } => self.send_packed(*from, &[*to], true, extent, context),
            Action::Receive { from, into } => self.receive_packed(*from, *into, extent, context),
            Action::Copy => unreachable!("an allreduce copies nothing"),
            Action::Reduce { sources, into, write_back } => {
                self.reduce_packed(sources, *into, *write_back, extent, context)
            }
        }
    }

    /// Where an extent of a buffer lies.
    fn locate<'a>(
        &self,
        buffer: Buffer,
        extent: &Extent,
        context: &mut Context<'a>,
    ) -> impl Iterator<Item = Piece> + Clone + use<'a> {
        let (start, bytes) = (self.offset(extent), self.bytes(extent, buffer.form()));
        let pieces = context.work.pieces.as_ref().filter(|_| !extent.is_in_scratch(buffer));
        let data = self.address(buffer, extent, &mut context.workspace.scratch);
        let whole = once(Piece { data, offset: 0, bytes }).filter(move |_| pieces.is_none());
        pieces.into_iter().flat_map(move |pieces| pieces.within(start..start + bytes)).chain(whole)
    }

    fn send_packed(
        &self,
        from: Buffer,
        to: &[Rank],
        lend: bool,
        extent: &Extent,
        context: &mut Context<'_>,
    ) -> Result<(), Stop> {
        let (pieces, bytes) = (self.locate(from, extent, context), self.bytes(extent, from.form()));
        let Context { channel, workspace, tag, work } = context;
        // SAFETY: the pieces are ours, and `target` has room for all of them.
        let gather = |target: *mut u8| unsafe {
            for Piece { data, offset, bytes } in pieces.clone() {
                target.add(offset).copy_from_nonoverlapping(data, bytes);
            }
        };
        if to.iter().all(|&peer| channel.is_local(peer)) {
            return channel.send_in_place(to, tag, bytes, lend, |slot| gather(slot.as_mut_ptr()));
        }
        to.iter().try_for_each(|&peer| channel.check_room(peer))?;
        let staged = workspace.staging.get(0);
        // SAFETY: as above; the staging holds any message. A borrowed piece is reclaimed before we
        // write to it, and a call that narrows has no borrowed ones.
        let message = unsafe {
            match (work.narrow, pieces.clone().next()) {
                (Some(narrow), _) => {
                    pieces.for_each(|it| {
                        narrow.encode(it.data, staged.add(it.offset / 2), it.bytes / 4)
                    });
                    slice::from_raw_parts(staged, bytes / 2)
                }
                (None, Some(only)) if only.bytes == bytes && !lend => {
                    let payload = slice::from_raw_parts(only.data, bytes);
                    return channel.send_borrowed(to, tag, payload, None);
                }
                (None, _) => {
                    gather(staged);
                    slice::from_raw_parts(staged, bytes)
                }
            }
        };
        if lend { channel.lend(to[0], tag, message) } else { channel.send(to, tag, message) }
    }

    fn receive_packed(
        &self,
        from: Rank,
        into: Buffer,
        extent: &Extent,
        context: &mut Context<'_>,
    ) -> Result<(), Stop> {
        let (pieces, bytes) = (self.locate(into, extent, context), self.bytes(extent, into.form()));
        let Context { channel, tag, work, .. } = context;
        let narrow = work.narrow.filter(|_| !channel.is_local(from));
        if let Some(only) = pieces.clone().next().filter(|it| it.bytes == bytes && narrow.is_none())
        {
            // SAFETY: the piece is ours, and `receive` reclaims it.
            return channel
                .receive(from, tag, unsafe { slice::from_raw_parts_mut(only.data, bytes) });
        }
        reclaim(channel, pieces.clone())?;
        let message = channel.peek(from, tag, bytes >> u32::from(narrow.is_some()))?.cast::<u8>();
        for Piece { data, offset, bytes } in pieces {
            // SAFETY: the message holds all the pieces, which are ours and are not borrowed.
            unsafe {
                match narrow {
                    Some(narrow) => narrow.decode(message.add(offset / 2), data, bytes / 4),
                    None => data.copy_from_nonoverlapping(message.add(offset), bytes),
                }
            }
        }
        channel.release(from);
        Ok(())
    }

    fn reduce_packed(
        &self,
        sources: &[Source],
        into: Buffer,
        write_back: bool,
        extent: &Extent,
        context: &mut Context<'_>,
    ) -> Result<(), Stop> {
        let pieces = self.locate(Buffer::Output, extent, context);
        let Context { channel, workspace, tag, work } = context;
        let Workspace { scratch, operands, targets, peers, staging, messages, .. } = workspace;
        let is_narrow = |channel: &Channel, peer| work.narrow.is_some() && !channel.is_local(peer);
        messages.clear();
        for &source in sources {
            let Source::Message(peer, form) = source else { continue };
            let bytes = self.bytes(extent, form) >> u32::from(is_narrow(channel, peer));
            messages.push(channel.peek(peer, tag, bytes)?.cast::<u8>());
            if write_back {
                channel.check_room(peer)?;
            }
        }
        let partials = self.address(Buffer::Partial, extent, scratch);
        if extent.is_in_scratch(into) {
            channel
                .reclaim(ptr::slice_from_raw_parts(partials, self.bytes(extent, Form::Partial)))?;
        } else {
            reclaim(channel, pieces.clone())?;
        }
        let senders = || sources.iter().filter_map(Source::sender);
        if let Some(narrow) = work.narrow {
            let narrowed = messages.iter_mut().zip(senders()).filter(|it| is_narrow(channel, it.1));
            for (index, (message, _)) in narrowed.enumerate() {
                let narrowed = std::mem::replace(message, staging.get(index));
                // SAFETY: the message has not been released, and a plan's messages fit the staging.
                unsafe { narrow.decode(narrowed, *message, extent.count) };
            }
        }

        let reducer = work.reducer.as_ref().expect("only reductions reduce");
        let width = work.call.dtype.bytes(Form::Element);
        for piece in pieces {
            let (first, count) = (piece.offset / width, piece.bytes / width);
            let at = |start: *mut u8, form| start.wrapping_add(first * work.call.dtype.bytes(form));
            let own = |buffer| match extent.is_in_scratch(buffer) {
                true => at(partials, Form::Partial),
                false => piece.data,
            };
            let mut messages = messages.iter();
            operands.clear();
            targets.clear();
            targets.push(own(into));
            for &source in sources {
                let (data, form) = match source {
                    Source::Own(buffer) => (own(buffer), buffer.form()),
                    Source::Message(_, form) => (at(*messages.next().expect("peeked"), form), form),
                    Source::Peer(peer) => {
                        let distance = piece.data.addr() - work.buffers.output.addr();
                        (peers[peer].output.wrapping_add(distance), Form::Element)
                    }
                };
                operands.push(Operand { data, form });
                targets.extend((write_back && !matches!(source, Source::Own(_))).then_some(data));
            }
            // SAFETY: each pointer is to this piece's elements in a buffer of ours, in a message
            // not yet released, or in a buffer on offer. Two of them are equal or do not overlap.
            unsafe {
                reducer.reduce(operands, targets, into.form(), count);
                if let Some(narrow) = work.narrow.filter(|_| into == Buffer::Output) {
                    narrow.round(piece.data, count);
                }
            }
        }
        for peer in senders() {
            if write_back { channel.reply(peer, tag)? } else { channel.release(peer) }
        }
        Ok(())
    }
}

fn reclaim(channel: &mut Channel, mut pieces: impl Iterator<Item = Piece>) -> Result<(), Stop> {
    pieces.try_for_each(|piece| channel.reclaim(ptr::slice_from_raw_parts(piece.data, piece.bytes)))
}
