//! perftest's flags that we refuse by name, and its rule for abbreviations.

use std::ffi::OsString;

use clap::{Arg, ArgMatches, Command};

use crate::model::error::{Result, bail};

/// Why, and the flags that it applies to. A flag's short form follows a slash.
const REFUSED: [(&str, &str); 8] = [
    (
        "it is for raw Ethernet, and binds nothing in perftest either; use --bind_source_ip",
        "source_ip/j",
    ),
    (
        "raw Ethernet is not supported",
        "source_mac/B dest_mac/E dest_ip/J source_port/k dest_port/K local_mac remote_mac local_ip remote_ip \
         local_port remote_port server/Z client/P hop_limit/L mac_fwd/v ethertype vlan_pcp tcp vlan_en raw_ipv6 raw_mcast \
         promiscuous sniffer flows flows_burst reply_every use_rss typical_pkt_size",
    ),
    (
        "of accelerators, only the device memory of NVIDIA and AMD GPUs is supported, with --use_cuda and --use_rocm",
        "cuda_mem_type gpu_touch use_neuron \
         use_neuron_dmabuf use_hl use_mlu use_mlu_dmabuf use_musa use_musa_bus_id use_musa_dmabuf use_musa_pcie_mapping \
         use_opencl opencl_platform_id use_ib_dm_dmabuf",
    ),
    (
        "vendors' own extensions are not supported",
        "aes_xts encrypt_on_tx sig_before sig_offload aes_block_size data_enc_keys_number kek_path credentials_path \
         data_enc_key_app_path log_dci_streams log_active_dci_streams use_ooo no_enhanced_reorder congest_type \
         unsolicited_write inline_recv no_ddp",
    ),
    (
        "null regions and PCIe processing hints are not supported",
        "use-null-mr ph tph_mem cpu_id",
    ),
    ("every run needs its control channel", "connectionless"),
    (
        "the first exchange is how a peer is recognised",
        "dont_xchg_versions",
    ),
    (
        "--verify names the first bad byte by itself",
        "data_validation_debug",
    ),
];

/// The refused flags that change nothing in stock perftest's eight programs, or nothing that is
/// measured. Under its names they get a warning, whose end is here, in place of a refusal. A flag
/// that takes a value ends in `=`.
const INERT: [(&str, &str); 4] = [
    ("as in perftest 6.29; use --bind_source_ip", "source_ip="),
    (
        "outside raw Ethernet",
        "source_mac= dest_mac= dest_ip= source_port= dest_port= local_mac= remote_mac= local_ip= remote_ip= \
         local_port= remote_port= hop_limit= ethertype= vlan_pcp= flows= flows_burst= reply_every= typical_pkt_size= \
         server client mac_fwd tcp vlan_en raw_ipv6 raw_mcast promiscuous sniffer",
    ),
    (
        "here, and a stock peer must run without it",
        "dont_xchg_versions",
    ),
    (
        "since the first bad byte is always named",
        "data_validation_debug",
    ),
];

/// Each inert flag, with the end of its warning.
pub fn inert_flags() -> Vec<(&'static str, &'static str)> {
    let mut all = Vec::new();
    for (why, flags) in INERT {
        all.extend(
            flags
                .split(' ')
                .map(|flag| (flag.trim_end_matches('='), why)),
        );
    }
    all
}

/// How many values follow `long`, if it is an inert flag.
pub fn inert_value_count(long: &str) -> Option<usize> {
    let mut flags = INERT.iter().flat_map(|(_, flags)| flags.split(' '));
    let flag = flags.find(|flag| flag.trim_end_matches('=') == long)?;
    Some(flag.ends_with('=').into())
}

/// The rest of perftest's long flags. No flag of our own makes an abbreviation of one of them ambiguous.
const SUPPORTED: &str = "CPU-freq MGID all atomic_type bidirectional bind_source_ip burst_size comm_rdma_cm connection \
    cpu_util cq-mod cqe_poll data_validation disable_dynamic_polling disable_numa disable_pcie_relaxed dlid dualport \
    duration events flow_label force-link gid-index help ib-dev ib-port inline_size ipv6 ipv6-addr iters latency_gap \
    limit_bw limit_msgrate margin mcg mmap mmap-offset mr_per_qp mtu noPeak no_lock numa_node odp out_json out_json_file \
    output outs payload_file_path perform_warm_up pin_cores pkey_index port post_list qp qp-timeout rate_limit \
    rate_limit_type rate_units rdma_cm recv_post_list report-both report-counters report-cycles report-histogrm \
    report-per-port report-unsorted report_gbits retry_count reversed run_infinitely rx-depth send_with_imm size sl tclass \
    tos tx-depth use-srq use_cuda use_cuda_bus_id use_cuda_dmabuf use_cuda_pcie_mapping use_data_direct \
    use_hugepages use_old_post_send use_rocm use_rocm_dmabuf vector version wait_destroy write_with_imm";

struct RefusedFlag {
    long: &'static str,
    short: Option<char>,
    reason: &'static str,
}

fn refused() -> Vec<RefusedFlag> {
    let mut all = Vec::new();
    for (reason, flags) in REFUSED {
        for flag in flags.split(' ') {
            let (long, short) = flag.split_once('/').unwrap_or((flag, ""));
            let short = short.chars().next();
            all.push(RefusedFlag {
                long,
                short,
                reason,
            });
        }
    }
    all
}

fn perftests_long_flags() -> Vec<&'static str> {
    let mut longs: Vec<&str> = SUPPORTED.split(' ').collect();
    longs.extend(refused().iter().map(|flag| flag.long));
    longs
}

fn our_long_flags(test: &Command) -> Vec<&str> {
    let mut longs = Vec::new();
    for flag in test.get_arguments() {
        longs.extend(flag.get_long());
        longs.extend(flag.get_all_aliases().unwrap_or_default());
    }
    longs
}

/// Makes clap accept the refused flags, so that [`refuse`] can explain them.
pub fn with_refused(mut command: Command) -> Command {
    for RefusedFlag { long, short, .. } in refused() {
        let flag = Arg::new(long).long(long).short(short);
        command = command.arg(flag.num_args(0..=1).hide(true));
    }
    command
}

pub fn refuse(matches: &ArgMatches) -> Result<()> {
    for RefusedFlag { long, reason, .. } in refused() {
        if matches.contains_id(long) {
            bail!(Usage, "--{long} is refused: {reason}");
        }
    }
    Ok(())
}

/// Replaces each abbreviated long flag with its full name.
pub fn spell_out(arguments: &mut [OsString], test: &Command) {
    let perftests = perftests_long_flags();
    let ours = our_long_flags(test);
    for argument in arguments {
        if argument == "--" {
            break;
        }
        let Some(flag) = argument.to_str().and_then(|text| text.strip_prefix("--")) else {
            continue;
        };
        // The value keeps its equals sign.
        let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
        if let Some(long) = full_name(name, &perftests, &ours) {
            *argument = format!("--{long}{value}").into();
        }
    }
}

/// The flag that `name` abbreviates. perftest's flags come first, so that an abbreviation in an
/// old script keeps its meaning whatever flags we add.
fn full_name<'a>(name: &str, perftests: &[&'a str], ours: &[&'a str]) -> Option<&'a str> {
    if ours.contains(&name) {
        return None;
    }
    let completions = |longs: &[&'a str]| -> Vec<&'a str> {
        longs
            .iter()
            .copied()
            .filter(|long| long.starts_with(name))
            .collect()
    };
    let mut candidates = completions(perftests);
    if candidates.is_empty() {
        candidates = completions(ours);
    }
    match candidates[..] {
        [only] => Some(only),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::model::spec::Test;

    fn command() -> Command {
        let mut command = crate::cli::test::command(Test::default());
        command.build();
        command
    }

    #[test]
    fn the_manual_lists_exactly_the_flags_that_are_supported_and_refused() {
        let (_, lists) = include_str!("../../docs/perftest.md")
            .split_once("\n### Supported\n")
            .unwrap();
        let (supported, others) = lists.split_once("\n### Refused\n").unwrap();
        let listed = |text: &'static str| {
            let words = text
                .split([' ', '\n', ','])
                .filter(|word| word.starts_with("`-"));
            words
                .map(|word| word.replace('`', ""))
                .collect::<BTreeSet<_>>()
        };
        let command = command();
        let spelled = |long: &str| {
            let has_name = |flag: &&Arg| {
                flag.get_long() == Some(long)
                    || flag.get_all_aliases().unwrap_or_default().contains(&long)
            };
            let short = command
                .get_arguments()
                .find(has_name)
                .expect(long)
                .get_short();
            short.map_or(format!("--{long}"), |short| format!("-{short}/--{long}"))
        };
        assert_eq!(
            listed(supported),
            SUPPORTED.split(' ').map(spelled).collect()
        );
        assert_eq!(
            listed(others),
            refused().iter().map(|flag| spelled(flag.long)).collect()
        );
        for RefusedFlag { long, .. } in refused() {
            let matches = command
                .clone()
                .get_matches_from(["test", &format!("--{long}")]);
            assert!(
                refuse(&matches)
                    .unwrap_err()
                    .message
                    .starts_with(&format!("--{long} is refused"))
            );
        }
    }

    #[test]
    fn every_prefix_that_is_unique_in_perftest_keeps_its_meaning() {
        let theirs = perftests_long_flags();
        let command = command();
        let meaning = |flag: &str| {
            let mut arguments = [OsString::from(format!("--{flag}"))];
            spell_out(&mut arguments, &command);
            let long = &arguments[0].to_str().unwrap()[2..];
            let has_name = |flag: &&Arg| {
                flag.get_long() == Some(long)
                    || flag.get_all_aliases().unwrap_or_default().contains(&long)
            };
            command.get_arguments().find(has_name).map(Arg::get_id)
        };
        for long in &theirs {
            let unique = |prefix: &&str| {
                theirs
                    .iter()
                    .filter(|other| other.starts_with(prefix))
                    .count()
                    == 1
            };
            for prefix in (1..long.len()).map(|length| &long[..length]).filter(unique) {
                assert_eq!(meaning(prefix), meaning(long), "--{prefix}");
            }
        }
    }
}
