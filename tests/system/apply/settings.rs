//! `apply` when it is killed, when a value does not stick, and in several namespaces.

use crate::fixtures::apply_settings::*;
use crate::support::*;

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
    need!("strace");
    let tree = unset_host();
    // The write succeeds, and does nothing.
    let ran = Ran::of(&mut tool(&format!(
        "strace -o /dev/null -P {} -e inject=write:retval=2 rocemark apply --format json --root {}",
        tree.0.path("proc/sys/net/ipv4/tcp_ecn"),
        tree.root()
    )))
    .exits(2);
    assert!(
        ran.records().one(json!({"outcome": "refused"}))["reason"]
            .as_str()
            .unwrap()
            .contains("reads back")
    );
    assert_eq!(tree.0.read(TOS), "106\n");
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
