//! Captures that come as streams.

use std::io::Write;
use std::process::Stdio;

use crate::support::*;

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
