//! `apply` and `exec`, judged on the wire by tcpdump.

use std::collections::BTreeSet;

use crate::fabric::{Job, set_up};
use crate::support::*;

/// The ToS bytes of the connected and datagram traffic of `work`, in both directions.
fn on_the_wire(work: impl FnOnce()) -> Vec<u8> {
    let dir = Dir::new();
    let tcpdump = Running::start(&mut tool(&format!(
        "tcpdump -Z root --immediate-mode -U -s 96 -B 8192 -i b0 -w {} udp port 4791",
        dir.path("wire")
    )));
    tcpdump.wait_for_log("listening on", 1);
    work();
    tcpdump.stop();
    let is_for_the_manager = |frame: &&Vec<u8>| frame[47..50] == [0, 0, 1];
    frames_of(&dir.path("wire"))
        .iter()
        .filter(|frame| !is_for_the_manager(frame))
        .map(|frame| frame[15])
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

#[test]
fn apply_and_revert_reach_the_wire() {
    set_up();
    let rping = || on_the_wire(|| drop(Job::rping("10.0.0.1", "10.0.0.2").run()));
    let check = || rocemark("check host --format json").records();
    check().assert_finding("default-tos", "fail", &["echo 106"]);
    assert_eq!(Records::of("apply").all(json!({"outcome": "changed"})).len(), 4);
    check().assert_finding("default-tos", "pass", &[]);
    assert_eq!((rping(), sh("sysctl -n net.ipv4.tcp_ecn")), (vec![106], "1\n".into()));
    rocemark("apply --revert").ok();
    assert_eq!((rping(), sh("sysctl -n net.ipv4.tcp_ecn")), (vec![0], "2\n".into()));
}

#[test]
fn exec_gives_each_job_its_own_class() {
    set_up();
    assert_eq!(on_the_wire(|| drop(Job::fi_pingpong().under("rocemark exec --").run())), [106]);
    assert_eq!(
        on_the_wire(|| drop(
            Job::perftest("ib_send_bw", "-x 1 -c UD").under("rocemark exec --tos 40 --").run()
        )),
        [40]
    );
    let two_at_once = || {
        let jobs = [
            Job::perftest("ib_write_bw", "-x 1").under("rocemark exec --dscp 40 --"),
            Job::rping("10.0.0.1", "10.0.0.2").under("rocemark exec --dscp 18 --"),
        ];
        jobs.map(|job| job.start()).into_iter().flatten().for_each(|end| drop(end.wait().ok()));
    };
    assert_eq!(on_the_wire(two_at_once), [74, 162]);
}
