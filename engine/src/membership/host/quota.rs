//! How much processor time a cgroup allows.

use std::fs;
use std::path::Path;

/// The tightest CPU quota on this process's cgroup and its ancestors, in cores.
pub fn cpu_quota() -> Option<f64> {
    quota_under(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
}

fn quota_under(root: &Path, memberships: &str) -> Option<f64> {
    let read = |folder: &Path, name| fs::read_to_string(folder.join(name)).ok();
    let limit = |folder: &Path| {
        let version_1 =
            || Some(read(folder, "cpu.cfs_quota_us")? + &read(folder, "cpu.cfs_period_us")?);
        let text = read(folder, "cpu.max").or_else(version_1)?;
        let mut numbers =
            text.split_whitespace().map(|word| word.parse::<u32>().ok().map(f64::from));
        Some(numbers.next()?? / numbers.next()??)
    };
    let folders = memberships.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let limits_cpu = controllers.is_empty() || controllers.split(',').any(|name| name == "cpu");
        limits_cpu.then(|| root.join(controllers).join(path))
    });
    let limits = |folder: std::path::PathBuf| {
        folder.ancestors().take_while(|up| up.starts_with(root)).filter_map(limit).reduce(f64::min)
    };
    folders.filter_map(limits).reduce(f64::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_quota_is_found_in_either_kind_of_cgroup() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        };
        write("pod/cpu.max", "150000 100000\n");
        write("pod/job/cpu.max", "max 100000\n");
        write("cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
        write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
        assert_eq!(quota_under(root.path(), "0::/pod/job\n"), Some(1.5));
        assert_eq!(quota_under(root.path(), "4:memory:/\n3:cpu,cpuacct:/docker/1\n"), Some(0.5));
        assert_eq!(quota_under(root.path(), "0::/\n"), None);
    }
}
