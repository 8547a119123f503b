//! Growing, shrinking, and going on after a loss.

#![allow(unsafe_code)]

use std::marker::PhantomData;

use ringfold_engine::Part;

use crate::cuda::DeviceSlice;
use crate::element::make_valid;
use crate::{Change, Element, Group, Result};

/// One array of the state that [`Group::sync_state`] copies.
#[derive(Debug)]
pub struct StatePart<'a>(Part, PhantomData<&'a mut [u8]>);

impl<'a> StatePart<'a> {
    /// Borrows the array.
    pub fn new<T: Element>(data: &'a mut [T]) -> Self {
        Self(
            Part { data: data.as_mut_ptr().cast(), count: data.len(), dtype: T::DTYPE },
            PhantomData,
        )
    }

    /// Borrows an array on a GPU. It is copied after the work on the default stream.
    pub fn on_device<T: Element>(data: &'a mut DeviceSlice<T>) -> Self {
        Self(
            Part { data: data.as_mut_ptr().cast(), count: data.len(), dtype: T::DTYPE },
            PhantomData,
        )
    }
}

/// An elastic program synchronises its state at the start and after every change:
///
/// ```
/// use ringfold::{ErrorKind, Op, StatePart};
///
/// let mut group = ringfold::init()?;
/// let (mut step, mut weights, mut stale) = (0, vec![0f32; 1000], true);
/// while step < 100 && !group.is_detached() {
///     if std::mem::take(&mut stale) {
///         group.sync_state(&mut step, &mut [StatePart::new(&mut weights)])?;
///         continue;
///     }
///     let mut gradients = vec![1f32; 1000];
///     let outcome = group.allreduce(&mut gradients, Op::Avg).and_then(|()| {
///         weights.iter_mut().zip(&gradients).for_each(|(weight, by)| *weight -= 0.1 * by);
///         step += 1;
///         group.update()
///     });
///     stale = match outcome {
///         Err(error) if error.kind() == ErrorKind::PeerLost => group.recover()?.changed,
///         outcome => outcome?.changed,
///     };
/// }
/// # Ok::<(), ringfold::Error>(())
/// ```
impl Group {
    /// Asks for a size, and returns at once. Any one rank may, and the last request wins. Newcomers
    /// start and connect while the group goes on, and an [`update`](Self::update) admits them.
    pub fn propose(&mut self, size: usize) -> Result<()> {
        self.engine.propose(size)
    }

    /// Applies whatever change is ready: it admits newcomers, and detaches the highest ranks or
    /// those that have been given notice. Every rank calls it, typically once a step. With nothing
    /// to do, it costs about as much as a barrier.
    #[inline]
    pub fn update(&mut self) -> Result<Change> {
        self.engine.update()
    }

    /// Proposes a size, waits until it can be had, and applies it. Every rank calls it, with the
    /// same size. If that is refused, or the newcomers do not come, the group works on as before.
    pub fn resize(&mut self, size: usize) -> Result<Change> {
        self.engine.resize(size)
    }

    /// Mends a broken group. Every survivor calls it, and all get one new view, which lacks only the
    /// dead and the silent. Below the job's least size, it waits for newcomers.
    pub fn recover(&mut self) -> Result<Change> {
        self.engine.recover()
    }

    /// Gives every rank the `progress` and the `parts` of the rank with the most progress; of
    /// equals, the lowest. A newcomer is no candidate until it has been through this once.
    ///
    /// If a member is lost meanwhile, even the source, the call recovers and starts again, and
    /// reports that change. A rank's state is replaced only when all of the new one has arrived, so
    /// it needs memory for a second copy.
    pub fn sync_state(
        &mut self,
        progress: &mut u64,
        parts: &mut [StatePart<'_>],
    ) -> Result<Change> {
        let parts: Vec<_> = parts.iter().map(|part| part.0).collect();
        // SAFETY: each part is borrowed until we return.
        let outcome = unsafe { self.engine.sync_state(progress, &parts) };
        for Part { data, count, dtype } in parts {
            // SAFETY: the same memory.
            unsafe { make_valid(data, count, dtype) };
        }
        outcome
    }

    /// Whether a change has taken this rank out of the group. Its calls then fail, and its rank,
    /// size and epoch stay as they were.
    pub fn is_detached(&self) -> bool {
        self.engine.is_detached()
    }
}
