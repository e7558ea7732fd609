//! What a job needs to use verbs at all. The images are made of this machine's own libibverbs.

use crate::check::job::check;
use crate::support::hosts::Tree;
use crate::support::*;

const JOB: &str = "NCCL_IB_TC=106 NVSHMEM_IB_TRAFFIC_CLASS=106";

fn libraries() -> String {
    format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH)
}

/// An image with a C library and nothing else.
fn image() -> Tree {
    let tree = Tree::new("ens1");
    tree.0.write(&format!("{}/libc.so.6", libraries()), "");
    process(&tree, "self", "unlimited", 0);
    tree
}

/// Copies files of this machine to the same places in the image.
fn install(tree: &Tree, files: &str) {
    sh(&format!("cd /; cp -a --parents {} {}", files.replace("LIB", &libraries()), tree.root()));
}

fn process(tree: &Tree, name: &str, locked: &str, capabilities: u64) {
    let limits = sh("cat /proc/self/limits");
    let own = limits.lines().find(|line| line.starts_with("Max locked memory")).unwrap();
    let line = format!("Max locked memory         {locked:<21}unlimited            bytes     ");
    tree.0.write(&format!("proc/{name}/limits"), limits.replace(own, &line));
    let status =
        sh(&format!("sed 's/^CapEff:.*/CapEff:\\t{capabilities:016x}/' /proc/self/status"));
    tree.0.write(&format!("proc/{name}/status"), status);
}

#[test]
fn an_image_needs_the_library_its_provider_and_the_file_that_names_it() {
    need!("ibv_devices");
    let tree = image();
    check(&tree, JOB).assert_finding(
        "verbs-library",
        "fail",
        &["falls back to TCP", "libibverbs1"],
    );
    assert!(check(&tree, "NCCL_NET=Socket").all(json!({"id": "verbs-library"})).is_empty());

    install(&tree, "LIB/libibverbs.so.1");
    check(&tree, JOB).assert_finding("verbs-library", "fail", &[]);
    install(&tree, "LIB/libibverbs.so.1* LIB/libibverbs/librxe-*");
    // The provider of another release of libibverbs is never opened.
    tree.0.write(&format!("{}/libibverbs/libmlx5-rdmav25.so", libraries()), "");
    check(&tree, JOB).assert_finding("verbs-provider", "fail", &["mlx5_0", "libmlx5-rdmav"]);
    // This is a link to the next.
    install(&tree, "LIB/libibverbs/libmlx5-*");
    check(&tree, JOB).assert_finding("verbs-provider", "fail", &["libmlx5-rdmav"]);
    install(&tree, "LIB/libmlx5.so.1*");
    check(&tree, JOB).assert_finding("verbs-provider", "warn", &["/etc/libibverbs.d"]);
    assert_eq!(check(&tree, &format!("{JOB} RDMAV_DRIVERS=mlx5")).faults(), [""; 0]);
    install(&tree, "etc/libibverbs.d/mlx5.driver");
    assert_eq!(check(&tree, JOB).faults(), [""; 0]);

    // A second kind of NIC is only left out, and Broadcom's own driver wants its own provider.
    tree.add_port("bnxt_re0", "ens2");
    check(&tree, JOB).assert_finding("verbs-provider", "warn", &["libbnxt_re-rdmav"]);
    install(&tree, "etc/libibverbs.d/bnxt_re.driver LIB/libibverbs/libbnxt_re-*");
    tree.0.write("sys/class/infiniband_verbs/uverbs1/ibdev", "bnxt_re0\n");
    for (abi, status) in [("1\n", "pass"), ("8\n", "unknown")] {
        tree.0.write("sys/class/infiniband_verbs/uverbs1/abi_version", abi);
        check(&tree, JOB).assert_finding("verbs-provider", status, &[]);
    }
}

#[test]
fn the_library_is_found_wherever_the_loader_finds_it() {
    for (environment, cache) in [
        ("LD_LIBRARY_PATH=/nowhere:/opt/rdma/lib/", ""),
        ("CONDA_PREFIX=/opt/rdma", ""),
        ("NCCL_IBVERBS_LIB=/opt/rdma/lib/libibverbs.so.1", ""),
        ("", "glibc-ld.so.cache1.1\0/opt/rdma/lib/libibverbs.so.1\0"),
    ] {
        let tree = image();
        tree.0.write("opt/rdma/lib/libibverbs.so.1", "ELF");
        tree.0.write("opt/rdma/lib/libibverbs/libmlx5-rdmav57.so", "ELF");
        assert_eq!(check(&tree, JOB).faults(), ["verbs-library"]);
        tree.0.write("etc/ld.so.cache", cache);
        assert_eq!(
            check(&tree, &format!("{JOB} {environment}")).faults(),
            [""; 0],
            "{environment}"
        );
    }
}

#[test]
fn a_process_must_be_able_to_lock_its_buffers() {
    const IPC_LOCK: u64 = 1 << 14;
    let tree = Tree::new("ens1");
    tree.0.write("proc/77/environ", JOB.replace(' ', "\0"));
    for (limit, capabilities, users, status) in [
        ("65536", 0, "0 0 4294967295", "fail"),
        ("8388608", !IPC_LOCK, "0 0 4294967295", "fail"),
        ("65536", IPC_LOCK, "0 0 4294967295", "pass"),
        ("65536", IPC_LOCK, "0 1000 1", "fail"),
        ("268435456", 0, "0 0 4294967295", "warn"),
        ("33554432000", 0, "0 0 4294967295", "pass"),
        ("unlimited", 0, "0 1000 1", "pass"),
    ] {
        process(&tree, "77", limit, capabilities);
        tree.0.write("proc/77/uid_map", users);
        let ran = rocemark(&format!("check job --pid 77 --format json --root {}", tree.root()));
        ran.exits(i32::from(status == "fail")).records().assert_finding(
            "locked-memory",
            status,
            &[],
        );
    }
}

#[test]
fn a_job_needs_a_roce_port_that_is_up() {
    let run = |tree: &Tree| {
        Ran::of(&mut tool(&format!(
            "env {JOB} rocemark check job --format json --root {}",
            tree.root()
        )))
    };
    let bare = Tree(Dir::new());
    run(&bare).exits(1).records().assert_finding("no-roce-port", "fail", &["no RDMA device"]);
    let tree = Tree::new("ens1");
    tree.port_file("mlx5_0", "link_layer", "InfiniBand");
    run(&tree).exits(1).records().assert_finding("no-roce-port", "fail", &["InfiniBand"]);
    tree.add_port("mlx5_1", "ens2");
    run(&tree).ok();
    tree.port_file("mlx5_1", "state", "1: DOWN");
    run(&tree).exits(1).records().assert_finding("no-roce-port", "fail", &["down"]);
}
