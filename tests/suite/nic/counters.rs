//! NIC counters and queue pairs, on real sysfs trees where there are any and synthetic ones else.

use std::time::Duration;

use roce_model::host::{Netdev, Owner, Port, QueuePair};
use roce_model::policy::{Policy, Tos};
use roce_model::{Finding, Meter, Metric, Window};

use crate::support::hosts::Tree;
use crate::support::*;

#[test]
fn every_driver_speaks_one_vocabulary() {
    let drivers = [
        (
            "mlx5_0",
            [
                "np_ecn_marked_roce_packets",
                "np_cnp_sent",
                "rp_cnp_handled",
                "out_of_sequence",
                "local_ack_timeout_err",
            ],
        ),
        (
            "bnxt_re0",
            [
                "rx_ecn_marked_pkts",
                "tx_cnp_pkts",
                "rx_cnp_pkts",
                "oos_drop_count",
                "to_retransmits",
            ],
        ),
        (
            "bnxt_re1",
            [
                "np_ecn_marked_roce_packets",
                "np_cnp_pkts",
                "rp_cnp_handled",
                "out_of_sequence",
                "local_ack_timeout_err",
            ],
        ),
        ("irdma0", ["RxECNMrkd", "cnpSent", "cnpHandled", "Rcvd Out of order packets", "RTO"]),
        (
            "ionic_0",
            [
                "rx_rdma_ecn_pkts",
                "tx_rdma_cnp_pkts",
                "rx_rdma_cnp_pkts",
                "resp_rx_outouf_seq",
                "tx_rdma_ack_timeout",
            ],
        ),
    ];
    let tree = Tree::new("ens1");
    for (device, names) in drivers {
        tree.add_port(device, "ens1");
        tree.counters(device, &names.into_iter().zip(1..).collect::<Vec<_>>());
    }
    let records = tree.run("nic --once --raw --exclude bnxt_re1");
    for (device, names) in drivers.into_iter().filter(|(device, _)| *device != "bnxt_re1") {
        let port = records.one(json!({"type": "port", "device": device}));
        assert_has(
            port,
            json!({
                "netdev": "ens1", "ce_received": 1, "cnp_sent": 2, "cnp_handled": 3,
                "out_of_sequence": 4, "ack_timeouts": 5,
            }),
        );
        assert_has(
            port,
            json!({"cnp_ignored": null, "rx_pause": null, "ce_received_per_second": null}),
        );
        assert_eq!(port["raw"][names[0]], 1);
    }
    assert!(records.all(json!({"device": "bnxt_re1"})).is_empty());
    assert_has(
        tree.run("nic --once -i bnxt_re1").one(json!({"type": "port"})),
        json!({"cnp_sent": 2, "raw": null}),
    );
}

#[test]
#[ignore = "needs the public samples"]
fn real_counter_names_of_amd_and_nvidia() {
    let file = public("hosts/rdma-statistic-ionic-mlx5.json");
    let (tree, devices) = (
        Tree(Dir::new()),
        serde_json::from_slice::<Vec<Value>>(&std::fs::read(file).unwrap()).unwrap(),
    );
    for device in &devices {
        let counters = device
            .as_object()
            .unwrap()
            .iter()
            .filter_map(|(name, value)| Some((name.as_str(), value.as_u64()?)));
        tree.counters(device["ifname"].as_str().unwrap(), &counters.collect::<Vec<_>>());
    }
    let records = tree.run("nic --once");
    assert_eq!(records.all(json!({"type": "port", "cnp_sent": 0})).len(), 12);
    for name in ["ce_received", "cnp_handled", "out_of_sequence", "ack_timeouts", "nak_received"] {
        assert!(records.all(json!({"type": "port", name: null})).is_empty(), "{name}");
    }
}

#[test]
#[ignore = "needs the public samples"]
fn real_sysfs_trees() {
    let base = public("hosts");
    let dir = Dir::new();
    sh(&format!(
        "for tree in {}/*.tar.gz; do tar -xf $tree -C {}; done",
        base.display(),
        dir.path("")
    ));
    let nic = |tree: &str| Records::of(&format!("nic --once --root {}", dir.path(tree)));
    let h100 = nic("gpud-h100");
    assert_eq!(h100.all(json!({"link_layer": "InfiniBand"})).len(), 8);
    assert_has(
        h100.one(json!({"device": "mlx5_bond_0"})),
        json!({"link_layer": "Ethernet", "cnp_handled": null, "ce_received": null}),
    );
    h100.assert_finding("counters-missing", "unknown", &["mlx5_bond_0"]);
    let odd = nic("node_exporter");
    assert_has(odd.one(json!({"device": "i40iw0"})), json!({"rx_bytes": null}));
    assert!(odd.one(json!({"device": "mlx4_0", "port": 2}))["rx_bytes"].is_u64());
    assert_eq!(nic("procfs").all(json!({"type": "port"})).len(), 4);
    assert_has(
        nic("rdma_exporter/vf").one(json!({"device": "mlx5_4"})),
        json!({"function": "vf", "pf": "mlx5_0"}),
    );
    for tree in ["basic", "efa", "guest_vf", "symlink"] {
        assert!(
            !nic(&format!("rdma_exporter/{tree}")).all(json!({"type": "port"})).is_empty(),
            "{tree}"
        );
    }
}

#[test]
fn one_odd_file_spoils_nothing_else() {
    let tree = Tree::new("ens1");
    tree.add_port("mlx5_1", "ens2");
    tree.counters("mlx5_0", &[("np_cnp_sent", 7)]);
    tree.port_file("mlx5_0", "hw_counters/rp_cnp_handled", "N/A (no PMA)");
    sh(&format!(
        "mkfifo {}sys/class/infiniband/mlx5_0/ports/1/hw_counters/out_of_sequence",
        tree.root()
    ));
    tree.0.write("sys/module/ib_core/parameters/netns_mode", "N\n");
    let records = tree.run("nic --once");
    assert_has(
        records.one(json!({"device": "mlx5_0"})),
        json!({"cnp_sent": 7, "cnp_handled": null, "out_of_sequence": null}),
    );
    records.assert_finding("counters-missing", "unknown", &["mlx5_1", "--root"]);
    records.assert_finding("rdma-namespaces", "unknown", &["exclusive"]);
}

#[test]
fn cnps_that_the_nic_made_up_are_loss_not_congestion() {
    let tree = Tree::new("ens1");
    tree.counters(
        "mlx5_0",
        &[
            ("rp_cnp_handled", 144),
            ("roce_slow_restart_cnps", 144),
            ("np_ecn_marked_roce_packets", 0),
            ("roce_adp_retrans", 148),
        ],
    );
    let records = tree.run("nic --once");
    assert_eq!(records.faults(), ["loss"]);
    records.assert_finding("loss", "warn", &["loss, no sign of ECN"]);
}

/// A bond of two, sampled once a second.
fn metered(samples: &[&[(&str, u64)]]) -> Meter {
    let links = ["a", "b"].map(|name| Netdev { name: name.into(), ..Netdev::default() }).to_vec();
    let mut meter = Meter::default();
    for sample in samples {
        let counters = sample.iter().map(|(name, value)| (name.to_string(), *value)).collect();
        meter.read_nic(
            Port { links: links.clone(), ..Port::default() }.into(),
            counters,
            Duration::from_secs(1),
        );
    }
    meter
}

fn symptoms(meter: &Meter) -> Vec<Finding> {
    let window = Window { ports: vec![meter.whole()], ..Window::default() };
    roce_diagnose::findings_of(&window, &Policy::default(), |kind| !roce_diagnose::is_gap(kind))
}

#[test]
fn a_wrap_is_counted_and_a_reset_is_not() {
    let step = |samples: &[&[(&str, u64)]]| metered(samples).step.get(Metric::OutOfSequence);
    let (name, near_the_end) = ("out_of_sequence", u64::from(u32::MAX) - 4);
    assert_eq!(step(&[&[(name, near_the_end)], &[(name, 5)]]), Some(10));
    assert_eq!(step(&[&[(name, 3_000_000_000)], &[(name, 5)]]), None);
    assert_eq!(
        step(&[&[(name, near_the_end), ("np_cnp_sent", 900)], &[(name, 5), ("np_cnp_sent", 0)]]),
        None
    );
    assert_eq!(step(&[&[(name, 7)], &[], &[(name, 9000)]]), None);
    assert_eq!(
        metered(&[&[(name, 700)], &[(name, 0)], &[(name, 5)]]).totals.get(Metric::OutOfSequence),
        Some(705)
    );
}

#[test]
fn findings_from_changes_and_not_from_old_counts() {
    let faults = |changes: &[(&str, u64)]| {
        let sample = |add: u64| {
            changes
                .iter()
                .map(|(name, change)| (*name, 1_000_000 + add * change))
                .chain([("np_cnp_sent", add)])
                .collect::<Vec<_>>()
        };
        let findings = symptoms(&metered(&[&sample(0), &sample(1)]));
        findings.iter().map(|finding| finding.kind.id).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(faults(&[("rp_cnp_handled", 500), ("port_xmit_packets", 1000)]), "congestion");
    assert_eq!(faults(&[("rp_cnp_handled", 500), ("out_of_sequence", 0)]), "");
    assert_eq!(faults(&[("rp_cnp_handled", 500), ("port_xmit_packets", 1_000_000)]), "");
    assert_eq!(faults(&[("a/rx_prio3_discards", 1)]), "loss");
    assert_eq!(
        faults(&[("a/rx_prio3_pause_duration", 200_000), ("a/rx_prio3_pause", 9)]),
        "pause-storm"
    );
    assert_eq!(faults(&[("a/rx_prio3_pause_duration", 900), ("a/rx_prio3_pause", 9000)]), "");
    assert_eq!(faults(&[("b/tx_priority_3_xoff.nic", 2000)]), "pause-storm");
    assert_eq!(faults(&[("a/tx_bytes_phy", 1 << 30), ("b/tx_bytes_phy", 0)]), "bond-imbalance");
    assert_eq!(faults(&[("a/tx_bytes_phy", 1 << 30), ("b/tx_bytes_phy", 1 << 29)]), "");
}

#[test]
fn no_findings_names_what_was_not_visible() {
    let tree = Tree::new("ens1");
    tree.counters("mlx5_0", &[("rp_cnp_handled", 0), ("out_of_sequence", 0)]);
    let shown = rocemark(&format!("nic --once --root {}", tree.root())).ok().out;
    let shown = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        shown.contains("no congestion, no loss. Cannot be judged: pause storm on mlx5_0"),
        "{shown}"
    );
}

#[test]
fn what_grew_while_a_counter_was_unreadable_is_judged() {
    let (calm, name) = (("np_cnp_sent", 0), "out_of_sequence");
    let meter = metered(&[&[calm, (name, 7)], &[calm], &[calm], &[calm, (name, 9007)], &[calm]]);
    assert_eq!(meter.growth.get(Metric::OutOfSequence), Some(9000));
    assert_eq!(symptoms(&meter)[0].kind.id, "loss");
}

#[test]
fn a_device_that_comes_back_keeps_its_findings() {
    let tree = Tree::new("ens1");
    tree.counters("mlx5_0", &[("out_of_sequence", 0)]);
    tree.add_port("mlx5_1", "ens2");
    tree.counters("mlx5_1", &[("rp_cnp_handled", 0)]);
    let line = format!("rocemark nic --interval 30ms --format json --root {}", tree.root());
    let mut nic = Running::start(&mut tool(&line));
    nic.wait_for_record(json!({"device": "mlx5_0"}));
    tree.counters("mlx5_0", &[("out_of_sequence", 500)]);
    nic.wait_for_record(json!({"out_of_sequence": 500}));
    sh(&format!("mv {0}sys/class/infiniband/mlx5_0 {0}gone", tree.root()));
    tree.counters("mlx5_1", &[("rp_cnp_handled", 1)]);
    nic.wait_for_record(json!({"cnp_handled": 1}));
    sh(&format!("mv {0}gone {0}sys/class/infiniband/mlx5_0", tree.root()));
    tree.counters("mlx5_0", &[("rp_cnp_ignored", 3)]);
    nic.wait_for_record(json!({"device": "mlx5_0", "cnp_ignored": 3}));
    let records = nic.stop();
    records.assert_finding("loss", "fail", &["mlx5_0", "out_of_sequence 500"]);
    records.assert_finding("port-vanished", "warn", &["mlx5_0"]);
}

#[test]
fn a_device_may_vanish_between_samples() {
    let tree = Tree::new("ens1");
    tree.counters("mlx5_0", &[("rp_cnp_handled", 5000), ("out_of_sequence", 0)]);
    tree.add_port("mlx5_1", "ens2");
    tree.port_file("mlx5_1", "counters/port_xmit_packets", 6000);
    tree.counters("mlx5_1", &[("rp_cnp_handled", 0)]);
    let mut nic = Running::start(&mut tool(&format!(
        "rocemark nic --interval 30ms --format json --root {}",
        tree.root()
    )));
    nic.wait_for_record(json!({"device": "mlx5_0", "cnp_handled_per_second": 0.0}));
    tree.counters("mlx5_0", &[("out_of_sequence", 500)]);
    nic.wait_for_record(json!({"out_of_sequence": 500}));
    sh(&format!("mv {0}sys/class/infiniband/mlx5_0 {0}gone", tree.root()));
    tree.counters("mlx5_1", &[("rp_cnp_handled", 77)]);
    nic.wait_for_record(json!({"cnp_handled": 77}));
    let records = nic.stop();
    assert!(
        records
            .all(json!({"device": "mlx5_0"}))
            .iter()
            .all(|port| port["cnp_handled_per_second"].as_f64().unwrap_or(0.0) == 0.0)
    );
    records.assert_finding("congestion", "warn", &["mlx5_1", "77 CNPs"]);
    records.assert_finding("loss", "fail", &["mlx5_0", "out_of_sequence 500"]);
    records.assert_finding("port-vanished", "warn", &["mlx5_0"]);
}

#[test]
fn no_port_is_unknown_and_a_wrong_name_is_an_error() {
    let (empty, tree) = (Dir::new(), Tree::new("ens1"));
    empty.write("sys/class/net/lo/mtu", "65536");
    for command in ["nic", "qps"] {
        assert_eq!(
            Records::of(&format!("{command} --once --root {}", empty.path(""))).faults(),
            ["rdma-ports"]
        );
        rocemark(&format!("{command} --once -i ens9 --root {}", tree.root()))
            .refused(&["ens9", "ens1", "mlx5_0"]);
    }
}

#[test]
fn a_jobs_class_is_named_with_its_process() {
    let owner = std::sync::Arc::new(Owner {
        pid: Some(4121),
        comm: Some("python".into()),
        ..Owner::default()
    });
    let told = |requested, forced| {
        let qp = QueuePair {
            owner: owner.clone(),
            requested_tos: Some(Tos(requested)),
            forced_tos: Option::map(forced, Tos),
            ..QueuePair::default()
        };
        let window = Window { queue_pairs: vec![&qp; 16], ..Window::default() };
        roce_diagnose::findings(&window, &Policy::default())
            .into_iter()
            .map(|finding| format!("{}; {}", finding.message, finding.fix.unwrap()))
            .collect::<String>()
    };
    assert!(told(0, None).starts_with(
        "pid 4121 (python) opened 16 QPs at DSCP 0; the policy says 26; set NCCL_IB_TC=106"
    ));
    assert!(
        told(160, Some(106))
            .contains("at DSCP 26; it asked for DSCP 40, and the device-wide class wins")
    );
    assert_eq!(told(104, None), "");
}
