//! `--capture`, with the real tcpdump on a veth and with streams.

use std::io::Write;
use std::process::Stdio;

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

#[test]
fn a_stream_is_followed_and_its_end_ends_the_run() {
    let (output, mut input) = std::io::pipe().unwrap();
    let line = "rocemark run --capture - --interval 100ms --idle-timeout 300ms --format json";
    let mut run = Running::start(tool(line).stdin(Stdio::from(output)));
    let stream = pcap(writes(600, CE).iter().map(|frame| frame.build()));
    // The cut is in the middle of a packet.
    let (first, second) = stream.split_at(stream.len() / 2);
    input.write_all(first).unwrap();
    run.wait_for_record(json!({"type": "flow", "final": true}));
    input.write_all(second).unwrap();
    drop(input);
    let records = run.wait().ok().records().balanced();
    assert_has(records.summary(), json!({"roce_packets": 600, "ce": 600}));
    assert_eq!(records.flows().len(), 2);
    assert!(records.faults().contains(&"congestion"));
}

#[test]
fn a_stream_gives_the_counts_and_faults_of_read() {
    for name in ["write_loss", "write_tclass26"] {
        let file = capture(name);
        let read = Records::of(&format!("read {file}"));
        let piped = format!("rocemark run --capture - --format json < {file}");
        let streamed = Ran::of(tool("sh -c").arg(piped)).ok().records();
        assert_eq!(streamed.faults(), read.faults(), "{name}");
        for flow in read.flows() {
            let same = json!({"src": flow["src"], "dst": flow["dst"], "dest_qp": flow["dest_qp"]});
            let fields = ["packets", "bytes", "ce", "retransmits", "peer_qp"];
            let ours = streamed.flow(same);
            assert_eq!(fields.map(|field| &ours[field]), fields.map(|field| &flow[field]));
        }
    }
}

#[test]
fn what_is_no_capture_is_refused() {
    for (input, words) in [("echo Permission denied", "not a capture"), ("true", "empty")] {
        let line = format!("{input} | rocemark run --capture -");
        Ran::of(tool("sh -c").arg(line)).refused(&["standard input", words]);
    }
}

#[test]
fn a_stream_that_is_cut_or_never_comes_is_told() {
    let dir = Dir::new();
    let stream = pcap(writes(10, 0).iter().map(|frame| frame.build()));
    let file = dir.write("cut.pcap", &stream[..stream.len() - 5]);
    let cut = format!("rocemark run --capture - < {file}");
    assert!(Ran::of(tool("sh -c").arg(cut)).ok().err.contains("truncated"));
    let (output, _input) = std::io::pipe().unwrap();
    let mut silent = tool("rocemark run --capture - --duration 200ms --format json");
    let records = Running::start(silent.stdin(Stdio::from(output))).wait().records();
    records.assert_finding("source-failed", "unknown", &["no capture has come"]);
}

#[test]
fn the_history_has_the_feedback_of_a_flows_first_interval() {
    let dir = Dir::new();
    let (file, history) = (capture("write_loss"), dir.path("history.db"));
    let piped = format!("rocemark run --capture - --history {history} < {file}");
    Ran::of(tool("sh -c").arg(piped)).ok();
    let read = Records::of(&format!("read {file}"));
    let naks = &read.flow(json!({"dest_qp": 0x44}))["nak_received"];
    let past = Records::of(&format!("qps --history {history}"));
    assert!(naks.as_u64() > Some(0));
    assert_eq!(&past.one(json!({"type": "troubled_flow"}))["counts"]["nak_received"], naks);
}
