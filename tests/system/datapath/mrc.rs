//! Multipath Reliable Connection in the real programs, which do not know it.

use crate::support::lab::send_on;
use crate::support::*;

/// Writes in two classes, one that was trimmed, and a SACK in a third class.
fn frames() -> Vec<Vec<u8>> {
    let write =
        |psn, tos| Frame::roce(v4(1), v4(2), 0x21, 0xca, psn, vec![0; 256]).tos(tos).build();
    let mut trimmed = write(2, 46);
    trimmed[38..40].copy_from_slice(&4144u16.to_be_bytes());
    let sack = Frame::roce(v4(2), v4(1), 0x22, 0xdc, 1, vec![0; 36]).tos(192).build();
    vec![write(1, 106), write(0, 106), trimmed, write(2, 110), sack]
}

#[test]
fn it_gets_no_verdict_live_and_its_trimmed_packets_are_unknown() {
    need!(root);
    for mirror in ["", "--mirror"] {
        let lab = Lab::new();
        let run = lab.at_receiver(|| Running::run(&format!("-i {RX} {mirror}")));
        send_on(TX, frames());
        let records = run.stop();
        assert_eq!(records.faults(), ["mrc", "unparsed"]);
        records.assert_finding("mrc", "unknown", &["4 packets"]);
        assert!(records.all(json!({"type": "episode"})).is_empty());
        assert_has(records.summary(), json!({"malformed": 1, "trimmed_packets": null}));
    }
}

#[test]
fn rewriting_it_is_a_warning() {
    need!(root);
    let _lab = Lab::new();
    let run = Running::run(&format!("-i {TX} --mode rewrite"));
    send_on(TX, frames());
    run.stop().assert_finding("mrc", "warn", &["rewrote or dropped 2", "allow"]);
}
