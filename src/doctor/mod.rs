//! Checks one host, with no peer. It only reads.

mod port;
mod rules;
mod subnets;
mod system;
#[cfg(test)]
mod tests;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::host::inventory;
use crate::model::error::{Result, error};
use crate::model::port::Port;
use crate::model::report::{Document, Finding};
use crate::sys::sysfs::Folder;
use crate::text::output::printable;

pub type Report = Document<Checkup>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Checkup {
    pub host: String,
    /// Each that needs a fix has an entry in `findings`, in the same order.
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub check: String,
    pub result: CheckResult,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckResult {
    Pass,
    Fix,
    /// The host does not tell, as in a container or virtual machine.
    Unknown,
}

enum Answer {
    Pass(String),
    Fix(Finding),
    Unknown(String),
}

/// Answers by the name of their check.
type Answers = Vec<(&'static str, Answer)>;

/// Which ports to check. Empty means all.
#[derive(Default)]
pub struct Scope {
    pub devices: Vec<String>,
    pub port: Option<u8>,
}

impl Scope {
    fn has_device(&self, name: &str) -> bool {
        self.devices.is_empty() || self.devices.iter().any(|device| device == name)
    }

    fn has(&self, port: &Port) -> bool {
        self.has_device(&port.device) && self.port.is_none_or(|number| number == port.number)
    }
}

/// All that the checks look at, apart from the ports.
struct Host {
    name: String,
    sysfs: Folder,
    proc: Folder,
    dev: Folder,
    /// None if unlimited.
    memlock_bytes: Option<u64>,
    /// Those that this process may run on.
    cpus: Vec<usize>,
    addresses: Vec<(String, subnets::Prefix)>,
    /// The sources that routing rules select. None if the kernel would not list them.
    routed_sources: Option<Vec<subnets::Prefix>>,
}

impl Host {
    fn this() -> Self {
        Self {
            name: rustix::system::uname().nodename().to_string_lossy().into(),
            sysfs: Folder::sysfs(),
            proc: Folder::new("/proc"),
            dev: Folder::new("/dev"),
            memlock_bytes: rustix::process::getrlimit(rustix::process::Resource::Memlock).current,
            cpus: core_affinity::get_core_ids()
                .into_iter()
                .flatten()
                .map(|core| core.id)
                .collect(),
            addresses: subnets::addresses(),
            routed_sources: rules::sources().ok(),
        }
    }
}

pub fn examine(scope: &Scope) -> Report {
    examine_host(&Host::this(), inventory::ports(), scope)
}

fn examine_host(host: &Host, ports: Result<Vec<Port>>, scope: &Scope) -> Report {
    let mut report = Report::new(Checkup {
        host: host.name.clone(),
        checks: Vec::new(),
    });
    let all = ports.as_deref().unwrap_or_default();
    if let Err(error) = check_scope(host, all, scope) {
        report.fail(error);
        return report;
    }
    let chosen: Vec<_> = all.iter().filter(|port| scope.has(port)).collect();
    let mut answers = system::checks(host, &chosen, scope);
    if chosen.is_empty() {
        let cause = ports
            .as_ref()
            .err()
            .map_or("the device does not open", |error| &error.message);
        let advice = "load the adapter's driver and install its rdma-core provider (ibverbs-providers); with no \
                      adapter, `rdma link add rxe0 type rxe netdev NETDEV` makes a software one";
        answers.push((
            "devices",
            Answer::Fix(Finding::new(
                "no_devices",
                format!("{}: {cause}", host.name),
                advice,
            )),
        ));
    }
    answers.extend(chosen.iter().flat_map(|port| port::checks(host, port)));
    answers.extend(subnets::checks(host, all, scope));
    for (check, answer) in answers {
        let (result, message) = match answer {
            Answer::Pass(message) => (CheckResult::Pass, message),
            Answer::Unknown(message) => (CheckResult::Unknown, message),
            Answer::Fix(finding) => {
                let message = finding.message.clone();
                report.findings.push(finding);
                (CheckResult::Fix, message)
            }
        };
        report.body.checks.push(Check {
            check: check.into(),
            result,
            message,
        });
    }
    report
}

/// A device that the kernel has but verbs cannot open is a case for the checks, not a wrong name.
fn check_scope(host: &Host, ports: &[Port], scope: &Scope) -> Result<()> {
    let listed: Vec<_> = ports.iter().map(Port::to_string).collect();
    let listed = if listed.is_empty() {
        "none".into()
    } else {
        listed.join(", ")
    };
    let in_kernel = host.sysfs.join("class/infiniband").entries();
    let exists =
        |name: &String| in_kernel.contains(name) || ports.iter().any(|port| port.device == *name);
    if let Some(name) = scope.devices.iter().find(|name| !exists(name)) {
        return Err(error!(
            Path,
            "{} has no device '{name}'; its ports are: {listed}", host.name
        ));
    }
    let opened = ports.iter().any(|port| scope.has_device(&port.device));
    match scope
        .port
        .filter(|_| opened && !ports.iter().any(|port| scope.has(port)))
    {
        Some(number) => Err(error!(
            Path,
            "there is no port {number} to check; this host's ports are: {listed}"
        )),
        None => Ok(()),
    }
}

/// A line for each check, with its fix beneath it, and a summary.
pub fn render(report: &Report) -> String {
    let mut findings = report.findings.iter();
    let mut lines = Vec::new();
    for Check {
        check,
        result,
        message,
    } in &report.body.checks
    {
        let (word, text) = match result {
            CheckResult::Pass => ("pass", printable(message)),
            CheckResult::Unknown => ("n/a", printable(message)),
            CheckResult::Fix => (
                "FIX",
                findings.next().map(Finding::to_string).unwrap_or_default(),
            ),
        };
        lines.push(format!(
            "{word:<5} {check:<15} {}",
            text.replace("\n    ", &format!("\n{:22}", ""))
        ));
    }
    let checks = report.body.checks.len();
    lines.push(match report.findings.len() {
        0 => format!("\n{checks} checks, nothing to fix."),
        fixes => format!("\n{checks} checks, {fixes} to fix."),
    });
    lines.join("\n")
}
