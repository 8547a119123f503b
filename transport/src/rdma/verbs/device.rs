//! An open NIC, with its protection domain and its asynchronous events.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Instant;
use std::{io, slice};

use super::{adopt, created, library, succeeded, sys};
use crate::fork::{Fd, ForkLock, Generation};

/// `IBV_QPF_GRH_REQUIRED`, which a virtual function sets.
const NEEDS_GLOBAL_ROUTE: u8 = 1;
/// In place of a port. They are numbered from 1.
const WHOLE_DEVICE: u8 = 0;

/// A process opens a NIC once, so that a buffer is registered once for all of its groups.
static OPEN: ForkLock<BTreeMap<String, Weak<Device>>> = ForkLock::new(BTreeMap::new());

pub(in crate::rdma) struct Device {
    name: String,
    pub(super) verbs: &'static sys::Library,
    pub(super) context: NonNull<sys::ibv_context>,
    /// Null only while the device is being opened.
    pub(super) domain: *mut sys::ibv_pd,
    pub(super) generation: Generation,
    descriptors: Vec<Fd>,
    /// The ports that are down, and since when.
    outages: Mutex<BTreeMap<u8, Instant>>,
}

// SAFETY: the library may be called from any number of threads.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

pub(in crate::rdma) struct PortStatus {
    pub(in crate::rdma) lid: u16,
    pub(in crate::rdma) mtu_bytes: usize,
    pub(in crate::rdma) needs_global_route: bool,
}

/// Shows `visit` the devices that this process may open, by name.
fn with_devices<R>(visit: impl FnOnce(Vec<(String, *mut sys::ibv_device)>) -> R) -> io::Result<R> {
    let (verbs, mut count) = (library()?, 0);
    // SAFETY: the list holds `count` devices, each with a name, until we free it.
    unsafe {
        let list = created("ibv_get_device_list", verbs.ibv_get_device_list(&mut count))?.as_ptr();
        let name = |device| CStr::from_ptr(verbs.ibv_get_device_name(device)).to_string_lossy();
        let devices = slice::from_raw_parts(list, count as usize).iter();
        let outcome = visit(devices.map(|&device| (name(device).into_owned(), device)).collect());
        verbs.ibv_free_device_list(list);
        Ok(outcome)
    }
}

impl Device {
    /// In a container these can be fewer than `/sys` shows.
    pub(in crate::rdma) fn names() -> io::Result<Vec<String>> {
        with_devices(|devices| devices.into_iter().map(|(name, _)| name).collect())
    }

    pub(in crate::rdma) fn get(name: &str) -> io::Result<Arc<Self>> {
        let known = OPEN.read(|open| open.get(name).cloned()).unwrap_or_default();
        if let Some(device) = known.upgrade().filter(|device| device.is_usable()) {
            return Ok(device);
        }
        // No device is opened or dropped under the lock, since that takes another.
        let ours = Arc::new(Self::open(name)?);
        let earlier = OPEN.write(|open| {
            let latest = open.entry(name.into()).or_default();
            let earlier = if latest.ptr_eq(&known) { None } else { latest.upgrade() };
            *latest = Arc::downgrade(earlier.as_ref().unwrap_or(&ours));
            earlier
        });
        Ok(earlier.unwrap_or(ours))
    }

    /// After a fatal error a context stays dead, even if the NIC comes back.
    fn is_usable(&self) -> bool {
        self.generation.is_current() && self.down_since(WHOLE_DEVICE).is_none()
    }

    fn open(name: &str) -> io::Result<Self> {
        let verbs = library()?;
        let context = with_devices(|devices| {
            let found = devices.into_iter().find(|(known, _)| known == name);
            let (_, device) = found.ok_or_else(|| io::Error::other("the device has gone"))?;
            // SAFETY: the list is still there.
            created("ibv_open_device", unsafe { verbs.ibv_open_device(device) })
        })??;
        // SAFETY: the context is open, and `drop` disowns its descriptors before it closes it.
        let descriptors =
            unsafe { vec![adopt((*context.as_ptr()).cmd_fd), adopt((*context.as_ptr()).async_fd)] };
        let mut device = Self {
            name: name.into(),
            verbs,
            context,
            domain: std::ptr::null_mut(),
            generation: Generation::current(),
            descriptors,
            outages: Mutex::default(),
        };
        // SAFETY: the context is open.
        let domain = unsafe { verbs.ibv_alloc_pd(context.as_ptr()) };
        device.domain = created("ibv_alloc_pd", domain)?.as_ptr();
        Ok(device)
    }

    pub(in crate::rdma) fn name(&self) -> &str {
        &self.name
    }

    /// Fails unless the port is active.
    pub(in crate::rdma) fn port(&self, port: u8) -> io::Result<PortStatus> {
        let mut found = sys::ibv_port_attr::default();
        // SAFETY: it fills a prefix of the structure.
        succeeded("ibv_query_port", unsafe {
            self.verbs.ibv_query_port(self.context.as_ptr(), port, (&raw mut found).cast())
        })?;
        if found.state != sys::IBV_PORT_ACTIVE {
            return Err(io::Error::other("the port is down"));
        }
        Ok(PortStatus {
            lid: found.lid,
            mtu_bytes: 128 << found.active_mtu,
            needs_global_route: found.flags & NEEDS_GLOBAL_ROUTE != 0,
        })
    }

    /// Takes the events that have come, and says since when a port has been of no use.
    pub(in crate::rdma) fn down_since(&self, port: u8) -> Option<Instant> {
        let mut outages = self.outages.lock().unwrap_or_else(PoisonError::into_inner);
        while let Some((kind, port)) = self.next_event() {
            let name = &self.name;
            match kind {
                sys::IBV_EVENT_PORT_ACTIVE => {
                    tracing::info!("RDMA port {name}:{port} is up");
                    outages.remove(&port);
                }
                sys::IBV_EVENT_PORT_ERR | sys::IBV_EVENT_DEVICE_FATAL => {
                    tracing::warn!("RDMA port {name}:{port} is down");
                    outages.entry(port).or_insert_with(Instant::now);
                }
                // A queue pair that fails also says so in its completions.
                _ => tracing::info!("RDMA device {name} reports event {kind}"),
            }
        }
        outages.get(&port).or(outages.get(&WHOLE_DEVICE)).copied()
    }

    /// Its kind, and its port if it is about one going up or down.
    fn next_event(&self) -> Option<(sys::ibv_event_type, u8)> {
        let mut event = sys::ibv_async_event::default();
        // SAFETY: the descriptor does not block. The union holds a port for these two kinds.
        unsafe {
            if self.verbs.ibv_get_async_event(self.context.as_ptr(), &mut event) != 0 {
                return None;
            }
            let port = match event.event_type {
                sys::IBV_EVENT_PORT_ACTIVE | sys::IBV_EVENT_PORT_ERR => event.element.port_num,
                _ => WHOLE_DEVICE.into(),
            };
            self.verbs.ibv_ack_async_event(&mut event);
            Some((event.event_type, port as u8))
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if !self.generation.is_current() {
            return;
        }
        self.descriptors.drain(..).for_each(Fd::disown);
        // SAFETY: whatever was made on the device held it, and so is gone.
        unsafe {
            if !self.domain.is_null() {
                self.verbs.ibv_dealloc_pd(self.domain);
            }
            self.verbs.ibv_close_device(self.context.as_ptr());
        }
    }
}
