//! Where a set's tensors live, and the arithmetic that stays local: on the host, or on a GPU.

use std::sync::{Arc, Mutex, OnceLock};

use ringfold_transport::cuda::{self, Event};

use super::{Address, TensorSpec};
use crate::device::{self, Entry, Gpu, Kernel, Memory, Stream};
use crate::reduce::{Form, Operand, Reducer};
use crate::thread::lock;
use crate::{Error, Result, arena};

pub(super) struct Storage {
    /// The fused buffer.
    pub(super) buffer: Address,
    pub(super) device: Option<OnDevice>,
}

pub(super) struct OnDevice {
    pub(super) gpu: &'static Gpu,
    memory: Mutex<Option<Memory>>,
    /// By tensor: the stream that it is marked on, and its last mark there.
    marks: Vec<(Mutex<Stream>, OnceLock<Arc<Event>>)>,
    /// Why some tensor may lack a pass.
    trouble: OnceLock<String>,
}

/// What a pass does to its tensor.
pub(super) enum Change {
    None,
    Zero,
    /// It becomes the reduction of the first of these, or of both.
    Reduce(Reducer, *const u8, Option<*const u8>),
}

impl Storage {
    pub(super) fn new(bytes: usize, tensors: usize, gpu: Option<&'static Gpu>) -> Result<Self> {
        let Some(gpu) = gpu else {
            let cannot = |error| Error::system(&format!("allocate {bytes} bytes"), error);
            let buffer = Address(arena::allocate(bytes).map_err(cannot)?.as_ptr());
            return Ok(Self { buffer, device: None });
        };
        let memory = device::allocate(gpu.device, bytes)?;
        let (buffer, marks) =
            (Address(memory.address() as _), (0..tensors).map(|_| Default::default()));
        let (memory, trouble) = (Mutex::new(Some(memory)), OnceLock::new());
        Ok(Self { buffer, device: Some(OnDevice { gpu, memory, marks: marks.collect(), trouble }) })
    }

    /// Whether this is a tensor's worth of the right kind of memory.
    pub(super) fn check(&self, tensor: &TensorSpec, what: &str, data: *const u8) -> Result<()> {
        let TensorSpec { name, dtype, count } = tensor;
        let outcome = match &self.device {
            _ if *count == 0 || data.is_null() => Ok(()),
            Some(device) => device.gpu.check(data, *count, dtype.bytes(Form::Element)),
            None if !cuda::is_device_only(data) => Ok(()),
            None => Err("is on a GPU, but the set is in host memory".into()),
        };
        outcome.map_err(|why| Error::invalid(format!("{what} of the tensor {name:?} {why}")))
    }

    /// On a GPU this only queues the change, on the tensor's stream. A failure fails the step.
    ///
    /// # Safety
    /// That of [`GradientSet::mark`](super::GradientSet::mark).
    pub(super) unsafe fn apply(
        &self,
        index: usize,
        tensor: &TensorSpec,
        data: *mut u8,
        change: Change,
    ) {
        let operand = |data| Operand { data, form: Form::Element };
        // SAFETY: the caller's promise.
        unsafe {
            match (&self.device, change) {
                (Some(device), change) => {
                    if let Err(why) = device.apply(index, tensor, data as cuda::Address, change) {
                        let _ = device.trouble.set(format!("cannot mark {:?}: {why}", tensor.name));
                    }
                }
                (None, Change::None) => {}
                (None, Change::Zero) => data.write_bytes(0, tensor.bytes()),
                (None, Change::Reduce(reducer, first, second)) => {
                    let sources = [first, second.unwrap_or(first)].map(operand);
                    let sources = &sources[..1 + usize::from(second.is_some())];
                    reducer.reduce(sources, &[data], Form::Element, tensor.count);
                }
            }
        }
    }

    /// # Safety
    /// Nothing uses the buffer any more.
    pub(super) unsafe fn free(&self) {
        match &self.device {
            Some(device) if device.gpu.device.is_ours() => drop(lock(&device.memory).take()),
            Some(_) => {}
            // SAFETY: the caller's promise.
            None => drop(unsafe { arena::free(self.buffer.0) }),
        }
    }
}

impl OnDevice {
    pub(super) fn set_stream(&self, index: usize, stream: Stream) -> Result<()> {
        self.gpu.device.check_stream(stream).map_err(Error::invalid)?;
        *lock(&self.marks[index].0) = stream;
        Ok(())
    }

    /// The last marks of these tensors.
    pub(super) fn entry(&self, tensors: &[usize]) -> Result<Entry, String> {
        let events = tensors.iter().filter_map(|&index| self.marks[index].1.get().cloned());
        self.trouble.get().cloned().map_or_else(|| Ok(events.collect()), Err)
    }

    /// # Safety
    /// That of [`Storage::apply`].
    unsafe fn apply(
        &self,
        index: usize,
        tensor: &TensorSpec,
        data: cuda::Address,
        change: Change,
    ) -> cuda::Result<()> {
        let (stream, event) = &self.marks[index];
        let (stream, count) = (*lock(stream), tensor.count);
        let queue = self.gpu.device.queue(stream)?;
        let event = match event.get() {
            // An earlier pass may have been on another stream.
            Some(event) => queue.follow(event).map(|()| event)?,
            None => Event::new(self.gpu.device).map(|it| event.get_or_init(|| Arc::new(it)))?,
        };
        // SAFETY: the caller's promise.
        unsafe {
            match change {
                Change::Zero if count > 0 => queue.zero(data, tensor.bytes())?,
                Change::Reduce(reducer, first, second) if count > 0 => {
                    let sources = [first].into_iter().chain(second).map(|it| it as cuda::Address);
                    let (sources, target) =
                        ((sources.collect(), Form::Element), (data, Form::Element));
                    Kernel { reducer, sources, target, count }.launch(self.gpu, &queue)?;
                }
                _ => {}
            }
        }
        queue.record(event)
    }
}
