//! `check host` and `tos`. DCB settings come from synthetic snapshots, as no tree can hold them.

use crate::fixtures::check_host::*;
use crate::support::hosts::{Tree, snapshot};
use crate::support::*;

#[test]
fn a_sound_host_passes_without_a_word_about_the_fabric() {
    assert_eq!(check(|_| {}).faults(), [""; 0]);
    let dir = Dir::new();
    assert!(
        rocemark(&format!(
            "check host {}",
            dir.write("node.json", snapshot("node", 1).to_string())
        ))
        .ok()
        .out
        .contains("settings, not traffic")
    );
}

#[test]
fn each_broken_link_of_the_chain_is_named_alone() {
    let link = "/ports/0/links/0";
    let cases = [
        (format!("{link}/dcb/pfc"), json!(0x18), "pfc", "fail", "prio-pfc all:off 3:on"),
        (
            format!("{link}/dcb/applications/0/priority"),
            json!(0),
            "dscp-priority",
            "fail",
            "dscp-prio 26:3",
        ),
        (format!("{link}/dcb/ets/bandwidth/1"), json!(0), "ets", "fail", "0% in traffic class 1"),
        (format!("{link}/dcb/dcbx"), json!(8), "dcbx-mode", "warn", "firmware"),
        (
            format!("{link}/dcb/peer_pfc/enabled"),
            json!(16),
            "dcbx-mismatch",
            "fail",
            "PFC is on for 4",
        ),
        (format!("{link}/link_pause"), json!(true), "link-pause", "warn", "ethtool -A ens0"),
        (format!("{link}/dcqcn/reacts"), json!(0xf7), "dcqcn", "fail", "ecn/roce_rp/enable/3"),
        (format!("{link}/dcqcn"), json!(null), "dcqcn", "unknown", "cannot be read"),
        (format!("{link}/cnp_dscp"), json!(0), "cnp-class", "warn", "echo 48"),
        ("/ports/0/default_roce_tos".into(), json!(0), "default-tos", "fail", "echo 106"),
        ("/ports/0/default_roce_tos".into(), json!(26), "default-tos", "fail", "26 (DSCP 6)"),
        ("/ports/0/gids/0/roce_version".into(), json!(1), "gid", "fail", "missing"),
        ("/ports/0/mtu".into(), json!(1500), "mtu", "warn", "RoCE MTU of 1024"),
        ("/tcp/ecn".into(), json!(2), "tcp-ecn", "warn", "TCP only"),
        ("/tcp/at_boot".into(), json!({}), "sysctl-persistence", "warn", "render sysctl"),
        ("/kernel/runs_datapath".into(), json!(false), "datapath", "warn", "cannot run"),
    ];
    for (pointer, value, id, status, words) in cases {
        let records = check(|host| *host.pointer_mut(&pointer).unwrap() = value);
        assert_eq!(records.faults(), [id]);
        records.assert_finding(id, status, &[words]);
    }
    assert_eq!(
        check(|host| (host["ports"][0]["default_roce_tos"], host["ports"][0]["mtu"]) =
            (json!(104), json!(4200)))
        .faults(),
        [""; 0]
    );
}

#[test]
fn trusting_pcp_needs_a_tag_and_an_egress_map() {
    let with_vlans = |vlans| {
        check(|host| {
            (host["ports"][0]["links"][0]["dcb"]["applications"], host["ports"][0]["vlans"]) =
                (json!([]), vlans);
        })
    };
    with_vlans(json!([])).assert_finding("trust", "fail", &["is pcp", "wanted: dscp"]);
    with_vlans(json!([])).assert_finding("vlan-egress", "fail", &["priority 0"]);
    with_vlans(json!([{"name": "ens0.100", "egress": []}])).assert_finding(
        "vlan-egress",
        "warn",
        &["egress-qos-map 2:3"],
    );
    with_vlans(json!([{"name": "ens0.100", "egress": [[2, 3]]}])).assert_finding(
        "vlan-egress",
        "pass",
        &[],
    );
}

#[test]
fn each_member_of_a_bond_is_judged() {
    let records = check(|host| {
        let port = &mut host["ports"][0];
        let mut second = port["links"][0].clone();
        (second["name"], second["dcb"]["pfc"], port["is_bond"]) =
            (json!("ens1"), json!(0), json!(true));
        port["links"].as_array_mut().unwrap().push(second);
    });
    records.assert_finding("pfc", "fail", &["ens1 (member of mlx5_0)", "one member at a time"]);
    assert!(!records.finding("pfc").contains("dcb pfc set"));
    assert_eq!(records.all(json!({"id": "pfc"})).len(), 2);
}

#[test]
fn ionics_pause_is_unknown_and_ethtool_is_not_the_fix() {
    let records = check(|host| {
        let port = &mut host["ports"][0];
        port["driver"] = json!("ionic");
        port["links"][0]["dcb"] = json!(null);
        port["links"][0]["link_pause"] = json!(true);
    });
    for id in ["link-pause", "pfc", "trust", "ets"] {
        records.assert_finding(id, "unknown", &["nicctl"]);
    }
    assert!(records.0.iter().all(|finding| !finding["fix"].to_string().contains("ethtool -A")));
}

#[test]
fn no_fix_turns_link_pause_off_before_pfc_is_on() {
    for (pointer, value) in [("/dcb", json!(null)), ("/dcb/pfc", json!(0))] {
        let records = check(|host| {
            let link = &mut host["ports"][0]["links"][0];
            link["link_pause"] = json!(true);
            *link.pointer_mut(pointer).unwrap() = value;
        });
        records.assert_finding("link-pause", "warn", &["PFC"]);
        assert!(!records.finding("link-pause").contains("ethtool -A"));
    }
}

#[test]
fn names_stay_whole_words_in_every_fix() {
    const NAME: &str = "a;'$(b)*";
    let mut fixes = std::collections::BTreeSet::new();
    for (pfc, applications) in
        [(8, json!([])), (0, json!([{"selector": 5, "protocol": 26, "priority": 0}]))]
    {
        let records = check(|host| {
            host["tcp"] = json!({"ecn": 0, "ecn_fallback": 0, "at_boot": {}});
            let ets =
                json!({"classes": vec![0; 8], "bandwidth": vec![0; 8], "algorithms": vec![2; 8]});
            let link = json!({
                "name": NAME, "link_pause": true, "dcqcn": {"notifies": 0, "reacts": 0},
                "dcb": {"dcbx": 8, "pfc": pfc, "applications": applications, "ets": ets},
                "cnp_dscp": 0, "cnp_priority": 0, "cnp_files": [NAME, NAME],
            });
            host["ports"][0] = json!({
                "device": NAME, "port": 1, "netdev": NAME, "mtu": 1500, "links": [link],
                "vlans": [{"name": NAME, "egress": []}], "gids": [], "default_roce_tos": 0,
                "forced_class": {"tos": 0},
            });
        });
        fixes.extend(records.0.iter().filter_map(|found| found["fix"].as_str().map(String::from)));
    }
    let mut naming = 0;
    for fix in &fixes {
        let words = shlex::split(fix).unwrap_or_else(|| panic!("a quote stays open: {fix}"));
        let with_name: Vec<&String> = words.iter().filter(|word| word.contains("a;")).collect();
        assert!(with_name.iter().all(|word| word.contains(NAME)), "{fix}");
        naming += usize::from(!with_name.is_empty());
        // Nothing but a comment may follow the file that a command writes to.
        assert!(words.iter().skip_while(|word| *word != ">").count() <= 2, "{fix}");
    }
    assert_eq!(naming, 15, "{fixes:#?}");
}

#[test]
fn a_tree_is_read_and_left_as_it_was() {
    let tree = Tree::new("ens1");
    tree.add_port("mlx5_bond_0", "ens2");
    tree.link("sys/class/net/ens2/master", "../bond0");
    tree.0.write("sys/class/net/bond0/bonding/slaves", "ens2 ens3\n");
    tree.add_port("mlx5_4", "ens1v0");
    tree.0.write("sys/kernel/config/rdma_cm/mlx5_4/ports/1/default_roce_tos", "0\n");
    tree.0.write("sys/devices/pf/infiniband/mlx5_0/uevent", "");
    tree.link("sys/class/infiniband/mlx5_4/device/physfn", "../../../../devices/pf");
    tree.0.write("sys/class/infiniband/mlx5_0/tc/1/traffic_class", "Global tclass=160\n");
    tree.0.write("etc/sysctl.d/99-late.conf", "\u{feff}net/ipv4/tcp_ecn=0\r\n");
    let listing = || sh(&format!("find {} -printf '%p %T@\\n'", tree.root()));
    let (before, records) = (listing(), tree.run("check host"));
    records.assert_finding("default-tos", "warn", &["mlx5_4/1 (VF of mlx5_0)"]);
    records.assert_finding("forced-class", "fail", &["160 (DSCP 40)", "tc/1/traffic_class"]);
    records.assert_finding("sysctl-persistence", "warn", &["99-late.conf"]);
    records.assert_finding("pfc", "unknown", &[]);
    records.assert_finding("gid", "pass", &["index 3 (10.0.0.1)"]);
    assert_eq!(
        records.all(json!({"id": "pfc", "subject": "ens3 (member of mlx5_bond_0)"})).len(),
        1
    );
    assert_eq!(listing(), before);
}

#[test]
fn an_empty_tree_passes_nothing() {
    let findings = Tree(Dir::new()).run("check host").0;
    assert!(findings.len() > 1);
    for finding in findings {
        assert_eq!(
            finding["status"],
            if finding["id"] == "no-roce-port" { "fail" } else { "unknown" }
        );
    }
}

#[test]
fn a_node_with_no_usable_roce_port_fails() {
    for (field, value, words) in [
        ("state", json!("DOWN"), "every RoCE port is down (mlx5_0/1)"),
        ("link_layer", json!("InfiniBand"), "InfiniBand or iWARP"),
        ("is_iwarp", json!(true), "InfiniBand or iWARP"),
    ] {
        check(|host| host["ports"][0][field] = value.clone()).assert_finding(
            "no-roce-port",
            "fail",
            &[words],
        );
        let beside_a_working_one = check(|host| {
            *host = snapshot("node", 2);
            host["ports"][0][field] = value;
        });
        let failing = beside_a_working_one.all(json!({"status": "fail"}));
        let expected = if field == "state" { &["link-down"][..] } else { &[] };
        assert_eq!(Vec::from_iter(failing.iter().map(|finding| &finding["id"])), expected);
    }
    check(|host| host["ports"] = json!([])).assert_finding(
        "no-roce-port",
        "fail",
        &["no RDMA device"],
    );
    let in_pods =
        check(|host| (host["ports"], host["exclusive_namespaces"]) = (json!([]), json!(true)));
    in_pods.assert_finding("rdma-ports", "unknown", &[]);

    let tree = Tree::new("ens1");
    tree.run("check host --exclude mlx5_0").assert_finding(
        "no-roce-port",
        "fail",
        &["excluded mlx5_0"],
    );
    tree.run("check host --exclude *").assert_finding("rdma-ports", "unknown", &[]);
    tree.port_file("mlx5_0", "state", "1: DOWN");
    rocemark(&format!("check host --root {}", tree.root())).exits(1);
}

#[test]
fn tos_explains_each_form() {
    let explained = |value: &str| Records::of(&format!("tos {value}")).0.remove(0);
    for value in ["106", "0x6A", "af31", "--dscp 26", "--dscp AF31"] {
        assert_has(
            &explained(value),
            json!({
                "type": "tos", "tos": 106, "dscp": 26, "ecn": 2, "dscp_name": "AF31",
                "nic_priority": 3, "legacy_priority": 2,
            }),
        );
    }
    assert!(
        rocemark("tos 26").ok().out.contains("26 is DSCP 6, not DSCP 26. For DSCP 26, set 106")
    );
    assert_has(&explained("-1"), json!({"tos": null, "dscp": null}));
    rocemark("tos 256").refused(&["0 to 255"]);
    rocemark("tos --dscp 106").refused(&["ToS byte of DSCP 26"]);
}
