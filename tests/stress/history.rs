//! The history, while its writer is killed at any moment and its disk keeps filling up.

use std::time::Duration;

use rustix::process::Signal;

use crate::support::hosts::Tree;
use crate::support::*;

#[test]
fn nothing_that_was_recorded_is_lost_to_sigkill_or_a_full_disk() {
    need!(root, "sqlite3");
    let _lab = Lab::new();
    let tree = Tree::new(TX);
    tree.counters("mlx5_0", &[("rp_cnp_handled", 0)]);
    let disk = tree.0.path("disk");
    sh(&format!("mkdir {disk}; mount -t tmpfs -o size=16m tmpfs {disk}"));
    let file = format!("{disk}/history.db");
    let options = format!("--root {} --quiet --interval 20ms --history {file}", tree.root());
    let recorded = || {
        let ran = rocemark(&format!("nic --history {file} --since 1h --format json"));
        let records = ran.records();
        let ports = records.all(json!({"type": "port"}));
        ports.first().and_then(|port| port["cnp_handled"].as_u64()).unwrap_or(0)
    };
    let mut counted = 0;
    let mut count = || {
        counted += 100;
        tree.count("mlx5_0", "rp_cnp_handled", counted);
        counted
    };
    let mut safe = 0;
    for round in 0..size(6, 100) {
        let run = Running::run(&options);
        wait_until("recording to go on", || {
            count();
            recorded() > safe
        });
        safe = recorded();
        if round % 2 == 1 {
            sh(&format!("cat /dev/zero > {disk}/ballast 2> /dev/null || true"));
        }
        for _ in 0..round * 37 % 101 {
            count();
            std::thread::sleep(Duration::from_millis(11));
        }
        run.signal(Signal::KILL);
        assert_eq!(run.wait().code, None, "it must not have ended by itself");
        sh(&format!("rm -f {disk}/ballast"));

        let after = recorded();
        assert!((safe..=count()).contains(&after), "{safe} became {after} in round {round}");
        safe = after;
    }
    assert_eq!(
        sh(&format!("sqlite3 {file} 'pragma integrity_check'; ls {disk}")),
        "ok\nhistory.db\n"
    );
    sh(&format!("umount {disk}"));
}
