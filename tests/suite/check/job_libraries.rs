//! `check job` reads settings as the libraries do.

use crate::fixtures::check_job::check;
use crate::support::hosts::Tree;
use crate::support::*;

#[test]
fn nccls_files_are_read_to_the_letter() {
    for (file, text, environment, status, words) in [
        ("nccl", "NCCL_IB_TC = 106", "", "fail", "ignores `NCCL_IB_TC = 106`"),
        ("nccl", "\u{feff}NCCL_IB_TC=106", "", "fail", "byte order mark"),
        ("nccl", "export NCCL_IB_TC=106", "", "fail", "ignores `export"),
        ("nccl", "NCCL_IB_TC=106 # lossless", "", "unknown", "2.32 takes decimal digits only"),
        ("nccl", "NCCL_IB_TC=106 \r\n", "", "unknown", "\"106 \""),
        ("nccl", "NCCL_IB_TC=0x6a", "", "unknown", "up to NCCL 2.30: would put DSCP 26"),
        ("nccl", "NCCL_IB_TC=0x1a", "", "fail", "DSCP 6"),
        ("nccl", "NCCL_IB_TC=106\nNCCL_IB_TC=0", "", "pass", "beats 0"),
        ("nccl", "NCCL_IB_TC=AF31", "", "fail", "DSCP 0"),
        ("nccl", "NCCL_IB_TC=106", "NCCL_IB_TC=", "fail", "an empty value beats 106"),
        ("rccl", "NCCL_IB_TC=106", "", "pass", "/etc/rccl.conf"),
    ] {
        let tree = Tree::new("ens1");
        tree.0.write(&format!("etc/{file}.conf"), text);
        check(&tree, environment).assert_finding("nccl-class", status, &[words]);
    }
    let amd = Tree::new("ens1");
    amd.0.write("etc/nccl.conf", "NCCL_IB_TC=106");
    amd.0.write("dev/kfd", "");
    check(&amd, "").assert_finding("nccl-class", "fail", &["DSCP 0"]);
}

#[test]
fn the_ports_are_those_that_nccl_would_open() {
    let tree = Tree::new("ens1");
    tree.add_port("mlx5_1", "ens2");
    tree.add_port("mlx5_10", "ens3");
    let used = |list: &str| {
        let records = check(&tree, &format!("NCCL_IB_TC=106 NCCL_IB_HCA={list}"));
        let ports = records.all(json!({"id": "gid-index"}));
        let mut names: Vec<&str> =
            ports.iter().map(|port| port["subject"].as_str().unwrap()).collect();
        names.sort_unstable();
        names.join(" ")
    };
    assert_eq!(used("mlx5_1"), "mlx5_1/1 mlx5_10/1");
    assert_eq!(used("=mlx5_1:1"), "mlx5_1/1");
    assert_eq!(used("^mlx5_1,"), "mlx5_0/1");
    assert_eq!(used("^=mlx5_0:2,mlx5_1"), "mlx5_0/1 mlx5_10/1");
    assert_eq!(used("mlx5_0:2"), "");
    let transport = |environment: &str| check(&tree, environment).finding("nccl-transport");
    assert!(transport("NCCL_IB_HCA=mlx5_0,mlx5_9").contains("names mlx5_9"));

    for (device, rate) in [("mlx5_0", 400), ("mlx5_1", 25), ("mlx5_10", 400)] {
        tree.port_file(device, "rate", format!("{rate} Gb/sec (4X NDR)"));
    }
    assert!(transport("").contains("=mlx5_0:1,mlx5_10:1"), "{}", transport(""));
    tree.0.write("sys/class/infiniband_verbs/uverbs1/ibdev", "mlx5_1\n");
    tree.0.write("dev/infiniband/uverbs0", "");
    check(&tree, "").assert_finding("nccl-transport", "warn", &["cannot open mlx5_1/1"]);
}

#[test]
fn the_gid_is_the_one_that_nccl_would_choose() {
    let tree = Tree::new("ens1");
    tree.gid("mlx5_0", 5, "0000:0000:0000:0000:0000:ffff:0a01:0001", "RoCE v2");
    tree.gid("mlx5_0", 7, "fd00:0000:0000:0000:0000:0000:0000:0001", "RoCE v2");
    for (environment, status, words) in [
        ("", "pass", "choose 3,"),
        ("NCCL_IB_ADDR_RANGE=10.1.0.0/16", "pass", "choose 5,"),
        ("NCCL_IB_ADDR_RANGE=10.2.0.0/16", "fail", "choose 0, RoCE v1"),
        ("NCCL_IB_ADDR_FAMILY=AF_INET6", "pass", "choose 7,"),
        ("NCCL_IB_GID_INDEX=auto", "fail", "read as 0"),
        ("NCCL_IB_GID_INDEX=-1", "pass", "choose 3,"),
    ] {
        check(&tree, environment).assert_finding("gid-index", status, &[words]);
    }
    let only_v6 = Tree::new("ens1");
    only_v6.gid("mlx5_0", 3, "fd00:0000:0000:0000:0000:0000:0000:0001", "RoCE v2");
    check(&only_v6, "").assert_finding("gid-index", "fail", &["NCCL_IB_ADDR_FAMILY=AF_INET6"]);
}

#[test]
fn plugins_sockets_and_the_gpus_own_queue_pairs_are_allowed_for() {
    let tree = Tree::new("ens1");
    let over_tcp = check(&tree, "NCCL_IB_TC=106 NCCL_NET=Socket");
    over_tcp.assert_finding("nccl-transport", "warn", &["TCP"]);
    assert!(over_tcp.all(json!({"id": "nccl-class"})).is_empty());
    check(&tree, "NCCL_NET=OFI").assert_finding("nccl-transport", "unknown", &["plugin"]);

    for plugin in
        ["ofi", "aws-ofi", "/opt/amazon/ofi-nccl/lib/libnccl-net.so", "librccl-net-ofi.so"]
    {
        let records = check(&tree, &format!("NCCL_IB_TC=106 NCCL_NET_PLUGIN={plugin}"));
        records.assert_finding("nccl-transport", "unknown", &["ignores NCCL_IB_TC"]);
        assert!(records.all(json!({"id": "nccl-class"})).is_empty());
    }
    for environment in ["NCCL_NET_PLUGIN=ofi NCCL_NET=IB", "NCCL_NET_PLUGIN=profiler"] {
        check(&tree, &format!("NCCL_IB_TC=106 {environment}")).assert_finding(
            "nccl-class",
            "pass",
            &[],
        );
    }

    let hpcx = "NCCL_IB_TC=106 LD_LIBRARY_PATH=/opt/hpcx/nccl_rdma_sharp_plugin/lib";
    check(&tree, hpcx).assert_finding(
        "nccl-class",
        "fail",
        &["control", "export NCCL_IB_FIFO_TC=106"],
    );
    for more in ["NCCL_IB_FIFO_TC=106", "NCCL_IB_FIFO_TC=-1", "NCCL_NET_PLUGIN=none"] {
        assert!(
            !check(&tree, &format!("{hpcx} {more}")).faults().contains(&"nccl-class"),
            "{more}"
        );
    }

    tree.0.write("sys/class/infiniband/mlx5_0/tc/1/traffic_class", "Global tclass=106\n");
    check(&tree, "NCCL_GIN_TYPE=3").assert_finding(
        "nccl-class",
        "fail",
        &["GPU-initiated", "DSCP 0", "DEVX"],
    );
    for environment in
        ["", "NCCL_GIN_TYPE=2", "NCCL_GIN_TYPE=3 NCCL_IB_TC=106", "NCCL_GIN_IB_TC=106"]
    {
        assert!(!check(&tree, environment).faults().contains(&"nccl-class"), "{environment}");
    }
}

#[test]
fn a_section_for_a_machine_that_cannot_be_told_is_unknown() {
    let tree = Tree::new("ens1");
    tree.0.write("etc/ucx/ucx.conf", "[Grace]\nCPU model=Grace\nUCX_IB_TRAFFIC_CLASS=0\n");
    check(&tree, "").assert_finding("ucx-class", "unknown", &["if the CPU model is Grace"]);
}
