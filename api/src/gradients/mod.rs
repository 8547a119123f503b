//! Gradient sets: many tensors, marked in any order, and reduced in fused chunks.

#![allow(unsafe_code)]

mod claim;
mod gradient;
mod options;

use std::fmt;
use std::sync::Arc;

use self::claim::{Claim, Shared, misuse};
pub use self::gradient::Gradient;
pub use self::options::{Compression, GradientOptions, Tensor};
use crate::cuda::DeviceSlice;
use crate::{Element, Group, Result};

impl Group {
    /// Registers tensors, without waiting for the other ranks. All ranks make the same sets in the
    /// same order, and their first step compares them.
    pub fn gradient_set(
        &mut self,
        tensors: &[Tensor],
        options: &GradientOptions,
    ) -> Result<GradientSet> {
        let tensors = tensors.iter().map(|tensor| tensor.0.clone()).collect();
        Ok(GradientSet(Shared::new(self.engine.gradient_set(tensors, options.0.clone())?)))
    }
}

/// Tensors that are summed over the ranks once a step, while the program is still computing.
///
/// In a step, each tensor is marked through its [`Gradient`], in any order and on any thread. The
/// step ends with [`wait`](Self::wait), or once each tensor has been waited for.
///
/// ```
/// use ringfold::{GradientOptions, Tensor};
///
/// let mut group = ringfold::init()?;
/// let tensors = [Tensor::new::<f32>("weight", 4096), Tensor::new::<f32>("bias", 64)];
/// let set = group.gradient_set(&tensors, &GradientOptions::new().average(true))?;
/// let (mut weight, mut bias) = (set.gradient::<f32>(0)?, set.gradient::<f32>(1)?);
/// for step in 0..3 {
///     bias.add(&[1.0; 64])?;
///     weight.data()?.fill(step as f32);
///     weight.ready()?;
///     set.wait()?;
///     assert_eq!(weight.data()?[0], step as f32);
/// }
/// # Ok::<(), ringfold::Error>(())
/// ```
///
/// A set survives changes of membership. It lasts until it and all of its handles have been dropped.
pub struct GradientSet(Arc<Shared>);

impl GradientSet {
    /// The handle of the tensor at `index` of the list. A tensor has one at a time.
    pub fn gradient<T: Element>(&self, index: usize) -> Result<Gradient<T>> {
        Gradient::new(Claim::take(&self.0, index)?)
    }

    /// The same, in a set that is [on a GPU](GradientOptions::device).
    pub fn device_gradient<T: Element>(&self, index: usize) -> Result<Gradient<T, DeviceSlice<T>>> {
        Gradient::new(Claim::take(&self.0, index)?)
    }

    /// Waits for every tensor, and ends the step. If the step has failed, the values are undefined,
    /// and it can be run again after [`recover`](Group::recover).
    pub fn wait(&self) -> Result<()> {
        self.0.engine.wait()
    }

    /// For a rank that is out of data, in an [`uneven`](GradientOptions::uneven) set. It takes part
    /// in one step with zeroes, leaves the others' result in the tensors, and returns true. Once all
    /// ranks are idle, it makes no step and returns false.
    ///
    /// This writes to every tensor, so it borrows their handles. Any that is not among `gradients`,
    /// as one of another type cannot be, must have been dropped.
    ///
    /// ```
    /// use ringfold::{GradientOptions, Tensor};
    ///
    /// let mut group = ringfold::init()?;
    /// let options = GradientOptions::new().uneven(true);
    /// let set = group.gradient_set(&[Tensor::new::<f32>("bias", 64)], &options)?;
    /// let mut gradients = vec![set.gradient::<f32>(0)?];
    /// while set.idle(&mut gradients)? {
    ///     println!("the others' gradient: {:?}", gradients[0].data()?);
    /// }
    /// # Ok::<(), ringfold::Error>(())
    /// ```
    ///
    /// No reference to a tensor's elements can last across it:
    ///
    /// ```compile_fail,E0499
    /// # fn step(set: ringfold::GradientSet, mut bias: ringfold::Gradient<f32>) {
    /// let values = bias.data().unwrap();
    /// set.idle([&mut bias]);
    /// values[0] = 1.0;
    /// # }
    /// ```
    pub fn idle<'a, T: Element>(
        &self,
        gradients: impl IntoIterator<Item = &'a mut Gradient<T>>,
    ) -> Result<bool> {
        self.idle_with(gradients.into_iter().map(|gradient| &mut gradient.claim))
    }

    /// The same, in a set that is on a GPU.
    pub fn idle_device<'a, T: Element>(
        &self,
        gradients: impl IntoIterator<Item = &'a mut Gradient<T, DeviceSlice<T>>>,
    ) -> Result<bool> {
        self.idle_with(gradients.into_iter().map(|gradient| &mut gradient.claim))
    }

    fn idle_with<'a>(&self, claims: impl Iterator<Item = &'a mut Claim>) -> Result<bool> {
        let mut lent = vec![None; self.0.engine.tensors().len()];
        for claim in claims {
            if !Arc::ptr_eq(claim.set(), &self.0) {
                return Err(misuse(claim.tensor(), "is of another set"));
            }
            lent[claim.index()] = Some(claim.place());
        }
        let (mut places, mut taken) = (Vec::with_capacity(lent.len()), Vec::new());
        for (index, place) in lent.into_iter().enumerate() {
            places.push(match place {
                Some(place) => place,
                None => {
                    let mut claim = Claim::take(&self.0, index)?;
                    let place = claim.place();
                    taken.push(claim);
                    place
                }
            });
        }
        // SAFETY: we have borrowed or taken every claim until we return, and each place is null or
        // attached memory of its tensor's type and length.
        unsafe { self.0.engine.idle(&places) }
    }
}

impl fmt::Debug for GradientSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tensors = self.0.engine.tensors().len();
        f.debug_struct("GradientSet").field("tensors", &tensors).finish_non_exhaustive()
    }
}
