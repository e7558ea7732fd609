//! `check switch` on each vendor's dialect: real files, and ours with one line changed.

use crate::support::*;

pub const DIALECTS: [(&str, &str); 6] = [
    ("eos", "Ethernet1/1"),
    ("nxos", "Ethernet1/1"),
    ("os10", "ethernet1/1/1"),
    ("enterprise-sonic", "Eth1/1"),
    ("junos", "et-0/0/1"),
    ("nvue", "swp1"),
];

pub fn rendered(dialect: &str, options: &str) -> String {
    let (_, port) = DIALECTS.into_iter().find(|(name, _)| *name == dialect).unwrap();
    rocemark(&format!("render {dialect} --port {port} --watchdog {options}")).ok().out
}

pub fn check(text: &str, options: &str) -> Ran {
    let dir = Dir::new();
    rocemark(&format!("check switch {} --format json {options}", dir.write("saved", text)))
}

/// Each finding's id, status and message.
fn verdicts(text: &str) -> Vec<String> {
    let say =
        |finding: &Value| format!("{} {} {}", finding["id"], finding["status"], finding["message"]);
    check(text, "").records().0.iter().map(say).collect()
}

#[test]
fn what_is_rendered_passes_under_its_policy_and_gives_that_policy_back() {
    let dir = Dir::new();
    for (policy, dscp, priority) in [
        ("", 26, 3),
        ("[roce]\ndscp = 40\npriority = 5", 40, 5),
        (
            "[roce]\ndscp = 10\npriority = 4\ncnp_dscp = 46\ncnp_priority = 7\n[host]\npfc = [2, 4]",
            10,
            4,
        ),
    ] {
        let options =
            format!("--policy {}", dir.write("policy.toml", format!("{policy}\n[thresholds]")));
        for (dialect, port) in DIALECTS {
            if dialect == "enterprise-sonic" && priority != 3 {
                rocemark(&format!("render {dialect} --port {port} {options}"))
                    .refused(&["3 and 4 only"]);
                continue;
            }
            let text = rendered(dialect, &options);
            let records = check(&text, &format!("{options} --fail-on warn")).ok().records();
            for id in ["switch-class", "switch-pfc", "switch-ecn", "switch-scheduler", "switch-cnp"]
            {
                records.assert_finding(id, "pass", &[]);
            }
            // NVUE keeps the DSCPs of its stock map lossless too.
            if dialect != "nvue" || dscp != 10 {
                let back =
                    rocemark(&format!("render policy {}", dir.write("saved", &text))).ok().out;
                assert!(
                    back.contains(&format!("dscp = {dscp}\npriority = {priority}\n")),
                    "{dialect}: {back}"
                );
            }
        }
    }
    let lossy = format!("--policy {}", dir.write("policy.toml", "[host]\npfc = []"));
    for (dialect, _) in DIALECTS {
        let text = rendered(dialect, &lossy);
        check(&text, &lossy).ok();
        check(&text, "").exits(1).records().assert_finding("switch-pfc", "fail", &["lossy"]);
    }
}

#[test]
fn each_broken_line_is_quoted_with_a_fix_in_its_dialect() {
    #[rustfmt::skip]
    let cases = [
        ("eos", "trust dscp", "trust cos", "switch-class", "`qos trust cos`", "qos trust dscp"),
        ("eos", "26 to traffic-class 3", "24 26 to traffic-class 4", "switch-class", "24 26", "qos map dscp 26 to traffic-class 3"),
        ("eos", "3 no-drop", "3 drop", "switch-pfc", "priority 3 drop", "priority 3 no-drop"),
        ("eos", "!\nqos profile", "priority-flow-control all off\nqos profile", "switch-pfc", "all off", "no priority-flow"),
        ("eos", "random-detect ecn", "random-detect drop", "switch-ecn", "drops instead", "random-detect ecn"),
        ("eos", "2048 kbytes", "2048 bytes", "switch-ecn", "backwards", "tx-queue 3"),
        ("nxos", " weight 0 ecn", " weight 0", "switch-ecn", "without `ecn`", "c-out-8q-q3"),
        ("nxos", "match dscp 26", "match dscp cs3,27-31", "switch-class", "class-default", "match dscp 26"),
        ("nxos", "pfc-cos 3", "pfc-cos 4", "switch-class", "`pause pfc-cos 4`", "pause pfc-cos 3"),
        ("nxos", "mode on", "mode off", "switch-pfc", "mode off", "interface Ethernet1/1; priority-flow-control mode on"),
        ("nxos", "pfc-cos 3", "pfc-cos 3 receive", "switch-pfc", "receive", "pause pfc-cos 3"),
        ("nxos", "  match dscp 26\n", "  match dscp 26\n  no match dscp 26\n", "switch-class", "class-default", "match dscp 26"),
        ("eos", "service-profile ROCEMARK", "service-profile ROCEMARK\nint et1/1\nno priority-flow-control", "switch-pfc", "`no priority", "on"),
        ("os10", "wred ROCEMARK", "wred OTHER", "switch-ecn", "no `wred ROCEMARK`", "random-detect ecn"),
        ("os10", " random-detect ecn\n", "", "switch-ecn", "drops instead", "wred ROCEMARK"),
        ("os10", "  pause\n", "", "switch-pfc", "lacks `pause`", "pfc-cos 3"),
        ("os10", "queue 3 qos-group 3", "queue 2 qos-group 3", "switch-ecn", "queue 2", "random-detect"),
        ("enterprise-sonic", " ecn green\n", "", "switch-ecn", "drops instead", "ecn green"),
        ("enterprise-sonic", "pfc-priority 3 queue 3", "pfc-priority 3 queue 2", "switch-pfc", "stops queue 2", "queue 3"),
        ("enterprise-sonic", "weight 50", "weight 0", "switch-scheduler", "weight 0", "weight 50"),
        ("junos", "code-points 011010", "code-points af32", "switch-class", "011010", "code-points 011010"),
        ("junos", "flow-control-queue 4", "flow-control-queue 3", "switch-pfc", "stops queue 3", "flow-control-queue 4"),
        ("junos", "pfc-watchdog", "pfc-watchdog\ndeactivate class-of-service schedulers ROCEMARK-DATA explicit-congestion-notification", "switch-ecn", "has no `explicit", "set class-of-service schedulers"),
        ("junos", "DATA no-loss", "DATA queue-num 4", "switch-pfc", "not `no-loss`", "no-loss"),
        ("nvue", "mode lossless", "mode lossy", "switch-pfc", "`qos roce mode lossy`", "nv set qos roce mode lossless"),
        ("nvue", "# Then", "nv set qos mapping default-global trust l2\n#", "switch-class", "trust l2", "trust l3"),
        ("nvue", "# Then", "nv set qos pfc default-global rx disable\n#", "switch-pfc", "rx disable", "rx enable"),
        ("nvue", "# Then", "nv set qos congestion-control default-global traffic-class 0,3 ecn disable\n#", "switch-ecn", "ecn disable", "ecn enable"),
    ];
    for (dialect, from, to, id, quoted, fix) in cases {
        let sound = rendered(dialect, "");
        assert!(sound.contains(from), "{dialect}: {from}");
        let records = check(&sound.replace(from, to), "").exits(1).records();
        let finding = records.one(json!({"id": id, "status": "fail"}));
        assert!(finding["message"].as_str().unwrap().contains(quoted), "{finding}");
        assert!(finding["fix"].as_str().unwrap().contains(fix), "{finding}");
    }
}

#[test]
fn what_is_left_to_the_platform_or_to_another_file_is_unknown() {
    #[rustfmt::skip]
    let cases = [
        ("eos", "   qos trust dscp\n", ""),
        // This is the map that rewrites, in the other direction.
        ("eos", "dscp 26 to traffic-class 3", "traffic-class 3 to dscp 26"),
        ("eos", "service-profile ROCEMARK", "service-profile GONE"),
        ("nxos", "match dscp 26", "match access-group name ROCE"),
        ("os10", "trust-map dscp ROCEMARK", "trust-map dscp GONE"),
        ("enterprise-sonic", "qos-map dscp-tc ROCEMARK", "qos-map dscp-tc GONE"),
        ("junos", "unit 0 classifiers dscp ROCEMARK", "unit 0 classifiers dscp GONE"),
        ("nvue", "# Then", "nv set interface swp1 qos mapping profile GONE\n#"),
    ];
    for (dialect, from, to) in cases {
        let text = rendered(dialect, "").replace(from, to);
        check(&text, "").ok().records().assert_finding("switch-class", "unknown", &[]);
    }
    check("hostname leaf1\nrouter bgp 65000\n", "").refused(&["no QoS settings", "Junos"]);
}

#[test]
fn a_file_reads_the_same_however_it_was_pasted() {
    let sonic = rocemark("render sonic --port Ethernet0").ok().out;
    for text in DIALECTS.map(|(dialect, _)| rendered(dialect, "")).into_iter().chain([sonic]) {
        let each = |change: &dyn Fn(&str) -> String| text.lines().map(change).collect::<String>();
        for pasted in [
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
            each(&|line| format!("{}\n", line.trim())),
            each(&|line| format!("    {line}  \n\n")),
            format!("From leaf1, this morning\nleaf1#show running-config\n{text}leaf1#"),
            format!("admin@leaf1:~$ show runningconfiguration all\n{text}admin@leaf1:~$ \n"),
        ] {
            assert_eq!(verdicts(&pasted), verdicts(&text), "{pasted}");
        }
    }
    let eos = rendered("eos", "");
    let paged = eos
        .replace("\n   priority-flow-control on", "\n --More-- \x08\x08priority-flow-control on");
    assert_eq!(verdicts(&paged), verdicts(&eos));
    let typed: String =
        eos.lines().map(|line| format!("leaf1(config)#{}\n", line.trim())).collect();
    assert_eq!(verdicts(&typed), verdicts(&eos));
}

#[test]
fn ranges_bundles_and_later_lines_are_followed() {
    let more = "interface Ethernet2/1-4/1\n service-profile ROCEMARK\n\
                interface Ethernet3/1\n no priority-flow-control on\n\
                interface Ethernet4/1\n shutdown\n\
                interface Port-Channel7\n service-profile ROCEMARK\n\
                interface Ethernet5/1\n channel-group 7 mode active\n\
                interface Ethernet6/1\n mtu 9214\n\
                router bgp 65000\n shutdown\n";
    let records = check(&(rendered("eos", "") + more), "").exits(1).records();
    let subject = |id, status| records.one(json!({"id": id, "status": status}))["subject"].clone();
    assert_eq!(subject("switch-pfc", "pass"), "Ethernet1/1, Ethernet2/1, Ethernet5/1");
    assert_eq!(subject("switch-pfc", "fail"), "Ethernet3/1");
    assert_eq!(subject("switch-class", "unknown"), "Ethernet6/1");
    check("interface Ethernet1-999999999\n qos trust dscp", "").refused(&["limit"]);
}

#[test]
fn junos_groups_and_nvues_trees_are_read() {
    let grouped = rendered("junos", "").replace("set class", "set groups ROCE class");
    let unapplied = check(&grouped, "").exits(1).records();
    unapplied.assert_finding("switch-class", "unknown", &[]);
    unapplied.assert_finding("switch-pfc", "fail", &[]);
    check(&(grouped.clone() + "set apply-groups ELSEWHERE\n"), "").ok();
    assert_eq!(verdicts(&(grouped + "set apply-groups ROCE\n")), verdicts(&rendered("junos", "")));
    check(&format!("class-of-service {}", "{ a ".repeat(100)), "").refused(&["limit"]);

    let yaml = "- header:\n    version: 5\n- set:\n    qos:\n      roce:\n        enable: on\n        mode: MODE\n    \
                interface:\n      swp1-2:\n        type: swp\n";
    let tree = r#"[{"set": {"qos": {"roce": {"state": "enabled", "mode": "MODE"}}}}]"#;
    for text in [yaml, tree] {
        check(&text.replace("MODE", "lossless"), "").ok().records().assert_finding(
            "switch-pfc",
            "pass",
            &[],
        );
        check(&text.replace("MODE", "lossy"), "").exits(1);
    }
}

#[test]
#[ignore = "needs the public samples"]
fn vendors_own_files_are_judged() {
    let base = public("");
    let read = |name: &str| std::fs::read_to_string(base.join(name)).unwrap();
    let spine = read("junos/jvd-aidc-spine1.conf");
    let records = check(&spine, "--fail-on warn").ok().records();
    records.assert_finding("switch-ecn", "pass", &["queue 4", "55 to 90"]);
    records.assert_finding("switch-cnp", "pass", &["queue 3", "strictly"]);
    records.assert_finding("switch-buffer", "pass", &["percent 24"]);
    let inactive = spine.replace("explicit-congestion", "inactive: explicit-congestion");
    check(&inactive, "").exits(1).records().assert_finding("switch-ecn", "fail", &[]);
    check(&spine[..spine.len() / 2], "").refused(&[]);
    check(&read("junos/jvd-5stage-compute-leaf1.conf"), "").records().assert_finding(
        "switch-pfc",
        "fail",
        &["no-loss"],
    );

    let azure = read("os10/azure-full.cfg");
    check(&azure, "").records().assert_finding("switch-class", "fail", &["trust-map dot1p"]);
    let dir = Dir::new();
    let tagged = format!("--policy {}", dir.write("policy.toml", "[host]\ntrust = \"pcp\""));
    check(&azure, &format!("{tagged} --port Ethernet1/1/1")).records().assert_finding(
        "switch-class",
        "unknown",
        &["AZLOCAL-QOS-MAP is not in the file"],
    );
    check(&read("eos/avd-qos.cfg"), "").records().assert_finding(
        "switch-class",
        "unknown",
        &["is not followed"],
    );
}

#[test]
fn junos_reads_the_same_in_braces() {
    let commands = rendered("junos", "");
    let mut braces = String::from("## Last commit: by nobody\nclass-of-service {\n");
    for statement in commands.lines().filter_map(|line| line.strip_prefix("set class-of-service "))
    {
        let (section, rest) = statement.split_once(' ').unwrap();
        braces += &match rest.split_once(' ') {
            Some((name, rest)) => {
                format!("  {section} {{\n    {name} {{\n      {rest};\n    }}\n  }}\n")
            }
            None => format!("  {section} {rest};\n"),
        };
    }
    braces += "}\n";
    let statuses = |text: &str| -> Vec<String> {
        let records = check(text, "").records();
        records.0.iter().map(|finding| format!("{} {}", finding["id"], finding["status"])).collect()
    };
    assert!(statuses(&braces).contains(&r#""switch-ecn" "pass""#.into()));
    assert_eq!(statuses(&braces), statuses(&commands));
    let inactive = braces.replace("explicit-congestion", "inactive: explicit-congestion");
    check(&inactive, "").exits(1).records().assert_finding("switch-ecn", "fail", &[]);
    assert_ne!(check(&braces[..braces.len() / 2], "--fail-on unknown").code, Some(0));
}
