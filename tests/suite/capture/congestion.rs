//! Congestion is found wherever in a capture it lies, and healthy traffic stays silent.

use crate::support::*;

/// A packet of a connection from `sender` to host 9.
fn write(sender: u32, psn: u32, is_marked: bool) -> Frame {
    Frame::write(v4(sender), v4(9), 0x20 + sender, psn, 64).tos(106 + u8::from(is_marked))
}

fn flow(packets: u32, is_marked: impl Fn(u32) -> bool) -> Vec<(u64, Vec<u8>)> {
    (0..packets).map(|psn| (u64::from(psn), write(1, psn, is_marked(psn)).build())).collect()
}

fn has(id: &str, frames: Vec<(u64, Vec<u8>)>) -> bool {
    read_file(&timed_pcap(frames), "").faults().contains(&id)
}

#[test]
fn neither_calm_nor_more_congestion_hides_a_burst() {
    for (burst, starts) in [(200, &[0][..]), (200, &[0, 59_800]), (60, &[7, 30_000, 59_000])] {
        let is_marked = |psn| starts.iter().any(|start| (*start..start + burst).contains(&psn));
        assert!(has("congestion", flow(60_000, is_marked)), "{burst} marks at {starts:?}");
    }
}

#[test]
fn thin_marks_count_when_they_last() {
    assert!(has("congestion", flow(30_000, |psn| psn % 200 == 0)));
    assert!(!has("congestion", flow(3000, |psn| psn % 200 == 0)));
    assert!(!has("congestion", flow(60_000, |psn| psn % 600 == 0)));
    assert!(!has("congestion", flow(60_000, |psn| psn % 20_000 < 20)));
}

#[test]
fn a_burst_is_found_wherever_the_capture_was_rotated() {
    let frames = flow(20_000, |psn| (15_000..15_060).contains(&psn));
    for cut in [5000, 15_030, 19_000] {
        let dir = Dir::new();
        let first = dir.write("first", timed_pcap(frames[..cut].to_vec()));
        let second = dir.write("second", timed_pcap(frames[cut..].to_vec()));
        for files in [format!("{first} {second}"), format!("{second} {first}")] {
            let records = Records::of(&format!("read {files}"));
            records.assert_finding("congestion", "warn", &["60 CE marks within 60 packets"]);
        }
    }
}

#[test]
fn marks_on_acknowledgements_slow_no_data() {
    let exchange = |psn| [data(0x21, psn), ack(0x11, psn, 0).tos(CE)];
    assert_eq!(read((0..100).flat_map(exchange)).faults(), [""; 0]);
}

#[test]
fn an_incast_needs_its_senders_at_the_same_time() {
    let marked = |sender, start: u64| {
        (0..100).map(move |psn| (start + u64::from(psn), write(sender, psn, true).build()))
    };
    for (lag, is_incast) in [(0, true), (40, true), (100, false), (50_000_000, false)] {
        let mut frames: Vec<_> =
            (1..=3).flat_map(|sender| marked(sender, lag * u64::from(sender))).collect();
        frames.sort();
        assert_eq!(has("incast", frames), is_incast, "{lag} µs apart");
    }
}

#[test]
fn json_names_every_slowed_flow() {
    let turn = |psn| (1..=8).map(move |sender| write(sender, psn, true));
    let records = read((0..20).flat_map(turn));
    for (id, dest_qp) in [("congestion", json!(0x28)), ("incast", json!(null))] {
        let subjects = records.one(json!({"id": id}))["subjects"].as_array().unwrap();
        assert_eq!(subjects.len(), 1 + 8);
        assert!(
            subjects.contains(&json!({"src": "10.0.0.8", "dst": "10.0.0.9", "dest_qp": dest_qp}))
        );
    }
}

#[test]
fn simulated_fabrics() {
    for (name, is_congested, is_incast) in [
        ("healthy-ring", false, false),
        ("slow-link-receiver", true, false),
        ("collision-sender", true, false),
        ("busy-receiver", true, false),
        ("incast-receiver", true, true),
    ] {
        let file = project(&format!("tests/data/simulated/{name}.pcap.zst"));
        let records = Records::of(&format!("read {}", file.display()));
        let found = ["congestion", "incast"].map(|id| records.faults().contains(&id));
        assert_eq!(found, [is_congested, is_incast], "{name}");
    }
}

#[test]
fn a_clock_that_goes_back_inflates_no_rate() {
    let steady = |step_back: u64| {
        let time = |psn: u64| 5_000_000 + 1000 * psn - if psn < 500 { 0 } else { step_back };
        let frames = (0..1000).map(|psn| (time(psn.into()), write(1, psn, false).build()));
        read_file(&timed_pcap(frames), "").flows()[0].clone()
    };
    let sound = steady(0);
    assert_eq!(steady(5500)["peak_bits_per_second"], sound["peak_bits_per_second"]);
    let stepped = steady(2_000_000);
    assert!(stepped["peak_bits_per_second"].is_null() && stepped["bits_per_second"].is_null());
    assert!(stepped["first_seen"].as_f64() < sound["first_seen"].as_f64());
}
