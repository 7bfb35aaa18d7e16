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

/// A setting that has a line to itself: its label there, its JSON key, and its value where it applies.
type Setting = (&'static str, Option<&'static str>, Option<Value>);

fn switch(on: bool) -> &'static str {
    if on { "ON" } else { "OFF" }
}

impl<'a> Banner<'a> {
    /// None until the ends are connected.
    pub fn of(run: &'a Run) -> Option<Self> {
        let (plan, local, remote) = (
            run.settings.as_ref()?,
            run.local.as_ref()?,
            run.remote.as_ref()?,
        );
        let (rail, features) = (local.rails.first()?, local.features.as_ref()?);
        Some(Self {
            plan,
            role: run.role,
            local,
            remote,
            rail,
            features,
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
        self.plan.tos.filter(|_| self.through_cm())
    }

    fn settings(&self) -> [Setting; 12] {
        let (plan, stream) = (self.plan, self.plan.metric == Metric::Bandwidth);
        let when = |applies: bool, value: u32| applies.then(|| value.into());
        let list = |length: Option<u32>| length.filter(|&length| length > 1).map(Into::into);
        let gid_index = |rail: usize| Some(self.local.rails.get(rail)?.path.gid_index?.into());
        let takes_messages = plan.two_sided() && plan.initiates(self.role.other());
        let link = if self.rail.link_layer == LinkLayer::Ethernet {
            "Ethernet"
        } else {
            "IB"
        };
        let reads = plan.outstanding_reads;
        [
            (
                "TX depth",
                Some("TX_depth"),
                when(plan.initiates(self.role), plan.tx_depth),
            ),
            ("Post List", Some("Post_List"), list(plan.post_list)),
            (
                "Recv Post List",
                Some("Recv_Post_List"),
                list(plan.recv_post_list),
            ),
            (
                "RX depth",
                Some("RX_depth"),
                when(takes_messages, plan.rx_depth),
            ),
            (
                "CQ Moderation",
                Some("CQ_Moderation"),
                when(stream, plan.cq_moderation),
            ),
            ("CQE Poll Batch", None, when(stream, plan.poll_batch)),
            ("Mtu", Some("Mtu"), Some(plan.mtu_bytes.into())),
            ("Link type", Some("Link_type"), Some(link.into())),
            ("GID index", Some("GID_index"), gid_index(0)),
            ("GID index2", Some("GID_index2"), gid_index(1)),
            (
                "Max inline data",
                Some("Max_inline_data"),
                when(reads.is_none(), self.features.inline_bytes),
            ),
            (
                "Outstand reads",
                Some("Outstand_reads"),
                reads.map(Into::into),
            ),
        ]
    }

    /// From the first rule to the second. `vector` is the completion vector.
    pub fn lines(&self, vector: u32) -> Vec<String> {
        let (plan, features, device) = (self.plan, self.features, self.device());
        let mut lines = vec![RULE.into(), format!("{:20}{}", "", self.title())];
        lines.extend(
            plan.events
                .then(|| format!(" Test with events. Using {device}_comp{vector}")),
        );
        lines.extend(plan.multicast_gid.map(|_| " MultiCast runs on UD!".into()));
        let (relaxed, lock_free) = (
            switch(features.relaxed_ordering),
            switch(features.thread_domain),
        );
        lines.extend([
            format!(
                " Dual-port       : {}\t\tDevice         : {device}",
                switch(plan.rails > 1)
            ),
            format!(
                " Number of qps   : {}\t\tTransport type : {}",
                plan.qps,
                self.transport_type()
            ),
            format!(
                " Connection type : {}\t\tUsing SRQ      : {}",
                plan.transport,
                switch(plan.srq)
            ),
            format!(" PCIe relax order: {relaxed}\t\tLock-free      : {lock_free}"),
            format!(
                " ibv_wr* API     : {}\t\tUsing Enhanced Reorder      : OFF",
                switch(features.extended_posting)
            ),
        ]);
        for (label, _, value) in self.settings() {
            let unit = if matches!(label, "Mtu" | "Max inline data") {
                "[B]"
            } else {
                ""
            };
            let text =
                value.map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into));
            lines.extend(text.map(|text| format!(" {label:<16}: {text}{unit}")));
        }
        lines.push(format!(" rdma_cm QPs\t : {}", switch(self.through_cm())));
        let tos = self
            .tos()
            .map_or(String::new(), |tos| format!(" \tTOS    : {tos}"));
        lines.push(format!(
            " Data ex. method : {}{tos}",
            self.exchange_method()
        ));
        if self.through_cm() && self.role == Role::Server {
            let waiting = " Waiting for client rdma_cm QP to connect";
            lines.extend(
                [
                    RULE,
                    waiting,
                    " Please run the same command with the IB/RoCE interface IP",
                ]
                .map(Into::into),
            );
        }
        lines.extend(
            features
                .memory_numa_node
                .map(|node| format!(" NUMA node       : {node}")),
        );
        lines.push(RULE.into());
        lines
    }

    /// The same facts as `test_info` holds them.
    pub fn entries(&self, vector: u32) -> Vec<(&'static str, Value)> {
        let (plan, features, device) = (self.plan, self.features, self.device());
        let mut entries = vec![("test", self.title().replace(' ', "_").into())];
        entries.extend(plan.events.then(|| {
            (
                "Test with events",
                format!("Using_{device}_comp{vector}").into(),
            )
        }));
        entries.extend(
            plan.multicast_gid
                .map(|_| ("MultiCast_runs", "on_UD".into())),
        );
        entries.extend([
            ("Dual_port", switch(plan.rails > 1).into()),
            ("Device", device.into()),
            ("Number_of_qps", plan.qps.into()),
            ("Transport_type", self.transport_type().into()),
            ("Connection_type", plan.transport.to_string().into()),
            ("Using_SRQ", switch(plan.srq).into()),
            ("PCIe_relax_order", switch(features.relaxed_ordering).into()),
            ("ibv_wr_API", switch(features.extended_posting).into()),
        ]);
        entries.extend(
            self.settings()
                .into_iter()
                .filter_map(|(_, key, value)| key.zip(value)),
        );
        entries.push(("rdma_cm_QPs", switch(self.through_cm()).into()));
        entries.extend(
            features
                .gpu
                .as_ref()
                .map(|gpu| ("cuda_device", gpu.index.into())),
        );
        entries.extend(["Use_ROCm_memory", "Use_MUSA_memory"].map(|key| (key, "OFF".into())));
        entries.push(("Data_ex_method", self.exchange_method().into()));
        entries.extend(self.tos().map(|tos| ("TOS", tos.into())));
        entries
    }

    /// Each local QP, then each remote one.
    pub fn addresses(&self, keys: [&[QpInfo]; 2]) -> Vec<String> {
        let plan = self.plan;
        // Both ends deal their QPs to the rails alike. Flow control's own QP follows each worker's, and is not shown.
        let rails = self.local.workers.iter().flat_map(|worker| {
            let tested = std::iter::repeat_n(Some(worker.rail as usize), worker.qps as usize);
            tested.chain(plan.flow_control.then_some(None))
        });
        let shows_gids =
            self.rail.path.gid_index.is_some() || self.rail.link_layer == LinkLayer::Ethernet;
        // With -R or -z, perftest prints every test's addresses as a send test's.
        let shows_keys = plan.exchange == Exchange::Tcp;
        let mut lines = Vec::new();
        for ((side, end), keys) in [("local", self.local), ("remote", self.remote)]
            .into_iter()
            .zip(keys)
        {
            for (rail, keys) in rails
                .clone()
                .zip(keys)
                .filter_map(|(rail, keys)| Some((rail?, keys)))
            {
                let path = end.rails.get(rail).map_or(&end.path, |rail| &rail.path);
                let lid = if path.lid == 0 {
                    "0000".into()
                } else {
                    format!("{:#04x}", path.lid)
                };
                let mut line = format!(
                    " {side} address: LID {lid} QPN {:#06x} PSN {:#06x}",
                    keys.qp, keys.psn
                );
                if shows_keys && plan.verb == Verb::Read {
                    line += &format!(" OUT {:#04x}", plan.outstanding_reads.unwrap_or(1));
                }
                if shows_keys && plan.verb != Verb::Atomic && !plan.two_sided() {
                    line += &format!(" RKey {:#08x} VAddr {:#016x}", keys.key, keys.address);
                }
                lines.push(line);
                let bytes = path
                    .gid
                    .filter(|_| shows_gids)
                    .map(|gid| gid.octets().map(|byte| format!("{byte:02}")));
                lines.extend(bytes.map(|bytes| format!(" GID: {}", bytes.join(":"))));
            }
        }
        lines
    }
}
