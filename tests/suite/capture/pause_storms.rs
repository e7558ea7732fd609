//! Who sends a storm of pause frames, and that no odd clock hides one.

use rocemark::synth::write_pcap;

use crate::support::*;

const START: u64 = 1_700_000_000_000_000_000;
const SECOND: u64 = 1_000_000_000;

/// 100 frames of `quanta`, 400 µs apart, stamped as `stamp` makes of each one's number and time.
fn stamped(quanta: u16, stamp: impl Fn(u64, u64) -> u64) -> Records {
    let frames = (0..100).map(|at| (stamp(at, START + at * 400_000), pfc(3, quanta)));
    let mut file = Vec::new();
    write_pcap(&mut file, 128, frames).unwrap();
    read_file(&file, "")
}

#[test]
fn stamps_of_zero_and_steps_back_leave_a_storm_as_it_is() {
    let stamps: [&dyn Fn(u64, u64) -> u64; 6] = [
        &|at, time| if at == 0 { 0 } else { time },
        &|at, time| if at == 50 { 0 } else { time },
        &|at, time| if at == 99 { 0 } else { time },
        &|at, time| if at % 30 == 5 { 0 } else { time },
        &|at, time| if at == 50 { SECOND } else { time },
        &|at, time| if at >= 50 { time - 3600 * SECOND } else { time },
    ];
    for stamp in stamps {
        let records = stamped(0xffff, stamp);
        records.assert_finding("pause-storm", "fail", &[]);
        let ratio = records.one(json!({"type": "pause"}))["paused_ratio"].as_f64().unwrap();
        assert!((0.8..0.88).contains(&ratio), "{ratio}");
        assert!(stamped(1000, stamp).faults().is_empty());
    }
}

#[test]
fn a_step_forward_makes_a_storm_unknown() {
    let stamps: [&dyn Fn(u64, u64) -> u64; 4] = [
        &|at, time| if at >= 50 { time + SECOND } else { time },
        &|at, time| if at == 50 { time + 86_400 * SECOND } else { time },
        &|at, time| if at == 99 { time + 86_400 * SECOND } else { time },
        &|at, time| if at == 0 { SECOND } else { time },
    ];
    for stamp in stamps {
        stamped(0xffff, stamp).assert_finding("pause-storm", "unknown", &["step of its clock"]);
        assert!(stamped(1000, stamp).faults().is_empty());
    }
    assert!(stamped(0xffff, |at, _| START + at * SECOND).faults().is_empty());
}

#[test]
fn a_clock_that_stands_still_makes_a_storm_unknown() {
    let stamps: [&dyn Fn(u64, u64) -> u64; 3] =
        [&|_, _| 0, &|_, _| START, &|at, _| START + at / 25 * SECOND];
    for stamp in stamps {
        stamped(0xffff, stamp).assert_finding("pause-storm", "unknown", &["do not tell"]);
    }
}

const HOST: [u8; 6] = [2, 0, 0, 0, 0, 1];
const ROUTER: [u8; 6] = [2, 7, 7, 7, 7, 0];
const SWITCH_PORT: [u8; 6] = [2, 7, 7, 7, 7, 5];

/// The link of `host`, which writes at `tos` to a routed peer while `pauser` storms.
fn link(host: u32, pauser: [u8; 6], tos: u8) -> Vec<u8> {
    let from = |mac: [u8; 6], mut frame: Vec<u8>| {
        frame[6..12].copy_from_slice(&mac);
        frame
    };
    let write = Frame::write(v4(host), v4(99), 0x21, 0, 256).tos(tos).build();
    let answer = edit_ipv4(&Frame::ack(v4(99), v4(host), 0x11, 0, 0), |header| header[8] = 61);
    let pauses = (0..20).map(|_| from(pauser, pfc(3, 0xffff)));
    pcap([from(HOST, write), from(ROUTER, answer)].into_iter().chain(pauses))
}

#[test]
fn the_host_that_starts_the_pauses_comes_before_the_switches() {
    let dir = Dir::new();
    let files = [
        dir.write("a", link(1, SWITCH_PORT, 106)),
        dir.write("b", link(2, [2, 0, 0, 0, 0, 2], 106)),
        dir.write("c", link(3, HOST, CE)),
    ];
    let records = Records::of(&format!("read {}", files.join(" ")));
    let storms = records.all(json!({"id": "pause-storm"}));
    let says = |at: usize, field: &str, words: &str| {
        assert!(storms[at][field].as_str().unwrap().contains(words), "{}", storms[at]);
    };
    says(0, "message", "host 10.0.0.3 paused priority 3");
    says(0, "cause", "pauses start here");
    says(1, "message", "it paused priority 3");
    says(2, "message", "the switch port facing 10.0.0.1 paused priority 3");
    says(2, "cause", "the pauses of 10.0.0.3");
}

#[test]
fn a_storm_without_ce_marks_points_at_ecn() {
    let comments =
        |file: Vec<u8>| read_file(&file, "").finding("pause-storm").contains("no CE mark");
    assert!(comments(link(1, SWITCH_PORT, 106)));
    assert!(!comments(link(1, SWITCH_PORT, CE)));
    // A capture of pause frames alone could show no mark.
    assert!(!comments(pcap((0..20).map(|_| pfc(3, 0xffff)))));
}

#[test]
fn a_storm_has_its_own_time_and_names_the_flows_that_it_stopped() {
    let from = |mac: [u8; 6], mut frame: Vec<u8>| {
        frame[6..12].copy_from_slice(&mac);
        frame
    };
    let write =
        |qp, psn, tos| from(HOST, Frame::write(v4(1), v4(99), qp, psn, 256).tos(tos).build());
    let answer = edit_ipv4(&Frame::ack(v4(99), v4(1), 0x11, 0, 0), |header| header[8] = 61);
    // Queue pair 0x22 is done before the pauses, and 0x23 is in another priority.
    let mut frames = vec![(0, write(0x22, 0, 106)), (1, from(ROUTER, answer))];
    frames.extend([(9990, write(0x21, 0, 106)), (9991, write(0x23, 0, 2))]);
    frames.extend((0..30).map(|at| (10_000 + 300 * at, from(SWITCH_PORT, pfc(3, 0xffff)))));
    frames.extend([(20_000, write(0x21, 1, 106)), (20_001, write(0x23, 1, 2))]);
    let records = read_file(&timed_pcap(frames), "");
    let storm = records.one(json!({"id": "pause-storm"}));
    let held = storm["subjects"].as_array().unwrap().iter().filter_map(|one| one.get("dest_qp"));
    assert_eq!(held.collect::<Vec<_>>(), [0x21]);
    let length = storm["end"].as_f64().unwrap() - storm["start"].as_f64().unwrap();
    assert!((0.0089..0.0091).contains(&length), "{storm}");
}
