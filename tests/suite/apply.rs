//! `apply` on a synthetic tree. The real configfs is in the VM.

use crate::support::hosts::Tree;
use crate::support::*;

const TOS: &str = "sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_tos";
const OLD: [(&str, &str); 4] = [
    ("proc/sys/net/ipv4/tcp_ecn", "2\n"),
    (TOS, "0\n"),
    ("sys/class/net/ens1/ecn/roce_rp/enable/3", "0\n"),
    ("sys/class/net/ens1/ecn/roce_np/cnp_dscp", "0\n"),
];

fn unset_host() -> Tree {
    let tree = Tree::new("ens1");
    OLD.iter().for_each(|(file, value)| drop(tree.0.write(file, value)));
    tree
}

fn is_as_before(tree: &Tree) -> bool {
    OLD.iter().all(|(file, value)| tree.0.read(file) == *value)
}

#[test]
fn it_shows_sets_repeats_and_reverts() {
    let tree = unset_host();
    let with = |options: &str, outcome: &str| {
        tree.run(&format!("apply {options}")).all(json!({"outcome": outcome})).len()
    };
    assert_eq!(with("--dry-run", "would_change"), 4);
    assert!(is_as_before(&tree) && !std::path::Path::new(&tree.0.path("run")).exists());
    assert_eq!((with("", "changed"), with("", "changed"), with("", "lacking")), (4, 0, 3));
    assert!(
        tree.run("check host")
            .0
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
fn revert_works_after_a_kill_at_any_write() {
    need!("strace");
    for write in 1..=8 {
        let tree = unset_host();
        let killed = Ran::of(&mut tool(&format!(
            "strace -o /dev/null -e inject=write:signal=KILL:when={write} rocemark apply --root {}",
            tree.root()
        )));
        assert_ne!(killed.code, Some(0));
        rocemark(&format!("apply --revert --root {}", tree.root())).ok();
        assert!(is_as_before(&tree), "killed at write {write}");
    }
}

#[test]
fn a_value_that_does_not_stick_is_reported_and_the_rest_are_set() {
    let tree = unset_host();
    tree.link("proc/sys/net/ipv4/tcp_ecn", "/dev/null");
    let ran = rocemark(&format!("apply --format json --root {}", tree.root())).exits(2);
    assert!(
        ran.records().one(json!({"outcome": "refused"}))["reason"]
            .as_str()
            .unwrap()
            .contains("reads back")
    );
    assert_eq!(tree.0.read(TOS), "106\n");
}

#[test]
fn a_journal_of_format_1_opens_and_a_later_one_is_left_alone() {
    let (tree, journal) = (Tree::new("ens1"), include_str!("../formats/apply-journal-1.json"));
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
fn each_network_namespace_reverts_its_own_values() {
    need!(root, "mount");
    let lab = Lab::new();
    sh("mount -t tmpfs none /run");
    let ecn = || sh("cat /proc/sys/net/ipv4/tcp_ecn");
    sh("echo 0 > /proc/sys/net/ipv4/tcp_ecn; rocemark apply --exclude '*'");
    lab.at_receiver(|| {
        sh("echo 2 > /proc/sys/net/ipv4/tcp_ecn; rocemark apply --revert");
        assert_eq!(ecn(), "2\n");
    });
    rocemark("apply --revert").ok();
    assert_eq!(ecn(), "0\n");
}
