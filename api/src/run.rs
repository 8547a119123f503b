//! Making a [`Call`] on this thread.

#![allow(unsafe_code)]

use ringfold_engine::Errand;

use crate::element::make_valid;
use crate::{Borrowed, Call, Group, Result};

impl Group {
    /// Makes a call, and returns when it has ended.
    ///
    /// The result must go to borrowed memory, since it would be dropped with any other:
    ///
    /// ```compile_fail,E0277
    /// # let mut group = ringfold::init().unwrap();
    /// group.run(ringfold::Call::allreduce(vec![1f32], ringfold::Op::Sum));
    /// ```
    pub fn run<M: Borrowed>(&mut self, call: Call<M>) -> Result<()> {
        let Call { mut memory, terms } = call;
        let outputs = Outputs(terms.errand(&mut memory));
        // SAFETY: the memory is ours, and is left alone until `outputs` has been dropped.
        unsafe { self.engine.run(&outputs.0) }
    }
}

/// An errand whose outputs are made valid as it is dropped, even by a panic. That must come after
/// its call has ended, and before its memory is used.
pub(crate) struct Outputs(pub(crate) Errand);

impl Drop for Outputs {
    fn drop(&mut self) {
        let Errand { dtype, output, list, .. } = &self.0;
        for span in list.iter().chain([output]).filter(|span| span.count > 0) {
            // SAFETY: these spans are writable, and nothing else uses them now.
            unsafe { make_valid(span.data, span.count, *dtype) };
        }
    }
}
