//! Waiting for `apply`'s journal, and what it holds.

use std::fs::File;

use crate::fixtures::apply_journal::*;
use crate::fixtures::apply_settings::{TOS, is_as_before, unset_host};
use crate::support::*;

#[test]
fn no_umask_lets_others_write_to_it() {
    let tree = unset_host();
    let root = tree.root();
    sh(&format!("umask 0; rocemark apply --root {root}"));
    assert_eq!(sh(&format!("cd {root}; stat -c %a run run/rocemark {JOURNAL}")), "755\n755\n644\n");
}

#[test]
fn a_link_in_the_drafts_place_is_not_followed() {
    let tree = unset_host();
    let bystander = tree.0.write("bystander", "untouched");
    tree.link("open/j.json.new", &bystander);
    sh(&format!("chmod 777 {}", tree.0.path("open")));
    let journal = format!("--journal {}", tree.0.path("open/j.json"));
    assert!(apply(&tree, &journal).ok().err.contains("other users can remove the journal"));
    assert_eq!(tree.0.read("bystander"), "untouched");
    apply(&tree, &format!("{journal} --revert")).ok();
    assert!(is_as_before(&tree));
}

#[test]
fn the_wait_for_the_lock_is_explained_and_ends() {
    let tree = unset_host();
    apply(&tree, "").ok();
    let directory = File::open(tree.0.path("run/rocemark")).unwrap();
    directory.lock().unwrap();
    let holder = format!("process {}", std::process::id());
    apply(&tree, "--revert --lock-timeout 100ms").refused(&["still locked by", &holder]);
    apply(&tree, "--revert --dry-run").ok();
    assert_eq!(tree.0.read(TOS), "106\n");

    let revert = format!("rocemark apply --revert --lock-timeout 1h --root {}", tree.root());
    let waiting = Running::start(&mut tool(&revert));
    waiting.wait_for_log(&format!("waiting up to 1h for {holder}"), 1);
    directory.unlock().unwrap();
    waiting.wait().ok();
    assert!(is_as_before(&tree));
}
