//! The handle of one tensor.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;

use ringfold_engine::{Mark, Span};

use super::claim::{Attached, Claim, misuse};
use crate::cuda::{DeviceSlice, Stream};
use crate::memory::{usual_stream, writable};
use crate::{Element, Elements, Failure, Output, Result};

/// One tensor of a [`GradientSet`](crate::GradientSet). It may move to another thread.
///
/// Each pass marks it once, with [`ready`](Self::ready), [`add`](Self::add) or
/// [`skip`](Self::skip). From the last pass of a step until a wait for it returns, it is *in
/// flight*, and its elements are out of reach:
///
/// ```compile_fail,E0499
/// # fn step(mut bias: ringfold::Gradient<f32>) {
/// let values = bias.data().unwrap();
/// bias.ready();
/// values[0] = 1.0;
/// # }
/// ```
///
/// Dropping the handle changes nothing about the tensor, and the set can then give out another.
pub struct Gradient<T: Element, E: Elements<T> + ?Sized = [T]> {
    pub(super) claim: Claim,
    element: PhantomData<(T, Box<E>)>,
}

impl<T: Element> Gradient<T, DeviceSlice<T>> {
    /// Later marks come after the work on this stream, in place of the default one. They do not wait
    /// for it, and values that are added are read in its order.
    pub fn set_stream(&mut self, stream: Stream) -> Result<()> {
        self.claim.set().engine.set_stream(self.claim.index(), stream)
    }
}

impl<T: Element, E: Elements<T> + ?Sized> Gradient<T, E> {
    pub(super) fn new(claim: Claim) -> Result<Self> {
        let is_on_device = claim.set().engine.device().is_some();
        let place = if is_on_device { "is on a GPU" } else { "is in host memory" };
        match claim.tensor().dtype {
            _ if is_on_device != E::IS_ON_DEVICE => Err(misuse(claim.tensor(), place)),
            dtype if dtype == T::DTYPE => Ok(Self { claim, element: PhantomData }),
            dtype => Err(misuse(claim.tensor(), &format!("holds {dtype}, not {}", T::DTYPE))),
        }
    }

    /// The elements, or an error while they are in flight. They lie in the fused buffer, which
    /// starts as zeroes, or in the [attached](Self::attach) memory.
    pub fn data(&mut self) -> Result<&mut E> {
        let data = match self.claim.at_rest()? {
            Some(attached) => attached.data,
            None => self.claim.set().engine.home(self.claim.index())?,
        };
        // SAFETY: either place is aligned, holds the tensor's elements, and lasts as long as the
        // claim. The engine is not using it, and cannot while the claim is borrowed. No tensor
        // holds `bool`, so any bytes are values.
        Ok(unsafe { E::at(Span { data, count: self.claim.tensor().count }) })
    }

    /// Marks the tensor as holding its gradient; with several passes, their sum so far.
    pub fn ready(&mut self) -> Result<()> {
        self.mark(Mark::Ready)
    }

    /// Marks the tensor, after copying `values` into it; or after adding them, if an earlier pass
    /// of this step gave it a gradient.
    pub fn add(&mut self, values: &E) -> Result<()> {
        let Span { data, count } = values.span();
        self.check_length(count)?;
        self.mark(Mark::Add(data))
    }

    /// Marks the tensor as having no gradient in this pass. It still gets the other ranks' result.
    pub fn skip(&mut self) -> Result<()> {
        self.mark(Mark::Skip)
    }

    /// Whether the result has arrived. If so, [`wait`](Self::wait) returns it at once.
    pub fn test(&self) -> Result<bool> {
        self.claim.set().engine.test_one(self.claim.index())
    }

    /// Waits for the tensor, which has had its last pass, and returns its result. That may take the
    /// marks of other tensors, since they share chunks.
    pub fn wait(&mut self) -> Result<&mut E> {
        self.claim.set().engine.wait_one(self.claim.index())?;
        self.data()
    }

    /// Makes `memory` the tensor's place, instead of the fused buffer, until it is
    /// [detached](Self::detach). No values are copied, so do this before a step's first pass.
    ///
    /// ```
    /// use ringfold::{GradientOptions, Tensor};
    ///
    /// let mut group = ringfold::init()?;
    /// let options = GradientOptions::new().average(true).postscale(2.0);
    /// let mut bias = group.gradient_set(&[Tensor::new::<f32>("bias", 3)], &options)?.gradient(0)?;
    /// bias.attach(vec![1f32, 2.0, 3.0])?;
    /// bias.ready()?;
    /// bias.wait()?;
    /// assert_eq!(bias.detach::<Vec<f32>>()?, [2.0, 4.0, 6.0]);
    /// # Ok::<(), ringfold::Error>(())
    /// ```
    ///
    /// The set must own the memory, since it may outlast this handle:
    ///
    /// ```compile_fail,E0597
    /// # fn step(mut bias: ringfold::Gradient<f32>) {
    /// let mut values = [1f32; 3];
    /// bias.attach(&mut values);
    /// # }
    /// ```
    pub fn attach<M: Output<T> + Send + 'static>(&mut self, memory: M) -> Result<(), Failure<M>> {
        let mut memory = Box::new(memory);
        let span = writable(&mut *memory);
        let is_alike = usual_stream::<T, M>().is_some() == E::IS_ON_DEVICE;
        let error = match self.check_length(span.count).and_then(|()| self.claim.at_rest()) {
            Ok(_) if !is_alike => {
                misuse(self.claim.tensor(), "cannot move between the host and a GPU")
            }
            Ok(vacant @ None) => {
                *vacant = Some(Attached { data: span.data, memory });
                return Ok(());
            }
            Ok(Some(_)) => misuse(self.claim.tensor(), "has memory attached: detach that first"),
            Err(error) => error,
        };
        Err(Failure { error, memory: *memory })
    }

    /// Gives back the attached memory, whose type is `M`. The tensor's place is then the fused
    /// buffer again. This fails while the tensor is in flight, so wait for it first.
    pub fn detach<M: Output<T> + 'static>(&mut self) -> Result<M> {
        let attached = self.claim.at_rest()?.take_if(|attached| attached.memory.is::<M>());
        match attached.and_then(|attached| attached.memory.downcast().ok()) {
            Some(memory) => Ok(*memory),
            None => {
                Err(misuse(self.claim.tensor(), &format!("has no {} attached", type_name::<M>())))
            }
        }
    }

    fn check_length(&self, given: usize) -> Result<()> {
        match self.claim.tensor().count {
            count if count == given => Ok(()),
            count => {
                Err(misuse(self.claim.tensor(), &format!("has {count} elements, not {given}")))
            }
        }
    }

    fn mark(&mut self, mark: Mark) -> Result<()> {
        let place = self.claim.place();
        // SAFETY: the place is null or attached memory of the right type and length. Nothing borrows
        // it now, and `at_rest` keeps it out of reach and attached while it is in flight. Values to
        // add have that length too, and are read before this returns.
        unsafe { self.claim.set().engine.mark(self.claim.index(), place, mark) }
    }
}

impl<T: Element, E: Elements<T> + ?Sized> fmt::Debug for Gradient<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gradient").field(self.claim.tensor()).finish()
    }
}
