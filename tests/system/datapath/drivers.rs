//! The options that choose RDMA ports, on a machine that has none.

use crate::support::hosts::Tree;
use crate::support::*;

#[test]
fn the_shipped_options_see_every_port_and_raise_no_alarm_without_one() {
    need!(root);
    let _lab = Lab::new();
    let metrics = |tree: &Tree| {
        let options = format!("-i {TX} --rdma=observe --listen 9479 --root {}", tree.root());
        let _run = Running::run(&options);
        assert_eq!(command::get("127.0.0.1:9479", "/healthz").unwrap().0, 200);
        command::get("127.0.0.1:9479", "/metrics").unwrap().1
    };
    // As a function that was moved into a pod is called.
    assert!(metrics(&Tree::new("net1")).contains(r#"device="mlx5_0""#));
    let bare = Tree(Dir::new());
    bare.0.write("sys/class/net/lo/mtu", "65536");
    let page = metrics(&bare);
    assert!(!page.contains("rdma-uncovered"), "{page}");
}

#[test]
fn a_probe_that_only_observes_leaves_the_packets_rules_as_they_were() {
    need!(root);
    let lab = Lab::new();
    let (witness, tree) = (lab.witness(), Tree::new(TX));
    let options = format!("-i {TX} --mode rewrite --rdma=observe --root {}", tree.root());
    let _run = Running::run(&options);
    lab.send(&writes(10, 48 << 2));
    assert_has(witness.stop().flow(json!({})), json!({"packets": 10, "dscp": 26}));
}

#[test]
fn a_bare_attach_without_a_roce_port_asks_for_an_interface() {
    need!(root);
    let _lab = Lab::new();
    rocemark("attach").refused(&["no RoCE port", "--interface"]);
}
