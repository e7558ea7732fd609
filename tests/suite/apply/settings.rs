//! `apply` on a synthetic tree. The real configfs is in the VM.

use crate::fixtures::apply_settings::*;
use crate::support::hosts::Tree;
use crate::support::*;

#[test]
fn it_shows_sets_repeats_and_reverts() {
    let tree = unset_host();
    let with = |options: &str, outcome: &str| {
        tree.run(&format!("apply {options}")).all(json!({"outcome": outcome})).len()
    };
    assert_eq!(with("--dry-run", "would_change"), 4);
    assert!(is_as_before(&tree) && !std::path::Path::new(&tree.0.path("run")).exists());
    assert_eq!((with("", "changed"), with("", "changed"), with("", "lacking")), (4, 0, 3));
    let findings = tree.run("check host").0;
    assert!(!findings.is_empty());
    assert!(
        findings
            .iter()
            .all(|finding| finding["status"] == "pass" || finding["status"] == "unknown")
    );
    assert_eq!(
        with(&format!("--policy {}", tree.0.write("other.toml", "[roce]\ndscp = 24")), "changed"),
        1
    );
    assert_eq!(
        (with("--revert --dry-run", "would_change"), tree.0.read(TOS).as_str()),
        (4, "98\n")
    );
    assert_eq!((with("--revert", "changed"), with("--revert", "changed")), (4, 0));
    assert!(is_as_before(&tree));
}

#[test]
fn a_journal_of_format_1_opens_and_a_later_one_is_left_alone() {
    let (tree, journal) = (Tree::new("ens1"), include_str!("../../formats/apply-journal-1.json"));
    tree.0.write("run/rocemark/apply.json", journal.replace("\"version\": 1", "\"version\": 2"));
    rocemark(&format!("apply --root {}", tree.root())).refused(&["format 2"]);
    tree.0.write("run/rocemark/apply.json", journal);
    assert_eq!(tree.run("apply --revert").0.len(), 6);
    assert_eq!(tree.0.read(TOS), "0\n");
}

#[test]
fn an_old_value_that_cannot_be_restored_is_kept() {
    let tree = Tree::new("ens1");
    let file = tree.0.write("proc/sys/net/ipv4/tcp_ecn", "2");
    tree.run("apply");
    std::fs::remove_file(&file).unwrap();
    rocemark(&format!("apply --revert --root {}", tree.root())).refused(&["could not be restored"]);
    tree.0.write("proc/sys/net/ipv4/tcp_ecn", "1");
    tree.run("apply --revert");
    assert_eq!(tree.0.read("proc/sys/net/ipv4/tcp_ecn").trim(), "2");
}

#[test]
fn only_the_interfaces_of_the_rdma_device_are_planned() {
    for (layout, tree, links) in Tree::layouts() {
        let changes = tree.run("apply --dry-run").0;
        let settings = changes.iter().map(|change| change["setting"].as_str().unwrap());
        let planned: Vec<&str> =
            settings.filter_map(|setting| setting.strip_suffix(" PFC priorities")).collect();
        assert_eq!(planned, links, "{layout}");
    }
}

#[test]
fn a_dscp_that_cnps_share_gets_roces_priority_alone() {
    let tree = Tree::new("ens1");
    let policy = tree.0.write("policy.toml", "[roce]\ndscp = 48\npriority = 3");
    let changes = tree.run(&format!("apply --dry-run --policy {policy}"));
    assert_eq!(changes.one(json!({"setting": "ens1 priority of DSCP 48"}))["to"], "3");
}

#[test]
fn a_namesake_of_an_interface_in_a_pod_is_left_alone() {
    let tree = unset_host();
    tree.link("sys/class/infiniband/mlx5_0/device", "../../../devices/0000:08:00.0");
    tree.plug("0000:01:00.0", "ens1", None);
    let ran = rocemark(&format!("apply --root {}", tree.root())).ok();
    assert!(ran.err.contains("the interface of mlx5_0/1 is not in this"), "{ran:?}");
    assert_eq!(tree.0.read("sys/class/net/ens1/ecn/roce_np/cnp_dscp"), "0\n");
    assert_eq!(tree.0.read(TOS), "106\n");
    tree.run("check host").assert_finding("netdev", "unknown", &["not in view"]);
}

#[test]
fn revert_leaves_an_interface_that_has_taken_over_the_name() {
    let tree = unset_host();
    tree.plug("0000:08:00.0", "ens1", Some("mlx5_0"));
    tree.run("apply");
    tree.plug("0000:01:00.0", "ens1", None);
    rocemark(&format!("apply --revert --root {}", tree.root())).refused(&["2 settings could not"]);
    assert_eq!(tree.0.read("sys/class/net/ens1/ecn/roce_np/cnp_dscp"), "48\n");
    tree.plug("0000:08:00.0", "ens1", Some("mlx5_0"));
    rocemark(&format!("apply --revert --root {}", tree.root())).ok();
    assert!(is_as_before(&tree));
}

#[test]
fn a_port_whose_use_is_unknown_is_not_idle() {
    let tree = unset_host();
    let changes = tree.run("apply --only-idle");
    assert_eq!(changes.one(json!({"outcome": "changed"}))["setting"], "/proc/sys/net/ipv4/tcp_ecn");
    let in_use = "unknown queue pairs on mlx5_0, unknown routes";
    assert_eq!(changes.all(json!({"outcome": "skipped", "in_use": in_use})).len(), 3);
    assert_eq!(tree.0.read(TOS), "0\n");
}

#[test]
fn nothing_is_written_through_a_link_out_of_the_root() {
    let outside = Dir::new();
    let file = outside.write("ipv4/tcp_ecn", "2\n");
    let climbing = format!("{}{file}", "../".repeat(20));
    for (link, target) in [
        ("proc/sys/net/ipv4/tcp_ecn", file.clone()),
        ("proc/sys/net/ipv4/tcp_ecn", climbing),
        ("proc/sys/net", outside.path("")),
        ("run", outside.path("")),
        ("run/rocemark", outside.path("")),
    ] {
        let tree = unset_host();
        sh(&format!("rm -rf {}", tree.0.path(link)));
        tree.link(link, &target);
        let ran = rocemark(&format!("apply --root {}", tree.root())).exits(2);
        assert!((ran.out + &ran.err).contains("leads out of the tree"), "{link}");
        assert_eq!(
            sh(&format!("cd {}; grep -r ''; ls", outside.path(""))),
            "ipv4/tcp_ecn:2\nipv4\n"
        );
    }
}

#[test]
fn a_link_that_stays_inside_the_root_is_followed() {
    let tree = unset_host();
    tree.0.write("elsewhere", "2\n");
    tree.link("proc/sys/net/ipv4/tcp_ecn", "../../../../elsewhere");
    rocemark(&format!("apply --root {}", tree.root())).ok();
    assert_eq!(tree.0.read("elsewhere"), "1\n");
}

#[test]
fn a_fifo_is_refused_and_not_waited_for() {
    for fifo in [TOS, "run/rocemark/apply.json"] {
        let tree = unset_host();
        let path = tree.0.write(fifo, "");
        sh(&format!("rm {path}; mkfifo {path}"));
        let mut apply = tool(&format!("rocemark apply --root {}", tree.root()));
        let ran = Running::start(&mut apply).wait().exits(2);
        assert!((ran.out + &ran.err).contains("not a plain file"), "{fifo}");
    }
}
