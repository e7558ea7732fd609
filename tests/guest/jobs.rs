//! Whose each queue pair is, and what is said to its owner.

use crate::fabric::{Attached, Held, Job, on_the_wire};
use crate::slurm::Slurm;
use crate::support::*;

#[test]
fn two_slurm_jobs_get_their_own_classes_and_names() {
    let _slurm = Slurm::with(&[]);
    // Each task waits before it connects, as the rules need the jobs' cgroups.
    let start = || {
        let job = Held::start("srun -n 2 connect -k -e -t 2 rxe_a rxe_b");
        job.program.wait_for_log("made", 2);
        job
    };
    let mut jobs = [start(), start()];
    let rule = |job: u32, dscp: u8| {
        let cgroup = sh(&format!("echo -n /sys/fs/cgroup/system.slice/*/job_{job}"));
        format!(
            "[[rule]]\nname = \"{job}\"\nprotocol = \"roce\"\ncgroup = \"{cgroup}\"\ndscp = {dscp}\n"
        )
    };
    let dir = Dir::new();
    let policy = dir.write("policy.toml", rule(1, 18) + &rule(2, 40));
    let _attached = Attached::with(&format!("--mode rewrite --policy {policy}"));
    for (job, tos) in jobs.iter_mut().zip([74, 162]) {
        let wire = on_the_wire(|| {
            job.go_on();
            job.program.wait_for_log("connected", 2);
        });
        assert_eq!(wire, [tos]);
    }

    let (listed, summed) = (Records::of("qps --once"), Records::of("qps --once --by job"));
    for (job, dscp) in [("1", 18), ("2", 40)] {
        for rank in [0, 1] {
            assert_eq!(listed.all(json!({"job": job, "rank": rank, "dscp": dscp})).len(), 2);
        }
        let sums = json!({"ranks": [0, 1], "queue_pairs": 4, "classes": {dscp.to_string(): 4}});
        assert_has(summed.one(json!({"type": "job", "job": job})), sums);
    }
    assert_eq!(listed.faults(), [""; 0]);
    let by_default =
        Records::of(&format!("qps --once --policy {}", dir.write("other.toml", "[roce]")));
    by_default.assert_finding("mismarked", "fail", &["job 2, rank 1, pid"]);
    jobs.into_iter().for_each(|job| drop(job.end().ok()));
}

#[test]
fn the_fix_is_for_the_library_in_use() {
    let _attached = Attached::with("");
    let endless = |options: &str| {
        let line = |device| format!("ib_write_bw -d {device} -F -s 2 -x 1 -D 600 {options}");
        let ends = Job(line("rxe_b"), line("rxe_a") + " 127.0.0.1").start();
        let connected = json!({"pid": ends[1].pid(), "state": "RTS"});
        wait_until("a connection", || !Records::of("qps --once").all(connected.clone()).is_empty());
        ends.iter().for_each(|end| end.signal(rustix::process::Signal::STOP));
        ends
    };
    let check = |end: &Running| rocemark(&format!("check job --pid {} --format json", end.pid()));

    let right = endless("--tclass=106");
    let findings = check(&right[1]).records();
    findings.assert_finding("qp-class", "pass", &["1 connected QP at DSCP 26"]);
    assert!(findings.all(json!({"id": "nccl-class"})).is_empty());
    drop(right);

    let wrong = endless("--tclass=26");
    check(&wrong[1]).exits(1).records().assert_finding(
        "qp-class",
        "fail",
        &["DSCP 6", "--tclass=106"],
    );
    let finding = Records::of("qps --once").finding("mismarked");
    assert!(finding.contains("--tclass=106") && !finding.contains("NCCL"), "{finding}");
}
