//! Real RDMA through a bad queue, recorded by an agent at each end, and explained by `why`.

use std::time::{Duration, SystemTime};

use crate::fabric::*;
use crate::support::scenarios::causes_of;
use crate::support::*;

/// The two histories of `work`, and the cabling.
fn recorded(disciplines: &[&str], work: impl FnOnce()) -> Dir {
    set_up();
    let dir = Dir::new();
    let agents = ["a", "b"]
        .map(|host| Running::run(&format!("-i {host}0 --no-kprobe --history {}", dir.path(host))));
    behind(disciplines, work);
    drop(agents.map(Running::stop));
    let node = sh("cat /proc/sys/kernel/hostname");
    let link =
        |host, number| format!("{},rxe_{host}/1,bridge,to-{host}0,10.0.0.{number}\n", node.trim());
    dir.write(
        "links.csv",
        format!("node,port,peer,peer_port,address\n{}{}", link("a", 1), link("b", 2)),
    );
    dir
}

fn writes(options: &str) -> Job {
    Job::perftest("ib_write_bw", &format!("-x 1 --tclass=106 -t 16 -Q 1 {options}"))
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

#[track_caller]
fn assert_names_the_flow_and_the_port(cause: &Value, part: &str) {
    assert_has(&cause[part][0], json!({"src": "10.0.0.1", "dst": "10.0.0.2"}));
    assert!(cause["candidates"].to_string().contains("to-b0"), "{cause:#}");
}

#[test]
fn steady_marks_are_busy_and_become_a_fault_when_the_link_is_slowed() {
    /// Two whole blocks of about 10 s before the fall and three after, wherever the blocks begin.
    const STEADY: u64 = 40;
    const SLOWED: u64 = 38;
    const KILOBITS: f64 = 800.0;
    const TAKEN_AWAY: f64 = 0.6;
    // With a deep bucket, the traffic catches up after the emulator has stood still.
    let shaper =
        |kilobits| format!("root handle 1: tbf rate {kilobits:.0}kbit burst 30000 limit 1000000");
    let mut change = 0.0;
    let dir = recorded(&[&shaper(KILOBITS), RED[1]], || {
        let before = counter("rxe_b", "rcvd_pkts");
        let [server, client] =
            writes(&format!("-s 1024 -q 2 -u 20 -D {}", STEADY + SLOWED)).start();
        wait_until("the first writes", || counter("rxe_b", "rcvd_pkts") > before);
        std::thread::sleep(Duration::from_secs(STEADY));
        change = now();
        let slower = shaper(KILOBITS * (1.0 - TAKEN_AWAY));
        sh(&format!("tc -n switch qdisc change dev to-b0 {slower}"));
        client.wait().ok();
        server.wait().ok();
    });

    let steady = Records::of(&format!("why {} --until {change:.0} --fail-on warn", dir.path("")));
    assert_has(steady.one(json!({"type": "coverage"})), json!({"verdict": "busy"}));
    assert!(steady.all(json!({"type": "cause"})).is_empty(), "{steady:#?}");

    let whole = Records::of(&format!("why {}", dir.path("")));
    assert_has(whole.one(json!({"type": "coverage"})), json!({"verdict": "fault"}));
    let cause = whole.one(json!({"type": "cause"}));
    assert_eq!(cause["id"], "congestion", "{cause:#}");
    assert_names_the_flow_and_the_port(cause, "culprits");
    let late = cause["start"].as_f64().unwrap() - change;
    let share = cause["impact"]["share"].as_f64().unwrap_or_else(|| panic!("{cause:#}"));
    note(&format!(
        "a link that lost {TAKEN_AWAY} of its speed: start {late:+.1} s, impact {share:.3}"
    ));
    assert!(late.abs() <= 20.0, "{late} s after the change: {cause:#}");
    assert!((share - TAKEN_AWAY).abs() <= TAKEN_AWAY / 3.0, "{cause:#}");
}

#[test]
fn loss_from_netem_leads_to_its_link() {
    let dir = recorded(&["root netem loss 5%"], || drop(writes("-n 300 -u 17").run()));
    let cause = causes_of(&dir.path("")).remove(0);
    assert_eq!(cause["id"], "lossy-link", "{cause:#}");
    assert_names_the_flow_and_the_port(&cause, "victims");
}
