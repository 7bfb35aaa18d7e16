//! What the counters of rxe, mlx5, mlx4, bnxt_re, irdma, efa and their netdevs stand for.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// A gap in the packet sequence, seen by either end.
    SequenceError,
    /// Something was sent again, usually after a time-out.
    Retry,
    /// A packet arrived twice. One retry makes many.
    Duplicate,
    ReceiverNotReady,
    CongestionMark,
    Pause,
    /// Ticks in which an InfiniBand port had data but no credits.
    CreditWait,
    Discard,
    PhysicalError,
    LinkFlap,
}

/// The meaning of a key of `CounterChanges::changes`.
pub fn meaning(path: &str) -> Option<Meaning> {
    match path.split_once('/')? {
        ("counters", name) => of_port(name),
        ("hw_counters", name) => of_driver(name),
        ("netdev", name) => of_netdev(name),
        ("ethtool", name) => of_ethtool(name),
        _ => None,
    }
}

fn of_port(name: &str) -> Option<Meaning> {
    Some(match name {
        "symbol_error"
        | "port_rcv_errors"
        | "port_rcv_remote_physical_errors"
        | "local_link_integrity_errors" => Meaning::PhysicalError,
        "link_downed" | "link_error_recovery" => Meaning::LinkFlap,
        "port_xmit_discards" | "excessive_buffer_overrun_errors" => Meaning::Discard,
        "port_xmit_wait" => Meaning::CreditWait,
        _ => return None,
    })
}

/// Newer kernels give bnxt_re's counters mlx5's names.
fn of_driver(name: &str) -> Option<Meaning> {
    use Meaning::*;
    Some(match name {
        // rxe
        "out_of_seq_request" | "rcvd_seq_err" => SequenceError,
        "completer_retry_err" | "retry_exceeded_err" => Retry,
        "duplicate_request" => Duplicate,
        "rcvd_rnr_err" | "send_rnr_err" => ReceiverNotReady,
        "link_downed" => LinkFlap,
        // mlx5
        "out_of_sequence" | "packet_seq_err" | "implied_nak_seq_err" => SequenceError,
        "local_ack_timeout_err" | "roce_adp_retrans" | "req_transport_retries_exceeded" => Retry,
        "out_of_buffer" | "rnr_nak_retry_err" => ReceiverNotReady,
        "np_ecn_marked_roce_packets" | "np_cnp_sent" | "rp_cnp_handled" | "rp_cnp_ignored" => {
            CongestionMark
        }
        "rx_icrc_encapsulated" => PhysicalError,
        // mlx4
        "rq_num_oos" | "sq_num_oos" => SequenceError,
        "sq_num_to" | "sq_num_tree" => Retry,
        "rq_num_dup" => Duplicate,
        "rq_num_rnr" | "sq_num_rnr" | "sq_num_rree" => ReceiverNotReady,
        // bnxt_re
        "seq_err_naks_rcvd" | "oos_drop_count" | "missing_resp" => SequenceError,
        "to_retransmits" | "max_retry_exceeded" => Retry,
        "dup_req" => Duplicate,
        "rnr_naks_rcvd" | "rx_out_of_buffer" => ReceiverNotReady,
        "rx_ecn_marked_pkts" | "tx_cnp_pkts" | "rx_cnp_pkts" | "np_cnp_pkts" => CongestionMark,
        "rx_roce_discards" => Discard,
        // irdma
        "Nak Sequence Error" | "Nak Sequence Error Implied" | "Rcvd Out of order packets" => {
            SequenceError
        }
        "RetransSegs" | "tcpRetransSegs" | "RTO" => Retry,
        "RNR sent" | "RNR received" => ReceiverNotReady,
        "RxECNMrkd" | "cnpSent" | "cnpHandled" | "cnpIgnored" => CongestionMark,
        "ip4InDiscards" | "ip6InDiscards" => Discard,
        "CRC errors" => PhysicalError,
        // efa
        "retrans_pkts" | "retrans_timeout_events" => Retry,
        "rx_drops" => Discard,
        _ => return None,
    })
}

/// `rx_dropped` is left out: it also counts frames of protocols that the host does not speak.
fn of_netdev(name: &str) -> Option<Meaning> {
    Some(match name {
        "rx_crc_errors" | "rx_frame_errors" => Meaning::PhysicalError,
        "carrier_changes" => Meaning::LinkFlap,
        "rx_over_errors" | "rx_fifo_errors" | "tx_fifo_errors" => Meaning::Discard,
        _ => return None,
    })
}

/// mlx5e, bnxt_en, ice and i40e, with the digit of a priority taken out.
fn of_ethtool(name: &str) -> Option<Meaning> {
    let name = name
        .trim_start_matches("port.")
        .trim_end_matches(".nic")
        .replace(|c: char| c.is_ascii_digit(), "");
    Some(match name.as_str() {
        "rx_pause_ctrl_phy" | "tx_pause_ctrl_phy" | "rx_prio_pause" | "tx_prio_pause" => {
            Meaning::Pause
        }
        "rx_pause_frames" | "tx_pause_frames" | "rx_pfc_frames" | "tx_pfc_frames" => Meaning::Pause,
        "link_xoff_rx" | "link_xoff_tx" | "rx_priority__xoff" | "tx_priority__xoff" => {
            Meaning::Pause
        }
        "rx_priority__xoff_rx" | "tx_priority__xoff_tx" => Meaning::Pause,
        "rx_discards_phy" | "tx_discards_phy" | "rx_prio_discards" => Meaning::Discard,
        "rx_prio_buf_discard" | "rx_prio_cong_discard" => Meaning::Discard,
        "rx_prio_marked" => Meaning::CongestionMark,
        "rx_crc_errors_phy" | "rx_symbol_err_phy" | "rx_fcs_err_frames" => Meaning::PhysicalError,
        _ => return None,
    })
}

/// The value at which one of InfiniBand's port counters stops. Those of 64 bits never get there.
pub fn highest_value(path: &str) -> Option<u64> {
    Some(match path.strip_prefix("counters/")? {
        "local_link_integrity_errors" | "excessive_buffer_overrun_errors" => 0xf,
        "link_error_recovery"
        | "link_downed"
        | "port_xmit_constraint_errors"
        | "port_rcv_constraint_errors" => 0xff,
        "symbol_error" | "port_rcv_errors" | "port_rcv_remote_physical_errors" => 0xffff,
        "port_rcv_switch_relay_errors" | "port_xmit_discards" | "VL15_dropped" => 0xffff,
        _ => 0xffff_ffff,
    })
}

/// Whether a file among the counters holds a setting or a level, whose change counts no events.
pub fn is_level(name: &str) -> bool {
    name == "lifespan" || name.starts_with("active_") || name.starts_with("watermark_")
}

/// Counters of what a port sent and received. Each direction is the sum of its paths.
pub struct Traffic {
    pub sent: &'static [&'static str],
    pub received: &'static [&'static str],
    /// How many bytes or packets one count stands for.
    pub unit: u64,
}

/// In order of preference. The netdev's serve software devices, whose packets pass through it.
pub const BYTES: [Traffic; 4] = [
    Traffic {
        sent: &["counters/port_xmit_data"],
        received: &["counters/port_rcv_data"],
        unit: 4,
    },
    Traffic {
        sent: &["hw_counters/tx_bytes"],
        received: &["hw_counters/rx_bytes"],
        unit: 1,
    },
    Traffic {
        sent: &["hw_counters/ip4OutOctets", "hw_counters/ip6OutOctets"],
        received: &["hw_counters/ip4InOctets", "hw_counters/ip6InOctets"],
        unit: 1,
    },
    Traffic {
        sent: &["netdev/tx_bytes"],
        received: &["netdev/rx_bytes"],
        unit: 1,
    },
];

/// In order of preference, as paths under the port's folder.
pub const PACKETS: [Traffic; 4] = [
    Traffic {
        sent: &["hw_counters/sent_pkts"],
        received: &["hw_counters/rcvd_pkts"],
        unit: 1,
    },
    Traffic {
        sent: &["counters/port_xmit_packets"],
        received: &["counters/port_rcv_packets"],
        unit: 1,
    },
    Traffic {
        sent: &["hw_counters/tx_pkts"],
        received: &["hw_counters/rx_pkts"],
        unit: 1,
    },
    Traffic {
        sent: &["hw_counters/ip4OutPkts", "hw_counters/ip6OutPkts"],
        received: &["hw_counters/ip4InPkts", "hw_counters/ip6InPkts"],
        unit: 1,
    },
];

/// The packets that a port sent and received, by the best of these counts. A missing one is zero.
pub fn packets(counts: &BTreeMap<String, u64>) -> f64 {
    let total = |paths: &[&str]| -> f64 {
        let known = paths.iter().filter_map(|&path| counts.get(path));
        known.map(|&count| count as f64).sum()
    };
    // An Ethernet port counts the errors of its IP traffic too.
    let of_netdev = total(&["netdev/tx_packets", "netdev/rx_packets"]);
    PACKETS
        .iter()
        .map(|traffic| total(traffic.sent) + total(traffic.received))
        .fold(of_netdev, f64::max)
}

impl Traffic {
    /// Sent and received, if `value` knows every path.
    pub fn totals(&self, value: impl Fn(&str) -> Option<u64>) -> Option<(u64, u64)> {
        let total = |paths: &[&str]| {
            paths
                .iter()
                .try_fold(0, |sum: u64, path| sum.checked_add(value(path)?))?
                .checked_mul(self.unit)
        };
        total(self.sent).zip(total(self.received))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pause_frames_are_told_from_their_durations_and_from_resumes() {
        for name in [
            "rx_prio3_pause",
            "tx_priority_3_xoff.nic",
            "port.rx_priority_0_xoff_rx",
            "rx_pfc_frames",
        ] {
            assert_eq!(
                meaning(&format!("ethtool/{name}")),
                Some(Meaning::Pause),
                "{name}"
            );
        }
        for name in [
            "rx_prio3_pause_duration",
            "tx_priority_3_xon.nic",
            "rx7_packets",
        ] {
            assert_eq!(meaning(&format!("ethtool/{name}")), None, "{name}");
        }
    }
}
