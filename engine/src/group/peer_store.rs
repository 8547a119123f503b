//! The peer store: buffers that a rank publishes, and that its progress thread hands out.
//!
//! Publishing swaps in a whole new copy, and a fetch holds on to the copy that it began with, so
//! none is ever torn. A fetch is three transfers in the pair's own lane: question, answer, values.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::Group;
use crate::execute::{Buffers, Work};
use crate::lane::{Caller, Circle, Task};
use crate::membership::{LaneId, Plea, Porter, Strand};
use crate::reduce::{DType, Form};
use crate::thread::lock;
use crate::{Call, Collective, Error, ErrorKind, Rank, Result, device};

const NAME_BYTES_MAX: usize = 255;

/// The two ranks of a fetch's lane.
const FETCHER: Rank = 0;
const OWNER: Rank = 1;

#[derive(Default)]
pub(super) struct Shelf(Mutex<HashMap<Vec<u8>, Entry>>);

struct Entry {
    latest: Arc<Edition>,
    /// The one before, whose memory the next takes unless a fetch still reads it.
    spare: Option<Arc<Edition>>,
}

struct Edition {
    answer: Answer,
    values: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Shape {
    dtype: u64,
    bytes: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Question {
    shape: Shape,
    name_bytes: u8,
    name: [u8; NAME_BYTES_MAX],
}

/// The values follow if the version is not 0 and the shape is the one asked for.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Answer {
    version: u64,
    shape: Shape,
}

impl Group {
    /// Makes a copy of these values what other ranks get under this name. Returns its version.
    ///
    /// # Safety
    /// The values can be read, by the host or by a GPU, and their address is not null.
    pub unsafe fn publish(&mut self, name: &str, dtype: DType, values: *const [u8]) -> Result<u64> {
        self.check_process()?;
        let (name, shelf) = (check_name(name)?, &self.state.seat.shelf.0);
        let (version, spare) = lock(shelf)
            .get_mut(name)
            .map_or((1, None), |entry| (entry.latest.answer.version + 1, entry.spare.take()));
        let mut copy = spare.and_then(Arc::into_inner).map_or(Vec::new(), |spare| spare.values);
        resize(&mut copy, values.len())?;
        // SAFETY: the caller's promise.
        unsafe { device::read(values.cast(), &mut copy) }
            .map_err(|why| Error::system("copy the values", why))?;
        let answer = Answer { version, shape: Shape::new(dtype, values) };
        let mut shelf = lock(shelf);
        let spare = shelf.remove(name).map(|entry| entry.latest);
        shelf.insert(
            name.into(),
            Entry { latest: Arc::new(Edition { answer, values: copy }), spare },
        );
        Ok(version)
    }

    /// Returns whether there was such a buffer.
    pub fn unpublish(&mut self, name: &str) -> bool {
        self.generation.is_current()
            && lock(&self.state.seat.shelf.0).remove(name.as_bytes()).is_some()
    }

    /// Copies what a rank last published under this name, and returns its version, if it has any.
    ///
    /// # Safety
    /// `into` can be written, by the host or by a GPU, and its address is not null.
    pub unsafe fn fetch(
        &mut self,
        peer: Rank,
        name: &str,
        dtype: DType,
        into: *mut [u8],
    ) -> Result<Option<u64>> {
        if device::locate(into.cast()).is_none() {
            // SAFETY: the caller's promise.
            return self.fetch_to_host(peer, name, dtype, unsafe { &mut *into });
        }
        let mut copy = Vec::new();
        resize(&mut copy, into.len())?;
        let Some(version) = self.fetch_to_host(peer, name, dtype, &mut copy)? else {
            return Ok(None);
        };
        // SAFETY: the caller's promise.
        let written = unsafe { device::write(&copy, into.cast()) };
        written.map(|()| Some(version)).map_err(|why| Error::system("copy the values", why))
    }

    fn fetch_to_host(
        &mut self,
        peer: Rank,
        name: &str,
        dtype: DType,
        into: &mut [u8],
    ) -> Result<Option<u64>> {
        self.usable()?;
        let (key, shape) = (check_name(name)?, Shape::new(dtype, into));
        let answer = if peer >= self.size() {
            return Err(Error::invalid(format!(
                "the peer is {peer}, but the ranks are 0 to {}",
                self.size() - 1
            )));
        } else if peer == self.rank() {
            let edition = self.state.seat.shelf.latest(key);
            edition
                .iter()
                .filter(|it| it.answer.shape == shape)
                .for_each(|it| into.copy_from_slice(&it.values));
            edition.map_or(Answer::new_zeroed(), |edition| edition.answer)
        } else {
            self.ask(peer, key, shape, into)?
        };
        if answer.version != 0 && answer.shape != shape {
            let message = format!(
                "rank {peer} has published {name:?} as {}, but this rank asked for {shape}",
                answer.shape
            );
            return Err(Error::new(ErrorKind::Mismatch, message).blaming(peer));
        }
        Ok((answer.version != 0).then_some(answer.version))
    }

    fn ask(&mut self, peer: Rank, name: &[u8], shape: Shape, into: &mut [u8]) -> Result<Answer> {
        let circle = &self.state.circle;
        let (lane, is_new) =
            circle.lane(Strand::Fetches([circle.view.me(), circle.view.members[peer].id]), None)?;
        if is_new {
            circle.era.terms.intercom.post(Plea::Knock(lane.id));
        }
        let mut question = Question { shape, name_bytes: name.len() as u8, name: [0; _] };
        question.name[..name.len()].copy_from_slice(name);
        let mut call = |from, bytes: &mut [u8]| {
            // SAFETY: the bytes are borrowed until the call returns, and this lane never has tasks.
            unsafe { lane.call(&transfer(from, bytes)) }
                .map_err(|error| self.state.break_with(error))
        };
        let mut answer = Answer::new_zeroed();
        call(FETCHER, question.as_mut_bytes())?;
        call(OWNER, answer.as_mut_bytes())?;
        if answer.version != 0 && answer.shape == shape {
            call(OWNER, into)?;
        }
        Ok(answer)
    }
}

impl Shelf {
    /// What starts serving a rank when it first asks.
    pub(super) fn porter(self: &Arc<Self>, circle: &Arc<Circle>) -> Porter {
        let (shelf, circle) = (Arc::downgrade(self), Arc::downgrade(circle));
        Arc::new(move |id: LaneId| {
            let (Some(shelf), Some(circle)) = (shelf.upgrade(), circle.upgrade()) else { return };
            if let Ok((lane, true)) = circle.lane(id.strand, None) {
                let _ = lane.submit(Task::new(|caller| shelf.serve(caller), drop));
            }
        })
    }

    fn latest(&self, name: &[u8]) -> Option<Arc<Edition>> {
        lock(&self.0).get(name).map(|entry| Arc::clone(&entry.latest))
    }

    async fn serve(self: Arc<Self>, caller: Caller) -> Result<()> {
        let mut question = Question::new_zeroed();
        loop {
            let asking =
                Work { timeout: Some(Duration::MAX), ..transfer(FETCHER, question.as_mut_bytes()) };
            // SAFETY: all three buffers belong to this script, and what it sends is only read.
            unsafe {
                caller.call(asking).await;
                let edition = self.latest(&question.name[..question.name_bytes.into()]);
                let mut answer = edition.as_ref().map_or(Answer::new_zeroed(), |it| it.answer);
                let answering = transfer(OWNER, answer.as_mut_bytes());
                caller.call(answering).await;
                if let Some(edition) = edition.filter(|it| it.answer.shape == question.shape) {
                    let giving = transfer(OWNER, (&raw const edition.values[..]).cast_mut());
                    caller.call(giving).await;
                }
            }
        }
    }
}

impl Shape {
    fn new(dtype: DType, values: *const [u8]) -> Self {
        Self { dtype: dtype as u64, bytes: values.len() as u64 }
    }
}

impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let dtype = DType::from_code(self.dtype as i32).unwrap_or(DType::U8);
        write!(f, "{} {dtype}", self.bytes / dtype.bytes(Form::Element) as u64)
    }
}

fn transfer(from: Rank, bytes: *mut [u8]) -> Work {
    let call = Call::new(Collective::Transfer(from), DType::U8, bytes.len());
    Work::new(call, Buffers { input: bytes.cast(), output: bytes.cast() }, None)
}

fn resize(copy: &mut Vec<u8>, bytes: usize) -> Result<()> {
    let room = copy.try_reserve_exact(bytes.saturating_sub(copy.len()));
    room.map(|()| copy.resize(bytes, 0))
        .map_err(|it| Error::system(&format!("copy {bytes} bytes"), it))
}

fn check_name(name: &str) -> Result<&[u8]> {
    match name.len() {
        ..=NAME_BYTES_MAX => Ok(name.as_bytes()),
        bytes => Err(Error::invalid(format!(
            "the name has {bytes} bytes, and the limit is {NAME_BYTES_MAX}"
        ))),
    }
}
