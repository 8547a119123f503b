//! Which RDMA devices a rank uses, and how.

pub use ringfold_transport::rdma::Config as Rdma;

use super::{Setter, number, put};

pub(super) const SETTINGS: &[(&str, Setter)] = &[
    ("rdma_devices", |to, text| text.parse().map(|list| to.rdma.devices = list)),
    ("rdma_gid_index", |to, text| put(&mut to.rdma.gid_index, byte(text, u8::MAX))),
    ("rdma_traffic_class", |to, text| byte(text, u8::MAX).map(|it| to.rdma.traffic_class = it)),
    ("rdma_service_level", |to, text| byte(text, 15).map(|it| to.rdma.service_level = it)),
    ("rdma_mtu", |to, text| put(&mut to.rdma.mtu_bytes, mtu(text))),
    ("gpu_pci", |to, text| {
        let addresses: Result<_, _> = text.split(',').map(|it| it.trim().parse()).collect();
        addresses.map(|it| to.rdma.gpu_addresses = it)
    }),
];

fn byte(text: &str, max: u8) -> Result<u8, String> {
    number(text, 0, max.into()).map(|value| value as u8)
}

fn mtu(text: &str) -> Result<usize, String> {
    let bytes = number(text, 256, 4096).ok().filter(|bytes| bytes.is_power_of_two());
    bytes.ok_or_else(|| "expected 256, 512, 1024, 2048 or 4096".into())
}
