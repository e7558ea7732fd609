//! What we render passes our own checks.

use crate::fixtures::check_render::*;
use crate::support::hosts::Tree;
use crate::support::*;

#[test]
fn openshift_restarts_the_unit_for_each_new_device() {
    let manifests = objects(&rocemark("render openshift").ok().out);
    let config = &manifests[2]["spec"]["config"];
    let file = &config["storage"]["files"][1];
    assert_eq!(file["path"], "/etc/udev/rules.d/99-roce-lossless.rules");
    let source = file["contents"]["source"].as_str().unwrap();
    let rules = roce_audit::config::manifest::decode_source(source, false).unwrap();
    let unit = config["systemd"]["units"][0]["name"].as_str().unwrap();
    assert!(rules.starts_with(r#"ACTION=="add", SUBSYSTEM=="infiniband", RUN+="#), "{rules}");
    assert!(rules.lines().all(|rule| rule.ends_with(&format!("--no-block restart {unit}\""))));
}

#[test]
fn env_sets_the_receivers_class_unless_the_user_has() {
    let file = render("env", "").out;
    let class_after = |before: &str| sh(&format!("{before}\n{file}printenv NCCL_IB_FIFO_TC"));
    assert_eq!(class_after("unset NCCL_IB_FIFO_TC"), "106\n");
    assert_eq!(class_after("NCCL_IB_FIFO_TC="), "106\n");
    assert_eq!(class_after("NCCL_IB_FIFO_TC=192"), "192\n");
}

#[test]
fn os10_defines_the_wred_profile_that_it_uses() {
    let commands = render("os10 --port ethernet1/1/1", "").out;
    let (before, queues) = commands.split_once("policy-map type queuing").unwrap();
    let used = queues.lines().find_map(|line| line.strip_prefix("  random-detect ")).unwrap();
    let mut blocks = before.split("!\n");
    let profile = blocks.find(|block| block.starts_with(&format!("wred {used}\n"))).unwrap();
    assert!(profile.contains("\n random-detect color green minimum-threshold 256 maximum-"));
    assert!(profile.ends_with("\n random-detect ecn\n"));
}

#[test]
fn os10_pauses_the_policys_priorities_and_no_others() {
    let with_pfc = |list: &str| render("os10 --port e1", &format!("[host]\npfc = {list}")).out;
    for (list, wanted) in [("[3]", &["3"][..]), ("[3, 5]", &["3", "5"])] {
        let commands = with_pfc(list);
        let paused = commands.lines().filter_map(|line| line.strip_prefix("  pfc-cos "));
        assert_eq!(paused.collect::<Vec<_>>(), wanted);
        assert!(commands.contains("priority-flow-control mode on"));
    }
    let lossy = with_pfc("[]");
    for word in ["pause", "PFC", "pfc", "flow-control", "flowcontrol"] {
        assert!(!lossy.contains(word), "{word} in {lossy}");
    }
    assert!(lossy.contains("random-detect ecn"));
}

#[test]
fn sonic_says_what_it_takes_away() {
    let warnings = |policy: &str| render("sonic --port Ethernet0", policy).err;
    let usual = warnings("");
    for words in [
        "replaces the DSCP, queue and priority group maps and the PFC priorities of Ethernet0",
        "DSCP 3 goes from lossless to the lossy class 0",
        "DSCP 4 goes from lossless to the lossy class 0",
        "PFC goes off for priority 4",
        "starts no PFC watchdog",
    ] {
        assert!(usual.contains(words), "no {words:?} in {usual}");
    }
    assert!(!usual.contains("off for priority 3") && !usual.contains("headroom"), "{usual}");
    let stock = warnings("[roce]\ndscp = 3\npriority = 3\n[host]\npfc = [3, 4]");
    assert!(!stock.contains("DSCP 3 goes") && !stock.contains("PFC goes off"), "{stock}");
    assert!(warnings("[roce]\ndscp = 40").contains("give 5 headroom"));
}

#[test]
fn sonic_starts_the_watchdog_when_asked_and_only_with_pfc() {
    let rows = |options: &str, policy: &str| {
        let tables = render(&format!("sonic --port Ethernet0 {options}"), policy).out;
        serde_json::from_str::<Value>(&tables).unwrap()["PFC_WD"].clone()
    };
    let row = json!({"action": "drop", "detection_time": "400", "restoration_time": "400"});
    assert_eq!(rows("--watchdog", ""), json!({"Ethernet0": row}));
    assert_eq!(rows("", ""), Value::Null);
    assert_eq!(rows("--watchdog", "[host]\npfc = []"), Value::Null);
}

#[test]
fn a_policy_is_written_from_a_host_or_from_most_of_a_fleet() {
    let dir = Dir::new();
    let tree = Tree::new("ens1");
    let default_tos = "sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_tos";
    for (name, tos) in [("a", "162"), ("b", "162"), ("c", "98")] {
        tree.0.write(default_tos, tos);
        let snapshot = rocemark(&format!("snapshot --name {name} --root {}", tree.root())).ok().out;
        dir.write(&format!("fleet/{name}.json"), snapshot);
    }
    let own = rocemark(&format!("render policy --root {}", tree.root())).ok().out;
    assert!(own.contains("dscp = 24\n") && own.contains("mtu = 9000\n"), "{own}");
    assert!(own.contains("# pfc was not seen"), "{own}");
    let policy = dir.write("policy.toml", own);
    tree.run(&format!("check host --policy {policy}")).assert_finding("default-tos", "pass", &[]);

    let most = rocemark(&format!("render policy {}", dir.path("fleet"))).ok().out;
    assert!(most.contains("dscp = 40  # on 2 of 3 ports"), "{most}");
    tree.0.write(default_tos, "0");
    rocemark(&format!("render policy --root {}", tree.root())).refused(&["no policy in force"]);
    rocemark(&format!("render env {policy}")).refused(&["--policy"]);
}
