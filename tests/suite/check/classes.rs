//! A policy with several classes of RoCE: each is rendered, set and checked.

use roce_enforce::apply::plan;
use roce_model::host::Snapshot;
use roce_model::policy::Policy;

use crate::check::switch_dialects::DIALECTS;
use crate::support::hosts::snapshot;
use crate::support::*;

const TWO: &str = "roce.allow = [34]\nhost.pfc = [3, 4]\n";

fn switches() -> impl Iterator<Item = (&'static str, &'static str)> {
    [("sonic", "Ethernet0")].into_iter().chain(DIALECTS)
}

fn under(policy: &str, command: &str, file: &str) -> Ran {
    let dir = Dir::new();
    let command = command.replace("FILE", &dir.write("input", file));
    rocemark(&format!("{command} --policy {}", dir.write("policy.toml", policy)))
}

#[test]
fn every_switch_is_rendered_and_checked_for_every_class() {
    let by_rule = "host.pfc = [3, 4]\n[[rule]]\nprotocol = 'roce'\ndst = '10.1.0.0/16'\ndscp = 34";
    let many = "roce.allow = [24, 34, 48, 10, { dscp = 46, priority = 5 }]\nhost.pfc = [3, 4]";
    for (dialect, port) in switches() {
        let render = |policy| {
            under(policy, &format!("render {dialect} --port {port} --watchdog"), "").ok().out
        };
        for (policy, priority) in [(TWO, 4), (by_rule, 4), (many, 4), ("roce.allow = 34", 3)] {
            let check = |file: &str, options| {
                under(policy, &format!("check switch FILE --format json {options}"), file)
            };
            let own = render(policy);
            let says = |records: &Records, words: &str| {
                let passes = records.all(json!({"status": "pass"}));
                passes.iter().any(|finding| finding["message"].as_str().unwrap().contains(words))
            };
            let all = check(&own, "--fail-on warn").ok().records();
            assert!(
                says(&all, "DSCP 26 goes") && says(&all, "DSCP 34 goes"),
                "{dialect}: {policy}"
            );
            assert!(says(&all, &format!("priority {priority} is lossless")), "{dialect}: {policy}");
            assert!(!says(&all, "DSCP 48 goes"));
            assert_eq!(says(&all, "priority 5 is lossy, as the policy wants"), policy == many);
            let one = check(&own, "--dscp 34 --fail-on warn").ok().records();
            assert!(says(&one, "DSCP 34 goes") && !says(&one, "DSCP 26"), "{dialect}: {policy}");

            // EOS leaves a DSCP that is not mapped to the platform, which may put it on priority 3.
            let lossy = render("");
            check(&lossy, "").exits(i32::from(dialect != "eos" || priority != 3));
            check(&lossy, "--dscp 26").ok();
        }
    }
}

#[test]
fn a_host_is_checked_and_set_for_every_class() {
    let mut host = snapshot("node", 1);
    let link = &mut host["ports"][0]["links"][0];
    link["dcb"]["applications"]
        .as_array_mut()
        .unwrap()
        .push(json!({"selector": 5, "protocol": 34, "priority": 4}));
    link["dcb"]["pfc"] = json!(0x18);
    link["dcb"]["peer_pfc"]["enabled"] = json!(0x18);
    link["dcb"]["ets"]["classes"][4] = json!(1);
    link["dcb"]["buffers"] = json!({
        "of_priority": [0, 0, 0, 1, 2, 0, 0, 0], "bytes": [20_000, 200_000, 200_000, 0, 0, 0, 0, 0],
    });
    under(TWO, "check host FILE --fail-on unknown", &host.to_string()).ok();
    for (pointer, value, id, words) in [
        ("/dcb/applications/2/priority", 0, "dscp-priority", "DSCP 34"),
        ("/dcb/ets/algorithms/2", 2, "ets", "priority 4"),
        ("/dcb/buffers/bytes/2", 0, "receive-buffer", "priority 4"),
        ("/dcqcn/reacts", 0xef, "dcqcn", "priority 4"),
    ] {
        let mut broken = host.clone();
        let link = &mut broken["ports"][0]["links"][0];
        *link.pointer_mut(pointer).unwrap() = json!(value);
        if id == "ets" {
            link["dcb"]["ets"]["classes"][4] = json!(2);
        }
        for check in ["host", "fleet"] {
            let ran = under(TWO, &format!("check {check} FILE --format json"), &broken.to_string());
            ran.exits(1).records().assert_finding(id, "fail", &[words]);
        }
    }

    host["ports"][0]["driver"] = json!("mlx5_core");
    let host = Snapshot::parse(&host.to_string(), "node").unwrap();
    let steps = plan(&host, &Policy::parse(TWO, "policy").unwrap());
    let steps: Vec<String> =
        steps.iter().map(|(setting, to)| format!("{} {to}", setting.name())).collect();
    for step in ["ens0 priority of DSCP 34 4", "/sys/class/net/ens0/ecn/roce_rp/enable/4 1"] {
        assert!(steps.contains(&step.into()), "{steps:?}");
    }
}

#[test]
fn a_fleet_tells_the_faults_of_two_priorities_apart() {
    let dir = Dir::new();
    for (node, reacts) in [("a", 0xf7), ("b", 0xef), ("c", 0xe7)] {
        let mut host = snapshot(node, 1);
        host["ports"][0]["links"][0]["dcqcn"]["reacts"] = json!(reacts);
        dir.write(node, host.to_string());
    }
    let records = under(TWO, &format!("check fleet {} --format json", dir.path("")), "").records();
    for (nodes, priority) in [("a, c: ens0", "priority 3"), ("b, c: ens0", "priority 4")] {
        let finding = records.one(json!({"id": "dcqcn", "subject": nodes}));
        assert!(finding["message"].as_str().unwrap().contains(priority));
    }
}

#[test]
fn a_manifest_is_checked_for_every_class() {
    let check = |policy, file: &str| under(policy, "check manifest FILE --format json", file);
    check(TWO, &under(TWO, "render openshift", "").ok().out).ok();
    let script =
        |pfc| format!("mlnx_qos -i eth0 --trust dscp --pfc {pfc}\ncma_roce_tos -d mlx5_0 -t 106\n");
    let both = script("0,0,0,1,1,0,0,0");
    check(TWO, &both).ok();
    for (line, id) in [
        ("dcb app replace dev eth0 dscp-prio 34:0", "dscp-priority"),
        ("echo 0 > /sys/class/net/eth0/ecn/roce_rp/enable/4", "dcqcn"),
    ] {
        check(TWO, &(both.clone() + line)).exits(1).records().assert_finding(id, "fail", &[]);
    }
    let one = script("0,0,0,1,0,0,0,0");
    let unmapped = check("roce.allow = 34", &one).exits(1).records();
    unmapped.assert_finding("dscp-priority", "fail", &["stays on priority 4", "set,34,3"]);
    for mapping in ["set,34,3", "set,$dscp,3"] {
        check("roce.allow = 34", &format!("{one}mlnx_qos -i eth0 --dscp2prio {mapping}")).ok();
    }
}

#[test]
fn a_rule_that_may_be_for_tcp_is_named_and_not_moved_in_with_roce() {
    let host = snapshot("node", 1).to_string();
    let rule = |keys: &str| format!("[[rule]]\nname = 'backup'\ndscp = 8\n{keys}");
    let check = |keys| under(&rule(keys), "check host FILE --format json", &host).ok().records();
    check("dst = '10.9.0.0/16'").assert_finding("rule-class", "warn", &["backup", "DSCP 8"]);
    for only_tcp in ["protocol = 'tcp'", "port = 873", "cgroup = '/backup'"] {
        assert_eq!(check(only_tcp).faults(), [""; 0]);
    }
    let rendered = under(&rule(""), "render systemd", "").ok();
    assert!(rendered.err.contains("DSCP 8"));
    assert_eq!(rendered.out, under("", "render systemd", "").out);
}

#[test]
fn cnps_in_roces_own_class_leave_it_lossless() {
    let policy = format!("roce.cnp_dscp = 26\nroce.cnp_priority = 3\n{TWO}");
    for (dialect, port) in switches() {
        let own = under(&policy, &format!("render {dialect} --port {port}"), "").ok().out;
        under(&policy, "check switch FILE", &own).ok();
    }
}
