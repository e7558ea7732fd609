//! NAK codes in the real programs.

use crate::fixtures::capture_sequence::*;
use crate::support::*;

#[test]
fn the_kernel_keeps_a_fatal_nak_through_a_change_of_class() {
    need!(root);
    let lab = Lab::new();
    let run = Running::run(&format!("-i {TX}"));
    lab.send(&refused_with(0x62));
    lab.send(&[ack(0x11, 6, 0).tos(0)]);
    let records = run.stop();
    records.assert_finding("qp-failed", "fail", &["access"]);
    records.one(json!({"type": "episode", "id": "qp-failed"}));
}
