//! A NIC whose traffic bypasses the attached programs.

use crate::support::hosts::Tree;
use crate::support::*;

#[test]
fn traffic_that_bypasses_bpf_is_never_called_enforced() {
    need!(root);
    let _lab = Lab::new();
    let tree = Tree::new(TX);
    tree.add_port("mlx5_1", "elsewhere");
    tree.port_file("mlx5_0", "counters/port_xmit_packets", 5);
    let mut run = Running::run(&format!(
        "-i {TX} --mode rewrite --interval 50ms --listen 9479 --root {}",
        tree.root()
    ));
    tree.port_file("mlx5_0", "counters/port_xmit_packets", 1_000_005);
    run.wait_for_record(json!({"type": "port", "tx_packets": 1_000_005}));
    assert_eq!(
        command::metric(
            &command::get("127.0.0.1:9479", "/metrics").unwrap().1,
            "rocemark_findings",
            "offloaded-traffic"
        ),
        1.0
    );
    let records = run.stop();
    records.assert_finding(
        "offloaded-traffic",
        "warn",
        &["offloaded, not observed", "1000000", "rocemark exec"],
    );
    assert!(records.all(json!({"device": "mlx5_1"})).is_empty());
}
