//! What `check host` and `check fleet` say about GPUs, buffers, DCQCN and cables.

use crate::support::hosts::{Tree, snapshot};
use crate::support::*;

/// A NIC and a GPU under one PCIe switch, each with the ACS control word of its downstream port.
fn with_gpu(controls: [Option<u16>; 2], gpu_root: &str) -> Tree {
    let tree = Tree::new("ens1");
    let top = |root: &str| format!("devices/pci0000:00/{root}/0000:01:00.0");
    let nic = format!("{}/0000:02:00.0/0000:03:00.0", top("0000:00:01.0"));
    let gpu = format!("{}/0000:02:04.0/0000:04:00.0", top(gpu_root));
    tree.0.write(&format!("sys/{nic}/class"), "0x020000\n");
    tree.0.write(&format!("sys/{gpu}/class"), "0x030200\n");
    tree.0.write(&format!("sys/{gpu}/vendor"), "0x10de\n");
    tree.link("sys/class/infiniband/mlx5_0/device", &format!("../../../{nic}"));
    tree.link("sys/bus/pci/devices/0000:04:00.0", &format!("../../../{gpu}"));
    for (bridge, control) in ["0000:02:00.0", "0000:02:04.0"].into_iter().zip(controls) {
        // Without root, the file ends after 64 bytes.
        let mut config = vec![0; if control.is_some() { 4096 } else { 64 }];
        if let Some(control) = control {
            // AER comes first, and leads on to ACS.
            config[0x100..0x104].copy_from_slice(&0x1482_0001u32.to_le_bytes());
            config[0x148..0x14e].copy_from_slice(&[0x0d, 0, 1, 0, 0x5f, 0]);
            config[0x14e..0x150].copy_from_slice(&control.to_le_bytes());
        }
        tree.0.write(&format!("sys/bus/pci/devices/{bridge}/config"), config);
    }
    tree
}

#[test]
fn acs_is_judged_only_between_a_nic_and_a_gpu_on_its_switch() {
    let check = |controls, root| with_gpu(controls, root).run("check host");
    check([Some(0), Some(0x1d)], "0000:00:01.0").assert_finding(
        "pcie-acs",
        "warn",
        &["setpci -s 0000:02:04.0"],
    );
    check([Some(0x01), Some(0)], "0000:00:01.0").assert_finding("pcie-acs", "pass", &[]);
    check([None, None], "0000:00:01.0").assert_finding("pcie-acs", "unknown", &["as root"]);
    assert!(check([Some(0x1d); 2], "0000:00:02.0").all(json!({"id": "pcie-acs"})).is_empty());
}

#[test]
fn gpudirect_takes_a_module_or_the_open_driver() {
    assert!(Tree::with_card().run("check host").all(json!({"id": "gpudirect"})).is_empty());
    let tree = with_gpu([None; 2], "0000:00:01.0");
    let expect = |status, word| tree.run("check host").assert_finding("gpudirect", status, &[word]);
    expect("unknown", "cannot be read");
    tree.0.write(
        "proc/driver/nvidia/version",
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54",
    );
    expect("warn", "modprobe nvidia_peermem");
    tree.0.write(
        "proc/driver/nvidia/version",
        "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64",
    );
    expect("pass", "DMA-BUF");
    tree.0.write("sys/module/nvidia_peermem/version", "550.54");
    expect("pass", "nvidia_peermem");
}

#[test]
fn dcqcn_is_read_where_each_vendor_keeps_it() {
    let tree = Tree::with_driver("bnxt_en");
    tree.run("check host").assert_finding("dcqcn", "unknown", &["Broadcom's own driver"]);
    for (name, value) in
        [("ecn_enable", "0"), ("cnp_dscp", "0x30"), ("cnp_prio", "0x7"), ("rtt", "0x28")]
    {
        tree.0.write(&format!("sys/kernel/config/bnxt_re/mlx5_0/ports/1/cc/{name}"), value);
    }
    let records = tree.run("check host");
    records.assert_finding("dcqcn", "fail", &["echo 0x1 >", "cc/apply"]);
    records.assert_finding("cnp-class", "pass", &[]);
    assert_eq!(
        tree.run("snapshot").0[0]["ports"][0]["links"][0]["dcqcn_parameters"],
        json!({"rtt": 40})
    );

    let tree = Tree::with_driver("ice");
    for (taint, status) in [("\n", "fail"), ("OE\n", "unknown")] {
        tree.0.write("sys/module/irdma/taint", taint);
        tree.run("check host").assert_finding("dcqcn", status, &[]);
    }
}

fn check(command: &str, dir: &Dir) -> Records {
    rocemark(&format!("check {command} --format json").replace("DIR", &dir.path(""))).records()
}

#[test]
fn the_lossless_priority_needs_a_buffer_of_its_own_with_room_for_the_cable() {
    let dir = Dir::new();
    dir.write("policy.toml", "[host]\ncable_length = 30");
    for (buffer, bytes, metres, statuses) in [
        (1, 130_944, 30, ["pass", "pass"]),
        (0, 130_944, 7, ["warn", "fail"]),
        (1, 0, 100, ["fail", "pass"]),
    ] {
        let mut node = snapshot("a", 1);
        let dcb = &mut node["ports"][0]["links"][0]["dcb"];
        dcb["pfc_delay"] = json!(metres);
        dcb["buffers"] = json!({"of_priority": [0, 0, 0, buffer, 0, 0, 0, 0], "bytes": [130_944, bytes, 0, 0, 0, 0, 0, 0]});
        dir.write("a.json", node.to_string());
        let records = check("host DIRa.json --policy DIRpolicy.toml", &dir);
        records.assert_finding("receive-buffer", statuses[0], &[&format!("{metres} m")]);
        records.assert_finding("cable-length", statuses[1], &[]);
    }
}

#[test]
fn a_lossless_buffer_holds_a_packet_and_what_arrives_after_a_pause() {
    let dir = Dir::new();
    for (bytes, gigabits, metres, status) in [
        (896, 100, 7, "fail"),
        (130_944, 100, 7, "pass"),
        (130_944, 400, 7, "fail"),
        (523_296, 400, 7, "pass"),
        (523_296, 400, 500, "fail"),
    ] {
        let mut node = snapshot("a", 1);
        node["ports"][0]["rate"] = json!(format!("{gigabits} Gb/sec (4X)"));
        let dcb = &mut node["ports"][0]["links"][0]["dcb"];
        dcb["pfc_delay"] = json!(metres);
        dcb["buffers"] = json!({"of_priority": [0, 0, 0, 1, 0, 0, 0, 0], "bytes": [9984, bytes, 0, 0, 0, 0, 0, 0]});
        dir.write("a.json", node.to_string());
        check("host DIRa.json", &dir).assert_finding("receive-buffer", status, &[]);
    }
    // Pasted text shows no rate.
    for (bytes, status) in [("896", "fail"), ("20000", "unknown"), ("130944", "pass")] {
        dir.write("qos.txt", MLNX_QOS.replace("220896", bytes));
        check("host DIRqos.txt", &dir).assert_finding("receive-buffer", status, &[bytes]);
    }
}

#[test]
fn eight_healthy_rails_fit_on_one_screen() {
    let mut node = snapshot("a", 8);
    // The kernel's own mlx5 does not show this.
    for rail in 0..8 {
        node["ports"][rail]["links"][0]["dcqcn"] = Value::Null;
    }
    let dir = Dir::new();
    let file = dir.write("a.json", node.to_string());
    let out = Ran::of(tool(&format!("rocemark check host {file}")).env("COLUMNS", "80")).ok().out;
    let rows: usize = out.lines().map(|line| line.len().div_ceil(80).max(1)).sum();
    assert!(rows <= 24 && out.contains("pfc 3") && out.contains("UNKNOWN dcqcn"), "{out}");
}

/// mlnx-tools, python/mlnx_qos.
const MLNX_QOS: &str = "root@a:~# mlnx_qos -i ens1\nDCBX mode: OS controlled\nPriority trust state: dscp
dscp2prio mapping:\n\tprio:3 dscp:31,30,29,28,27,26,25,24,\n\tprio:6 dscp:55,54,53,52,51,50,49,48,
Receive buffer size (bytes): 19872,220896,0,0,0,0,0,0,max_buffer_size=2039328\nCable len: 7
PFC configuration:\n\tpriority    0   1   2   3   4   5   6   7\n\tenabled     0   0   0   1   0   0   0   0
\tbuffer      0   0   0   1   0   0   0   0\ntc: 0 ratelimit: unlimited, tsa: ets, bw: 100%
\t priority:  0\n\t priority:  1\n\t priority:  2\n\t priority:  4\n\t priority:  5\n\t priority:  6\n\t priority:  7
tc: 1 ratelimit: unlimited, tsa: ets, bw: 0%\n\t priority:  3\n";

#[test]
fn pasted_mlnx_qos_is_judged_for_what_it_shows() {
    let dir = Dir::new();
    let other = MLNX_QOS
        .replace("ens1", "ens2")
        .replace("enabled     0   0   0   1", "enabled     0   0   0   0");
    dir.write("qos.txt", (MLNX_QOS.to_owned() + &other).replace('\n', "\r\n> "));
    let records = check("host DIRqos.txt", &dir);
    records.assert_finding("pfc", "fail", &["ens2"]);
    records.one(json!({"id": "pfc", "status": "pass", "subject": "ens1"}));
    records.assert_finding("ets", "fail", &["0% in traffic class 1"]);
    records.assert_finding("receive-buffer", "pass", &["220896 bytes", "7 m"]);
    records.assert_finding("dcqcn", "unknown", &["the text does not show it"]);
    let cut = dir.write("cut.txt", "Priority trust state: dscp\n");
    rocemark(&format!("check host {cut}")).refused(&["dscp2prio"]);
}

#[test]
fn an_sos_report_gives_its_ethtool_counters() {
    let dir = Dir::new();
    dir.write(
        "sos_commands/networking/ethtool_-S_eth1",
        "NIC statistics:\n     rx_crc_errors_phy: 77\n",
    );
    for command in ["nic", "nic --once --root"] {
        Records::of(&format!("{command} {}", dir.path("")))
            .one(json!({"netdev": "eth1", "crc_errors": 77}));
    }
}

fn fleet(nodes: usize, change: impl Fn(usize, usize, &mut Value)) -> Records {
    let dir = Dir::new();
    for number in 0..nodes {
        let mut node = snapshot(&format!("gpu{number}"), 4);
        (0..4).for_each(|rail| change(number, rail, &mut node["ports"][rail]));
        dir.write(&format!("{number}.json"), node.to_string());
    }
    check("fleet DIR", &dir)
}

#[test]
fn a_swapped_pair_of_cables_is_found_in_any_layout() {
    let layouts: [fn(usize, usize) -> usize; 3] =
        [|_, rail| rail, |node, rail| node / 6 * 4 + rail, |node, rail| node / 4 * 2 + rail / 2];
    for (layout, swapped) in
        layouts.into_iter().flat_map(|layout| [(layout, None), (layout, Some(7))])
    {
        let records = fleet(12, |node, rail, port| {
            let rail = if Some(node) == swapped { [3, 1, 2, 0][rail] } else { rail };
            port["links"][0]["neighbour"] = json!({"switch": format!("leaf{}", layout(node, rail)), "port": format!("Ethernet{node}")});
        });
        let found = records.all(json!({"id": "miscabled"}));
        let subjects: Vec<_> = found.iter().map(|finding| &finding["subject"]).collect();
        match swapped {
            Some(_) => assert_eq!(subjects, ["gpu7: mlx5_0/1", "gpu7: mlx5_3/1"]),
            None => assert_eq!(records.faults(), [""; 0]),
        }
    }
    let on_one_switch = |node: usize, _, port: &mut Value| {
        port["links"][0]["neighbour"] = json!({"switch": format!("tor{}", node / 5), "port": "1"});
    };
    assert_eq!(fleet(11, on_one_switch).faults(), [""; 0]);
}

#[test]
fn drift_is_found_in_hardware_and_in_dcqcns_parameters() {
    let pcie =
        |lanes| json!({"lanes": lanes, "most_lanes": 16, "speed": 32.0, "highest_speed": 32.0});
    for (path, usual, odd, words) in [
        ("/pcie", pcie(16), pcie(8), "PCIe link is x8"),
        (
            "/gpu_path",
            json!({"redirecting": []}),
            json!({"redirecting": ["a"]}),
            "ACS redirection is on",
        ),
        ("/links/0/dcb/pfc_delay", json!(30), json!(7), "cable length is 7 m"),
        (
            "/links/0/dcqcn_parameters",
            json!({"rpg_ai_rate": 5}),
            json!({"rpg_ai_rate": 50}),
            "rpg_ai_rate is 50",
        ),
    ] {
        let (parent, field) = path.rsplit_once('/').unwrap();
        let records = fleet(5, |node, _, port| {
            port.pointer_mut(parent).unwrap()[field] =
                if node == 2 { &odd } else { &usual }.clone();
        });
        records.assert_finding("odd-node", "warn", &["gpu2", words]);
    }
}

#[test]
fn a_job_fails_on_a_named_port_that_is_down() {
    let tree = Tree::new("ens1");
    tree.add_port("mlx5_1", "ens2");
    tree.port_file("mlx5_1", "state", "1: DOWN");
    let job = |list| {
        let mut command = tool(&format!("rocemark check job --format json --root {}", tree.root()));
        Ran::of(command.env("NCCL_IB_TC", "106").env("NCCL_IB_HCA", list))
    };
    job("mlx5_0,mlx5_1").exits(1).records().assert_finding(
        "nccl-transport",
        "fail",
        &["down: mlx5_1/1"],
    );
    job("mlx5_0").ok();
    job("^mlx5_1").ok();
}
