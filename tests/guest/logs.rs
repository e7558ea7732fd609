//! `why` on the logs that NCCL and Mooncake write when something is really wrong.

use crate::fabric::{counter, set_up};
use crate::nccl::{held, ranks};
use crate::support::*;

/// Soft-RoCE takes the usual count of 7 retries to mean for ever.
const NCCL: &str = "NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,ENV,NET NCCL_IB_TIMEOUT=16 \
                    NCCL_IB_RETRY_CNT=2 NCCL_IB_MQP_RETRY_CNT=1";
const LITTLE_MEMORY: &str = "setpriv --bounding-set -ipc_lock prlimit --memlock=4096";
const MOONCAKE: &str = "mooncake --metadata_server=P2PHANDSHAKE --local_server_name=127.0.0.1 \
                        --buffer_size=1048576 --block_size=8192 --batch_size=1 --threads=1";

/// A change to the fabric, which is undone when this is dropped.
struct Fault(&'static str);

impl Fault {
    fn new(change: &str, undo: &'static str) -> Self {
        set_up();
        sh(change);
        Self(undo)
    }

    /// The way from a to b is through a router that is not there.
    fn no_route() -> Self {
        Self::new(
            "ip route replace 10.0.0.2 via 10.0.0.99 dev a0 onlink src 10.0.0.1 table 101",
            "ip route replace 10.0.0.2 dev a0 src 10.0.0.1 table 101",
        )
    }

    fn short_mtu() -> Self {
        // IPv6 needs more, and the switch's port has no address.
        Self::new("ip -n switch link set to-b0 mtu 576", "ip -n switch link set to-b0 mtu 1500")
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        sh(self.0);
    }
}

fn answer_to(log: &str) -> Records {
    let dir = Dir::new();
    Records::of(&format!("why {}", dir.write("job.log", log)))
}

#[track_caller]
fn assert_answer(log: &str, id: &str, words: &[&str]) {
    let answer = answer_to(log);
    let cause = answer.one(json!({"type": "cause"}));
    let text = format!("{} {} {}", cause["message"], cause["evidence"], cause["fix"]);
    assert!(cause["id"] == id && words.iter().all(|word| text.contains(word)), "{cause:#}\n{log}");
    assert_eq!(answer.one(json!({"type": "coverage"}))["verdict"], "fault", "{log}");
}

#[track_caller]
fn assert_sound(log: &str) {
    let answer = answer_to(log);
    let coverage = answer.one(json!({"type": "coverage", "causes": 0}));
    assert!(!coverage.to_string().contains("not understood"), "{coverage:#}\n{log}");
}

/// The log of rank 0, which must end with this status. Only it gets `before`, as a peer that failed
/// first would leave it nothing to tell.
#[track_caller]
fn nccl(before: &str, status: i32) -> String {
    let dir = Dir::new();
    let ([own, _], [_, peer]) =
        (ranks(&dir, &format!("{NCCL} {before}"), ""), ranks(&dir, NCCL, ""));
    let [own, _peer] = [own, peer].map(|line| Running::start(&mut tool(&line)));
    own.wait().exits(status).out
}

#[test]
fn nccl_says_what_was_broken() {
    assert_sound(&nccl("", 0));
    assert_answer(&nccl("NCCL_IB_GID_INDEX=9", 1), "job-error", &["GID index 9", "is empty"]);
    assert_answer(&nccl(LITTLE_MEMORY, 1), "job-error", &["locked memory", "ulimit -l"]);
    let fault = Fault::no_route();
    assert_answer(&nccl("", 1), "unreachable", &["rxe_a", "10.0.0.2", "no neighbour answers"]);
    drop(fault);
    let fault = Fault::short_mtu();
    assert_answer(&nccl("", 1), "dead-peer", &["10.0.0.2", "MTU"]);
    drop(fault);

    let dir = Dir::new();
    let [mut own, peer] = held(&dir, NCCL);
    drop(peer);
    own.go_on();
    assert_answer(&own.end().exits(1).out, "dead-peer", &["10.0.0.2", "did not answer"]);
}

#[test]
fn mooncake_says_what_was_broken() {
    set_up();
    let start = |before: &str, options: &str| {
        Running::start(&mut tool(&format!("env MC_GID_INDEX=1 {before} {MOONCAKE} {options}")))
    };
    let target = start("", "--mode=target --device_name=rxe_b");
    target.wait_for_log("DRAM is used", 1);
    let log = target.so_far().err;
    let segment = log.split("listening on ").nth(1).unwrap().lines().next().unwrap();
    let initiator = |before: &str, seconds: u32| {
        let options = format!("--device_name=rxe_a --operation=write --segment_id={segment}");
        start(before, &format!("{options} --duration={seconds}"))
    };
    // It goes on trying for long, and the first error is all that a user waits for.
    let until = |program: Running, words: &str| {
        program.wait_for_log(words, 1);
        program.so_far().err
    };

    assert_sound(&initiator("", 1).wait().ok().err);
    let log = initiator("MC_GID_INDEX=9", 1).wait().err;
    assert_answer(&log, "job-error", &["no RDMA device", "GID index 9", "MC_GID_INDEX"]);
    assert_answer(&initiator(LITTLE_MEMORY, 1).wait().err, "job-error", &["locked memory"]);
    let fault = Fault::no_route();
    let log = until(initiator("", 60), "Cannot make connection");
    assert_answer(&log, "unreachable", &["rxe_a", "10.0.0.2", "no neighbour answers"]);
    drop(fault);
    let fault = Fault::short_mtu();
    let log = until(initiator("", 60), "retry counter exceeded");
    assert_answer(&log, "dead-peer", &["rxe_a", "MTU"]);
    drop(fault);

    let connections = target.so_far().err.matches("RDMA ready ACK").count();
    let running = initiator("", 60);
    target.wait_for_log("RDMA ready ACK", connections + 1);
    // A peer that dies in the middle of its handshake is another fault, with other words.
    let before = counter("rxe_b", "rcvd_pkts");
    wait_until("the transfer", || counter("rxe_b", "rcvd_pkts") > before + 100);
    drop(target);
    let log = until(running, "connect()");
    assert_answer(&log, "dead-peer", &["rxe_b", "did not answer"]);
}
