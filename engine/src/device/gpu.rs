//! What a process keeps for each GPU, and which one a member uses.

use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, OnceLock, mpsc};

use ringfold_transport::cuda::{Device, Kernels};
use ringfold_transport::fork::ForkLock;

use super::stock::Stock;
use crate::reduce::DType;
use crate::settings::Cuda;
use crate::thread::{self, lock};
use crate::{Error, ErrorKind};

static GPUS: ForkLock<Vec<&'static Gpu>> = ForkLock::new(Vec::new());

type Job = Box<dyn FnOnce() + Send>;

pub(crate) struct Gpu {
    pub(crate) device: Device,
    pub(crate) kernels: Kernels,
    pub(super) stock: Mutex<Stock>,
    feeder: Mutex<Option<mpsc::Sender<Job>>>,
}

impl Gpu {
    pub(super) fn open(ordinal: usize) -> Result<&'static Self, String> {
        let is_it = |gpu: &&Self| gpu.device.ordinal() == ordinal && gpu.device.is_ours();
        if let Some(gpu) = GPUS.read(|gpus| gpus.iter().copied().find(is_it)) {
            return Ok(gpu);
        }
        let cannot = |why| format!("cannot use GPU {ordinal}: {why}");
        let device = Device::open(ordinal).map_err(cannot)?;
        let kernels =
            Kernels::load(device, DType::ALL.iter().map(DType::to_string)).map_err(cannot)?;
        let fresh = Self { device, kernels, stock: Mutex::default(), feeder: Mutex::default() };
        Ok(GPUS.write(|gpus| {
            gpus.iter().copied().find(is_it).unwrap_or_else(|| {
                gpus.push(Box::leak(Box::new(fresh)));
                gpus[gpus.len() - 1]
            })
        }))
    }

    /// Has another thread call the driver, on behalf of one that drives lanes.
    pub(super) fn feed(&self, job: impl FnOnce() + Send + 'static) -> Result<(), String> {
        let mut feeder = lock(&self.feeder);
        if feeder.is_none() {
            let (post, jobs) = mpsc::channel::<Job>();
            thread::spawn("ringfold-cuda", move || jobs.into_iter().for_each(|job| job()))
                .map_err(|error| error.to_string())?;
            *feeder = Some(post);
        }
        let sent = feeder.as_ref().and_then(|post| post.send(Box::new(job)).ok());
        sent.ok_or_else(|| "the thread that calls CUDA has died".into())
    }
}

/// A member's GPU: the first that it uses. This lasts through all of its epochs and subgroups.
pub(crate) struct Binding {
    pub(super) settings: Cuda,
    /// A check of GPUDirect has ended in a failure of its lane, and so would the next.
    pub(super) gpudirect_breaks: AtomicBool,
    gpu: OnceLock<&'static Gpu>,
}

impl Binding {
    pub(crate) fn new(settings: Cuda) -> Self {
        Self { settings, gpudirect_breaks: AtomicBool::new(false), gpu: OnceLock::new() }
    }

    pub(super) fn ordinal(&self) -> Option<usize> {
        self.gpu.get().map(|gpu| gpu.device.ordinal())
    }

    /// With no ordinal: the member's, else the one that this thread has selected, else that of the
    /// settings, else the first.
    pub(super) fn get(&self, ordinal: Option<usize>) -> Result<&'static Gpu, String> {
        let gpu = match self.gpu.get() {
            Some(gpu) => gpu,
            None => {
                // A script between the launcher and us may have hidden the other GPUs.
                let given = || self.settings.gpu.filter(|_| Device::count() != Ok(1));
                let gpu = Gpu::open(ordinal.or_else(Device::selected).or_else(given).unwrap_or(0))?;
                self.gpu.get_or_init(|| gpu)
            }
        };
        match (ordinal, gpu.device.ordinal()) {
            (Some(asked), ours) if asked != ours => {
                Err(format!("this rank uses GPU {ours}, and so cannot use GPU {asked}"))
            }
            _ => Ok(gpu),
        }
    }

    /// The same, for a call that the other ranks have no part in.
    pub(crate) fn choose(&self, ordinal: Option<usize>) -> crate::Result<&'static Gpu> {
        let is_other = ordinal.zip(self.ordinal()).is_some_and(|(asked, ours)| asked != ours);
        let kind = if is_other { ErrorKind::InvalidArgument } else { ErrorKind::System };
        self.get(ordinal).map_err(|why| Error::new(kind, why))
    }

    /// Frees the memory of abandoned calls that have ended since.
    pub(crate) fn sweep(&self) {
        self.gpu.get().inspect(|gpu| gpu.sweep());
    }
}
