//! `why` on what nodes and switches save: snapshots, histories, bundles and SONiC's dumps.

use std::time::UNIX_EPOCH;

use roce_formats::history::DEFAULT_BYTES;
use roce_model::Metric;

use crate::support::busy_why::Said;
use crate::support::history::{Recording, calm};
use crate::support::hosts::{Tree, snapshot};
use crate::support::scenarios::causes_of;
use crate::support::*;

const START: u64 = 1_790_000_000;

/// gpu1 is on leaf0's port etp1, which is Ethernet0, and its PCIe link is narrow.
fn host_at(seconds: u64, pause_us: u64) -> String {
    let mut node = snapshot("gpu1", 1);
    node["time"] = json!(START + seconds);
    let port = &mut node["ports"][0];
    port["rate"] = json!("400 Gb/sec (4X NDR)");
    port["pcie"] = json!({"lanes": 4, "most_lanes": 16, "speed": 32.0, "highest_speed": 32.0});
    port["links"][0]["neighbour"] = json!({"switch": "leaf0.example.com", "port": "etp1"});
    port["counters"] =
        json!({"ens0/tx_prio3_pause_duration": pause_us, "port_rcv_data": seconds * 3_000_000_000});
    node.to_string()
}

/// As `sonic-db-dump` writes it.
fn dumped(seconds: u64, rows: Value) -> String {
    let wrap = |(key, row): (&String, &Value)| {
        (
            key.clone(),
            json!({"expireat": (START + seconds) as f64 - 0.001, "ttl": -0.001, "type": "hash", "value": row}),
        )
    };
    Value::from_iter(rows.as_object().unwrap().iter().map(wrap)).to_string()
}

/// What Ethernet0 and Ethernet4 of a switch count in a second: bytes, PFC frames in and out, and marks.
type Rates = [[u64; 4]; 2];

/// After sonic-utilities, scripts/generate_dump. `peers` are what LLDP has heard on the two ports.
fn techsupport(dir: &Dir, name: &str, peers: [(&str, &str); 2], rates: Rates, qos: Value) {
    let top = format!("sonic_dump_{name}_20260921_141320");
    let write = |file: &str, text: String| dir.write(&format!(".work/{top}/{file}"), text);
    let mut config = json!({"DEVICE_METADATA|localhost": {"hostname": name}});
    let queue = qos["TC_TO_QUEUE_MAP|M"]["3"].as_str().unwrap_or("3");
    config.as_object_mut().unwrap().extend(qos.as_object().unwrap().clone());
    let mut state = json!({"LLDP_ENTRY_TABLE:eth0": {"lldp_rem_sys_name": "management", "lldp_rem_port_id": "1"}});
    for (at, (peer, port)) in peers.into_iter().enumerate() {
        config[format!("PORT|Ethernet{}", 4 * at)] =
            json!({"alias": format!("etp{}", at + 1), "speed": "400000"});
        state[format!("LLDP_ENTRY_TABLE:Ethernet{}", 4 * at)] = json!({"lldp_rem_sys_name": peer, "lldp_rem_port_id": port, "lldp_rem_port_id_subtype": "7"});
    }
    write("dump/CONFIG_DB.json", dumped(0, config));
    write("dump/APPL_DB.json", dumped(0, state));
    write("dump/ASIC_DB.json", "{}".into());
    write("log/syslog", "nothing of use".into());
    for (round, seconds) in [(1, 0), (2, 20)] {
        let mut rows = json!({
            "COUNTERS_PORT_NAME_MAP": {"Ethernet0": "oid:0x10", "Ethernet4": "oid:0x11"},
            "COUNTERS_QUEUE_NAME_MAP": {format!("Ethernet0:{queue}"): "oid:0x150", format!("Ethernet4:{queue}"): "oid:0x151"},
        });
        for (at, rates) in rates.iter().enumerate() {
            let packets = (1000 + rates[0] / 4096 * seconds).to_string();
            let [bytes, received, sent, marks] =
                rates.map(|rate| (1000 + rate * seconds).to_string());
            rows[format!("COUNTERS:oid:0x1{at}")] = json!({"SAI_PORT_STAT_IF_OUT_OCTETS": bytes, "SAI_PORT_STAT_PFC_3_RX_PKTS": received, "SAI_PORT_STAT_PFC_3_TX_PKTS": sent});
            rows[format!("COUNTERS:oid:0x15{at}")] = json!({"SAI_QUEUE_STAT_PACKETS": packets, "SAI_QUEUE_STAT_WRED_ECN_MARKED_PACKETS": marks});
        }
        write(&format!("dump/COUNTERS_DB_{round}.json"), dumped(seconds, rows));
    }
    sh(&format!("tar -C {} -czf {} {top}", dir.path(".work"), dir.path(&format!("{top}.tar.gz"))));
}

#[test]
fn snapshots_and_techsupport_archives_are_joined_by_lldp_and_its_aliases() {
    let dir = Dir::new();
    dir.write("round1.txt", format!("gpu1: {}\n", host_at(0, 0)));
    dir.write("round2/gpu1.json", host_at(20, 13_000_000));
    techsupport(
        &dir,
        "leaf0",
        [("gpu1", "0c:42:a1:00:00:01"), ("spine0", "etp1")],
        [[12_000_000_000, 9000, 0, 0], [0, 0, 7000, 0]],
        json!({}),
    );
    techsupport(
        &dir,
        "spine0",
        [("leaf0", "etp2"), ("leaf1", "etp2")],
        [[12_000_000_000, 7000, 0, 9000], [0, 0, 5000, 0]],
        json!({}),
    );
    let ran = rocemark(&format!("why {} --format json", dir.path(""))).ok();
    let records = ran.records();
    let cause = records.one(json!({"type": "cause"}));
    assert_has(
        cause,
        json!({"id": "slow-receiver", "node": "gpu1", "port": "mlx5_0/1", "confidence": "sure"}),
    );
    let spread: Vec<_> = cause["spread"]
        .as_array()
        .unwrap()
        .iter()
        .map(|link| format!("{} {}", link["node"], link["port"]).replace('"', ""))
        .collect();
    assert_eq!(spread, ["leaf0 Ethernet0", "spine0 Ethernet0", "leaf1 etp2"]);
    assert!(
        cause["evidence"].to_string().contains("x4")
            && cause["fix"].as_str().unwrap().contains("reseat"),
        "{cause}"
    );
    assert_eq!(ran.err, "");
}

#[test]
fn a_switchs_configuration_says_why_its_queue_does_not_mark_as_check_switch_does() {
    for (is_enabled, evidence, status) in
        [("true", "from 30000 kB", "pass"), ("false", "has no ECN", "fail")]
    {
        let dir = Dir::new();
        let profile = json!({
            "ecn": "ecn_all", "wred_green_enable": is_enabled, "green_min_threshold": "30000000",
            "green_max_threshold": "31000000", "green_drop_probability": "5",
        });
        let mut qos = json!({
            "PORT_QOS_MAP|Ethernet0": {"pfc_enable": "3,4"}, "QUEUE|Ethernet0|3": {"wred_profile": "LATE"},
            "WRED_PROFILE|LATE": profile,
        });
        let rates = [[49_000_000_000, 0, 0, 0], [1000, 0, 7000, 0]];
        techsupport(&dir, "leaf0", [("gpu1", "ens0"), ("spine0", "etp1")], rates, qos.clone());
        let cause = &causes_of(&dir.path(""))[0];
        assert_has(
            cause,
            json!({"id": "ecn-too-late", "node": "leaf0", "port": "Ethernet0", "peer": "gpu1"}),
        );
        assert!(cause["evidence"].to_string().contains(evidence), "{cause}");

        qos["PORT_QOS_MAP|Ethernet0"] = json!({"dscp_to_tc_map": "M", "tc_to_queue_map": "M"});
        (qos["DSCP_TO_TC_MAP|M"], qos["TC_TO_QUEUE_MAP|M"]) =
            (json!({"26": "3"}), json!({"3": "3"}));
        let checked = rocemark(&format!(
            "check switch {} --format json",
            dir.write("qos.json", qos.to_string())
        ));
        let ecn = checked.records().one(json!({"id": "switch-ecn"})).clone();
        assert_eq!(ecn["status"] == "fail", status == "fail", "{ecn}");
    }
}

#[test]
fn every_dialects_configuration_reaches_why() {
    for (target, port) in [
        ("eos", "Ethernet1"),
        ("nxos", "Ethernet1/1"),
        ("junos", "et-0/0/1"),
        ("nvue", "swp1"),
        ("os10", "ethernet1/1/1"),
        ("enterprise-sonic", "Ethernet0"),
    ] {
        // The port drops, which a lossless queue does not.
        let dir = Dir::new();
        dir.write("links.csv", format!("node,port,peer,peer_port\nleaf0,{port},gpu1,mlx5_0\n"));
        let row = |seconds: u64| {
            format!(
                "{},leaf0,{port},400,{},{},{}\n",
                START + seconds,
                seconds * 49_000_000_000,
                seconds * 900_000,
                seconds * 1000
            )
        };
        dir.write(
            "counters.csv",
            format!(
                "time,node,port,speed_gbps,tx_bytes,ecn_marked,tx_discards\n{}{}",
                row(0),
                row(20)
            ),
        );
        let rendered = rocemark(&format!("render {target} --port {port}")).ok().out;
        dir.write("leaf0.cfg", &rendered);
        assert_has(&causes_of(&dir.path(""))[0], json!({"id": "lossy-link", "port": port}));
        let is_of_pfc = |line: &&str| {
            ["priority-flow-control", "congestion-notification-profile", "pfc"]
                .iter()
                .any(|it| line.contains(it))
        };
        dir.write(
            "leaf0.cfg",
            rendered.lines().filter(|line| !is_of_pfc(line)).collect::<Vec<_>>().join("\n"),
        );
        let checked =
            rocemark(&format!("check switch {} --format json", dir.path("leaf0.cfg"))).records();
        let is_lossy = checked.all(json!({"id": "switch-pfc", "status": "fail"})).len() == 1;
        assert_has(
            &causes_of(&dir.path(""))[0],
            json!({"id": if is_lossy { "mismarked" } else { "lossy-link" }, "port": port}),
        );
        assert!(is_lossy || target == "nvue", "{target}");
    }
}

#[test]
fn roces_queue_is_the_one_that_the_switchs_maps_give() {
    for queue in ["3", "5"] {
        let dir = Dir::new();
        let port = json!({"pfc_enable": "3", "dscp_to_tc_map": "M", "tc_to_queue_map": "M"});
        let qos = json!({
            "DSCP_TO_TC_MAP|M": {"26": "3"}, "TC_TO_QUEUE_MAP|M": {"3": queue},
            "PORT_QOS_MAP|Ethernet0": port, "PORT_QOS_MAP|Ethernet4": port,
            format!("QUEUE|Ethernet0|{queue}"): {"wred_profile": "W"},
            "WRED_PROFILE|W": {"ecn": "ecn_all", "green_min_threshold": "200000"},
        });
        let rates = [[49_000_000_000, 0, 0, 900_000], [1000, 0, 7000, 0]];
        techsupport(&dir, "leaf0", [("gpu1", "ens0"), ("gpu2", "ens0")], rates, qos);
        assert_has(&causes_of(&dir.path(""))[0], json!({"id": "incast", "port": "Ethernet0"}));
    }
}

#[test]
fn a_flat_database_is_read_as_its_dump_is() {
    let rows = json!({
        "COUNTERS_PORT_NAME_MAP": {"Ethernet0": "oid:0x10", "Ethernet4": "oid:0x11"},
        "COUNTERS:oid:0x10": {"SAI_PORT_STAT_IF_OUT_OCTETS": "5"},
        "COUNTERS:oid:0x11": {"SAI_PORT_STAT_IF_OUT_OCTETS": "7"},
    });
    let dir = Dir::new();
    for text in [rows.to_string(), dumped(0, rows)] {
        let out = rocemark(&format!("why {}", dir.write("counters.json", text))).ok().out;
        let out = out.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(out.contains("2 ports had only one reading"), "{out}");
    }
}

#[test]
#[ignore = "needs the public samples"]
fn real_dumps_of_sonic() {
    let folder = public("sonic-state");
    let why = |files: &[&str]| {
        let files: Vec<String> =
            files.iter().map(|file| folder.join(file).display().to_string()).collect();
        let ran = rocemark(&format!("why {}", files.join(" "))).ok();
        assert_eq!(ran.err, "");
        ran.out
    };
    assert!(
        why(&["dump-t1-counter_db.json", "dump-t1-config_db.json"])
            .contains("34 ports had only one reading")
    );
    assert!(
        why(&["flat-mock-counters_db.json", "flat-LLDP_ENTRY_TABLE.json"])
            .contains("until the PFC watchdog steps in")
    );
}

/// A history of the last five minutes, with half a minute of pauses in the second one.
fn record_pauses(tree: &Tree) -> f64 {
    let start = UNIX_EPOCH.elapsed().unwrap().as_secs() as f64 - 300.0;
    let mut night = Recording::new(&tree.0.path("var/lib/rocemark/history.db"), DEFAULT_BYTES, 1);
    night.now.wall = start;
    for second in 0..280 {
        let mut counts = calm(1000);
        counts.set(
            Metric::TxPauseUs.at(3),
            Some(if (60..90).contains(&second) { 600_000 } else { 0 }),
        );
        night.second(|_| counts.clone());
    }
    night.close();
    start
}

#[test]
fn with_no_input_it_watches_this_node_and_adds_its_history_and_settings() {
    let tree = Tree::new("ens1");
    tree.counters("mlx5_0", &[("np_ecn_marked_roce_packets", 5)]);
    let why = |options: &str| rocemark(&format!("why --root {} {options}", tree.root()));
    let calm = why("--duration 50ms").ok().out;
    assert!(
        calm.starts_with("Calm: nothing found in 1 host") && calm.contains("no history"),
        "{calm}"
    );
    why("--since 1h").refused(&["rocemark run --history"]);

    let start = record_pauses(&tree);
    tree.0.write("sys/class/net/ens1/ecn/roce_rp/enable/3", "0");
    let records = why("--duration 50ms --format json").records();
    let cause = records.one(json!({"id": "slow-receiver"}));
    let [from, to] = ["start", "end"].map(|field| cause[field].as_f64().unwrap() - start);
    assert!((45.0..=60.0).contains(&from) && (90.0..=105.0).contains(&to), "{from} to {to}");
    records.assert_finding("dcqcn", "fail", &[]);
    assert!(why("--since 2m").ok().out.starts_with("Calm: nothing found"));
    assert!(why("--since 10m").ok().out.contains("slow-receiver"));
}

#[test]
fn a_bundle_holds_what_why_and_check_need_and_no_other_message() {
    let (tree, dir) = (Tree::new("ens1"), Dir::new());
    record_pauses(&tree);
    tree.0.write("proc/sys/kernel/hostname", "gpu7");
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).tv_sec * 1_000_000;
    tree.0.write("dev/kmsg", format!("6,1,{now},-;Command line: password=secret\n6,2,{now},-;mlx5_core 0000:08:00.0 ens1: Link down\n SUBSYSTEM=pci\n"));
    let file = dir.path("gpu7.tar.gz");
    let pack = |file: &str, since| {
        rocemark(&format!("bundle {file} --duration 50ms --since {since} --root {}", tree.root()))
    };
    pack(&file, "1h").ok();
    assert_eq!(
        sh(&format!("tar -tzf {file}")),
        "bundle.json\nsnapshot.json\nsnapshot-before.json\nhistory.db\nkernel.log\n"
    );
    assert!(!sh(&format!("tar -xOzf {file} | tr -cd '[:print:]'")).contains("secret"));
    let ids = |causes: Vec<Value>| {
        causes.iter().map(|cause| cause["id"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(ids(causes_of(&file)), ["slow-receiver", "link-down"]);
    Records::of(&format!("check host {file}")).assert_finding("default-tos", "pass", &[]);
    Records::of(&format!("check fleet {}", dir.path(""))).one(json!({"id": "fleet"}));

    pack(&file, "1m").ok();
    assert_eq!(ids(causes_of(&file)), ["link-down"]);
    pack(&dir.write("notes", "mine"), "1h").refused(&["is no bundle"]);
    assert_eq!(dir.read("notes"), "mine");
}

#[test]
fn captures_alone_show_a_dead_peer_a_wrong_class_and_loss() {
    let dir = Dir::new();
    let mut frames = Vec::new();
    for sender in [1, 2] {
        let write = |psn| Frame::write(v4(sender), v4(9), 0x20 + sender, psn, 64).build();
        frames.extend([
            (0, write(0)),
            (1000, Frame::ack(v4(9), v4(sender), 0x30 + sender, 0, 0).build()),
        ]);
        frames.extend((1..8).map(|time| (time * 100_000_000, write(1))));
    }
    frames.sort();
    let cause = &causes_of(&dir.write("a", timed_pcap(frames)))[0];
    assert_has(cause, json!({"id": "dead-peer", "node": "10.0.0.9", "confidence": "likely"}));
    assert_has(&causes_of(&capture("write_tclass26"))[0], json!({"id": "mismarked"}));
    assert_has(
        &causes_of(&capture("write_loss"))[0],
        json!({"id": "lossy-link", "confidence": "possible"}),
    );
}

#[test]
fn a_bundle_of_format_1_is_read() {
    let file = project("tests/formats/bundle-1.tar.gz").display().to_string();
    // The pauses are in its history, which was recorded under this name.
    assert_has(&causes_of(&file)[0], json!({"id": "slow-receiver", "node": "gpu07"}));
    Records::of(&format!("check host {file}")).assert_finding("default-tos", "pass", &[]);
}

#[test]
fn a_pair_of_slower_ports_for_storage_is_no_fault_and_a_slow_rail_beside_them_is() {
    let slow_links = |rail_speed: u64| {
        let dir = Dir::new();
        for seconds in [0, 10] {
            let mut node = snapshot("gpu1", 10);
            node["time"] = json!(START + seconds);
            for (at, port) in node["ports"].as_array_mut().unwrap().iter_mut().enumerate() {
                let (speed, firmware, words) = match at {
                    3 => (rail_speed, "28.41.1000", 5_000_000_000),
                    8.. => (100, "22.41.1000", 2_000_000_000),
                    _ => (400, "28.41.1000", 5_000_000_000),
                };
                port["rate"] = json!(format!("{speed} Gb/sec"));
                port["firmware"] = json!(firmware);
                let words = seconds * words;
                port["counters"] = json!({"port_rcv_data": words, "port_xmit_data": words});
            }
            dir.write(&format!("{seconds}.json"), node.to_string());
        }
        let causes = Said::of(&dir.path("")).causes.into_iter();
        Vec::from_iter(causes.map(|cause| cause["message"].to_string()))
    };
    assert_eq!(slow_links(400), [""; 0]);
    assert!(matches!(&slow_links(200)[..], [only] if only.contains("mlx5_3/1 runs at 200")));
}
