//! Recording beside the datapath, on a full disk, and who may read the result.

use crate::fixtures::agent_recorder::*;
use crate::support::command::{get, metric};
use crate::support::*;

#[test]
fn flows_and_a_change_of_mode_are_recorded() {
    need!(root);
    let (lab, tree) = (Lab::new(), port());
    let file = tree.0.path("history.db");
    let _run = recording(&tree, &file, &format!("-i {TX} --pin-dir /sys/fs/bpf/rocemark"));
    lab.send(&writes(40, CE));
    recorded("qps", &file, json!({"type": "episode", "id": "congestion"}));
    wait_until("all of the marks", || {
        recorded("qps", &file, json!({"type": "troubled_flow"}))["counts"]["ce_received"] == 40
    });
    rocemark(&format!("attach -i {TX} --mode rewrite")).ok();
    recorded(
        "nic",
        &file,
        json!({"type": "setting", "setting": "mode", "from": "observe", "to": "rewrite"}),
    );
}

#[test]
fn a_full_disk_stops_no_marking_and_recording_comes_back() {
    need!(root, "tcpdump");
    let (lab, tree) = (Lab::new(), port());
    let disk = tree.0.path("disk");
    sh(&format!("mkdir {disk}; mount -t tmpfs -o size=1m tmpfs {disk}"));
    let file = format!("{disk}/history.db");
    let mut run = recording(&tree, &file, &format!("-i {TX} --mode rewrite --listen 0"));
    let ready = run.wait_for_record(json!({"type": "ready"}));
    let metrics = || get(ready["listen"].as_str().unwrap(), "/metrics").unwrap().1;
    recorded("nic", &file, json!({"type": "port"}));
    sh(&format!("cat /dev/zero > {disk}/ballast 2> /dev/null || true"));
    run.wait_for_log("full", 1);
    tree.count("mlx5_0", "rp_cnp_handled", 9500);
    let wire = lab.tcpdump("udp", 1, || lab.send(&writes(1, 0)));
    let seen = sh(&format!("tcpdump -nvr {wire}"));
    assert!(seen.contains("tos 0x68"), "{seen}");
    assert_eq!(metric(&metrics(), "rocemark_history_writing", ""), 0.0);
    sh(&format!("rm {disk}/ballast"));
    run.wait_for_log("written again", 1);
    recorded("nic", &file, json!({"type": "port", "cnp_handled": 500}));
    assert_eq!(metric(&metrics(), "rocemark_history_writing", ""), 1.0);
    run.stop();
    sh(&format!("umount {disk}"));
}

#[test]
fn a_file_that_is_not_ours_is_left_as_it_is() {
    need!("sqlite3");
    let tree = port();
    let later = tree.0.path("later.db");
    recording(&tree, &later, "").stop();
    let foreign = tree.0.path("foreign.db");
    sh(&format!(
        "sqlite3 {later} 'PRAGMA user_version = 2'; sqlite3 {foreign} 'CREATE TABLE jobs (id)'"
    ));
    let notes = tree.0.write("notes.txt", "keep me\n");
    for (file, why) in [(later, "format 2"), (foreign, "not a history"), (notes, "not a history")] {
        let before = std::fs::read(&file).unwrap();
        let run = recording(&tree, &file, "");
        run.wait_for_log(why, 1);
        tree.count("mlx5_0", "rp_cnp_handled", 9000 + before.len() as u64 * 100);
        run.stop();
        assert!(std::fs::read(&file).unwrap() == before, "{file}");
    }
}

#[test]
fn it_is_for_root_and_the_group_of_its_directory() {
    need!(root, "setpriv");
    let tree = port();
    let (root, file) = (tree.root(), tree.0.path("var/lib/rocemark/history.db"));
    sh(&format!("chgrp 4242 {root}; chmod 2755 {root}; cp {} {root}/rocemark", command::binary()));
    let as_user = |groups, command| {
        let user = format!("setpriv --reuid 65534 --regid 65534 --groups {groups}");
        Ran::of(&mut tool(&format!("{user} {root}/rocemark --root {root} {command}")))
    };
    let nobody = |groups| as_user(groups, "nic --since 1h");
    // The second finds the files open to all.
    for _ in 0..2 {
        let run = recording(&tree, &file, "");
        wait_until("the rights", || nobody(65534).err.contains("use sudo"));
        recorded("nic", &file, json!({"type": "port"}));
        assert!(nobody(4242).ok().out.contains("mlx5_0/1"));
        assert!(as_user(65534, "why --duration 50ms").out.contains("use sudo"));
        run.stop();
        assert!(nobody(4242).ok().out.contains("mlx5_0/1"));
        assert_eq!(sh(&format!("stat -c %a {file}*; chmod 644 {file}*")), "640\n".repeat(3));
    }
}

#[test]
fn a_bundle_has_no_text_of_any_policy_and_is_its_owners_alone() {
    need!(root);
    let tree = port();
    let file = tree.0.path("history.db");
    for tenant in ["acme", "zenith"] {
        let rule = format!("[[rule]]\nname = 'tenant-{tenant}'\ndst = '10.8.0.0/16'\ndscp = 18\n");
        let policy = tree.0.write("policy.toml", "# PRIVATE\n".repeat(2000) + &rule);
        recording(&tree, &file, &format!("--policy {policy}")).stop();
    }
    recorded("nic", &file, json!({"type": "setting", "setting": "policy"}));
    let (named, piped) = (tree.0.path("named.tar.gz"), tree.0.path("piped.tar.gz"));
    let pack = format!("rocemark bundle --root {} --history {file} --duration 50ms", tree.root());
    sh(&format!("umask 0; SUDO_UID=1234 SUDO_GID=99 {pack} {named}; {pack} - > {piped}"));
    assert_eq!(sh(&format!("stat -c '%a %u' {named} {piped}")), "600 1234\n600 0\n");
    let content = sh(&format!("zcat {named} {piped} | tr -cd '[:print:]'"));
    assert!(content.contains("(withheld)"));
    for secret in ["PRIVATE", "tenant-", "10.8.0.0"] {
        assert!(!content.contains(secret), "{secret}");
    }
    assert!(sh(&format!("tar -tvzf {named}")).lines().all(|line| line.starts_with("-rw-------")));
}
