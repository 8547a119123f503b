//! Puts the GPU's side of a program on a station's streams.

use ringfold_transport::cuda::{self, Queue, Stream};

use super::Station;
use super::program::{Job, STREAMS, Shift};

/// More copies than this take longer to start than one kernel takes to do them.
const ENGINE_COPIES_MAX: usize = 8;

/// Which ones the shifts use.
pub(super) fn streams(shifts: &[Shift]) -> [bool; STREAMS] {
    std::array::from_fn(|index| shifts.iter().any(|shift| shift.stream() == index))
}

impl Station {
    /// The GPU's side of a program, whose numbers start at `first`, in the order of a stream.
    pub(super) unsafe fn enqueue_all(
        &self,
        shifts: &[Shift],
        first: u32,
        stream: Stream,
    ) -> cuda::Result<()> {
        let (caller, streams) = (self.gpu.device.queue(stream)?, streams(shifts));
        self.fork(&caller, streams)?;
        // SAFETY: the caller's promise.
        shifts.iter().try_for_each(|shift| unsafe { self.enqueue(shift, first) })?;
        (0..STREAMS).filter(|&index| streams[index]).try_for_each(|index| {
            self.queue(index)?.record(&self.kit.event)?;
            caller.follow(&self.kit.event)
        })
    }

    /// Makes these of our streams wait for the work so far on another.
    pub(super) fn fork(&self, from: &Queue, streams: [bool; STREAMS]) -> cuda::Result<()> {
        from.record(&self.kit.event)?;
        let mut used = (0..STREAMS).filter(|&index| streams[index]);
        used.try_for_each(|index| self.queue(index)?.follow(&self.kit.event))
    }

    pub(super) fn queue(&self, stream: usize) -> cuda::Result<Queue> {
        self.gpu.device.queue(self.kit.stream(self.gpu.device, stream)?)
    }

    pub(super) unsafe fn enqueue(&self, shift: &Shift, first: u32) -> cuda::Result<()> {
        let (queue, count) =
            (self.queue(shift.stream())?, |turns| first.wrapping_add(turns as u32));
        // SAFETY: the board, the ring and the windows last for good. The caller answers for the rest.
        unsafe {
            queue.wait_for(self.board.gate(), count(shift.after), self.flushes)?;
            self.launch(&queue, &shift.job)?;
            queue.store(self.board.mark(shift.stream()), count(shift.turn + 1))
        }
    }

    unsafe fn launch(&self, queue: &Queue, job: &Job) -> cuda::Result<()> {
        let host = |address| self.kit.ring.on_host(address);
        // SAFETY: the caller's promise.
        unsafe {
            match job {
                Job::Download(all) if all.len() <= ENGINE_COPIES_MAX => all
                    .iter()
                    .try_for_each(|it| queue.download(host(it.to), it.from, it.bytes as usize)),
                Job::Upload(all) if all.len() <= ENGINE_COPIES_MAX => all
                    .iter()
                    .try_for_each(|it| queue.upload(it.to, host(it.from), it.bytes as usize)),
                Job::Copy(all) | Job::Download(all) | Job::Upload(all) => {
                    self.gpu.kernels.copy(queue, all)
                }
                Job::Reduce(all) => {
                    all.iter().try_for_each(|kernel| kernel.launch(self.gpu, queue))
                }
            }
        }
    }
}
