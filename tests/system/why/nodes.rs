//! `why` at the end of the demo.

use crate::support::*;

#[test]
fn the_demo_ends_in_an_answer() {
    need!(root);
    for (scenario, words) in [
        ("slow-receiver", "victims: gpu2 > gpu13"),
        ("incast", "incast  leaf1 Ethernet36 > gpu9"),
        ("all-reduce", "nothing found"),
    ] {
        let out = rocemark(&format!("demo --scenario {scenario}")).ok().out;
        assert!(out.split("rocemark why").nth(1).unwrap().contains(words), "{out}");
    }
}
