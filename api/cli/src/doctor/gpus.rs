//! The GPUs that a rank would see, and what their driver offers.

use std::path::Path;

use ringfold_engine::settings::Settings;
use ringfold_transport::cuda::Device;
use ringfold_transport::pci;
use serde_json::json;

use super::Examination;
use super::report::{Check, size};
use super::self_test::Trial;

pub(super) const TO_MEND_THE_DRIVER: &str = "see `nvidia-smi` and `dmesg`, and reload NVIDIA's \
    driver or reboot; until then, `ringfold run --gpus none` does not ask it";

pub(super) fn examine(settings: &Settings) -> Examination {
    let (mut check, mut trials) = (Check::default(), Vec::new());
    // The first is how a rank starts the driver, and the second how the launcher does.
    let found = Device::count().and_then(|_| pci::visible_gpus());
    let gpus = found.as_deref().unwrap_or_default();
    let mut facts = Vec::new();
    for (ordinal, address) in gpus.iter().enumerate() {
        let node = address.locate().node;
        let place = node.map(|node| format!(", on NUMA node {node}")).unwrap_or_default();
        check.ok(format!("GPU {ordinal} is at {address}{place}"));
        facts.push(json!({"ordinal": ordinal, "pci": address.to_string(), "numa_node": node}));
    }
    check.fact("gpus", facts);
    match (&found, gpus.len(), settings.cuda.gpu) {
        (Err(why), ..) => explain(why, &mut check),
        (_, 0, _) => check.info("CUDA's driver shows none"),
        (_, count, Some(chosen)) if chosen >= count => check.problem(
            format!("RINGFOLD_GPU is {chosen}, but the GPUs here are 0 to {}", count - 1),
            "unset it; it counts within CUDA_VISIBLE_DEVICES, from 0",
        ),
        (_, count, chosen) => {
            // As `ringfold run` would place two workers.
            let ordinals = [0, 1].map(|rank| chosen.unwrap_or(rank % count));
            match describe(ordinals[0], &mut check) {
                Ok(()) => trials.push(Trial::Cuda { ordinals }),
                Err(why) => check.problem(
                    format!("GPU {} cannot be used: {why}", ordinals[0]),
                    "see in `nvidia-smi` whether another process has all its memory, or sole use of it",
                ),
            }
        }
    }
    Examination { check, trials }
}

/// Only one GPU is opened, since a context takes time, and memory that a job may need.
fn describe(ordinal: usize, check: &mut Check) -> Result<(), String> {
    let device = Device::open(ordinal)?;
    check.ok(format!("GPU {ordinal} has {} free", size(device.free_bytes()? as u64)));
    let gpudirect = device.gpudirect();
    check.fact("gpudirect", gpudirect.is_ok());
    match gpudirect {
        Ok(_) => check.ok(format!("GPU {ordinal} offers GPUDirect RDMA")),
        Err(why) => check.info(format!("GPU {ordinal} has no GPUDirect RDMA: {why}")),
    }
    Ok(())
}

fn explain(why: &str, check: &mut Check) {
    let says = |words| why.contains(words);
    let has_no_driver = says("no CUDA driver") || says("CUDA_ERROR_STUB_LIBRARY");
    if has_no_driver && Path::new("/dev/nvidiactl").exists() {
        check.problem(
            format!("NVIDIA's devices are here, but {why}"),
            "put the driver's own libcuda.so.1 first on LD_LIBRARY_PATH; give a container --gpus all",
        );
    } else if has_no_driver {
        check.info(why);
    } else if says("CUDA_ERROR_NO_DEVICE") {
        check.info(match std::env::var("CUDA_VISIBLE_DEVICES") {
            Ok(list) => format!("CUDA's driver shows none, and CUDA_VISIBLE_DEVICES is {list:?}"),
            Err(_) => "CUDA's driver shows none".into(),
        });
    } else if says("too old") {
        check.problem(why, "install NVIDIA's driver 525 or later");
    } else {
        check.problem(format!("CUDA does not start: {why}"), TO_MEND_THE_DRIVER);
    }
}
