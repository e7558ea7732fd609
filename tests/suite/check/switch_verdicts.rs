//! `check switch` where a pass or a failure would be easy and wrong.

use crate::check::switch_dialects::{check, rendered};
use crate::support::*;

/// What `render` writes, with each first text replaced by the second.
fn changed(dialect: &str, changes: &[(&str, &str)]) -> String {
    changes.iter().fold(rendered(dialect, ""), |text, (from, to)| {
        assert!(text.contains(from), "{dialect}: {from}");
        text.replace(from, to)
    })
}

#[test]
fn a_port_without_pfc_or_ecn_fails_although_its_class_is_unknown() {
    let eos = ("qos map dscp 26 to traffic-class 3\n", "");
    let nxos = ("match dscp 26", "match access-group name ROCE");
    let os10 = ("trust-map dscp ROCEMARK", "trust-map dscp default");
    let sonic = ("qos-map dscp-tc ROCEMARK", "qos-map dscp-tc GONE");
    let junos = ("unit 0 classifiers dscp ROCEMARK", "unit 0 classifiers dscp GONE");
    let nvue = ("# Then", "nv set interface swp1 qos mapping profile GONE\n#");
    #[rustfmt::skip]
    let cases = [
        ("eos", eos, ("3 no-drop", "4 no-drop"), "switch-pfc"),
        ("eos", ("   qos trust dscp\n", ""), ("   priority-flow-control on\n", ""), "switch-pfc"),
        ("eos", eos, ("tx-queue 3", "tx-queue 4"), "switch-ecn"),
        ("nxos", nxos, ("pfc-cos 3", "pfc-cos 4"), "switch-pfc"),
        ("nxos", ("type network-qos ROCEMARK-NETWORK\n  service", "type network-qos GONE\n  service"), ("mode on", "mode off"), "switch-pfc"),
        ("os10", os10, (" priority-flow-control mode on\n", ""), "switch-pfc"),
        ("os10", os10, ("pfc-cos 3", "pfc-cos 4"), "switch-pfc"),
        ("os10", (" qos-map traffic-class ROCEMARK\n", ""), ("  random-detect ROCEMARK\n", ""), "switch-ecn"),
        ("enterprise-sonic", sonic, ("control priority 3", "control priority 4"), "switch-pfc"),
        ("junos", junos, ("code-point 011010 pfc", "code-point 100010 pfc"), "switch-pfc"),
        ("nvue", nvue, ("mode lossless", "mode lossy"), "switch-pfc"),
    ];
    for (dialect, unknown, fault, id) in cases {
        check(&changed(dialect, &[unknown]), "").ok();
        check(&changed(dialect, &[unknown, fault]), "").exits(1).records().assert_finding(
            id,
            "fail",
            &[],
        );
    }
    let by_default = check(&changed("eos", &[eos]), "").records();
    by_default.assert_finding("switch-class", "unknown", &[]);
    by_default.assert_finding("switch-pfc", "pass", &["if RoCE is in class 3"]);

    let without_qos = "nv set interface swp1-32 link mtu 9216\n";
    check(without_qos, "").exits(1).records().assert_finding("switch-pfc", "fail", &["`qos roce`"]);
    let dir = Dir::new();
    check(without_qos, &format!("--policy {}", dir.write("lossy.toml", "host.pfc = []"))).ok();
}

#[test]
fn enterprise_sonic_is_lossless_only_with_buffers_and_only_on_3_and_4() {
    let with = |changes: &[(&str, &str)]| changed("enterprise-sonic", changes);
    let init = "\nbuffer init lossless\n";
    check(&with(&[(init, "\nroce enable\n")]), "").ok();
    for lossy in ["\n", "\nbuffer init lossless\nno buffer init\n"] {
        let records = check(&with(&[(init, lossy)]), "").exits(1).records();
        records.assert_finding("switch-pfc", "fail", &["buffer init lossless"]);
    }
    let on_5 = with(&[
        ("dscp 26 traffic-class 3", "dscp 40 traffic-class 5"),
        ("5 priority-group 7", "5 priority-group 5"),
        ("control priority 3", "control priority 5"),
        ("queue 3 wred", "queue 5 wred"),
    ]);
    check(&on_5, "--dscp 40").exits(1).records().assert_finding("switch-pfc", "fail", &["3 and 4"]);
    let chosen = on_5.replace(init, "\nroce enable pfc-priority 3,5\n");
    check(&chosen, "--dscp 40").ok().records().assert_finding("switch-pfc", "unknown", &[]);
}

#[test]
fn the_watchdog_of_nxos_is_on_only_for_both_switch_and_port() {
    let global = "\npriority-flow-control watch-dog-interval on\n";
    for (line, status) in
        [(global, "pass"), (&global.replace(" on", " off"), "warn"), ("\n", "unknown")]
    {
        let records = check(&changed("nxos", &[(global, line)]), "").records();
        records.assert_finding("switch-watchdog", status, &[]);
    }
}

#[test]
fn nxos_may_classify_on_a_vlan_or_a_subinterface() {
    let policy = "  service-policy type qos input ROCEMARK-IN\n";
    let on_vlans = format!("vlan configuration 90-110,300\n{policy}");
    for (of_port, more, status) in [
        ("  switchport access vlan 300\n", on_vlans.clone(), "pass"),
        ("  switchport access vlan 200\n", on_vlans.clone(), "fail"),
        ("  switchport mode trunk\n", on_vlans, "unknown"),
        ("  switchport mode trunk\n", String::new(), "fail"),
        ("", format!("interface Ethernet1/1.10\n{policy}"), "unknown"),
        ("", format!("interface Ethernet1/2.10\n{policy}"), "fail"),
    ] {
        let records = check(&(changed("nxos", &[(policy, of_port)]) + &more), "").records();
        records.assert_finding("switch-class", status, &[]);
    }
}

#[test]
fn nxos_may_give_its_classes_other_names() {
    let renamed = changed("nxos", &[("c-8q-nq3", "RDMA")]);
    check(&renamed, "").ok().records().assert_finding("switch-pfc", "unknown", &["RDMA"]);
    check(&renamed.replace("pfc-cos 3", "pfc-cos 4"), "").exits(1);
    for (group, status) in [(3, "pass"), (4, "fail")] {
        let map = format!("class-map type network-qos RDMA\n  match qos-group {group}\n");
        check(&(renamed.clone() + &map), "").records().assert_finding("switch-pfc", status, &[]);
    }
}

#[test]
fn what_junos_ports_have_in_common_is_no_port() {
    for wide in ["all", "et-*"] {
        let common = changed("junos", &[("et-0/0/1 unit 0", &format!("{wide} unit *"))]);
        let records = check(&common, "").ok().records();
        records.one(json!({"id": "switch-pfc", "status": "pass", "subject": "et-0/0/1"}));
        let alone = changed("junos", &[("et-0/0/1", wide)]);
        check(&alone, "").ok();
        check(&alone.replace("011010 pfc", "011011 pfc"), "").exits(1);
    }
}

#[test]
fn another_vendors_file_is_refused_by_name() {
    #[rustfmt::skip]
    let cases = [
        ("RouterOS", "/interface ethernet switch qos profile\nadd dscp=26 name=roce traffic-class=3"),
        ("Comware", "interface HundredGigE1/0/1\n priority-flow-control no-drop dot1p 3\n qos trust dscp"),
        ("Comware", "[leaf1-HundredGigE1/0/1]qos wred queue 3 ecn"),
        ("Huawei VRP", "sysname leaf1\ninterface 100GE1/0/1\n trust dscp\n dcb pfc enable mode manual"),
        ("Aruba CX", "qos trust dscp\ninterface 1/1/1\n    flow-control priority rxtx 3"),
        ("Onyx", "interface ethernet 1/1 qos trust L3\nroce lossless"),
        ("Nokia", "set / qos interfaces interface ethernet-1/1 pfc pfc-enable true"),
        ("Nokia", "apiVersion: qos.eda.nokia.com/v1\nspec:\n  classifier:\n    [{\"dscp\": 26}]"),
        ("PicOS", "set class-of-service pfc-profile roce code-point 3 drop false"),
        ("`interface 1/1/1`", "interface 1/1/1\n    qos trust dscp"),
        ("`interface HundredGigE0/0/0/1`", "interface HundredGigE0/0/0/1\n priority-flow-control on"),
        ("no QoS settings", "qos trust dscp"),
    ];
    for (name, text) in cases {
        check(text, "").refused(&[name, "Arista EOS", "Junos"]);
    }
    let described = " description to sysname spine1, interface HundredGigE1/0/1 (RouterOS)\n";
    check(&(rendered("eos", "") + described), "").ok();
}

#[test]
fn a_size_passes_only_if_it_can_do_its_work() {
    let pause = |size: u32, threshold: u32| {
        format!("pause buffer-size {size} pause-threshold {threshold} resume-threshold 1")
    };
    let port_buffer = |bytes: u32| format!("nv set qos pfc default-global port-buffer {bytes}\n#");
    #[rustfmt::skip]
    let cases = [
        ("nxos", "pause pfc-cos 3", pause(120_000, 46_000) + " pfc-cos 3", "switch-buffer", "pass"),
        ("nxos", "pause pfc-cos 3", pause(47_000, 46_000) + " pfc-cos 3", "switch-buffer", "fail"),
        ("os10", "pause", pause(100, 50), "switch-buffer", "pass"),
        ("os10", "pause", pause(51, 50), "switch-buffer", "fail"),
        ("nvue", "# Then", port_buffer(25_000), "switch-buffer", "pass"),
        ("nvue", "# Then", port_buffer(896), "switch-buffer", "fail"),
        ("nvue", "# Then", "nv set qos pfc default-global cable-length 0\n#".into(), "switch-buffer", "fail"),
        ("eos", "kbytes", "bytes".into(), "switch-ecn", "warn"),
        ("eos", "kbytes", "segments".into(), "switch-ecn", "pass"),
        ("eos", "256 kbytes maximum-threshold 2048", "1500000 kbytes maximum-threshold 3000000".into(), "switch-ecn", "fail"),
        ("eos", "timeout 0.4", "timeout 0".into(), "switch-watchdog", "warn"),
        ("junos", "[ 55 90 ]", "[ 100 100 ]".into(), "switch-ecn", "fail"),
    ];
    for (dialect, from, to, id, status) in cases {
        check(&changed(dialect, &[(from, &to)]), "").records().assert_finding(id, status, &[]);
    }

    let tables = rocemark("render sonic --port Ethernet0").ok().out;
    let mut switch: Value = serde_json::from_str(&tables).unwrap();
    switch["PORT"] = json!({"Ethernet0": {"speed": "100000"}});
    switch["BUFFER_PG"] = json!({"Ethernet0|3": {"profile": "lossless"}});
    for (xoff, cable, status) in [
        ("896", "5m", "fail"),
        ("16384", "5m", "pass"),
        ("16384", "300m", "fail"),
        ("much", "5m", "unknown"),
    ] {
        switch["BUFFER_PROFILE"] = json!({"lossless": {"xoff": xoff}});
        switch["CABLE_LENGTH"] = json!({"AZURE": {"Ethernet0": cable}});
        check(&switch.to_string(), "").records().assert_finding("switch-buffer", status, &[xoff]);
    }
}
