//! Who may have written `apply`'s journal, and disks without room for it.

use crate::fixtures::apply_journal::*;
use crate::fixtures::apply_settings::{TOS, is_as_before, unset_host};
use crate::support::hosts::Tree;
use crate::support::*;

#[test]
fn a_journal_that_others_could_have_written_is_not_obeyed() {
    need!(root);
    for (tamper, words) in [
        ("chown 1000 apply.json", "belongs to user 1000"),
        ("chmod o+w apply.json", "other users can write"),
        ("chmod g+w apply.json", "other users can write"),
        ("ln apply.json second", "hard links"),
        ("mv apply.json real; ln -s real apply.json", "symbolic link"),
        ("sed -i s,/proc/sys/,/proc/sys/../sys/, apply.json", "not a journal"),
        ("sed -i s,/proc/sys/,/etc/, apply.json", "not a journal"),
        ("truncate -s 17M apply.json", "too large"),
    ] {
        let tree = unset_host();
        apply(&tree, "").ok();
        sh(&format!("cd {}; {tamper}", tree.0.path("run/rocemark")));
        for options in ["--revert", "--revert --dry-run", ""] {
            apply(&tree, options).refused(&[words]);
        }
        assert_eq!(tree.0.read(TOS), "106\n", "{tamper}");
    }
}

/// Runs `script` in the tree, with a disk of two pages at run/, in a mount namespace of its own.
fn on_a_small_disk(tree: &Tree, script: &str) -> Ran {
    let script = format!(
        "mkdir run; mount -t tmpfs -o size=$((2 * $(getconf PAGESIZE))) none run
        fill() {{ cat /dev/zero > run/filler 2>/dev/null || true; }}
        {script}"
    );
    Ran::of(tool("unshare --mount bash -ec").arg(script).current_dir(tree.root()))
}

#[test]
fn revert_needs_no_free_space() {
    need!(root, "unshare");
    let tree = unset_host();
    let script = format!(
        "rocemark apply --root .; fill; rocemark apply --revert --root .; test ! -e {JOURNAL}"
    );
    on_a_small_disk(&tree, &script).ok();
    assert!(is_as_before(&tree));
}

#[test]
fn on_a_full_disk_what_cannot_be_restored_yet_is_kept() {
    need!(root, "unshare");
    let tree = unset_host();
    let script = format!(
        "rocemark apply --root .; fill; mv {TOS} away
        if rocemark apply --revert --root .; then exit 9; fi
        grep -qx 2 proc/sys/net/ipv4/tcp_ecn
        mv away {TOS}; rocemark apply --revert --root ."
    );
    on_a_small_disk(&tree, &script).ok();
    assert!(is_as_before(&tree));
}

#[test]
fn when_the_disk_fills_what_was_changed_is_listed_and_can_be_reverted() {
    need!(root, "unshare");
    let tree = unset_host();
    // There is room for the journal, but not for the draft of the next one.
    let script = "echo > run/filler
        if rocemark apply --root . --format json; then exit 9; fi
        rocemark apply --revert --root . >&2";
    let ran = on_a_small_disk(&tree, script).ok();
    assert!(ran.err.contains("No space left"), "{ran:?}");
    let changes = ran.records();
    assert_eq!(changes.one(json!({"outcome": "changed"}))["setting"], "/proc/sys/net/ipv4/tcp_ecn");
    assert_eq!(changes.all(json!({"outcome": "refused"})).len(), 3);
    assert!(is_as_before(&tree));
}
