//! `check job` and `exec`. The wire itself is checked in the VM.

use std::os::unix::process::ExitStatusExt;

use crate::fixtures::check_job::*;
use crate::support::hosts::Tree;
use crate::support::*;

#[test]
fn each_library_has_its_own_variable() {
    let tree = Tree::new("ens1");
    check(&tree, "UCX_IB_TRAFFIC_CLASS=106").assert_finding(
        "nccl-class",
        "fail",
        &["DSCP 0", "export NCCL_IB_TC=106"],
    );
    check(&tree, "NCCL_IB_TC=26").assert_finding(
        "nccl-class",
        "fail",
        &["DSCP 6", "export NCCL_IB_TC=106"],
    );
    check(&tree, "NCCL_IB_TC=256").assert_finding("nccl-class", "fail", &["0 to 255"]);
    check(&tree, "NCCL_IB_TC=106 NVSHMEM_DEBUG=1").assert_finding(
        "nvshmem-class",
        "fail",
        &["NVSHMEM_IB_TRAFFIC_CLASS=106"],
    );
    check(&tree, "FI_VERBS_TOS=106").assert_finding("libfabric-tos", "warn", &["no effect"]);
    assert_eq!(
        check(&tree, "NCCL_IB_TC=104 NVSHMEM_IB_TRAFFIC_CLASS=0x6a NCCL_IB_GID_INDEX=3").faults(),
        [""; 0]
    );
}

#[test]
fn a_second_class_can_be_allowed() {
    let (tree, job) = (Tree::new("ens1"), "NCCL_IB_TC=106 NCCL_IB_FIFO_TC=184");
    check(&tree, job).assert_finding("nccl-class", "fail", &["control traffic", "DSCP 46"]);
    let policy = tree.0.write("policy.toml", "[roce]\nallow = [46]");
    Ran::of(&mut tool(&format!(
        "env {job} rocemark check job --root {} --policy {policy}",
        tree.root()
    )))
    .ok();
}

#[test]
fn the_class_of_a_rule_for_roce_is_no_failure() {
    let tree = Tree::new("ens1");
    let assert_status = |rule: &str, tos: u8, status: &str, word: &str| {
        tree.0.write("etc/rocemark/policy.toml", format!("[[rule]]\nname = \"storage\"\n{rule}"));
        check(&tree, &format!("NCCL_IB_TC={tos}")).assert_finding("nccl-class", status, &[word]);
    };
    let to_storage = |dscp| format!("protocol = \"roce\"\ndst = \"10.8.0.0/16\"\ndscp = {dscp}");
    assert_status(&to_storage(34), 138, "unknown", "\"storage\"");
    assert_status(&to_storage(34), 106, "pass", "DSCP 26");
    assert_status(&to_storage(34), 162, "fail", "DSCP 40");
    // These classes are not lossless.
    assert_status(&to_storage(0), 0, "fail", "DSCP 0");
    assert_status("protocol = \"tcp\"\ndscp = 34", 138, "fail", "DSCP 34");
    assert_status("dst = \"10.8.0.0/16\"\ndscp = 34", 138, "fail", "DSCP 34");
}

#[test]
fn the_class_of_cnps_suits_control_traffic_and_not_data() {
    let tree = Tree::new("ens1");
    let faults = check(&tree, "NCCL_IB_TC=106 NCCL_IB_FIFO_TC=192 NVSHMEM_IB_TRAFFIC_CLASS=106");
    assert_eq!(faults.faults(), [""; 0]);
    // Where NCCL 2.32 ignores this, it takes the data's class.
    let gin = check(&tree, "NCCL_IB_TC=106 NCCL_GIN_IB_TC=0x6a NVSHMEM_IB_TRAFFIC_CLASS=106");
    assert_eq!(gin.faults(), [""; 0]);
    check(&tree, "NCCL_IB_TC=192").assert_finding("nccl-class", "fail", &["DSCP 48"]);
}

#[test]
fn the_winning_setting_is_named() {
    let tree = Tree::new("ens1");
    tree.0.write("etc/nccl.conf", "# comment\r\nNCCL_IB_TC=106\r\n");
    check(&tree, "").assert_finding("nccl-class", "pass", &["/etc/nccl.conf"]);
    tree.0.write("home/.nccl.conf", "NCCL_IB_TC=2\n");
    check(&tree, "HOME=/home").assert_finding(
        "nccl-class",
        "fail",
        &["/home/.nccl.conf", "beats 106 in /etc/nccl.conf"],
    );
    check(&tree, "HOME=/home NCCL_IB_TC=104").assert_finding(
        "nccl-class",
        "pass",
        &["the environment"],
    );

    tree.0.write("sys/class/infiniband/mlx5_0/tc/1/traffic_class", "Global tclass=106\n");
    let records = check(&tree, "NCCL_IB_TC=160 UCX_IB_TRAFFIC_CLASS=0");
    records.assert_finding(
        "nccl-class",
        "warn",
        &["DSCP 26 on the wire", "device-wide", "beats 160"],
    );
    records.assert_finding("ucx-class", "fail", &["DSCP 0", "DEVX"]);
}

#[test]
fn a_gid_index_is_resolved_in_a_sparse_table() {
    let tree = Tree::new("ens1");
    check(&tree, "NCCL_IB_GID_INDEX=0").assert_finding(
        "gid-index",
        "fail",
        &["RoCE v1", "link-local", "NCCL_IB_GID_INDEX=3"],
    );
    tree.port_file("mlx5_0", "gids/3", "0000:0000:0000:0000:0000:0000:0000:0000");
    tree.gid("mlx5_0", 6, "0000:0000:0000:0000:0000:ffff:0a00:0007", "IB/RoCE v1");
    tree.gid("mlx5_0", 7, "0000:0000:0000:0000:0000:ffff:0a00:0007", "RoCE v2");
    check(&tree, "NCCL_IB_GID_INDEX=3").assert_finding(
        "gid-index",
        "fail",
        &["NCCL_IB_GID_INDEX=7"],
    );
    tree.add_port("mlx5_1", "ens2");
    check(&tree, "NCCL_IB_GID_INDEX=3 NCCL_IB_HCA=^mlx5_0").assert_finding(
        "gid-index",
        "pass",
        &["mlx5_1"],
    );
}

#[test]
fn a_running_job_is_checked_by_its_pid() {
    let job = Running::start(&mut tool("rocemark exec --tos 26 -- sleep 600"));
    wait_until("the job", || {
        std::fs::read_to_string(format!("/proc/{}/comm", job.pid())).unwrap() == "sleep\n"
    });
    rocemark(&format!("check job --pid {} --format json", job.pid()))
        .exits(1)
        .records()
        .assert_finding("cm-class", "fail", &["DSCP 6"]);
    rocemark("check job --pid 4194305").refused(&["4194305"]);
}

#[test]
fn exec_sets_every_variable_and_loads_its_library() {
    let seen = |options: &str| {
        let script = "echo $NCCL_IB_TC $UCX_IB_TRAFFIC_CLASS $NVSHMEM_IB_TRAFFIC_CLASS; grep -c \
                      -m1 librocemark_tos /proc/self/maps";
        let ran = Ran::of(tool(&format!("rocemark exec {options} -- sh -c")).arg(script));
        ran.out + &ran.err
    };
    for (options, tos) in [
        ("", 106),
        ("--dscp 10", 42),
        ("--tos 0xa0", 160),
        ("--fi-class bulk-data", 42),
        ("--fi-class low-latency --fi-map legacy", 16),
    ] {
        assert_eq!(seen(options), format!("{tos} {tos} {tos}\n1\n"));
    }
    assert_eq!(seen("--tos -1"), "\n0\n");
    rocemark("exec --tos 256 -- true").refused(&["0 to 255"]);
}

#[test]
fn exit_status_and_signals_pass_through_exec() {
    Ran::of(tool("rocemark exec -- sh -c").arg("exit 7")).exits(7);
    assert_eq!(
        tool("rocemark exec -- sh -c").arg("kill -TERM $$").status().unwrap().signal(),
        Some(15)
    );
    rocemark("exec -- /no/such/program").exits(127);
}

#[test]
fn a_right_class_is_no_pass_for_a_job_that_will_not_use_it() {
    let tree = Tree::new("ens1");
    for (setting, id, status, words) in [
        ("NCCL_IB_HCA=mlx5_7", "nccl-transport", "fail", "none of the devices mlx5_0"),
        ("NCCL_IB_DISABLE=1", "nccl-transport", "warn", "TCP"),
        ("NCCL_IB_ROCE_VERSION_NUM=1", "nccl-transport", "fail", "RoCEv1"),
        ("UCX_RC_VERBS_TRAFFIC_CLASS=0", "ucx-class", "fail", "rc_verbs"),
        ("NCCL_IB_TC=0106", "nccl-class", "unknown", "DSCP 17"),
        ("NCCL_IB_HCA=mlx5_0", "gid-index", "pass", "3, RoCE v2"),
    ] {
        check(&tree, &format!("NCCL_IB_TC=106 {setting}")).assert_finding(id, status, &[words]);
    }
}
