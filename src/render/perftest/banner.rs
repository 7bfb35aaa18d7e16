//! The settings and addresses above perftest's table. Every value is this run's own.

use serde_json::Value;

use crate::model::plan::Settings;
use crate::model::qp_info::QpInfo;
use crate::model::report::{End, Features, LinkLayer, RailRecord, Run};
use crate::model::spec::{AtomicOperation, Direction, Exchange, Metric, Role, Verb};

pub const RULE: &str =
    "---------------------------------------------------------------------------------------";

pub struct Banner<'a> {
    pub plan: &'a Settings,
    role: Role,
    local: &'a End,
    remote: &'a End,
    rail: &'a RailRecord,
    features: &'a Features,
}

/// A setting that has a line to itself.
struct Setting {
    label: &'static str,
    unit: &'static str,
    /// None if `--out_json` leaves the setting out.
    json_key: Option<&'static str>,
    /// None if the setting does not apply to this run.
    value: Option<Value>,
}

impl Setting {
    fn new(label: &'static str, json_key: &'static str, value: Option<impl Into<Value>>) -> Self {
        Self {
            label,
            unit: "",
            json_key: Some(json_key),
            value: value.map(Into::into),
        }
    }

    fn text_only(label: &'static str, value: Option<u32>) -> Self {
        Self {
            label,
            unit: "",
            json_key: None,
            value: value.map(Into::into),
        }
    }

    fn in_bytes(self) -> Self {
        Self {
            unit: "[B]",
            ..self
        }
    }

    fn line(&self) -> Option<String> {
        let text = match self.value.as_ref()? {
            Value::String(text) => text.clone(),
            number => number.to_string(),
        };
        Some(format!(" {:<16}: {text}{}", self.label, self.unit))
    }
}

fn switch(on: bool) -> &'static str {
    if on { "ON" } else { "OFF" }
}

impl<'a> Banner<'a> {
    /// None until the ends are connected.
    pub fn of(run: &'a Run) -> Option<Self> {
        let local = run.local.as_ref()?;
        Some(Self {
            plan: run.settings.as_ref()?,
            role: run.role,
            local,
            remote: run.remote.as_ref()?,
            rail: local.rails.first()?,
            features: local.features.as_ref()?,
        })
    }

    fn title(&self) -> String {
        let plan = self.plan;
        let verb = match (plan.verb, plan.immediate, plan.atomic_operation) {
            (Verb::Send, false, _) => "Send",
            (Verb::Send, true, _) => "Send_imm",
            (Verb::Write, false, _) => "RDMA_Write",
            (Verb::Write, true, _) => "RDMA_Write_imm",
            (Verb::Read, ..) => "RDMA_Read",
            (Verb::Atomic, _, Some(AtomicOperation::CompareAndSwap)) => "Atomic CMP_AND_SWAP",
            (Verb::Atomic, ..) => "Atomic FETCH_AND_ADD",
        };
        let words = [
            (plan.direction == Direction::Both, " Bidirectional"),
            (plan.post_list > Some(1), " Post List"),
            (plan.metric == Metric::Bandwidth, " BW"),
            (plan.metric == Metric::Latency, " Latency"),
            (plan.multicast_gid.is_some(), " Multicast"),
        ];
        let words: String = words
            .into_iter()
            .filter_map(|(applies, word)| applies.then_some(word))
            .collect();
        format!("{verb}{words} Test")
    }

    fn device(&self) -> &str {
        self.local.path.device.as_deref().unwrap_or_default()
    }

    fn transport_type(&self) -> &'static str {
        if self.rail.iwarp { "IW" } else { "IB" }
    }

    fn exchange_method(&self) -> &'static str {
        if self.plan.exchange == Exchange::Tcp {
            "Ethernet"
        } else {
            "rdma_cm"
        }
    }

    fn through_cm(&self) -> bool {
        self.plan.exchange == Exchange::RdmaCm
    }

    fn tos(&self) -> Option<u8> {
        if self.through_cm() {
            self.plan.tos
        } else {
            None
        }
    }

    fn settings(&self) -> [Setting; 12] {
        let plan = self.plan;
        let is_bandwidth = plan.metric == Metric::Bandwidth;
        let list = |length: Option<u32>| length.filter(|&length| length > 1);
        let gid_index = |rail: usize| self.local.rails.get(rail)?.path.gid_index;
        let takes_messages = plan.two_sided() && plan.initiates(self.role.other());
        let link = if self.rail.link_layer == LinkLayer::Ethernet {
            "Ethernet"
        } else {
            "IB"
        };
        let tx_depth = plan.initiates(self.role).then_some(plan.tx_depth);
        let rx_depth = takes_messages.then_some(plan.rx_depth);
        let moderation = is_bandwidth.then_some(plan.cq_moderation);
        // SRD has no such limit, and perftest prints zero.
        let reads = plan
            .verb
            .fetches()
            .then(|| plan.outstanding_reads.unwrap_or(0));
        let inline = reads.is_none().then_some(self.features.inline_bytes);
        [
            Setting::new("TX depth", "TX_depth", tx_depth),
            Setting::new("Post List", "Post_List", list(plan.post_list)),
            Setting::new(
                "Recv Post List",
                "Recv_Post_List",
                list(plan.recv_post_list),
            ),
            Setting::new("RX depth", "RX_depth", rx_depth),
            Setting::new("CQ Moderation", "CQ_Moderation", moderation),
            Setting::text_only("CQE Poll Batch", is_bandwidth.then_some(plan.poll_batch)),
            Setting::new("Mtu", "Mtu", Some(plan.mtu_bytes)).in_bytes(),
            Setting::new("Link type", "Link_type", Some(link)),
            Setting::new("GID index", "GID_index", gid_index(0)),
            Setting::new("GID index2", "GID_index2", gid_index(1)),
            Setting::new("Max inline data", "Max_inline_data", inline).in_bytes(),
            Setting::new("Outstand reads", "Outstand_reads", reads),
        ]
    }

    /// From the first rule to the second. `vector` is the completion vector.
    pub fn lines(&self, vector: u32) -> Vec<String> {
        let Self { plan, features, .. } = self;
        let device = self.device();
        let mut lines = vec![RULE.into(), format!("{:20}{}", "", self.title())];
        if plan.events {
            lines.push(format!(" Test with events. Using {device}_comp{vector}"));
        }
        if plan.multicast_gid.is_some() {
            lines.push(" MultiCast runs on UD!".into());
        }
        let relaxed = switch(features.relaxed_ordering);
        let lock_free = switch(features.thread_domain);
        lines.extend([
            format!(
                " Dual-port       : {}\t\tDevice         : {device}",
                switch(plan.rails > 1)
            ),
            format!(
                " Number of qps   : {}\t\tTransport type : {}",
                plan.perftest_qp_count(),
                self.transport_type()
            ),
            format!(
                " Connection type : {}\t\tUsing SRQ      : {}",
                plan.transport,
                switch(plan.srq || plan.transport.has_targets())
            ),
            format!(" PCIe relax order: {relaxed}\t\tLock-free      : {lock_free}"),
            format!(
                " ibv_wr* API     : {}\t\tUsing Enhanced Reorder      : OFF",
                switch(features.extended_posting)
            ),
        ]);
        lines.extend(self.settings().iter().filter_map(Setting::line));
        lines.push(format!(" rdma_cm QPs\t : {}", switch(self.through_cm())));
        let tos = self
            .tos()
            .map_or(String::new(), |tos| format!(" \tTOS    : {tos}"));
        lines.push(format!(
            " Data ex. method : {}{tos}",
            self.exchange_method()
        ));
        if self.through_cm() && self.role == Role::Server {
            lines.push(RULE.into());
            lines.push(" Waiting for client rdma_cm QP to connect".into());
            lines.push(" Please run the same command with the IB/RoCE interface IP".into());
        }
        if let Some(node) = features.memory_numa_node {
            lines.push(format!(" NUMA node       : {node}"));
        }
        lines.push(RULE.into());
        lines
    }

    /// The same facts as `test_info` holds them.
    pub fn entries(&self, vector: u32) -> Vec<(&'static str, Value)> {
        let Self { plan, features, .. } = self;
        let device = self.device();
        let mut entries = vec![("test", self.title().replace(' ', "_").into())];
        if plan.events {
            let using = format!("Using_{device}_comp{vector}");
            entries.push(("Test with events", using.into()));
        }
        if plan.multicast_gid.is_some() {
            entries.push(("MultiCast_runs", "on_UD".into()));
        }
        entries.extend([
            ("Dual_port", switch(plan.rails > 1).into()),
            ("Device", device.into()),
            ("Number_of_qps", plan.perftest_qp_count().into()),
            ("Transport_type", self.transport_type().into()),
            ("Connection_type", plan.transport.to_string().into()),
            (
                "Using_SRQ",
                switch(plan.srq || plan.transport.has_targets()).into(),
            ),
            ("PCIe_relax_order", switch(features.relaxed_ordering).into()),
            ("ibv_wr_API", switch(features.extended_posting).into()),
        ]);
        for setting in self.settings() {
            if let (Some(key), Some(value)) = (setting.json_key, setting.value) {
                entries.push((key, value));
            }
        }
        entries.push(("rdma_cm_QPs", switch(self.through_cm()).into()));
        let on_rocm = features.memory.starts_with("rocm");
        if !on_rocm && let Some(gpu) = &features.gpu {
            entries.push(("cuda_device", gpu.index.into()));
        }
        entries.push(("Use_ROCm_memory", switch(on_rocm).into()));
        entries.push(("Use_MUSA_memory", "OFF".into()));
        entries.push(("Data_ex_method", self.exchange_method().into()));
        if let Some(tos) = self.tos() {
            entries.push(("TOS", tos.into()));
        }
        entries
    }

    /// Each local QP, then each remote one.
    pub fn addresses(&self, qps: [&[QpInfo]; 2]) -> Vec<String> {
        let [local_qps, remote_qps] = qps;
        let mut lines = self.end_addresses("local", self.local, local_qps);
        lines.extend(self.end_addresses("remote", self.remote, remote_qps));
        lines
    }

    /// The rail of each QP, which is the same at both ends. Flow control's own QP follows each worker's QPs. It is
    /// None here, since it is not shown.
    fn qp_rails(&self) -> Vec<Option<usize>> {
        let mut rails = Vec::new();
        for worker in &self.local.workers {
            for _ in 0..worker.qps {
                rails.push(Some(worker.rail as usize));
            }
            if self.plan.flow_control {
                rails.push(None);
            }
        }
        rails
    }

    fn end_addresses(&self, side: &str, end: &End, qps: &[QpInfo]) -> Vec<String> {
        let shows_gids =
            self.rail.path.gid_index.is_some() || self.rail.link_layer == LinkLayer::Ethernet;
        let mut lines = Vec::new();
        let mut rails = Vec::new();
        let mut shown = Vec::new();
        for (rail, qp) in self.qp_rails().into_iter().zip(qps) {
            let Some(rail) = rail else { continue };
            rails.push(rail);
            shown.push(*qp);
        }
        for (qp, &rail) in self
            .plan
            .to_perftest_qps(&shown)
            .iter()
            .zip(rails.iter().cycle())
        {
            let path = end.rails.get(rail).map_or(&end.path, |rail| &rail.path);
            let lid = if path.lid == 0 {
                "0000".into()
            } else {
                format!("{:#04x}", path.lid)
            };
            lines.push(format!(
                " {side} address: LID {lid} {}",
                self.qp_address(qp)
            ));
            if shows_gids && let Some(gid) = path.gid {
                let bytes = gid.octets().map(|byte| format!("{byte:02}"));
                lines.push(format!(" GID: {}", bytes.join(":")));
            }
        }
        lines
    }

    fn qp_address(&self, info: &QpInfo) -> String {
        let plan = self.plan;
        let mut text = format!("QPN {:#06x} PSN {:#06x}", info.qp, info.psn);
        // With -R or -z, perftest prints every test's addresses as a send test's.
        if plan.exchange != Exchange::Tcp {
            return text;
        }
        if plan.verb == Verb::Read {
            text += &format!(" OUT {:#04x}", plan.outstanding_reads.unwrap_or(0));
        }
        if plan.verb != Verb::Atomic && !plan.two_sided() {
            text += &format!(" RKey {:#08x} VAddr {:#016x}", info.key, info.address);
        }
        if plan.transport.has_targets() {
            text += &match info.srq {
                Some(srq) => format!(" SRQn {srq:#08x}"),
                None => " SRQn 00000000".into(),
            };
        }
        text
    }
}
