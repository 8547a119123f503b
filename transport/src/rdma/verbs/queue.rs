//! A reliable connection, with a completion queue and a completion channel of its own.
//!
//! Posting, polling and arming are inline functions in C, so they are called through the context.

use std::ffi::CStr;
use std::io;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Device, adopt, created, succeeded, sys};
use crate::fork::Fd;

/// The most writes that may be posted and not yet known to be complete.
pub(in crate::rdma) const SENDS: usize = 256;
/// So many notices from the peer can wait for us to poll.
pub(in crate::rdma) const RECEIVES: usize = 192;

/// A device does not tell its limit, but refuses what is above it.
const INLINE_BYTES: [u32; 4] = [220, 96, 48, 0];
/// One more would mean for ever on Soft-RoCE.
const RETRIES: u8 = 6;
const RECEIVE_ID: u64 = u64::MAX;

/// Registered memory of ours.
#[derive(Clone, Copy)]
pub(in crate::rdma) struct Piece {
    pub(in crate::rdma) address: u64,
    pub(in crate::rdma) bytes: usize,
    pub(in crate::rdma) key: u32,
    /// Then it is never inline, as the processor would read it for that.
    pub(in crate::rdma) is_on_device: bool,
}

/// A place in the peer's registered memory.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(in crate::rdma) struct Remote {
    pub(in crate::rdma) address: u64,
    pub(in crate::rdma) key: u32,
}

pub(in crate::rdma) struct Write<'a> {
    /// At most two, which land one after the other.
    pub(in crate::rdma) from: &'a [Piece],
    pub(in crate::rdma) to: Remote,
    /// Completes at the peer, once this write and all before it are in its memory.
    pub(in crate::rdma) notice: Option<u32>,
    /// Completes here with this number, once this write and all before it are acknowledged.
    pub(in crate::rdma) signal: Option<u64>,
}

pub(in crate::rdma) enum Completion {
    Notice(u32),
    Signal(u64),
    Failure(String),
    /// The connection had failed before this request's turn.
    Flushed,
}

/// The peer's queue pair, and the way there.
pub(in crate::rdma) struct Destination {
    pub(in crate::rdma) number: u32,
    /// The first packet numbers: ours, and the peer's.
    pub(in crate::rdma) sequences: [u32; 2],
    pub(in crate::rdma) lid: u16,
    /// The index of our GID, and the peer's GID. Not needed within one InfiniBand subnet.
    pub(in crate::rdma) global: Option<(u8, [u8; 16])>,
    pub(in crate::rdma) mtu_bytes: usize,
    pub(in crate::rdma) traffic_class: u8,
    pub(in crate::rdma) service_level: u8,
    /// The NIC goes on retrying for at least so long.
    pub(in crate::rdma) patience: Duration,
}

/// Each pointer is null until its object is made.
pub(in crate::rdma) struct QueuePair {
    pair: *mut sys::ibv_qp,
    completions: *mut sys::ibv_cq,
    channel: *mut sys::ibv_comp_channel,
    bell: Option<Fd>,
    port: u8,
    inline_bytes: usize,
    device: Arc<Device>,
}

// SAFETY: the library's objects belong to no thread.
unsafe impl Send for QueuePair {}

impl QueuePair {
    pub(in crate::rdma) fn new(device: &Arc<Device>, port: u8) -> io::Result<Self> {
        let (verbs, context) = (device.verbs, device.context.as_ptr());
        let mut new = Self {
            pair: null_mut(),
            completions: null_mut(),
            channel: null_mut(),
            bell: None,
            port,
            inline_bytes: 0,
            device: Arc::clone(device),
        };
        // SAFETY: each call gets objects that exist, and `drop` disowns the descriptor.
        unsafe {
            let channel = verbs.ibv_create_comp_channel(context);
            new.channel = created("ibv_create_comp_channel", channel)?.as_ptr();
            new.bell = Some(adopt((*new.channel).fd));
            let entries = (SENDS + RECEIVES) as i32;
            let completions = verbs.ibv_create_cq(context, entries, null_mut(), new.channel, 0);
            new.completions = created("ibv_create_cq", completions)?.as_ptr();
        }
        new.create_pair()?;
        let attributes = sys::ibv_qp_attr {
            qp_state: sys::IBV_QPS_INIT,
            port_num: port,
            qp_access_flags: sys::IBV_ACCESS_REMOTE_WRITE,
            ..Default::default()
        };
        new.modify(
            attributes,
            sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_ACCESS_FLAGS,
        )?;
        (0..RECEIVES).try_for_each(|_| new.post_receive())?;
        Ok(new)
    }

    fn create_pair(&mut self) -> io::Result<()> {
        let attempt = |max_inline_data| {
            let mut wanted = sys::ibv_qp_init_attr {
                send_cq: self.completions,
                recv_cq: self.completions,
                qp_type: sys::IBV_QPT_RC,
                cap: sys::ibv_qp_cap {
                    max_send_wr: SENDS as u32,
                    max_recv_wr: RECEIVES as u32,
                    max_send_sge: 2,
                    max_recv_sge: 1,
                    max_inline_data,
                },
                ..Default::default()
            };
            // SAFETY: the domain and the completion queue exist.
            let pair = unsafe { self.device.verbs.ibv_create_qp(self.device.domain, &mut wanted) };
            created("ibv_create_qp", pair).map(|pair| (pair.as_ptr(), max_inline_data as usize))
        };
        let first = attempt(INLINE_BYTES[0]);
        (self.pair, self.inline_bytes) = INLINE_BYTES[1..]
            .iter()
            .fold(first, |made, &bytes| made.or_else(|_| attempt(bytes)))?;
        Ok(())
    }

    pub(in crate::rdma) fn number(&self) -> u32 {
        // SAFETY: the pair exists.
        unsafe { (*self.pair).qp_num }
    }

    /// Whether such a write travels inside its request, which spares the NIC a read of memory.
    pub(in crate::rdma) fn is_inline(&self, from: &[Piece]) -> bool {
        matches!(from, [only] if only.bytes <= self.inline_bytes && !only.is_on_device)
    }

    /// On RoCE this can block while the kernel resolves the peer's address.
    pub(in crate::rdma) fn connect(&mut self, to: &Destination) -> io::Result<()> {
        let (sgid_index, raw) = to.global.unwrap_or_default();
        let grh = sys::ibv_global_route {
            dgid: sys::ibv_gid { raw },
            flow_label: 0,
            sgid_index,
            hop_limit: u8::MAX,
            traffic_class: to.traffic_class,
        };
        let receiving = sys::ibv_qp_attr {
            qp_state: sys::IBV_QPS_RTR,
            path_mtu: (to.mtu_bytes / 128).ilog2(),
            dest_qp_num: to.number,
            rq_psn: to.sequences[1],
            max_dest_rd_atomic: 1,
            // 0.64 ms. Credits keep a sender from ever needing it.
            min_rnr_timer: 12,
            ah_attr: sys::ibv_ah_attr {
                grh,
                dlid: to.lid,
                sl: to.service_level,
                is_global: to.global.is_some().into(),
                port_num: self.port,
                ..Default::default()
            },
            ..Default::default()
        };
        let route = sys::IBV_QP_AV | sys::IBV_QP_PATH_MTU | sys::IBV_QP_DEST_QPN;
        let limits = sys::IBV_QP_MAX_DEST_RD_ATOMIC | sys::IBV_QP_MIN_RNR_TIMER;
        self.modify(receiving, route | limits | sys::IBV_QP_RQ_PSN)?;
        let sending = sys::ibv_qp_attr {
            qp_state: sys::IBV_QPS_RTS,
            sq_psn: to.sequences[0],
            timeout: timeout_exponent(to.patience),
            retry_cnt: RETRIES,
            rnr_retry: 7,
            max_rd_atomic: 1,
            ..Default::default()
        };
        let retries = sys::IBV_QP_TIMEOUT | sys::IBV_QP_RETRY_CNT | sys::IBV_QP_RNR_RETRY;
        self.modify(sending, retries | sys::IBV_QP_SQ_PSN | sys::IBV_QP_MAX_QP_RD_ATOMIC)
    }

    fn modify(&mut self, mut attributes: sys::ibv_qp_attr, which: u32) -> io::Result<()> {
        let which = (which | sys::IBV_QP_STATE) as i32;
        // SAFETY: the pair exists.
        let code = unsafe { self.device.verbs.ibv_modify_qp(self.pair, &mut attributes, which) };
        succeeded("ibv_modify_qp", code)
    }

    fn operations(&self) -> &sys::ibv_context_ops {
        // SAFETY: the table does not change while the device is open.
        unsafe { &(*self.device.context.as_ptr()).ops }
    }

    /// # Safety
    /// The pieces stay as they are until the write is complete, or this is dropped.
    pub(in crate::rdma) unsafe fn post(&mut self, write: Write<'_>) -> io::Result<()> {
        let mut pieces = [sys::ibv_sge::default(); 2];
        for (index, piece) in write.from.iter().enumerate() {
            pieces[index] =
                sys::ibv_sge { addr: piece.address, length: piece.bytes as u32, lkey: piece.key };
        }
        let inline = self.is_inline(write.from);
        let mut request = sys::ibv_send_wr {
            wr_id: write.signal.unwrap_or(0),
            sg_list: pieces.as_mut_ptr(),
            num_sge: write.from.len() as i32,
            opcode: write
                .notice
                .map_or(sys::IBV_WR_RDMA_WRITE, |_| sys::IBV_WR_RDMA_WRITE_WITH_IMM),
            send_flags: write.signal.map_or(0, |_| sys::IBV_SEND_SIGNALED)
                | if inline { sys::IBV_SEND_INLINE } else { 0 },
            ..Default::default()
        };
        request.__bindgen_anon_1.imm_data = write.notice.unwrap_or(0).to_be();
        request.wr.rdma.remote_addr = write.to.address;
        request.wr.rdma.rkey = write.to.key;
        let post = self.operations().post_send.expect("every provider can send");
        // SAFETY: the request is copied, and the caller vouches for what it points to.
        succeeded("ibv_post_send", unsafe { post(self.pair, &mut request, &mut null_mut()) })
    }

    /// A notice uses up a receive, but puts nothing in it.
    fn post_receive(&mut self) -> io::Result<()> {
        let mut request = sys::ibv_recv_wr { wr_id: RECEIVE_ID, ..Default::default() };
        let post = self.operations().post_recv.expect("every provider can receive");
        // SAFETY: the request is copied, and points to nothing.
        succeeded("ibv_post_recv", unsafe { post(self.pair, &mut request, &mut null_mut()) })
    }

    /// The next completion. This makes no system call.
    pub(in crate::rdma) fn poll(&mut self) -> io::Result<Option<Completion>> {
        let mut found = sys::ibv_wc::default();
        let poll = self.operations().poll_cq.expect("every provider can poll");
        // SAFETY: there is room for one.
        match unsafe { poll(self.completions, 1, &mut found) } {
            0 => return Ok(None),
            1 => {}
            _ => return Err(io::Error::other("ibv_poll_cq failed")),
        }
        Ok(Some(match found.status {
            sys::IBV_WC_SUCCESS if found.wr_id == RECEIVE_ID => {
                self.post_receive()?;
                // SAFETY: either side of the union is a plain number.
                Completion::Notice(u32::from_be(unsafe { found.__bindgen_anon_1.imm_data }))
            }
            sys::IBV_WC_SUCCESS => Completion::Signal(found.wr_id),
            sys::IBV_WC_WR_FLUSH_ERR => Completion::Flushed,
            status => {
                // SAFETY: it has a static text for every status.
                let text = unsafe { CStr::from_ptr(self.device.verbs.ibv_wc_status_str(status)) };
                Completion::Failure(text.to_string_lossy().into_owned())
            }
        }))
    }

    /// Makes the next completion ring the bell. Those that are already there do not.
    pub(in crate::rdma) fn arm(&mut self) -> io::Result<()> {
        let verbs = self.device.verbs;
        let notify = self.operations().req_notify_cq.expect("every provider can notify");
        // SAFETY: the channel does not block, and serves only our queue.
        unsafe {
            while verbs.ibv_get_cq_event(self.channel, &mut null_mut(), &mut null_mut()) == 0 {
                verbs.ibv_ack_cq_events(self.completions, 1);
            }
            succeeded("ibv_req_notify_cq", notify(self.completions, 0))
        }
    }

    /// Another descriptor for the completion channel, to sleep on.
    pub(in crate::rdma) fn bell(&self) -> io::Result<Fd> {
        self.bell.as_ref().expect("it is there until the drop").duplicate()
    }
}

/// Once this returns, the NIC neither reads nor writes any memory for this connection.
impl Drop for QueuePair {
    fn drop(&mut self) {
        if !self.device.generation.is_current() {
            return;
        }
        self.bell.take().into_iter().for_each(Fd::disown);
        let verbs = self.device.verbs;
        // SAFETY: each goes before what it depends on, and all their events were acknowledged.
        unsafe {
            if !self.pair.is_null() {
                verbs.ibv_destroy_qp(self.pair);
            }
            if !self.completions.is_null() {
                verbs.ibv_destroy_cq(self.completions);
            }
            if !self.channel.is_null() {
                verbs.ibv_destroy_comp_channel(self.channel);
            }
        }
    }
}

/// The NIC waits `4.096 µs << exponent` before each retry. A lost packet can cost that long, so it
/// is the least with which the retries outlast `patience`.
fn timeout_exponent(patience: Duration) -> u8 {
    let lasts = |exponent: &u8| Duration::from_nanos(4096 << exponent) * RETRIES.into() >= patience;
    (14..31).find(lasts).unwrap_or(31)
}

#[test]
fn retries_outlast_the_patience_by_no_more_than_they_must() {
    for (millis, exponent) in [(100, 14), (2000, 17), (10_000, 19), (u64::MAX, 31)] {
        assert_eq!(timeout_exponent(Duration::from_millis(millis)), exponent);
    }
}
