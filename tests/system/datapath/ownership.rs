//! One agent owns a pin directory.

use rustix::process::Signal;

use crate::support::lab::{add_interface, status};
use crate::support::*;

const PINNED: &str = "--pin-dir /sys/fs/bpf/rocemark";

#[test]
fn a_second_daemon_that_would_change_the_state_is_refused() {
    let lab = Lab::new();
    add_interface("w0");
    let owner = Running::run(&format!("-i {TX} --mode rewrite {PINNED}"));
    let before = status();
    let policy = lab.dir.write("other.toml", "[roce]\ndscp = 40");
    let changes = ["-i w0", "--mode drop", &format!("--policy {policy}"), "--idle-timeout 1h"];
    let start =
        |change| Running::start(&mut tool(&format!("rocemark run -i {TX} {change} {PINNED}")));
    for second in changes.map(start) {
        let process = format!("owned by process {}", owner.pid());
        second.wait().refused(&[&process, "stop that one", "rocemark attach"]);
    }
    assert_eq!(status(), before);

    // The operator's own commands are no agents.
    rocemark("attach -i w0 --mode drop").ok();
    assert!(!lab.passes("w0", 0));
}

#[test]
fn a_second_daemon_that_asks_for_nothing_new_watches_and_then_takes_over() {
    let lab = Lab::new();
    add_interface("en0");
    let policy = lab.dir.write("policy.toml", "mode = 'drop'\n");
    let arguments = format!("-i en* --policy {policy} {PINNED}");
    let owner = Running::run(&arguments);
    let standby = Running::run(&arguments);
    standby.wait_for_log(&format!("process {} (rocemark) owns", owner.pid()), 1);

    lab.dir.write("policy.toml", "mode = 'drop'\n[roce]\ndscp = 40\n");
    standby.signal(Signal::HUP);
    standby.wait_for_log("a second agent may not change it", 1);
    assert_eq!(status()["dscp"], 26);
    owner.signal(Signal::HUP);
    owner.wait_for_log("reloaded", 1);

    drop(owner);
    standby.wait_for_log("owns it now", 1);
    assert_eq!(status()["dscp"], 40);
    add_interface("en1");
    wait_until("the new interface", || !lab.passes("en1", 26));
    rocemark(&format!("run -i lo {PINNED}")).refused(&[&format!("process {}", standby.pid())]);
}

#[test]
fn no_update_leaves_a_gap_whether_the_owner_stops_is_killed_or_lingers() {
    let lab = Lab::new();
    let witness = lab.witness();
    let arguments =
        |seconds: u32| format!("-i {TX} --mode rewrite --idle-timeout {seconds} {PINNED}");
    let first = Running::run(&arguments(100));
    let sent = lab::under_load(&data(9, 0).tos(2).build(), || {
        first.stop();
        let second = Running::run(&arguments(101));
        second.signal(Signal::KILL);
        let third = Running::run(&arguments(102));
        let mut fourth =
            Running::start(&mut tool(&format!("rocemark run --format json {}", arguments(103))));
        std::thread::sleep(std::time::Duration::from_secs(1));
        third.stop();
        fourth.wait_for_record(json!({"type": "ready"}));
        fourth.stop();
    });
    assert_has(witness.stop().summary(), json!({"roce_packets": sent, "mismarked": 0}));
    rocemark("detach").ok();
    assert_eq!(sh("ls /sys/fs/bpf | grep -c rocemark || true"), "0\n");
}
