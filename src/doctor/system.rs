//! Checks of what all ports depend on: the kernel's modules, device files, locked memory and CPU frequency.

use rustix::fs::{Access, access};

use super::{Answer, Answers, Host, Scope};
use crate::host::facts;
use crate::model::port::Port;
use crate::model::report::{Finding, LinkLayer};

/// Enough for large messages on many QPs.
const AMPLE_MEMLOCK_BYTES: u64 = 1 << 30;
const CAP_IPC_LOCK: u32 = 14;

pub fn checks(host: &Host, ports: &[&Port], scope: &Scope) -> Answers {
    let infiniband = ports
        .iter()
        .any(|port| port.link_layer == LinkLayer::Infiniband);
    vec![
        ("modules", modules(host, infiniband)),
        ("device_files", device_files(host, scope)),
        ("memlock", memlock(host)),
        ("cpu_governor", governor(host)),
    ]
}

/// Each is known by the class that it registers, which also holds when it is built into the kernel.
fn modules(host: &Host, infiniband: bool) -> Answer {
    if !host.sysfs.has("class") {
        return Answer::Unknown("sysfs is not mounted".into());
    }
    let mut wanted = vec![
        ("ib_uverbs", "class/infiniband_verbs"),
        ("rdma_ucm", "class/misc/rdma_cm"),
    ];
    wanted.extend(infiniband.then_some(("ib_umad", "class/infiniband_mad")));
    let missing: Vec<_> = wanted
        .iter()
        .filter(|(_, class)| !host.sysfs.has(class))
        .map(|&(name, _)| name)
        .collect();
    if missing.is_empty() {
        return Answer::Pass(format!(
            "loaded: {}",
            Vec::from_iter(wanted.iter().map(|&(name, _)| name)).join(", ")
        ));
    }
    let message = format!("{} has not loaded {}", host.name, missing.join(", "));
    let advice = format!("modprobe -a {}", missing.join(" "));
    Answer::Fix(Finding::new("module_missing", message, advice).with("modules", missing))
}

fn device_files(host: &Host, scope: &Scope) -> Answer {
    let verbs = host.sysfs.join("class/infiniband_verbs");
    let mut files = verbs.entries();
    files.retain(|name| {
        verbs
            .join(name)
            .text("ibdev")
            .is_some_and(|device| scope.has_device(&device))
    });
    files.extend(
        host.sysfs
            .has("class/misc/rdma_cm")
            .then(|| "rdma_cm".into()),
    );
    if files.is_empty() {
        return Answer::Unknown("the kernel lists none".into());
    }
    let fault = |name: &String| {
        let file = host.dev.join("infiniband").join(name);
        let cause = access(file.path(), Access::READ_OK | Access::WRITE_OK).err()?;
        Some(format!(
            "/dev/infiniband/{name} ({})",
            std::io::Error::from(cause).kind()
        ))
    };
    let faults: Vec<_> = files.iter().filter_map(fault).collect();
    if faults.is_empty() {
        return Answer::Pass(format!("usable in /dev/infiniband: {}", files.join(", ")));
    }
    let message = format!(
        "on {}, this user cannot open {}",
        host.name,
        faults.join(", ")
    );
    let advice = "in a container, pass them in (--device); otherwise install rdma-core's udev rules, or chmod a+rw";
    Answer::Fix(Finding::new("device_file_unusable", message, advice).with("files", faults))
}

fn memlock(host: &Host) -> Answer {
    let Some(bytes) = host.memlock_bytes else {
        return Answer::Pass("unlimited".into());
    };
    let limit = format!("{} KiB", bytes / 1024);
    if bytes >= AMPLE_MEMLOCK_BYTES {
        return Answer::Pass(limit);
    }
    if may_lock_anything(host) == Some(true) {
        return Answer::Pass(format!("{limit}, which CAP_IPC_LOCK lifts for this user"));
    }
    let message = format!(
        "on {}, this user may lock only {limit}, and registered memory is locked",
        host.name
    );
    let advice = "`ulimit -l unlimited`; for good, `* - memlock unlimited` in /etc/security/limits.conf, \
                  LimitMEMLOCK=infinity in a systemd unit, or --ulimit memlock=-1 for a container";
    Answer::Fix(Finding::new("memlock_low", message, advice).with("memlock_bytes", bytes))
}

/// The kernel honours the capability only in the first user namespace, which maps every id.
fn may_lock_anything(host: &Host) -> Option<bool> {
    let capabilities = u64::from_str_radix(
        &crate::sys::sysfs::field(&host.proc.text("self/status")?, "CapEff")?,
        16,
    )
    .ok()?;
    let first_namespace = host
        .proc
        .text("self/uid_map")
        .is_none_or(|map| map.ends_with(" 4294967295"));
    Some(capabilities >> CAP_IPC_LOCK & 1 == 1 && first_namespace)
}

fn governor(host: &Host) -> Answer {
    let governors = facts::governors(&host.sysfs);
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
    Answer::Fix(Finding::new("cpu_governor", message, advice).with("governors", governors))
}
