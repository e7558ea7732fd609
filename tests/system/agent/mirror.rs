//! Pause frames and DCBX that reach the agent through a mirror.

use std::time::Duration;

use crate::support::lab::send_on;
use crate::support::*;

/// At 1 Gb/s, a frame of the most quanta pauses for 34 ms.
fn watch(lab: &Lab, options: &str) -> Running {
    let options = format!("-i {RX} --mirror --link-speed 1 --interval 200ms {options}");
    lab.at_receiver(|| Running::run(&options))
}

fn tagged(frame: &[u8]) -> Vec<u8> {
    [&frame[..12], &[0x81, 0, 0, 5], &frame[12..]].concat()
}

#[test]
fn every_kind_of_mirror_gives_what_a_capture_of_it_gives() {
    need!(root);
    let lab = Lab::new();
    let pfc_off = dcbx(&[11, 8, 0]);
    let mut frames = Vec::new();
    for inner in [pfc(3, 100), tagged(&pfc(3, 0)), link_pause(50), pfc_off] {
        frames.extend((0..=4).map(|kind| mirror(kind, &inner).build()));
        frames.push(inner);
    }
    frames.extend((0..=4).map(|kind| mirror(kind, &data(9, kind.into()).build()).build()));
    let run = watch(&lab, "");
    send_on(TX, frames.clone());
    let (live, captured) = (run.stop(), read_file(&pcap(frames), ""));
    for records in [&live, &captured] {
        let of = |priority: Value| {
            records.one(json!({"type": "pause", "priority": priority, "final": true}))
        };
        assert_has(of(json!(3)), json!({"frames": 6, "resumes": 6, "sender": "02:00:00:00:00:09"}));
        assert_has(of(json!(null)), json!({"frames": 6, "resumes": 0}));
        assert_eq!(records.one(json!({"type": "dcbx"}))["pfc"]["enabled"], 0);
        records.assert_finding("dcbx-mismatch", "fail", &[]);
    }
}

#[test]
fn a_storm_is_an_episode_while_it_lasts() {
    need!(root);
    let lab = Lab::new();
    let run = watch(&lab, "--quiet --episode-hold 600ms");
    for _ in 0..100 {
        send_on(TX, [mirror(2, &pfc(3, 0xffff)).build()]);
        std::thread::sleep(Duration::from_millis(5));
    }
    run.wait_for_log("episode started: pause-storm 02:00:00:00:00:09", 1);
    run.wait_for_log("episode ended: pause-storm", 1);
    run.stop().assert_finding("pause-storm", "fail", &["paused priority 3"]);
}

#[test]
fn short_pauses_are_no_storm_and_other_interfaces_do_not_count() {
    need!(root);
    let lab = Lab::new();
    lab.at_receiver(|| lab::add_interface("other"));
    let run = watch(&lab, "");
    send_on(TX, (0..50).map(|_| pfc(3, 1)));
    lab.at_receiver(|| send_on("peer-other", (0..50).map(|_| pfc(4, 0xffff))));
    let records = run.stop();
    assert_has(records.one(json!({"type": "pause", "final": true})), json!({"frames": 50}));
    assert_eq!(records.faults(), [""; 0]);
}

#[test]
fn without_a_packet_socket_pauses_are_unknown_and_flows_still_count() {
    need!(root, "setpriv");
    let lab = Lab::new();
    let command = format!(
        "setpriv --bounding-set=-net_raw rocemark run -i {RX} --mirror --format json --interval 200ms"
    );
    let mut run = lab.at_receiver(|| Running::start(&mut tool(&command)));
    run.wait_for_record(json!({"type": "ready"}));
    lab.send(&[mirror(2, &data(9, 0).build())]);
    let records = run.stop();
    records.assert_finding("source-failed", "unknown", &["pause frames", "CAP_NET_RAW"]);
    assert_has(records.summary(), json!({"roce_packets": 1}));
}
