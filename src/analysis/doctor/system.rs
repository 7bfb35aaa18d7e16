//! Checks of what all ports depend on: the kernel's modules, device files, locked memory and CPU frequency.

use std::io::ErrorKind;

use super::facts::{DeviceFile, Host, Module};
use super::{Answer, Answers, CheckName, Code, Scope};
use crate::model::report::Finding;
use crate::text::number::rough;

/// Enough for large messages on many QPs.
const AMPLE_MEMLOCK_BYTES: u64 = 1 << 30;
/// A worker polls without rest, and the control thread needs time beside it.
const AMPLE_QUOTA_CPUS: f64 = 2.0;

pub fn checks(host: &Host, scope: &Scope) -> Answers {
    let mut answers = vec![
        (CheckName::Modules, modules(host, scope)),
        (CheckName::DeviceFiles, device_files(host, scope)),
        (CheckName::Memlock, memlock(host)),
        (CheckName::CpuGovernor, governor(host)),
    ];
    if let Some(answer) = cpu_quota(host) {
        answers.push((CheckName::CpuQuota, answer));
    }
    answers
}

fn module_names(modules: &[Module]) -> Vec<&'static str> {
    modules.iter().map(|&module| module.into()).collect()
}

fn modules(host: &Host, scope: &Scope) -> Answer {
    let Some(loaded) = &host.loaded_modules else {
        return Answer::Unknown("sysfs is not mounted".into());
    };
    let mut wanted = vec![Module::IbUverbs, Module::RdmaUcm];
    if scope.ports(host).any(|facts| facts.port.is_infiniband()) {
        wanted.push(Module::IbUmad);
    }
    let mut missing = wanted.clone();
    missing.retain(|module| !loaded.contains(module));
    if missing.is_empty() {
        return Answer::Pass(format!("loaded: {}", module_names(&wanted).join(", ")));
    }
    // The tests run without ib_umad, which only `port`, `path` and `fabric` need.
    let answer = if missing == [Module::IbUmad] {
        Answer::advice
    } else {
        Answer::Fix
    };
    let missing = module_names(&missing);
    let message = format!("{} has not loaded {}", host.name, missing.join(", "));
    let advice = format!("modprobe -a {}", missing.join(" "));
    answer(Finding::new(Code::ModuleMissing, message, advice).with("modules", missing))
}

fn device_files(host: &Host, scope: &Scope) -> Answer {
    let mut files = Vec::new();
    let mut faults = Vec::new();
    for file in &host.device_files {
        if file
            .device
            .as_ref()
            .is_some_and(|device| !scope.has_device(device))
        {
            continue;
        }
        if scope.devices.is_empty() && is_withheld(host, file) {
            continue;
        }
        files.push(file.name.as_str());
        if let Some(fault) = file.fault {
            faults.push(format!("/dev/infiniband/{} ({fault})", file.name));
        }
    }
    if files.is_empty() {
        return Answer::Unknown("the kernel lists none".into());
    }
    if faults.is_empty() {
        return Answer::Pass(format!("usable in /dev/infiniband: {}", files.join(", ")));
    }
    let message = format!(
        "on {}, this user cannot open {}",
        host.name,
        faults.join(", ")
    );
    let advice = "in a container, pass them in (--device); otherwise install rdma-core's udev rules, or chmod a+rw";
    Answer::Fix(Finding::new(Code::DeviceFileUnusable, message, advice).with("files", faults))
}

/// A container sees all of its host's devices in sysfs, and is given the files of only some.
fn is_withheld(host: &Host, file: &DeviceFile) -> bool {
    let Some(device) = &file.device else {
        return false;
    };
    let only_others_open =
        !host.ports.is_empty() && host.ports.iter().all(|facts| facts.port.device != *device);
    file.fault == Some(ErrorKind::NotFound) && only_others_open
}

/// None if there is no quota.
fn cpu_quota(host: &Host) -> Option<Answer> {
    let quota = host.cpu_quota.as_ref()?;
    let limit = format!("{} CPUs ({})", rough(quota.cpus), quota.file);
    if quota.cpus >= AMPLE_QUOTA_CPUS {
        return Some(Answer::Pass(limit));
    }
    let message = format!("on {}, a cgroup limits this process to {limit}", host.name);
    let advice = "allow one CPU for each of --threads, and one more";
    let finding = Finding::new(Code::CpuQuota, message, advice);
    Some(Answer::advice(finding.with("quota_cpus", quota.cpus)))
}

fn memlock(host: &Host) -> Answer {
    let Some(bytes) = host.memlock_bytes else {
        return Answer::Pass("unlimited".into());
    };
    let limit = format!("{} KiB", bytes / 1024);
    if bytes >= AMPLE_MEMLOCK_BYTES {
        return Answer::Pass(limit);
    }
    if host.may_lock_anything {
        return Answer::Pass(format!("{limit}, which CAP_IPC_LOCK lifts for this user"));
    }
    let message = format!(
        "on {}, this user may lock only {limit}, and registered memory is locked",
        host.name
    );
    let advice = "`ulimit -l unlimited`; for good, `* - memlock unlimited` in /etc/security/limits.conf, \
                  LimitMEMLOCK=infinity in a systemd unit, or --ulimit memlock=-1 for a container";
    Answer::Fix(Finding::new(Code::MemlockLow, message, advice).with("memlock_bytes", bytes))
}

fn governor(host: &Host) -> Answer {
    let governors = host.governors.clone();
    if governors.is_empty() {
        return Answer::Unknown("this kernel does not set the CPUs' frequency".into());
    }
    if governors == ["performance"] {
        return Answer::Pass("performance".into());
    }
    let names = governors.join(" and ");
    let message = format!(
        "{} scales its CPUs' frequency with {names}, which unsettles latency",
        host.name
    );
    let advice = "cpupower frequency-set -g performance";
    Answer::advice(Finding::new(Code::CpuGovernor, message, advice).with("governors", governors))
}
