//! Bad links, dying queue pairs and link pause, by the drivers' own names for their counters.
//!
//! The names are typed here from the files that `host/drivers` cites, and not taken from it.

use crate::support::hosts::Tree;
use crate::support::*;

/// What `nic` makes of ten seconds in which the counters grew by so much.
fn grown(counters: &[(&str, u64)]) -> Records {
    let dir = Dir::new();
    let dump = |name: &str, is_after: bool| {
        let line = |&(name, growth): &(&str, u64)| {
            format!("     {name}: {}\n", 1000 + if is_after { growth } else { 0 })
        };
        let calm = [("np_cnp_sent", 0)];
        dir.write(name, counters.iter().chain(&calm).map(line).collect::<String>())
    };
    Records::of(&format!("nic {} {} --interval 10s", dump("before", false), dump("after", true)))
}

#[test]
fn a_bad_link_is_blamed_before_the_switch() {
    for name in [
        "rx_crc_errors_phy",
        "rx_symbol_err_phy",
        "rx_pcs_symbol_err_phy",
        "rx_fcs_err_frames",
        "rx_fec_uncorrectable_blocks",
        "rx_crc_errors.nic",
        "frames_rx_bad_fcs",
        "symbol_error",
    ] {
        let records = grown(&[(name, 9000), ("out_of_sequence", 40)]);
        records.assert_finding("link-errors", "warn", &["9000", "cable"]);
        records.assert_finding("loss", "fail", &["bad link", "mend the link"]);
        assert_eq!(grown(&[(name, 0)]).faults(), [""; 0], "{name}");
    }
    for name in ["link_down_events_phy", "link_down_events", "link_downed"] {
        let records = grown(&[(name, 2), ("local_ack_timeout_err", 9), ("packet_seq_err", 0)]);
        records.assert_finding("link-flap", "fail", &["2 times"]);
        records.assert_finding("loss", "fail", &["bad link"]);
    }
}

#[test]
fn the_bits_that_a_sound_link_corrects_are_counted_and_are_no_trouble() {
    for name in ["rx_corrected_bits_phy", "rx_corrected_bits"] {
        let records = grown(&[(name, 10_000_000)]);
        assert_eq!(records.one(json!({"type": "port"}))["fec_corrected_bits_per_second"], 1e6);
        assert_eq!(records.faults(), [""; 0], "{name}");

        let dir = Dir::new();
        let table = |bits: u64| {
            let dump = format!("NIC statistics:\n     {name}: {bits}\n     np_cnp_sent: 0\n");
            rocemark(&format!("nic {}", dir.write("dump", dump))).ok().out
        };
        assert_eq!(table(1 << 40), table(0), "{name}");
    }
}

#[test]
fn icrc_errors_blame_the_link_only_as_its_own_counters_do() {
    for (of_link, on_errors, on_loss) in [
        (None, "would decide", "fail their ICRC"),
        (Some(("symbol_error", 0)), "would decide", "fail their ICRC"),
        (Some(("rx_crc_errors_phy", 0)), "sound on this link", "fail their ICRC"),
        (Some(("rx_crc_errors_phy", 70)), "a bad cable", "mend the link"),
    ] {
        let counters = [("rx_icrc_encapsulated", 70), ("out_of_sequence", 40)];
        let records = grown(&Vec::from_iter(counters.into_iter().chain(of_link)));
        records.assert_finding("link-errors", "warn", &[on_errors]);
        records.assert_finding("loss", "fail", &[on_loss]);
    }
}

#[test]
fn a_life_has_a_few_errors_and_flaps() {
    for (errors, flaps, faults) in
        [(14, 3, &[][..]), (9000, 3, &[]), (900_000, 37, &["link-errors", "link-flap"])]
    {
        let tree = Tree::new("ens1");
        tree.counters("mlx5_0", &[("np_cnp_sent", 0), ("roce_adp_retrans", 3)]);
        tree.port_file("mlx5_0", "counters/port_xmit_packets", 315_000_000_000u64);
        tree.port_file("mlx5_0", "counters/symbol_error", errors);
        tree.port_file("mlx5_0", "counters/link_downed", flaps);
        tree.port_file("mlx5_0", "counters/excessive_buffer_overrun_errors", 15);
        assert_eq!(tree.run("nic --once").faults(), faults);
        let all = tree.run("nic --once --raw");
        assert_eq!(all.one(json!({"type": "port"}))["raw"]["excessive_buffer_overrun_errors"], 15);
    }
}

/// A node whose ports have one firmware, and these rates.
fn rails(rates: &[u32]) -> Tree {
    let tree = Tree::new("ens0");
    for (at, rate) in rates.iter().enumerate() {
        let device = format!("mlx5_{at}");
        tree.add_port(&device, &format!("ens{at}"));
        tree.counters(&device, &[("np_cnp_sent", 0), ("out_of_sequence", 0)]);
        tree.port_file(&device, "rate", format!("{rate} Gb/sec (4X NDR)"));
        tree.0.write(&format!("sys/class/infiniband/{device}/fw_ver"), "28.39.1002\n");
    }
    tree
}

#[test]
fn a_slow_rail_is_found_and_a_storage_network_is_not() {
    let records = rails(&[400, 400, 200, 400, 400, 400, 400, 400]).run("nic --once");
    records.assert_finding("slow-link", "warn", &["mlx5_2", "200 Gb/s", "7 like it at 400"]);
    for rates in [&[400, 100][..], &[400, 400, 400, 400, 200, 200], &[100, 100, 400], &[400; 8]] {
        assert_eq!(rails(rates).run("nic --once").faults(), [""; 0], "{rates:?}");
    }
}

#[test]
fn a_dead_rail_fails_a_gate() {
    let tree = rails(&[400; 8]);
    let run = |command: &str| rocemark(&format!("{command} --root {}", tree.root()));
    let healthy = run("nic --once --fail-on unknown").ok().out;
    assert!(healthy.lines().count() < 24, "{healthy}");
    run("check host --fail-on warn").ok();
    assert_eq!(run("check host --fail-on unknown").code, Some(1));

    tree.port_file("mlx5_5", "state", "1: DOWN");
    for (command, status) in [("nic --once", 0), ("check host", 1)] {
        run(&format!("{command} --fail-on fail")).exits(status);
        let gated = run(&format!("{command} --fail-on warn --problems"));
        assert_eq!(gated.code, Some(1));
        assert!(gated.out.contains("link-down  mlx5_5/1"), "{}", gated.out);
        assert!(!gated.out.contains("PASS") && !gated.out.contains("CNP-RX"), "{}", gated.out);
    }
    for format in ["json", "csv"] {
        let problems = run(&format!("check host --problems --format {format}")).exits(1).out;
        assert!(problems.contains("link-down") && !problems.contains("tcp-ecn"), "{problems}");
    }
    assert_eq!(rocemark(&format!("read {} --fail-on fail", capture("write_loss"))).code, Some(1));
}

#[test]
fn a_dead_peer_is_not_blamed_on_pfc() {
    for [retries, timeouts, naks] in [
        ["req_transport_retries_exceeded", "local_ack_timeout_err", "packet_seq_err"],
        ["max_retry_exceeded", "to_retransmits", "seq_err_naks_rcvd"],
        ["req_tx_retry_excd_err", "tx_rdma_ack_timeout", "req_rx_pkt_seq_err"],
        ["retry_exceeded_err", "completer_retry_err", "rcvd_seq_err"],
    ] {
        let records = grown(&[(retries, 1), (timeouts, 6), (naks, 0), ("roce_adp_retrans", 8)]);
        records.assert_finding("qp-failed", "fail", &["retries_exceeded 1", "status 12"]);
        records.assert_finding("loss", "fail", &["no answer from a peer"]);
        assert!(!records.one(json!({"id": "loss"})).to_string().contains("PFC"));
        grown(&[(timeouts, 6), (naks, 50)]).assert_finding("loss", "fail", &["PFC"]);
    }
}

#[test]
fn closing_a_queue_pair_is_no_failure() {
    let closed = [("resp_cqe_error", 512), ("resp_cqe_flush_error", 512)];
    assert_eq!(grown(&closed).faults(), [""; 0]);
    assert_eq!(grown(&closed[..1]).faults(), [""; 0]);
    let failed = grown(&[("req_cqe_error", 9), ("req_cqe_flush_error", 8)]);
    failed.assert_finding("qp-failed", "warn", &["completion_errors 1"]);
    grown(&[("resp_remote_access_errors", 1)]).assert_finding("qp-failed", "fail", &["key"]);
}

#[test]
fn lost_reads_full_buffers_and_early_resends_are_told_apart() {
    for name in ["implied_nak_seq_err", "missing_resp", "req_rx_impl_nak_seq_err"] {
        grown(&[(name, 50_000)]).assert_finding("loss", "fail", &["implied_naks 50000"]);
    }
    for name in ["out_of_buffer", "resp_rx_outof_buf"] {
        assert_eq!(grown(&[(name, 5000)]).faults(), ["receiver-not-ready"]);
    }
    grown(&[("roce_adp_retrans", 900)]).assert_finding("loss", "warn", &["without loss"]);
    grown(&[("rx_discards_phy", 900)]).assert_finding("loss", "warn", &["the port dropped"]);
    let overflow = grown(&[("rx_prio3_discards", 900), ("out_of_sequence", 30)]);
    overflow.assert_finding("loss", "fail", &["buffer overflowed"]);
    let of_another = [("rx_discards_phy", 1), ("rx_prio3_discards", 0), ("out_of_sequence", 30)];
    assert!(!grown(&of_another).one(json!({"id": "loss"})).to_string().contains("overflowed"));
}

#[test]
fn link_pause_is_not_pfc() {
    let paused = grown(&[("rx_global_pause_duration", 2_170_000), ("dcb_indications_0", 50_000)]);
    paused.assert_finding("pause-storm", "fail", &["whole link", "21.7%"]);
    assert_eq!(paused.all(json!({"id": "pause-storm"})).len(), 1);
    // Many short pauses, as at a healthy start.
    let frames = [("rx_global_pause", 30_700), ("dcb_indications_0", 30_700)];
    let brief = grown(&[frames[0], frames[1], ("rx_global_pause_duration", 9000)]);
    assert_eq!(brief.faults(), [""; 0]);
    for name in ["rx_pripause_3_1us_count", "pfc_pri3_rx_duration_us", "rx_prio3_pause_duration"] {
        grown(&[(name, 3_000_000)]).assert_finding("pause-storm", "fail", &["priority 3", "30.0%"]);
    }
    let stalled = grown(&[("tx_pause_storm_error_events", 1)]);
    stalled.assert_finding("pause-storm", "fail", &["this host", "PCIe"]);
}

#[test]
fn bytes_by_priority_show_where_roce_rides() {
    const GB: u64 = 1_000_000_000;
    for (rdma, on_0, on_3, is_wrong) in [
        (8 * GB, 8 * GB, 0, true),
        (8 * GB, 9 * GB, GB / 2, true),
        (8 * GB, 0, 8 * GB, false),
        // Beside much TCP, between the node's own queue pairs, and next to none.
        (8 * GB, 90 * GB, 8 * GB, false),
        (8 * GB, GB, 0, false),
        (4000, 90 * GB, 0, false),
    ] {
        for [of_0, of_3] in
            [["tx_prio0_bytes", "tx_prio3_bytes"], ["tx_bytes_pri0", "tx_bytes_pri3"]]
        {
            let records = grown(&[("port_xmit_data", rdma / 4), (of_0, on_0), (of_3, on_3)]);
            assert_eq!(records.faults() == ["mismarked"], is_wrong, "{rdma} {on_0} {on_3}");
        }
    }
}

#[test]
fn pasted_text_reads_alike_in_every_form() {
    let dir = Dir::new();
    let base = "/sys/class/infiniband/mlx5_2/ports/1/hw_counters";
    let forms = [
        "link mlx5_2/1 rx_write_requests 5 np_cnp_sent 13 local_ack_timeout_err 27 \n".into(),
        "$ rdma -p statistic\nlink mlx5_2/1 \n    np_cnp_sent 13 \n    local_ack_timeout_err 27\n"
            .into(),
        r#"[{"ifname":"mlx5_2","port":1,"np_cnp_sent":13,"local_ack_timeout_err":27}]"#.into(),
        "link mlx5_2/1 rx_write_requests 5 np_cnp_sent\n13 local_ack_timeout_err\n27".into(),
        "gpu1: link mlx5_2/1 np_cnp_sent 13 \ngpu1: local_ack_timeout_err: 27".into(),
        "mlx5_2/hw_counters/np_cnp_sent:13\nmlx5_2/hw_counters/local_ack_timeout_err:27".into(),
        format!("{base}/np_cnp_sent:13\n{base}/local_ack_timeout_err:27\n"),
        format!(
            "\u{feff}Hi: see\r\n> # cd {base}; grep . *\r\n> np_cnp_sent:13\r\n> local_ack_timeout_err:27\r\n"
        ),
    ];
    for form in forms {
        let records = Records::of(&format!("nic {}", dir.write("dump.txt", &form)));
        let wanted =
            json!({"device": "mlx5_2", "cnp_sent": 13, "ack_timeouts": 27, "rx_bytes": null});
        assert_has(records.one(json!({"type": "port"})), wanted);
    }
    let mixed = format!(
        "# ethtool -S eth4\nNIC statistics:\n     rx_bytes: 9\n     rx_prio0_bytes: 88171136852706\n     \
         rx_prio3_bytes: 0\n{base}/np_cnp_sent:1333\n"
    );
    let records = Records::of(&format!("nic {}", dir.write("dump.txt", mixed)));
    assert_has(records.one(json!({"type": "port"})), json!({"netdev": "eth4", "rx_bytes": null}));
    records.assert_finding("mismarked", "warn", &["mlx5_2", "on priority 0 and 0 on priority 3"]);
}

#[test]
fn pasted_text_that_would_mislead_is_refused() {
    let dir = Dir::new();
    let [low, high, other, twice, prose] = [
        ("low", "link mlx5_0/1 packet_seq_err 1"),
        ("high", "link mlx5_0/1 packet_seq_err 90"),
        ("other", "link mlx5_1/1 packet_seq_err 90"),
        ("twice", "rx_crc_errors_phy: 1\nrx_crc_errors_phy: 7"),
        ("prose", "NCCL WARN: 12"),
    ]
    .map(|(name, text)| dir.write(name, text));
    for (arguments, words) in [
        (format!("{low} {high}"), "--interval"),
        (format!("{high} {low} --interval 1m"), "earlier one first"),
        (format!("{low} {other} --interval 1m"), "same ports"),
        (twice, "two files"),
        (prose, "ethtool -S"),
    ] {
        rocemark(&format!("nic {arguments}")).refused(&[words]);
    }
}

/// Linux 6.12, mlx5/ib_rep.c and counters.c: a port for each vport, and the CNPs in the device.
#[test]
fn switchdev_is_one_uplink_and_iwarp_is_not_roce() {
    let tree = Tree::new("eth0");
    let device = "sys/class/infiniband/mlx5_0";
    tree.plug("0000:08:00.0", "eth9", Some("mlx5_0"));
    for (netdev, name) in [("eth0", "pf0vf0"), ("eth1", "pf0vf1"), ("eth9", "p0")] {
        tree.0.write(&format!("sys/devices/0000:08:00.0/net/{netdev}/uevent"), "");
        tree.0.write(&format!("sys/class/net/{netdev}/phys_port_name"), format!("{name}\n"));
    }
    for port in 1..=3 {
        tree.0.write(&format!("{device}/ports/{port}/link_layer"), "Ethernet\n");
        tree.0.write(&format!("{device}/ports/{port}/hw_counters/vport_out_of_buffer"), "0\n");
    }
    for (name, value) in [("np_ecn_marked_roce_packets", "900000"), ("rp_cnp_handled", "0")] {
        tree.0.write(&format!("{device}/hw_counters/{name}"), value);
    }
    tree.add_port("irdma0", "ens7");
    tree.0.write("sys/class/infiniband/irdma0/node_type", "4: RNIC\n");

    let records = tree.run("nic --once");
    let uplink = records.one(json!({"type": "port", "device": "mlx5_0"}));
    assert_has(uplink, json!({"netdev": "eth9", "ce_received": 900_000}));
    assert!(!records.faults().contains(&"counters-missing"));
    let checked = tree.run("check host");
    assert!(checked.all(json!({"id": "gid"})).is_empty());
    assert_eq!(checked.all(json!({"id": "mtu"})).len(), 1);
}

/// The texts are those of Linux 6.12, drivers/pci/pci-sysfs.c and probe.c.
fn set_pcie(tree: &Tree, lanes: u8, speed: &str) {
    for (file, text) in [
        ("current_link_width", lanes.to_string()),
        ("max_link_width", "16".into()),
        ("current_link_speed", speed.into()),
        ("max_link_speed", "32.0 GT/s PCIe".into()),
    ] {
        tree.0.write(&format!("sys/class/infiniband/mlx5_0/device/{file}"), text + "\n");
    }
}

#[test]
fn a_pcie_link_must_carry_the_ports_rate() {
    for (rate, lanes, speed, status) in [
        (400, 16, "32.0 GT/s PCIe", "pass"),
        (400, 8, "32.0 GT/s PCIe", "warn"),
        (400, 16, "16.0 GT/s PCIe", "warn"),
        (200, 16, "16.0 GT/s PCIe", "pass"),
        (100, 16, "2.5 GT/s PCIe", "warn"),
    ] {
        let tree = rails(&[rate]);
        set_pcie(&tree, lanes, speed);
        tree.run("check host").assert_finding("pcie-link", status, &[&format!("x{lanes}")]);
    }
    let card = Tree::new("ens0");
    for at in 0..2 {
        let (device, netdev) = (format!("mlx5_{at}"), format!("ens{at}"));
        card.add_port(&device, &netdev);
        card.plug(&format!("0000:08:00.{at}"), &netdev, Some(&device));
        card.port_file(&device, "rate", "200 Gb/sec (2X NDR)");
    }
    set_pcie(&card, 8, "32.0 GT/s PCIe");
    sh(&format!("cd {}sys/devices; cp 0000:08:00.0/*_link_* 0000:08:00.1", card.root()));
    card.run("check host").assert_finding("pcie-link", "warn", &["mlx5_1", "230 Gb/s"]);
    let of_vf = rails(&[400]);
    set_pcie(&of_vf, 0, "Unknown");
    assert!(of_vf.run("check host").all(json!({"id": "pcie-link"})).is_empty());
}

#[test]
fn the_fleets_narrow_card_is_named() {
    let dir = Dir::new();
    for (node, lanes) in [("a", 16), ("b", 8), ("c", 16)] {
        let tree = rails(&[400]);
        set_pcie(&tree, lanes, "32.0 GT/s PCIe");
        let line = format!("snapshot --name gpu-{node} --root {}", tree.root());
        dir.write(&format!("{node}.json"), rocemark(&line).ok().out);
    }
    let fleet = rocemark(&format!("check fleet {} --format json", dir.path(""))).records();
    fleet.assert_finding("pcie-link", "warn", &["gpu-b", "x8"]);
}

#[test]
fn rails_on_one_subnet_need_strict_arp() {
    let findings = |second_subnet: &str, all: [u8; 2], own: [u8; 2]| {
        let tree = rails(&[400, 400]);
        let route = |netdev, destination, gateway, mask| {
            format!("{netdev}\t{destination}\t{gateway}\t0001\t0\t0\t0\t{mask}\t0\t0\t0\n")
        };
        let mut routes = route("ens0", "000200C0", "00000000", "00FFFFFF");
        routes += &route("ens1", second_subnet, "00000000", "00FFFFFF");
        for netdev in ["ens0", "ens1"] {
            routes += &route(netdev, "0000000A", "FE0200C0", "000000FF");
        }
        tree.0.write("proc/net/route", routes);
        for (conf, values) in [("all", all), ("ens0", own), ("ens1", own)] {
            for (name, value) in ["arp_ignore", "arp_announce"].into_iter().zip(values) {
                tree.0.write(&format!("proc/sys/net/ipv4/conf/{conf}/{name}"), value.to_string());
            }
        }
        tree.run("check host")
    };
    let shared = "000200C0";
    for (all, own, status) in [
        ([0, 0], [0, 0], "warn"),
        ([1, 0], [0, 0], "warn"),
        ([1, 2], [0, 0], "pass"),
        ([0, 2], [2, 0], "pass"),
    ] {
        let words = ["192.0.2.0/24", "mlx5_0/1", "mlx5_1/1"];
        findings(shared, all, own).assert_finding("shared-subnet", status, &words);
    }
    assert!(findings("000300C0", [0, 0], [0, 0]).all(json!({"id": "shared-subnet"})).is_empty());
}
