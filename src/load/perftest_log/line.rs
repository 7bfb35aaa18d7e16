//! What one line of a log says, whatever stands before it.

use crate::model::spec::{Metric, Test};

/// The words of a title, as perftest spells them. It starts with one of the first six.
const TITLE_WORDS: [&str; 15] = [
    "Send",
    "Send_imm",
    "RDMA_Write",
    "RDMA_Write_imm",
    "RDMA_Read",
    "Atomic",
    "FETCH_AND_ADD",
    "CMP_AND_SWAP",
    "Bidirectional",
    "Post",
    "List",
    "BW",
    "Latency",
    "Multicast",
    "Test",
];
const VERB_WORDS: usize = 6;

/// The banner's names, each with its key in `--out_json`. Those of one group can share a line.
const SETTINGS: [&[(&str, &str)]; 16] = [
    &[("dual-port", "Dual_port"), ("device", "Device")],
    &[
        ("number of qps", "Number_of_qps"),
        ("transport type", "Transport_type"),
    ],
    &[
        ("connection type", "Connection_type"),
        ("using srq", "Using_SRQ"),
    ],
    &[("pcie relax order", "PCIe_relax_order")],
    &[("ibv_wr* api", "ibv_wr_API")],
    &[("tx depth", "TX_depth")],
    &[("rx depth", "RX_depth")],
    &[("recv post list", "Recv_Post_List")],
    &[("post list", "Post_List")],
    &[("cq moderation", "CQ_Moderation")],
    &[("link type", "Link_type")],
    &[("gid index", "GID_index")],
    &[("max inline data", "Max_inline_data")],
    &[("outstand reads", "Outstand_reads")],
    &[("rdma_cm qps", "rdma_cm_QPs")],
    &[("data ex. method", "Data_ex_method"), ("tos", "TOS")],
];

/// How each column's name starts, with its key in `--out_json`.
const COLUMNS: [(&str, &str); 12] = [
    ("bw peak", "BW_peak"),
    ("bw average", "BW_average"),
    ("msgrate[", "MsgRate"),
    ("t_min", "t_min"),
    ("t_max", "t_max"),
    ("t_typical", "t_typical"),
    ("t_avg", "t_avg"),
    ("t_stdev", "t_stdev"),
    ("99% percentile", "percentile_99"),
    ("99.9% percentile", "percentile_99.9"),
    ("tps average", "tps_average"),
    ("cpu_util", "CPU_util"),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Heading {
    pub metric: Metric,
    /// perftest's "MB/sec" is MiB/s, as its "MiB/sec" is.
    pub is_in_gbits: bool,
    /// The key of each column after the size and the count. It is empty for one that is not read.
    pub columns: Vec<&'static str>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub size_bytes: u64,
    pub iterations: u64,
    pub figures: Vec<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// As `--out_json` has it, such as `RDMA_Write_BW_Test`.
    Title(String),
    Settings(Vec<(&'static str, String)>),
    /// A QP's number and PSN, which the other end prints too.
    Address {
        is_local: bool,
        qp: String,
    },
    Heading(Heading),
    Row(Row),
    /// With `--report-both`, a table of one direction follows.
    OneDirection,
    Rule,
    /// A line that names a program such as `ib_write_bw`, as a pasted prompt does.
    Command(Test),
}

/// Makes the spaces single, and drops colours and the marks that a JSON list of lines has.
pub fn tidied(line: &str) -> String {
    let line = console::strip_ansi_codes(line).replace("\\t", " ");
    let words: Vec<&str> = line.split_whitespace().collect();
    words.join(" ").trim_end_matches(['"', ',', ' ']).into()
}

/// Returns what stands before perftest's own text, and what that says. `line` is [`tidied`].
pub fn read(line: &str) -> Option<(&str, Content)> {
    let lower = line.to_ascii_lowercase();
    let readers = [heading, title, address, settings, mark, row, command];
    let (start, content) = readers.iter().find_map(|read| read(line, &lower))?;
    Some((&line[..start], content))
}

/// Where perftest's text starts, and what it says.
type Found = Option<(usize, Content)>;

fn heading(_line: &str, lower: &str) -> Found {
    let start = lower.find("#bytes")?;
    let (_, names) = lower[start..].split_once("#iterations")?;
    let names = names.replace("tps average", "tps average]");
    let key_of = |name: &str| {
        let known = COLUMNS
            .iter()
            .find(|(first, _)| name.trim_start().starts_with(first));
        known.map_or("", |(_, key)| *key)
    };
    let named = names
        .split_inclusive(']')
        .filter(|name| name.ends_with(']'));
    let columns: Vec<_> = named.map(key_of).collect();
    let metric = if columns.contains(&"BW_average") {
        Metric::Bandwidth
    } else if columns.contains(&"t_avg") || columns.contains(&"t_typical") {
        Metric::Latency
    } else {
        return None;
    };
    let heading = Heading {
        metric,
        is_in_gbits: names.contains("[gb/sec]"),
        columns,
    };
    Some((start, Content::Heading(heading)))
}

fn title(_line: &str, lower: &str) -> Found {
    if !lower.ends_with(" test") {
        return None;
    }
    let mut rest = lower;
    let mut words = Vec::new();
    loop {
        let word = rest.rsplit([' ', ':', '>', ']', '|', '"']).next()?;
        let index = TITLE_WORDS
            .iter()
            .position(|known| known.eq_ignore_ascii_case(word))?;
        words.insert(0, TITLE_WORDS[index]);
        rest = &rest[..rest.len() - word.len()];
        if index < VERB_WORDS {
            let has_metric = words.contains(&"BW") || words.contains(&"Latency");
            return has_metric.then(|| (rest.len(), Content::Title(words.join("_"))));
        }
        rest = rest.trim_end();
    }
}

fn address(_line: &str, lower: &str) -> Found {
    let local = lower.find("local address: lid");
    let start = local.or_else(|| lower.find("remote address: lid"))?;
    let (_, numbers) = lower[start..].split_once("qpn ")?;
    let qp: Vec<&str> = numbers.split(' ').take(3).collect();
    Some((
        start,
        Content::Address {
            is_local: local.is_some(),
            qp: qp.join(" "),
        },
    ))
}

/// Where `name` starts, and the word after its colon.
fn value_of<'a>(name: &str, line: &'a str, lower: &str) -> Option<(usize, &'a str)> {
    let start = lower.rfind(name)?;
    let after = line[start + name.len()..].trim_start().strip_prefix(':')?;
    Some((start, after.split_whitespace().next()?))
}

fn settings(line: &str, lower: &str) -> Found {
    let spelled = |value: &str| match value.to_ascii_uppercase() {
        upper if upper.len() <= 3 && upper.bytes().all(|byte| byte.is_ascii_alphabetic()) => upper,
        upper => upper.strip_suffix("[B]").unwrap_or(value).to_owned(),
    };
    if let Some(start) = lower.rfind("test with events") {
        return Some((
            start,
            Content::Settings(vec![("Test with events", "ON".into())]),
        ));
    }
    // Other tools print an MTU too, and only perftest follows it with this unit.
    if let Some((start, mtu)) = value_of("mtu", line, lower).filter(|_| lower.ends_with("[b]")) {
        return Some((start, Content::Settings(vec![("Mtu", spelled(mtu))])));
    }
    SETTINGS.iter().find_map(|group| {
        let (start, _) = value_of(group[0].0, line, lower)?;
        let mut values = Vec::new();
        for (name, key) in *group {
            if let Some((_, value)) = value_of(name, &line[start..], &lower[start..]) {
                values.push((*key, spelled(value)));
            }
        }
        Some((start, Content::Settings(values)))
    })
}

fn mark(_line: &str, lower: &str) -> Found {
    if let Some(start) = lower.find("--------------------") {
        return Some((start, Content::Rule));
    }
    let start = lower
        .find("local results:")
        .or_else(|| lower.find("remote results:"))?;
    Some((start, Content::OneDirection))
}

/// perftest prints each figure with decimals, or as `nan` or `inf` when it had too few samples.
fn figure(word: &str) -> Option<f64> {
    let figure: f64 = word.parse().ok()?;
    (word.contains('.') || !figure.is_finite()).then_some(figure)
}

/// Two whole numbers and then figures. The last such place in the line counts, so a prefix may hold numbers.
fn row(_line: &str, lower: &str) -> Found {
    let words: Vec<&str> = lower.split(' ').collect();
    (2..words.len()).rev().find_map(|first_figure| {
        let iterations = words[first_figure - 1].parse().ok()?;
        let figures: Vec<f64> = words[first_figure..]
            .iter()
            .map_while(|word| figure(word))
            .collect();
        // A prefix may touch the size, as in `node1:65536`.
        let size_word = words[first_figure - 2];
        let size = size_word.rsplit([':', '>', ']', '|', '"']).next()?;
        let size_bytes = size.parse().ok().filter(|_| !figures.is_empty())?;
        let earlier_bytes: usize = words[..first_figure - 2]
            .iter()
            .map(|word| word.len() + 1)
            .sum();
        let start = earlier_bytes + size_word.len() - size.len();
        Some((
            start,
            Content::Row(Row {
                size_bytes,
                iterations,
                figures,
            }),
        ))
    })
}

fn command(_line: &str, lower: &str) -> Found {
    lower.split([' ', '/']).find_map(|word| {
        let test = Test::named(&word.strip_prefix("ib_")?.replace('_', "-"))?;
        Some((0, Content::Command(test)))
    })
}
