//! Interfaces that lie on one another. VLAN devices and bonds are among the guest's tests.

use crate::support::lab::{add_interface, send_on};
use crate::support::*;

const MAC: [u8; 6] = [2, 0, 0, 0, 0, 9];

fn add_macvlan() {
    sh("ip link add en0.mac link en0 up address 02:00:00:00:00:09 type macvlan");
}

/// Ten packets out of the macvlan, and ten into it.
fn exchange(qp: u32) {
    let frames = |at: usize| {
        (0..10).map(move |psn| {
            let mut frame = data(qp, psn).tos(2).build();
            frame[at..at + 6].copy_from_slice(&MAC);
            frame
        })
    };
    send_on("en0.mac", frames(6));
    send_on("peer-en0", frames(0));
}

#[test]
fn a_packet_that_crosses_a_port_and_its_macvlan_counts_once() {
    need!(root, "ip");
    let _lab = Lab::new();
    add_interface("en0");
    rocemark("attach -i en0").ok();
    add_macvlan();
    assert!(!rocemark("attach -i en*").ok().err.contains("double"));
    exchange(5);
    let records = Records::of("flows");
    assert_has(records.summary(), json!({"roce_packets": 20, "mismarked": 20}));
    assert_eq!(records.all(json!({"type": "flow", "interface": "en0"})).len(), 2);

    rocemark("detach -i en0").ok();
    exchange(6);
    let records = Records::of("flows");
    assert_eq!(records.summary()["roce_packets"], 40);
    assert_eq!(records.all(json!({"interface": "en0.mac", "packets": 10, "dest_qp": 6})).len(), 2);

    // By now the macvlan has flows and totals of its own, which must stand still.
    let arp = [&[0xff; 6], &MAC[..], &[8, 6], &[0; 46]].concat();
    send_on("en0.mac", [arp.clone()]);
    rocemark("attach -i en0").ok();
    let of_macvlan = || {
        Records::of("flows")
            .all(json!({"type": "total", "interface": "en0.mac"}))
            .iter()
            .map(|total| total["packets"].as_u64().unwrap())
            .sum::<u64>()
    };
    let before = of_macvlan();
    exchange(6);
    send_on("en0.mac", [arp]);
    assert!(before > 20);
    assert_eq!(of_macvlan(), before);
    assert_eq!(Records::of("flows").summary()["roce_packets"], 60);
}

#[test]
fn a_rule_that_names_a_macvlan_holds_for_its_packets_alone() {
    need!(root, "ip");
    let lab = Lab::new();
    add_interface("en0");
    let policy = lab.dir.write("p", "[[rule]]\nprotocol = 'roce'\ninterface = 'en0.*'\ndscp = 18");
    let run = Running::run(&format!("-i en* --mode rewrite --policy {policy} --interval 1h"));
    add_macvlan();
    run.wait_for_log("attached to en0.mac", 1);
    let witness = Running::run("-i peer-en0 --interval 1h");
    exchange(5);
    send_on("en0", [data(6, 0).tos(2).build()]);
    let wire = witness.stop();
    wire.one(json!({"type": "flow", "direction": "ingress", "dest_qp": 5, "dscp": 18}));
    wire.one(json!({"type": "flow", "dest_qp": 6, "dscp": 26}));
    let records = run.stop();
    assert_has(records.summary(), json!({"roce_packets": 21, "rewritten": 21}));

    let run = Running::run(&format!("-i en* --policy {policy} --interval 1h"));
    let mut frame = data(7, 0).tos(18 << 2).build();
    send_on("peer-en0", [frame.clone()]);
    frame = data(8, 0).tos(18 << 2).build();
    frame[..6].copy_from_slice(&MAC);
    send_on("peer-en0", [frame]);
    assert_has(run.stop().summary(), json!({"roce_packets": 2, "mismarked": 1}));
}

#[test]
fn a_bridge_beside_its_port_is_warned_of() {
    need!(root, "ip");
    let _lab = Lab::new();
    sh(&format!("ip link add upper type bridge; ip link set {TX} master upper"));
    let warning = |other| rocemark(&format!("run -i upper {other} --duration 50ms")).ok().err;
    assert!(warning(TX).contains("double counted"));
    assert!(!warning("lo").contains("double counted"));
}

#[test]
fn a_tagged_frame_has_the_same_bytes_on_every_hook() {
    need!(root, "ip");
    let frames: Vec<Vec<u8>> = [&[200][..], &[200, 7]]
        .iter()
        .flat_map(|tags| (0..10).map(|psn| data(tags.len() as u32 + 1, psn).tagged(tags).build()))
        .collect();
    let sent: usize = frames.iter().map(Vec::len).sum();
    for hook in ["tc", "xdp"] {
        let _lab = Lab::new();
        add_interface("en0");
        let run = Running::run(&format!("-i en0 peer-en0 --hook {hook} --interval 1h"));
        send_on("en0", frames.clone());
        let records = run.stop();
        for direction in ["ingress", "egress"] {
            let flows = records.all(json!({"type": "flow", "direction": direction}));
            let bytes: u64 = flows.iter().map(|flow| flow["bytes"].as_u64().unwrap()).sum();
            assert_eq!(bytes, sent as u64, "{hook} {direction}");
        }
    }
}
