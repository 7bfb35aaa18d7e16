//! A GPU for each rail, ROCm and Data Direct, on the stand-ins of `tests/gpu`.

use serde_json::{Value, json};

use crate::common::gpu::{with_amd_gpu, with_data_direct, with_gpu};
use crate::common::job::Finished;
use crate::common::null::Null;

const GPU_0: &str = "bus/pci/devices/0000:1a:00.0";
const GPU_1: &str = "bus/pci/devices/0000:1b:00.0";
const NULL_0: &str = "class/infiniband/null0/device";
const NULL_1: &str = "class/infiniband/null1/device";

/// Each is a link in sysfs, the function under `devices` that it leads to, and that function's NUMA node.
type Host = [(&'static str, &'static str, u32)];

/// The first adapter is beside the second GPU, and the second beside the first.
const SWITCHES: &Host = &[
    (GPU_0, "pci0000:10/root/switch/gpu", 0),
    (NULL_1, "pci0000:10/root/switch/adapter", 0),
    (GPU_1, "pci0000:80/root/switch/gpu", 1),
    (NULL_0, "pci0000:80/root/switch/adapter", 1),
];

/// The same in a virtual machine, where only the nodes show it.
const DOMAINS: &Host = &[
    (GPU_0, "pci0001:00/gpu", 0),
    (NULL_1, "pci0102:00/adapter", 0),
    (GPU_1, "pci0002:00/gpu", 1),
    (NULL_0, "pci0101:00/adapter", 1),
];

/// Runs `rdmabench ARGUMENTS --loopback` on a host with two null devices.
fn run(host: &Host, stand_in: &str, arguments: &str) -> Finished {
    let null = Null::new();
    for (link, function, node) in host {
        let link = null.file(link);
        let function = null.file("devices").join(function);
        std::fs::create_dir_all(link.parent().unwrap()).unwrap();
        std::fs::create_dir_all(&function).unwrap();
        std::fs::write(function.join("numa_node"), node.to_string()).unwrap();
        let lanes = if function.ends_with("adapter") {
            "8"
        } else {
            "16"
        };
        std::fs::write(function.join("current_link_width"), lanes).unwrap();
        std::fs::write(function.join("current_link_speed"), "32.0 GT/s PCIe").unwrap();
        if function.ends_with("gpu") {
            std::fs::write(function.join("vendor"), "0x10de").unwrap();
            std::fs::write(function.join("class"), "0x030200").unwrap();
        }
        std::os::unix::fs::symlink(function, link).unwrap();
    }
    let environment = "SYSFS_PATH=$PWD NULL_VERBS_DEVICES=aa NULL_VERBS_EXTENDED=1";
    let line = format!("{environment} {stand_in} rdmabench {arguments} -i 1 -n 10 --loopback");
    null.spawn_reporting(&line).wait()
}

/// A key of the GPU of each rail of an end or a rank.
fn of_gpus(end: &Value, key: &str) -> Value {
    let rails = end["rails"].as_array().unwrap().iter();
    rails.map(|rail| rail["gpu"][key].clone()).collect()
}

fn far_gpus(run: &Finished) -> Vec<&str> {
    let findings = run.report["findings"].as_array().unwrap().iter();
    findings
        .filter(|finding| finding["code"] == "far_gpu")
        .map(|finding| finding["advice"].as_str().unwrap())
        .collect()
}

#[test]
fn each_rail_takes_the_nearest_gpu_and_its_workers_allocate_there() {
    for (host, distance) in [
        (SWITCHES, "same_switch"),
        (DOMAINS, "across_root_complexes"),
    ] {
        let arguments = "write-bw -d all --use_cuda=auto --threads 3";
        let run = run(host, &with_gpu(""), arguments).ok();
        for end in [&run.report["local"], &run.report["remote"]] {
            assert_eq!(of_gpus(end, "index"), json!([1, 0]));
            assert_eq!(of_gpus(end, "pcie_distance"), json!([distance, distance]));
        }
        // On each end, two of the three workers are on the first rail.
        assert_eq!(run.gpu_total("gpu"), 4);
        assert_eq!(far_gpus(&run), [""; 0]);
        let pairing = format!("GPU 1 at 0000:1b:00.0, {}", distance.replace('_', " "));
        assert!(run.stdout.contains(&pairing), "{run:?}");
    }
}

#[test]
fn a_list_names_each_rails_gpu_and_a_far_one_is_a_finding() {
    for host in [SWITCHES, DOMAINS] {
        let named = |gpus: &str| {
            let arguments = format!("write-bw -d null0,null1 --use_cuda={gpus}");
            run(host, &with_gpu(""), &arguments).ok()
        };
        let crossed = named("0,0000:1b:00.0");
        assert_eq!(of_gpus(&crossed.report["local"], "index"), json!([0, 1]));
        let advice = ["use null1 with this GPU", "use null0 with this GPU"];
        assert_eq!(far_gpus(&crossed), advice);
        assert_eq!(far_gpus(&named("1")), advice[1..]);
    }
}

#[test]
fn each_port_of_one_host_has_its_own_gpu_against_another() {
    let arguments = "write-bw -d null0 --server-dev null1 --use_rocm=auto";
    let pair = run(SWITCHES, &with_amd_gpu(""), arguments).ok();
    assert_eq!(of_gpus(&pair.report["local"], "index"), json!([1]));
    assert_eq!(of_gpus(&pair.report["remote"], "index"), json!([0]));

    let arguments = "cluster --tolerance 100 write-bw --use_cuda=auto";
    let cluster = run(SWITCHES, &with_gpu(""), arguments).ok();
    assert_eq!(of_gpus(&cluster.report["ranks"][0], "index"), json!([1]));
    assert_eq!(of_gpus(&cluster.report["ranks"][1], "index"), json!([0]));
    let pairings = "null0 with GPU 1 (same switch), null1 with GPU 0 (same switch)";
    assert!(cluster.stdout.contains(pairings), "{cluster:?}");
}

#[test]
fn rocm_uses_the_way_that_was_asked_for_and_no_other() {
    for (flag, lacks, memory, way) in [
        ("", "export", "rocm_peer_memory", "peer"),
        ("--use_rocm_dmabuf", "peer", "rocm_dmabuf", "dmabuf"),
    ] {
        let arguments = format!("write-bw -q 2 --mr_per_qp --use_rocm=1 {flag}");
        let good = run(SWITCHES, &with_amd_gpu(lacks), &arguments).ok();
        assert_eq!(good.report["local"]["features"]["memory"], memory);
        assert_eq!([good.gpu_total("gpu"), good.gpu_total(way)], [2, 4]);
    }
    for (lacks, flags, code, cause) in [
        ("peer", "=0", 3, "or add --use_rocm_dmabuf"),
        ("export", "=0 --use_rocm_dmabuf", 3, "HSA error 0x1004"),
        ("import", "=0 --use_rocm_dmabuf", 3, "CONFIG_PCI_P2PDMA"),
        ("gpus", "=auto", 3, "no GPU is visible"),
        ("", "=2", 3, "there is no GPU 2: ROCm sees 2"),
        ("", "=0 -s 8M -q 64", 1, "the GPU is out of memory"),
        ("", "=0 --verify", 2, "leave out --use_rocm"),
    ] {
        run(
            SWITCHES,
            &with_amd_gpu(lacks),
            &format!("write-bw --use_rocm{flags}"),
        )
        .exits(code)
        .says(cause);
    }
}

#[test]
fn data_direct_takes_the_gpu_beside_its_function_and_regions_from_page_boundaries() {
    let host = [
        (GPU_0, "pci0000:10/root/switch/gpu", 0),
        (NULL_0, "pci0000:10/root/switch/adapter", 0),
        (GPU_1, "pci0000:80/root/switch/gpu", 0),
        (
            "bus/pci/devices/0000:1c:00.0",
            "pci0000:80/root/switch/direct",
            0,
        ),
    ];
    let arguments = "write-bw -s 5000 -q 3 --mr_per_qp --use_cuda=auto";
    let direct = format!("{arguments} --use_data_direct");
    let good = run(&host, &with_data_direct(""), &direct).ok();
    let features = &good.report["local"]["features"];
    assert_eq!(features["memory"], "cuda_data_direct");
    assert_eq!(features["gpu"]["index"], 1);
    let adapter = &good.report["local"]["rails"][0]["adapter"];
    assert_eq!(adapter["pcie"]["link"]["lanes"], 16);
    assert_eq!(features["gpu"]["pcie_distance"], "same_switch");
    assert_eq!([good.gpu_total("pcie"), good.gpu_total("direct")], [2, 6]);

    let mapped = format!("{arguments} --use_cuda_pcie_mapping");
    let good = run(&host, &with_data_direct(""), &mapped).ok();
    let features = &good.report["local"]["features"];
    assert_eq!(features["memory"], "cuda_pcie_dmabuf");
    assert_eq!(features["gpu"]["index"], 0);
    assert_eq!([good.gpu_total("pcie"), good.gpu_total("direct")], [2, 0]);

    for (stand_in, cause) in [
        (with_data_direct("direct"), "it has no Data Direct function"),
        (
            with_data_direct("pcie"),
            "CUDA 12.8, and this one is of 12.4",
        ),
        (with_gpu(""), "it is not an mlx5 adapter"),
    ] {
        run(&host, &stand_in, &direct).exits(3).says(cause);
    }
}

#[test]
fn gpu_flags_that_do_not_fit_each_other_are_refused() {
    for (flags, cause) in [
        (
            "--use_cuda=0,1",
            "names 2 GPUs, but the number of rails is 1",
        ),
        (
            "--use_cuda=0,1,0 -d null0,null1",
            "the number of rails is 2",
        ),
        ("--use_cuda=0,1 -d all", "use --use_cuda=auto"),
        ("--use_cuda=0,auto", "expected auto, or GPUs"),
        ("--use_cuda=0 --use_rocm=0", "cannot be used with"),
        ("--use_cuda=0 --use_rocm_dmabuf", "--use_rocm"),
        ("--use_rocm=0 --use_data_direct", "--use_cuda"),
        ("--use_hugepages --use_cuda_pcie_mapping", "--use_cuda"),
    ] {
        run(SWITCHES, &with_gpu(""), &format!("write-bw {flags}"))
            .exits(2)
            .says(cause);
    }
}
