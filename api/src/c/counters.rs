//! What a rank has sent, and whom it has waited for.

use super::arguments;
use super::boundary::{guard, invalid, ringfold_group};
use super::constants::ringfold_status;
use crate::Transport;

/// What a rank has done since it joined, in the whole group and all of its subgroups together. Zero
/// it, then set `struct_size`.
#[repr(C)]
pub struct ringfold_counters {
    /// `sizeof(ringfold_counters)`, which lets later releases add fields.
    pub struct_size: usize,
    /// The bytes of data that it has sent through shared memory, once for each rank that reads them.
    pub shm_bytes_sent: u64,
    /// Those over RDMA.
    pub rdma_bytes_sent: u64,
    /// Those over TCP.
    pub tcp_bytes_sent: u64,
    /// How often it has recovered from a failure.
    pub recoveries: u64,
}

/// Fills in `counters`, and the `count` elements of `waited_ns`: for how long this rank's calls have
/// waited for each rank of `group`. Any thread may ask, even during a call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_read_counters(
    group: *const ringfold_group,
    counters: *mut ringfold_counters,
    waited_ns: *mut u64,
    count: usize,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    guard(|| unsafe {
        let handle = group.as_ref().ok_or_else(|| invalid("the group is a null pointer"))?;
        let given = arguments::sized("ringfold_counters", counters).map_err(invalid)?;
        if count > 0 && waited_ns.is_null() {
            return Err(invalid(format!("waited_ns is a null pointer, but count is {count}")));
        }
        let read = handle.gauge.read();
        counters.write(ringfold_counters {
            struct_size: given.struct_size,
            shm_bytes_sent: read.bytes_sent(Transport::Shm),
            rdma_bytes_sent: read.bytes_sent(Transport::Rdma),
            tcp_bytes_sent: read.bytes_sent(Transport::Tcp),
            recoveries: read.recoveries(),
        });
        (0..count).for_each(|peer| waited_ns.add(peer).write(read.waited(peer).as_nanos() as u64));
        Ok(())
    })
}
