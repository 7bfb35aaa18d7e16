//! The flags that define a test. The client sends what they come to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use super::local::{LocalFlags, read_text};
use super::values::*;
use crate::host::route::as_gid;
use crate::model::error::{Result, bail, error};
use crate::model::plan::{
    Draft, MAX_PAYLOAD_WORDS, MAX_QPS, MAX_SECONDS, MAX_THREADS, Settings, Sizes,
};
use crate::model::spec::{
    self, AtomicOperation, Direction, Exchange, Metric, Posting, PostingMethod, Rate, Stop, Test,
    Transport, Verb,
};

const WHAT: &str = "Test (the client's flags win)";
const QUEUES: &str = "Queues";
const PACKETS: &str = "Packets";
const DEEPEST: u64 = 1 << 20;
/// In the range that RFC 2365 leaves to a local.
const DEFAULT_GROUP: Ipv4Addr = Ipv4Addr::new(239, 255, 47, 91);

/// Whose defaults apply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Native,
    Perftest,
}

#[derive(Clone, Copy, Debug)]
enum RateUnit {
    Mebibytes,
    Gigabits,
    Packets,
}

fn transport(text: &str) -> Parsed<Transport> {
    match ["XRC", "DC", "SRD", "RawEth"]
        .iter()
        .find(|name| name.eq_ignore_ascii_case(text))
    {
        Some(name) => Err(format!("{name} is not supported; use RC, UC or UD")),
        None => word(&[
            ("RC", Transport::Rc),
            ("UC", Transport::Uc),
            ("UD", Transport::Ud),
        ])(text),
    }
}

fn software_pacing(text: &str) -> Parsed<()> {
    word(&[("SW", ())])(text).map_err(|_| format!("{text} pacing is not supported; only SW is"))
}

/// An address, or perftest's sixteen decimal bytes joined by colons.
fn group(text: &str) -> Parsed<Ipv6Addr> {
    let bytes = || {
        <[u8; 16]>::try_from(
            text.split(':')
                .map(|byte| byte.parse().ok())
                .collect::<Option<Vec<u8>>>()?,
        )
        .ok()
    };
    text.parse::<IpAddr>()
        .ok()
        .map(as_gid)
        .or_else(|| bytes().map(Into::into))
        .ok_or("expected a multicast address".into())
}

#[derive(clap::Args, Clone, Debug)]
pub struct WorkloadFlags {
    /// Message sizes, such as 4k, 64,4k,1M or the doubling range 64-1M [default: 65536; 2 for latency]
    #[arg(short = 's', long, value_name = "SIZES", value_parser = |text: &str| spec::sizes(text).map(List), help_heading = WHAT)]
    size: Option<List<u32>>,
    /// Every power of two from 2 bytes to 8 MiB
    #[arg(short = 'a', long, help_heading = WHAT)]
    all: bool,
    /// Messages on each QP [default: 1000; 5000 for write-bw]
    #[arg(short = 'n', long, value_name = "COUNT", value_parser = whole::<u64>(1..=1 << 46), help_heading = WHAT)]
    iters: Option<u64>,
    /// Measure each size for this long, after a brief warm-up
    #[arg(short = 'D', long, value_name = "SECONDS", value_parser = decimal(0.01..=MAX_SECONDS), help_heading = WHAT)]
    duration: Option<f64>,
    /// Leave this much of -D unmeasured at each end
    #[arg(short = 'f', long, value_name = "SECONDS", requires = "duration", value_parser = decimal(0.0..=MAX_SECONDS), help_heading = WHAT)]
    margin: Option<f64>,
    /// Run until a signal, with a row every -D seconds [default: 5]
    #[arg(long = "run_infinitely", conflicts_with = "margin", help_heading = WHAT)]
    endless: bool,
    /// Measure each size this many times; report the median and the spread
    #[arg(long, value_name = "N", value_parser = whole::<u32>(1..=1000), help_heading = WHAT)]
    repeat: Option<u32>,
    /// Length of the intervals in the report [default: 1]
    #[arg(long, value_name = "SECONDS", value_parser = decimal(0.01..=MAX_SECONDS), help_heading = WHAT)]
    interval: Option<f64>,
    /// Transport, as in --connection=<RC/UC/UD> [default: RC]
    #[arg(short = 'c', long, value_name = "TYPE", value_parser = transport, help_heading = WHAT)]
    connection: Option<Transport>,
    /// Send both ways at once, and report each direction
    #[arg(short = 'b', long, help_heading = WHAT)]
    bidirectional: bool,
    /// Let the server send
    #[arg(long, conflicts_with = "bidirectional", help_heading = WHAT)]
    reversed: bool,
    /// Add immediate data to sends
    #[arg(long = "send_with_imm", help_heading = WHAT)]
    send_immediate: bool,
    /// Add immediate data to writes, so that the target counts them
    #[arg(long = "write_with_imm", help_heading = WHAT)]
    write_immediate: bool,
    /// Atomic operation [default: FETCH_AND_ADD]
    #[arg(short = 'A', long = "atomic_type", value_name = "CMP_AND_SWAP|FETCH_AND_ADD", help_heading = WHAT,
          value_parser = word(&[("CMP_AND_SWAP", AtomicOperation::CompareAndSwap), ("FETCH_AND_ADD", AtomicOperation::FetchAndAdd)]))]
    atomic: Option<AtomicOperation>,
    /// Send to a RoCE multicast group, over UD
    #[arg(short = 'g', long, help_heading = WHAT)]
    mcg: bool,
    /// That group [default: 239.255.47.91]
    #[arg(short = 'M', long = "MGID", value_name = "ADDRESS", requires = "mcg", value_parser = group, help_heading = WHAT)]
    group: Option<Ipv6Addr>,
    /// Check every payload, or the final value of atomics
    #[arg(long, alias = "data_validation", help_heading = WHAT)]
    verify: bool,
    /// Repeat the words in this file, such as 0xaabbccdd,0x1, as the payload
    #[arg(long = "payload_file_path", value_name = "PATH", help_heading = WHAT)]
    payload: Option<PathBuf>,
    /// Send one unmeasured queueful first
    #[arg(long = "perform_warm_up", help_heading = WHAT)]
    warm_up: bool,
    /// Pause before each ping, outside the timed span
    #[arg(long = "latency_gap", value_name = "MICROSECONDS", value_parser = whole::<u64>(0..=3_600_000_000), help_heading = WHAT)]
    latency_gap: Option<u64>,
    /// Run a ping-pong on its own QP beside the stream, and report both
    #[arg(long, help_heading = WHAT)]
    latency_under_load: bool,
    /// Afterwards, measure a short TCP stream between the same addresses
    #[arg(long, help_heading = WHAT)]
    tcp_baseline: bool,
    /// Pace each sending end to this rate
    #[arg(long = "rate_limit", value_name = "RATE", value_parser = decimal(1e-9..=1e12), help_heading = WHAT)]
    rate_limit: Option<f64>,
    /// Its unit: M for MiB/s, g for Gb/s, p for messages a second [default: g]
    #[arg(long = "rate_units", value_name = "M|g|p", requires = "rate_limit", help_heading = WHAT,
          value_parser = word(&[("M", RateUnit::Mebibytes), ("g", RateUnit::Gigabits), ("p", RateUnit::Packets)]))]
    rate_unit: Option<RateUnit>,
    /// How to pace; only SW exists
    #[arg(long = "rate_limit_type", value_name = "SW", requires = "rate_limit", value_parser = software_pacing, help_heading = WHAT)]
    _pacing: Option<()>,
    /// Messages in each paced burst [default: 100 microseconds' worth]
    #[arg(long = "burst_size", value_name = "COUNT", requires = "rate_limit", value_parser = whole::<u32>(1..=DEEPEST), help_heading = WHAT)]
    burst: Option<u32>,

    /// QPs in all, spread over the threads [default: one each]
    #[arg(short = 'q', long, value_name = "COUNT", value_parser = whole::<u32>(1..=MAX_QPS.into()), help_heading = QUEUES)]
    qp: Option<u32>,
    /// Pinned workers in all, spread over the rails [default: one each]
    #[arg(long, value_name = "COUNT", value_parser = whole::<u32>(1..=MAX_THREADS.into()), help_heading = QUEUES)]
    threads: Option<u32>,
    /// Depth of each send queue [default: 128]
    #[arg(short = 't', long = "tx-depth", value_name = "DEPTH", value_parser = whole::<u32>(1..=DEEPEST), help_heading = QUEUES)]
    tx_depth: Option<u32>,
    /// Depth of each receive queue [default: 512; more for UC and UD]
    #[arg(short = 'r', long = "rx-depth", value_name = "DEPTH", value_parser = whole::<u32>(1..=DEEPEST), help_heading = QUEUES)]
    rx_depth: Option<u32>,
    /// Signal every Nth request [default: -l, or a quarter of -t; 1 above 8 KiB]
    #[arg(short = 'Q', long = "cq-mod", value_name = "N", value_parser = whole::<u32>(1..=DEEPEST), help_heading = QUEUES)]
    cq_moderation: Option<u32>,
    /// Requests in each post [default: every free slot]
    #[arg(short = 'l', long = "post_list", value_name = "COUNT", value_parser = whole::<u32>(1..=DEEPEST), help_heading = QUEUES)]
    post_list: Option<u32>,
    /// Receives in each post [default: every free slot]
    #[arg(long = "recv_post_list", value_name = "COUNT", value_parser = whole::<u32>(1..=DEEPEST), help_heading = QUEUES)]
    recv_post_list: Option<u32>,
    /// Post messages up to this size inline [default: about 220, if the device grants it]
    #[arg(short = 'I', long = "inline_size", value_name = "BYTES", value_parser = size::<u32>(0..=1 << 16), help_heading = QUEUES)]
    inline: Option<u32>,
    /// Reads or atomics outstanding on each QP [default: the devices' limit]
    #[arg(short = 'o', long, value_name = "COUNT", value_parser = whole::<u32>(1..=255), help_heading = QUEUES)]
    outs: Option<u32>,
    /// The most completions taken by one poll [default: 64]
    #[arg(long = "cqe_poll", value_name = "COUNT", value_parser = whole::<u32>(1..=65535), help_heading = QUEUES)]
    poll_batch: Option<u32>,
    /// Sleep on completion events in place of spinning
    #[arg(short = 'e', long, help_heading = QUEUES)]
    events: bool,
    /// Share one receive queue among a thread's QPs
    #[arg(long = "use-srq", help_heading = QUEUES)]
    srq: bool,
    /// Register a region for each QP
    #[arg(long = "mr_per_qp", help_heading = QUEUES)]
    mr_per_qp: bool,
    /// Send only when the receiver has granted credit [default: on iWARP only]
    #[arg(long, help_heading = QUEUES)]
    flow_control: bool,
    /// Post with ibv_post_send, on each end whose --posting names no other method
    #[arg(long = "use_old_post_send", help_heading = QUEUES)]
    old_post_send: bool,

    /// Path MTU [default: the smaller of the two ports']
    #[arg(short = 'm', long, value_name = "BYTES", help_heading = PACKETS,
          value_parser = word(&[("256", 256u32), ("512", 512), ("1024", 1024), ("2048", 2048), ("4096", 4096), ("1k", 1024), ("2k", 2048), ("4k", 4096)]))]
    mtu: Option<u32>,
    /// TOS byte or traffic class, on data and acknowledgements, with or without -R
    #[arg(short = 'T', long, value_name = "0-255", value_parser = whole::<u8>(0..=255), help_heading = PACKETS)]
    tos: Option<u8>,
    /// The same as -T
    #[arg(long, value_name = "0-255", value_parser = whole::<u8>(0..=255), help_heading = PACKETS)]
    tclass: Option<u8>,
    /// The same as -T with four times this
    #[arg(long, value_name = "0-63", value_parser = whole::<u8>(0..=63), help_heading = PACKETS)]
    dscp: Option<u8>,
    /// Service level
    #[arg(short = 'S', long, value_name = "0-15", value_parser = whole::<u8>(0..=15), help_heading = PACKETS)]
    sl: Option<u8>,
    /// Flow labels, dealt to the QPs in turn
    #[arg(long = "flow_label", value_name = "N,N", value_parser = list(whole::<u32>(0..=0xf_ffff)), help_heading = PACKETS)]
    flow_labels: Option<List<u32>>,
    /// Acknowledgement time-out: 4.096 microseconds times two to this power [default: 14]
    #[arg(short = 'u', long = "qp-timeout", value_name = "0-31", value_parser = whole::<u8>(0..=31), help_heading = PACKETS)]
    qp_timeout: Option<u8>,
    /// Retransmissions before a request fails [default: 7]
    #[arg(long = "retry_count", value_name = "0-7", value_parser = whole::<u8>(0..=7), help_heading = PACKETS)]
    retry_count: Option<u8>,
}

impl WorkloadFlags {
    /// `notes` hears where one flag overrides another.
    pub fn draft(
        &self,
        test: Test,
        style: Style,
        local: &LocalFlags,
        exchange: Exchange,
        notes: &mut Vec<String>,
    ) -> Result<Draft> {
        let transport = self.connection.unwrap_or(if self.mcg {
            Transport::Ud
        } else {
            Transport::Rc
        });
        self.refuse_unsuited(test, transport, local)?;
        if let Some(Posting::Only(method)) = local.posting
            && method != PostingMethod::Send
            && self.old_post_send
        {
            bail!(
                Usage,
                "--posting {method} and --use_old_post_send ask for different methods; leave one out"
            );
        }
        let (stream, stop) = (test.metric == Metric::Bandwidth, self.stop(test, style)?);
        let overrides = [
            (
                self.all && self.size.is_some() && !self.endless,
                "-a overrides -s",
            ),
            (
                self.iters.is_some() && !matches!(stop, Stop::Count { .. }),
                "-D and --run_infinitely override -n",
            ),
            (self.all && self.endless, "--run_infinitely overrides -a"),
        ];
        notes.extend(
            overrides
                .into_iter()
                .filter(|(applies, _)| *applies)
                .map(|(_, note)| note.into()),
        );
        let stock = style == Style::Perftest;
        let plan = Settings {
            verb: test.verb,
            metric: test.metric,
            transport,
            exchange,
            direction: match (self.bidirectional, self.reversed) {
                (true, _) => Direction::Both,
                (false, true) => Direction::ServerToClient,
                (false, false) => Direction::ClientToServer,
            },
            immediate: self.send_immediate || self.write_immediate,
            atomic_operation: (test.verb == Verb::Atomic).then(|| self.atomic.unwrap_or_default()),
            repeat: self.repeat.unwrap_or(1),
            stop,
            warm_up_messages: match stop {
                _ if self.warm_up => self.tx_depth.unwrap_or(128).into(),
                Stop::Count { messages_per_qp } if !stream && !stock => {
                    (messages_per_qp / 20).clamp(1, 1000)
                }
                _ => 0,
            },
            interval_seconds: self
                .interval
                .or(self.endless.then(|| self.duration.unwrap_or(5.0)))
                .unwrap_or(1.0),
            threads: self.threads.unwrap_or(1),
            qps: self.qp.unwrap_or(1) * if local.dual_port { 2 } else { 1 },
            post_list: self
                .post_list
                .or((stock && stream).then_some(1))
                .filter(|&list| stream || list > 1),
            recv_post_list: self.recv_post_list,
            poll_batch: self.poll_batch.unwrap_or(64),
            inline_bytes: self.inline.or((stock && stream).then_some(0)),
            outstanding_reads: self.outs,
            service_level: self.sl.unwrap_or(0),
            pkey_index: local.pkey_index.unwrap_or(0),
            tos: self.traffic_class()?,
            flow_labels: self
                .flow_labels
                .clone()
                .map_or(Vec::new(), |labels| labels.0),
            qp_timeout: self.qp_timeout.unwrap_or(14),
            retry_count: self.retry_count.unwrap_or(7),
            srq: self.srq,
            mr_per_qp: self.mr_per_qp,
            events: self.events,
            old_post_send: self.old_post_send,
            rate_limit: self.rate_limit.map(|rate| {
                match self.rate_unit.unwrap_or(RateUnit::Gigabits) {
                    RateUnit::Mebibytes => Rate::GbitPerS(rate * f64::from(8 << 20) / 1e9),
                    RateUnit::Gigabits => Rate::GbitPerS(rate),
                    RateUnit::Packets => Rate::MessagesPerS(rate),
                }
            }),
            burst_messages: self.burst,
            latency_gap_us: self.latency_gap.unwrap_or(0),
            flow_control: self.flow_control,
            verify: self.verify,
            payload_words: self.payload_words()?,
            latency_under_load: self.latency_under_load,
            tcp_baseline: self.tcp_baseline,
            multicast_gid: self
                .mcg
                .then(|| self.group.unwrap_or(DEFAULT_GROUP.to_ipv6_mapped())),
            ..Settings::default()
        };
        Ok(Draft {
            settings: plan,
            sizes: match &self.size {
                _ if self.all && !self.endless => Sizes::All,
                Some(sizes) => Sizes::Listed(sizes.0.clone()),
                None => Sizes::Default,
            },
            tx_depth: self.tx_depth,
            rx_depth: self.rx_depth,
            cq_moderation: self.cq_moderation,
            usual_moderation: stock.then_some(100),
            mtu_bytes: self.mtu,
        })
    }

    fn stop(&self, test: Test, style: Style) -> Result<Stop> {
        let Some(seconds) = self.duration.filter(|_| !self.endless) else {
            let usual = if test
                == (Test {
                    verb: Verb::Write,
                    metric: Metric::Bandwidth,
                }) {
                5000
            } else {
                1000
            };
            return Ok(if self.endless {
                Stop::Never
            } else {
                Stop::Count {
                    messages_per_qp: self.iters.unwrap_or(usual),
                }
            });
        };
        match self
            .margin
            .or((style == Style::Perftest).then(|| (seconds / 4.0).floor()))
        {
            Some(margin) if seconds <= 2.0 * margin => {
                bail!(
                    Usage,
                    "-f {margin} at each end leaves nothing of -D {seconds}; lower -f"
                )
            }
            Some(margin) => Ok(Stop::Time {
                warm_up_seconds: margin,
                window_seconds: seconds - 2.0 * margin,
                cool_down_seconds: margin,
            }),
            None => Ok(Stop::after_warm_up(seconds)),
        }
    }

    fn traffic_class(&self) -> Result<Option<u8>> {
        let mut given = [self.tos, self.tclass, self.dscp.map(|dscp| dscp * 4)]
            .into_iter()
            .flatten();
        let first = given.next();
        if given.any(|other| Some(other) != first) {
            bail!(
                Usage,
                "-T, --tclass and --dscp set one byte, and they disagree; give only one"
            );
        }
        Ok(first)
    }

    fn payload_words(&self) -> Result<Vec<u32>> {
        let Some(path) = &self.payload else {
            return Ok(Vec::new());
        };
        let words = spec::payload_words(&read_text("--payload_file_path", path, 1 << 20)?);
        match words
            .map_err(|cause| error!(Usage, "--payload_file_path {}: {cause}", path.display()))?
        {
            words if words.len() > MAX_PAYLOAD_WORDS => {
                bail!(
                    Usage,
                    "--payload_file_path takes at most {MAX_PAYLOAD_WORDS} words"
                )
            }
            words => Ok(words),
        }
    }

    /// A flag that would have no effect on this test is an error.
    fn refuse_unsuited(&self, test: Test, transport: Transport, local: &LocalFlags) -> Result<()> {
        let (verb, stream) = (test.verb, test.metric == Metric::Bandwidth);
        let fetches = matches!(verb, Verb::Read | Verb::Atomic);
        let receives = verb == Verb::Send
            || self.write_immediate
            || (self.verify && verb == Verb::Write && stream);
        let with_receives = "tests with receives: sends, or --write_with_imm";
        let unsuited = [
            (
                self.send_immediate && verb != Verb::Send,
                "--send_with_imm",
                "send tests",
            ),
            (
                self.write_immediate && verb != Verb::Write,
                "--write_with_imm",
                "write tests",
            ),
            (
                self.atomic.is_some() && verb != Verb::Atomic,
                "-A",
                "atomic tests",
            ),
            (
                self.outs.is_some() && !fetches,
                "-o",
                "read and atomic tests",
            ),
            (
                self.inline > Some(0) && fetches,
                "-I",
                "send and write tests",
            ),
            (
                self.payload.is_some() && verb == Verb::Atomic,
                "--payload_file_path",
                "send, write and read tests",
            ),
            (self.rx_depth > Some(1) && !receives, "-r", with_receives),
            (
                self.recv_post_list > Some(1) && !receives,
                "--recv_post_list",
                with_receives,
            ),
            (
                self.latency_gap.is_some() && stream,
                "--latency_gap",
                "latency tests",
            ),
            (self.bidirectional && !stream, "-b", "bandwidth tests"),
            (self.qp > Some(1) && !stream, "-q", "bandwidth tests"),
            (
                self.threads > Some(1) && !stream,
                "--threads",
                "bandwidth tests",
            ),
            (self.post_list > Some(1) && !stream, "-l", "bandwidth tests"),
            (
                self.rate_limit.is_some() && !stream,
                "--rate_limit",
                "bandwidth tests; use --latency_gap",
            ),
            (
                self.flow_control && !stream,
                "--flow-control",
                "bandwidth tests",
            ),
            (
                self.latency_under_load && !stream,
                "--latency-under-load",
                "bandwidth tests",
            ),
            (
                self.qp_timeout.is_some() && !transport.is_reliable(),
                "-u",
                "RC",
            ),
            (
                self.retry_count.is_some() && !transport.is_reliable(),
                "--retry_count",
                "RC",
            ),
            (local.vector.is_some() && !self.events, "-X", "runs with -e"),
        ];
        match unsuited.iter().find(|(applies, ..)| *applies) {
            Some((_, flag, place)) => {
                bail!(
                    Usage,
                    "{flag} has no meaning in this {test} over {transport}; it is for {place}"
                )
            }
            None => Ok(()),
        }
    }
}
