//! What a job needs to use verbs at all. The images are made of this machine's own libibverbs.

use crate::fixtures::check_job::check;
use crate::fixtures::check_job_needs::*;
use crate::support::hosts::Tree;
use crate::support::*;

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
