//! Steering while the policy is swapped, the agent is killed, and the driver is unloaded under it.
//! Only `cargo xtask stress` runs it.

use rustix::process::Signal;

use super::rack::{Family, PEER, Program, Rack, SENDER, spines};
use super::status;
use crate::fabric::{note, rdma_status, reload_modules};
use crate::support::*;

const RELOADS: usize = 3;
const RUNS: usize = 6;

#[test]
fn every_run_is_spread_through_swaps_kills_and_reloads() {
    let (rack, dir) = (Rack::new("fill"), Dir::new());
    Family::V4.steer(SENDER, PEER);
    let write = |swap: usize| {
        let rule = format!("[[rule]]\nprotocol = 'tcp'\ndst_port = 9\ndscp = {}", 10 + swap % 2);
        dir.write("policy.toml", format!("mode = 'fill'\n{rule}"))
    };
    let options = "--rdma --pin-dir /sys/fs/bpf/rocemark --quiet --no-kprobe --steer-interval 1s";
    let start = || Running::run(&format!("{options} --policy {}", write(0)));
    let mut kills = 0;
    for reload in 1..=RELOADS {
        let mut agent = start();
        reload_modules("");
        sh("for host in x2 y2; do rdma link add rxe_$host type rxe netdev $host; done");
        agent.wait_for_log("learnt again", 1);
        wait_until("the probe", || rdma_status()["ports"].as_array().unwrap().len() == 5);
        let jobs =
            || (0..RUNS).for_each(|_| Program::Nccl.send(Family::V4, [SENDER, PEER], 4, 4096));
        let crossings = rack.crossings(|| {
            std::thread::scope(|scope| {
                let jobs = scope.spawn(jobs);
                while !jobs.is_finished() {
                    for swap in 1..=3 {
                        write(swap);
                        agent.signal(Signal::HUP);
                        agent.wait_for_log("policy reloaded", swap);
                    }
                    agent.signal(Signal::HUP);
                    agent.signal(Signal::KILL);
                    agent.wait();
                    agent = start();
                    kills += 1;
                }
                agent.stop();
            });
        });
        assert_eq!(crossings.len(), 4 * RUNS);
        assert!(crossings.chunks(4).all(|run| spines(run).len() == 4), "{crossings:?}");
        assert_has(&status(), json!({"in_force": true, "steered": 8 * RUNS * reload, "live": 0}));
    }
    assert!(kills >= RELOADS);
    note(&format!("steering: {kills} kills, {RELOADS} reloads of the driver"));
}
