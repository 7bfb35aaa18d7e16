//! The checks of `rdmabench doctor`, over facts about one host.

mod counters;
pub mod facts;
mod port;
mod subnets;
mod system;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::facts::{Host, PortFacts};
use crate::model::error::{Result, bail};
use crate::model::port::Port;
use crate::model::report::{CounterThresholds, Document, Finding, Level};

pub type Report = Document<Checkup>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Checkup {
    pub host: String,
    /// Each that needs a fix or has advice has an entry in `findings`, in the same order.
    pub checks: Vec<Check>,
    #[serde(default)]
    pub counter_thresholds: CounterThresholds,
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
    /// Nothing is wrong, but there is something to know.
    Advice,
    /// The host does not tell, as in a container or virtual machine.
    Unknown,
}

enum Answer {
    Pass(String),
    Fix(Finding),
    Unknown(String),
}

impl Answer {
    fn advice(finding: Finding) -> Self {
        Self::Fix(finding.at_level(Level::Advice))
    }
}

type Answers = Vec<(CheckName, Answer)>;

/// The name of a check, in the report and its text.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum CheckName {
    Modules,
    DeviceFiles,
    Memlock,
    CpuGovernor,
    CpuQuota,
    Devices,
    PortState,
    SubnetManager,
    LinkRate,
    Mtu,
    Gids,
    Ipoib,
    Counters,
    Pcie,
    Numa,
    Subnets,
}

/// docs/doctor.md describes each.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Code {
    NoDevices,
    SharedSubnet,
    ModuleMissing,
    DeviceFileUnusable,
    MemlockLow,
    CpuGovernor,
    CpuQuota,
    PortErrors,
    CounterSaturated,
    PortDown,
    NoSubnetManager,
    MtuLow,
    NoRoutableGid,
    NoGidInNamespace,
    IpoibMtuLow,
    NumaNodeUnknown,
    FarNumaNode,
}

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

    fn ports<'a>(&self, host: &'a Host) -> impl Iterator<Item = &'a PortFacts> {
        host.ports.iter().filter(|facts| self.has(&facts.port))
    }

    fn has_no_port(&self, host: &Host) -> bool {
        self.ports(host).next().is_none()
    }
}

pub fn examine(host: &Host, scope: &Scope) -> Report {
    let mut report = Report::new(Checkup {
        host: host.name.clone(),
        checks: Vec::new(),
        counter_thresholds: host.counter_thresholds.clone(),
    });
    if let Err(error) = check_scope(host, scope) {
        report.fail(error);
        return report;
    }
    let mut answers = system::checks(host, scope);
    if scope.has_no_port(host) {
        answers.push((CheckName::Devices, Answer::Fix(no_devices(host))));
    }
    for port in scope.ports(host) {
        answers.extend(port::checks(host, scope, port));
    }
    for answer in subnets::checks(host, scope) {
        answers.push((CheckName::Subnets, answer));
    }
    for (name, answer) in answers {
        record(&mut report, name, answer);
    }
    report
}

fn record(report: &mut Report, name: CheckName, answer: Answer) {
    let (result, message) = match answer {
        Answer::Pass(message) => (CheckResult::Pass, message),
        Answer::Unknown(message) => (CheckResult::Unknown, message),
        Answer::Fix(finding) => {
            let message = finding.message.clone();
            let result = match finding.level {
                Level::Fault => CheckResult::Fix,
                Level::Advice => CheckResult::Advice,
            };
            report.findings.push(finding);
            (result, message)
        }
    };

    let name: &str = name.into();
    report.body.checks.push(Check {
        check: name.into(),
        result,
        message,
    });
}

fn no_devices(host: &Host) -> Finding {
    let cause = match &host.why_no_ports {
        Some(error) => &error.message,
        None => "the device does not open",
    };
    let advice = "load the adapter's driver and install its rdma-core provider (ibverbs-providers); with no \
                      adapter, `rdma link add rxe0 type rxe netdev NETDEV` makes a software one";
    Finding::new(Code::NoDevices, format!("{}: {cause}", host.name), advice)
}

/// Fails if the scope names a device or port that does not exist. A device that the kernel has but
/// verbs cannot open does exist, and the checks should say what is wrong with it.
fn check_scope(host: &Host, scope: &Scope) -> Result<()> {
    let ports: Vec<&Port> = host.ports.iter().map(|facts| &facts.port).collect();
    let listed = crate::host::select::listed(&ports);
    for name in &scope.devices {
        let opens = ports.iter().any(|port| port.device == *name);
        if !opens && !host.kernel_devices.contains(name) {
            bail!(
                Path,
                "{} has no device '{name}'; its ports are: {listed}",
                host.name
            );
        }
    }
    let any_device_opens = ports.iter().any(|port| scope.has_device(&port.device));
    if let Some(number) = scope.port
        && any_device_opens
        && scope.has_no_port(host)
    {
        bail!(
            Path,
            "there is no port {number} to check; this host's ports are: {listed}"
        );
    }
    Ok(())
}
