//! `check` on a real kernel, and as the real Slurm's Prolog and HealthCheckProgram.

use crate::fabric::set_up;
use crate::slurm::Slurm;
use crate::support::command::binary;
use crate::support::*;

/// Runs this when it is dropped.
struct Undo(&'static str);

impl Drop for Undo {
    fn drop(&mut self) {
        Ran::of(tool("bash -c").arg(self.0));
    }
}

#[test]
fn check_tells_what_is_enforced_and_what_the_kernel_has() {
    set_up();
    let _undo = Undo(
        "rocemark detach; ip rule del pref 2000; for n in 1 2; do rdma link del rxe_e$n; ip link del e$n; done",
    );
    rocemark("attach --rdma --exclude rxe_b -i a0 --mode rewrite").ok();
    let records = rocemark("check --format json").ok().records();
    records.one(json!({
        "type": "enforcement", "mode": "rewrite", "corrected": ["rxe_a/1"], "interfaces": ["a0"],
        "uncovered": ["rxe_b/1"], "uncovered_interfaces": ["b0"],
    }));
    records.one(json!({"id": "roce-mode", "subject": "rxe_a/1", "found": "RoCE v2"}));
    let default_tos = |rail: &str| records.one(json!({"id": "default-tos", "subject": rail}));
    assert_eq!(
        [&default_tos("rxe_a/1")["status"], &default_tos("rxe_b/1")["status"]],
        ["pass", "warn"]
    );
    // It is a pinned link, or before Linux 6.6 a filter.
    sh("find /sys/fs/bpf/rocemark -name '*egress*' -delete; tc filter del dev a0 egress || true");
    assert!(rocemark("check --quiet").exits(1).out.starts_with("FAIL: hook-detached on a0 egress"));

    // Of two rails in one subnet, the main table routes back by one.
    sh("for n in 1 2; do
            ip link add e$n up type veth peer name f$n; ip link set f$n up; ip addr add 10.0.5.$n/24 dev e$n
            sysctl -qw net.ipv4.conf.e$n.rp_filter=1; rdma link add rxe_e$n type rxe netdev e$n
        done");
    let filter = || {
        let records = rocemark("check host --format json").records();
        records.one(json!({"id": "rp-filter", "subject": "10.0.5.0/24"})).clone()
    };
    assert!(
        filter()["message"].as_str().unwrap().contains("ARP is dropped on rxe_e2/1,"),
        "{}",
        filter()
    );
    sh("ip route add 10.0.5.0/24 dev e2 table 89; ip rule add pref 2000 from 10.0.5.2 lookup 89");
    assert_has(&filter(), json!({"status": "pass", "found": "strict"}));
}

#[test]
fn slurm_keeps_jobs_off_a_node_that_has_lost_a_rail() {
    set_up();
    let _undo = Undo(
        "rdma link del rxe_d; ip link del d0; rm /usr/local/bin/rocemark /etc/rocemark/policy.toml",
    );
    let policy = |text: &str| std::fs::write("/etc/rocemark/policy.toml", text).unwrap();
    sh(&format!(
        "mkdir -p /etc/rocemark; ln -sf {} /usr/local/bin/rocemark
        ip link add d0 up type veth peer name d1; ip link set d1 up; ip addr add 10.0.4.1/24 dev d0
        rdma link add rxe_d type rxe netdev d0",
        binary()
    ));
    policy("[host]\nrails = ['rxe_a', 'rxe_d']");
    let script = project("deploy/slurm/node-check").display().to_string();
    let _slurm = Slurm::with(&[format!("Prolog={script}"), format!("HealthCheckProgram={script}")]);
    let reason = || sh("sinfo -h -p all -o %E").trim().to_owned();
    assert_eq!((sh("srun echo ran").trim(), &*reason()), ("ran", "none"));

    // A slip in the policy is no fault of the node.
    policy("[host]\nrials = 2");
    assert_eq!((sh("srun echo ran").trim(), &*reason()), ("ran", "none"));

    policy("[host]\nrails = ['rxe_a', 'rxe_d']");
    sh("ip link set d1 down");
    wait_until("the port to go down", || {
        sh("cat /sys/class/infiniband/rxe_d/ports/1/state").contains("DOWN")
    });
    let refused = Ran::of(&mut tool("srun echo ran"));
    assert!(refused.code != Some(0) && refused.out.is_empty(), "{refused:?}");
    assert_eq!(reason(), "rocemark: FAIL: link-down on rxe_d/1: DOWN; wanted ACTIVE");

    sh("scontrol update NodeName=guest State=DRAIN Reason=mine");
    Ran::of(&mut tool(&script)).exits(1);
    assert_eq!(reason(), "mine");

    // With no job, it is the health check that finds it.
    sh("rdma link del rxe_d; scontrol update NodeName=guest State=RESUME
        echo HealthCheckInterval=2 >> /etc/slurm/slurm.conf; scontrol reconfigure");
    wait_until("the health check", || {
        reason() == "rocemark: FAIL: rails: it has 1 of 2 rails, and lacks rxe_d"
    });
}
