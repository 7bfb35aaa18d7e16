//! perftest's stdout as input. The logs are made up, in perftest's layout.

use crate::common::null::Null;

const RULE: &str =
    "---------------------------------------------------------------------------------------";
const BANDWIDTH: &str =
    " #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]";
const LATENCY: &str = " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    \
    t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec] ";

/// The banner of one end, whose QP is number `own`.
fn banner(title: &str, qps: u32, own: u32, peers: u32) -> String {
    let depth = if own < peers {
        " TX depth        : 128\n"
    } else {
        ""
    };
    format!(
        "{RULE}\n                    {title} Test\n Dual-port       : OFF\t\tDevice         : mlx5_0\n \
         Number of qps   : {qps}\t\tTransport type : IB\n Connection type : RC\t\tUsing SRQ      : OFF\n{depth} \
         Mtu             : 4096[B]\n Data ex. method : Ethernet\n{RULE}\n \
         local address: LID 0x01 QPN {own:#06x} PSN 0x1\n remote address: LID 0x01 QPN {peers:#06x} PSN 0x1\n{RULE}\n"
    )
}

fn row(size_bytes: u32, mib_per_s: f64) -> String {
    let mpps = mib_per_s * 1.048576 / f64::from(size_bytes);
    format!(
        " {size_bytes:<7}    5000             {mib_per_s:.2}            {mib_per_s:.2}\t\t     {mpps:.6}\n"
    )
}

/// A client's whole output. `number` makes its QP numbers its own.
fn client(number: u32, qps: u32, rows: &[(u32, f64)]) -> String {
    let rows: String = rows.iter().map(|&(size, rate)| row(size, rate)).collect();
    let banner = banner("RDMA_Write BW", qps, 2 * number, 2 * number + 1);
    format!("{banner}{BANDWIDTH}\n{rows}{RULE}\n")
}

fn prefixed(log: &str, prefix: impl Fn(usize) -> String) -> String {
    let lines = log.lines().enumerate();
    lines
        .map(|(index, line)| format!("{}{line}\n", prefix(index)))
        .collect()
}

fn interleaved(one: &str, other: &str) -> String {
    let (one, other): (Vec<_>, Vec<_>) = (one.lines().collect(), other.lines().collect());
    let lines =
        (0..one.len().max(other.len())).flat_map(|index| [one.get(index), other.get(index)]);
    lines.flatten().map(|line| format!("{line}\n")).collect()
}

/// For each row of the log's CSV, the values of these columns.
fn read(log: &str, columns: &[&str]) -> Vec<String> {
    let folder = Null::new();
    folder.put("run.log", log);
    let value = |text: &String| {
        text.parse().map_or(text.clone(), |figure: f64| {
            ((figure * 100.0).round() / 100.0).to_string()
        })
    };
    let rows = folder.rows("run.log").into_iter();
    rows.map(|row| {
        columns
            .iter()
            .map(|column| value(&row[*column]))
            .collect::<Vec<_>>()
            .join(" ")
    })
    .collect()
}

#[test]
fn a_log_gives_the_same_figures_however_it_was_kept() {
    let clean = client(1, 1, &[(4096, 5000.0), (65536, 10000.0)])
        + "done\n"
        + &client(2, 4, &[(65536, 11000.0)]);
    let kept = [
        clean.clone(),
        clean.replace('\n', "\r\n\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\t', "\u{a0}"),
        clean.to_lowercase(),
        format!("Hi,\n```\n$ ib_write_bw -a node1\n{clean}```\n64 bytes: 1 2 0.5\n"),
        prefixed(&clean, |_| "> ".into()),
        prefixed(&clean, |_| "\x1b[32mnode-1  |\x1b[0m".into()),
        prefixed(&clean, |_| "[1,0]<stdout>:".into()),
        prefixed(&clean, |line| format!("{line:6}\t")),
        prefixed(&clean, |line| format!("a.log:{line}:")),
        prefixed(&clean, |line| format!("[{line:5}.123456] ")),
        prefixed(&clean, |line| {
            format!("Mar  {} 23:59:{line:02} n1 job[7]: ", 1 + line / 14)
        }),
        prefixed(&clean, |line| {
            format!("2024-03-01 10:00:{line:02},5{line:02} INFO ")
        }),
        clean
            .lines()
            .map(|line| format!("    {line:?},\n"))
            .collect(),
    ];
    for log in kept {
        // 10000 MiB/s is 83.89 Gb/s.
        let expected = [
            "write-bw 4096 41.94 1",
            "write-bw 65536 83.89 1",
            "write-bw 65536 92.27 4",
        ];
        assert_eq!(
            read(&log, &["test", "size_bytes", "gbit_per_s", "qps"]),
            expected,
            "{log}"
        );
    }
}

#[test]
fn each_kind_of_table_is_read_by_its_heading() {
    let latency = banner("RDMA_Read Latency", 1, 1, 2);
    let counted = format!("{latency}{LATENCY}\n 2 1000 1.01 9.00 1.10 1.20 -nan 1.50 8.00\n");
    assert_eq!(
        read(&counted, &["test", "p50_us", "mean_us", "p99_us"]),
        ["read-lat 1.1 1.2 1.5"]
    );
    let timed = format!(
        "{latency} #bytes #iterations t_avg[usec] tps average CPU_Util[%]\n 2 900 2.50 400000.00 12.50\n"
    );
    assert_eq!(read(&timed, &["p50_us", "mean_us"]), [" 2.5"]);

    let gbits = BANDWIDTH.replace("MB/", "Gb/");
    let pasted = format!(
        "$ ib_send_bw --report_gbits n1\n{gbits}\n 65536 1000 97.10 97.00 0.185013 <- slow?\n"
    );
    assert_eq!(read(&pasted, &["test", "gbit_per_s"]), ["send-bw 97"]);

    let direction = |name| {
        format!(
            "\n {name} results: \n{RULE}\n{BANDWIDTH}\n{}{RULE}\n",
            row(65536, 5000.0)
        )
    };
    let both = client(1, 1, &[(65536, 10000.0)]).replace("BW Test", "Bidirectional BW Test")
        + &direction("Local")
        + &direction("Remote");
    assert_eq!(read(&both, &["gbit_per_s"]), ["83.89"]);
}

#[test]
fn both_ends_of_a_run_count_once_and_prefixes_keep_hosts_apart() {
    let sweep = client(1, 1, &[(4096, 5000.0), (65536, 10000.0)]);
    let server = format!(
        "{}{BANDWIDTH}\n{}{RULE}\n",
        banner("RDMA_Write BW", 1, 3, 2),
        row(65536, 10000.0)
    );
    let named = |name: &'static str, log: &str| prefixed(log, |_| name.into());
    for log in [
        format!("{server}{sweep}"),
        format!("{sweep}{server}"),
        interleaved(&sweep, &server),
        interleaved(&named("n1: ", &server), &named("n2: ", &sweep)),
    ] {
        let mut rows = read(&log, &["size_bytes", "gbit_per_s"]);
        rows.sort();
        assert_eq!(rows, ["4096 41.94", "65536 83.89"], "{log}");
    }
    let (fast, slow) = (
        client(1, 1, &[(65536, 10000.0)]),
        client(2, 4, &[(65536, 5000.0)]),
    );
    for names in [["0: ", "1: "], ["192.0.2.1: ", "192.0.2.2: "]] {
        let log = interleaved(&named(names[0], &fast), &named(names[1], &slow));
        assert_eq!(read(&log, &["qps", "gbit_per_s"]), ["1 83.89", "4 41.94"]);
    }
}

#[test]
fn rows_that_cannot_be_told_apart_or_trusted_are_said_to_be_so() {
    let fast = client(1, 1, &[(65536, 10000.0)]);
    let folder = Null::new();
    for (log, code, words) in [
        (
            interleaved(&fast, &client(2, 4, &[(65536, 5000.0)])),
            2,
            "differ in Number_of_qps, so their rows cannot be told apart",
        ),
        (
            interleaved(&fast, &client(2, 1, &[(65536, 5000.0)])),
            2,
            "cannot be told apart",
        ),
        (row(65536, 10000.0), 2, "rows under no heading, from line 1"),
        (
            fast.replace("MB/", "Gb/"),
            2,
            "line 14 has an average of 10000 Gb/s, which does not fit",
        ),
        (
            fast.replace("0.160000", ""),
            2,
            "line 14 has 2 of its heading's 3 figures",
        ),
        (
            fast.clone() + &client(2, 1, &[(65536, 5000.0)]),
            0,
            "at lines 2 and 17, so they count as repeats",
        ),
    ] {
        folder.put("run.log", log);
        folder
            .run("rdmabench report run.log")
            .exits(code)
            .says(words);
    }
}

#[test]
fn a_run_that_failed_fails_a_gate_and_takes_no_row_of_the_next() {
    let failed = format!(
        "{}{BANDWIDTH}\n Completion with error at client\n",
        banner("Send BW", 8, 7, 8)
    );
    let folder = Null::new();
    folder.put("run.log", failed + &client(1, 1, &[(65536, 10000.0)]));
    let run = folder
        .run("rdmabench report run.log --min-gbits 1")
        .exits(4);
    run.says("no result for the run that starts at line 2")
        .says("83.8");
}

#[test]
fn folders_of_logs_are_compared_and_dated() {
    let folder = Null::new();
    let dated = |rate| {
        prefixed(&client(1, 1, &[(65536, rate)]), |_| {
            "2024-03-01T10:00:00.5+02:00 ".into()
        })
    };
    folder.put("old/write.log", dated(10000.0));
    folder.put("old/notes.txt", "The firmware was old.");
    folder.put("new/write.txt", dated(9000.0));
    folder
        .run("rdmabench compare old new")
        .exits(4)
        .says("-10.0")
        .says("left out old/notes.txt");
    assert_eq!(folder.rows("old")[0]["started_at"], "2024-03-01T08:00:00Z");
}
