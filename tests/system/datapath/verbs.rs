//! The verbs kprobe on a kernel without RDMA. The guest has the kprobes.

use crate::support::hosts::Tree;
use crate::support::*;

#[test]
fn attach_and_status_say_that_hardware_roce_is_not_covered() {
    need!(root);
    let (_lab, tree) = (Lab::new(), Tree::new(TX));
    for command in [format!("attach -i {TX} --mode rewrite"), "status".into()] {
        let records = Records::of(&format!("{command} --root {}", tree.root()));
        records.assert_finding("rdma-uncovered", "warn", &["mlx5_0/1", "not covered", "--rdma"]);
        assert_has(records.one(json!({"type": "status"})), json!({"rdma": null}));
    }
    rocemark("detach").ok();
}

#[test]
fn without_the_module_attach_refuses_and_the_daemon_waits() {
    need!(root);
    let (_lab, tree) = (Lab::new(), Tree::new(TX));
    let options = format!("--rdma --mode rewrite --root {}", tree.root());
    rocemark(&format!("attach {options}")).refused(&["ib_uverbs is not loaded", "run --rdma"]);
    assert_eq!(sh("ls /sys/fs/bpf | grep -c rocemark || true"), "0\n");

    let mut daemon = Running::run(&format!("{options} --pin-dir /sys/fs/bpf/rocemark"));
    let ready = daemon.wait_for_record(json!({"type": "ready"}));
    assert_has(&ready["rdma"], json!({"state": "no_module", "rewrites": false}));
    daemon.stop().assert_finding("rdma-uncovered", "warn", &["modprobe ib_uverbs"]);
    rocemark("detach").ok();
    assert_eq!(sh("ls /sys/fs/bpf | grep -c rocemark || true"), "0\n");
}
