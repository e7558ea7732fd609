//! `apply` and `exec`, judged on the wire by tcpdump.

use crate::fabric::{Job, on_the_wire, set_up};
use crate::support::*;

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
