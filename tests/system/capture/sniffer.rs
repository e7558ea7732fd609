//! `--capture` with the real tcpdump on a veth.

use rustix::process::Signal;

use crate::support::hosts::Tree;
use crate::support::*;

fn tcpdump_of(run: &Running) -> String {
    sh(&format!("pgrep -P {} tcpdump", run.pid())).trim().into()
}

#[test]
fn flows_and_episodes_come_as_they_happen() {
    need!(root, "tcpdump");
    let lab = Lab::new();
    let mut run = Running::run(&format!("--capture {TX} --interval 200ms --episode-hold 400ms"));
    lab.send(&writes(400, CE));
    run.wait_for_record(json!({"type": "flow", "source": "capture", "interface": TX, "ce": 400}));
    run.wait_for_record(json!({"type": "episode", "id": "congestion", "end": null}));
    run.wait_for_log("episode ended", 1);
    assert!(!sh(&format!("ip -d link show {TX}")).contains("promiscuity 1"));
    let records = run.stop().balanced();
    assert_has(records.all(json!({"type": "capture"})).pop().unwrap(), json!({"dropped": 0}));
    assert!(!records.faults().contains(&"capture-incomplete"));
}

#[test]
fn it_says_how_much_tcpdump_dropped() {
    need!(root, "tcpdump");
    const SENT: u64 = 200_000;
    let lab = Lab::new();
    let mut run = Running::run(&format!("--capture {TX} --interval 100ms"));
    let tcpdump = tcpdump_of(&run);
    sh(&format!("kill -STOP {tcpdump}"));
    lab.send(&writes(SENT as u32, 0));
    sh(&format!("kill -CONT {tcpdump}"));
    let number = |record: &Value, name: &str| record[name].as_u64().unwrap_or(0);
    wait_until("every packet to be accounted for", || {
        let capture = run.wait_for_record(json!({"type": "capture"}));
        number(&capture, "packets") + number(&capture, "dropped") >= SENT
    });
    let records = run.stop();
    let dropped = number(records.all(json!({"type": "capture"})).pop().unwrap(), "dropped");
    assert!(dropped > 0);
    let message = format!("the sniffer dropped {dropped} of");
    assert!(records.0.iter().any(|record| record["message"].to_string().contains(&message)));
    assert!(!records.faults().contains(&"loss"));
}

/// The veth stands in for the device, as libpcap here has no RDMA sniffer.
#[test]
fn an_rdma_sniffers_drops_come_from_the_nic_and_are_never_zero() {
    need!(root, "tcpdump", "ip");
    let (_lab, tree) = (Lab::new(), Tree::new("ens1"));
    sh("ip link add mlx5_0 up type veth peer name other; ip link set other up");
    let sent = |packets: u32| {
        tree.port_file("mlx5_0", "counters/port_rcv_packets", 7);
        tree.port_file("mlx5_0", "counters/port_xmit_packets", packets);
    };
    sent(5000);
    let mut run =
        Running::run(&format!("--capture mlx5_0 --interval 100ms --root {}", tree.root()));
    lab::send_on("mlx5_0", writes(100, 0).iter().map(Frame::build));
    sent(6000);
    run.wait_for_record(json!({"type": "flow", "packets": 100}));
    let records = run.stop();
    assert_has(records.all(json!({"type": "capture"}))[0], json!({"dropped": null}));
    records.assert_finding("capture-incomplete", "unknown", &["about 900 of 1000", "90.0%"]);
}

#[test]
fn tcpdump_and_the_daemon_outlive_each_other_only_one_way() {
    need!(root, "tcpdump");
    let _lab = Lab::new();
    rocemark("run --capture nowhere").refused(&["cannot capture on nowhere", "No such device"]);

    let run = Running::run(&format!("--capture {TX} --interval 100ms"));
    sh(&format!("kill {}", tcpdump_of(&run)));
    run.wait_for_log("tcpdump has ended", 1);
    run.stop().assert_finding("source-failed", "unknown", &["tcpdump has ended"]);

    let run = Running::run(&format!("--capture {TX}"));
    let state = format!("/proc/{}/cmdline", tcpdump_of(&run));
    run.signal(Signal::KILL);
    wait_until("tcpdump to end", || std::fs::read(&state).unwrap_or_default().is_empty());
}
