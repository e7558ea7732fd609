//! The counters of switch ports, against those that tshark decodes.

use crate::fixtures::capture_sflow::{datagram, file_of};
use crate::fixtures::capture_sflow_counters::*;
use crate::support::dice::Dice;
use crate::support::*;

/// Asserts that each port's first reading is as tshark decodes it, and gives how many there were.
#[track_caller]
fn compare_with_tshark(file: &str) -> usize {
    let names = [
        ("ifindex", "port"),
        ("ifinoct", "rx_bytes"),
        ("ifoutoct", "tx_bytes"),
        ("ifindisc", "rx_discards_all"),
        ("ifoutdisc", "tx_discards"),
        ("ifinerr", "rx_errors"),
        ("ifouterr", "tx_errors"),
        ("dot3StatsFCSErrors", "crc_errors"),
    ];
    let fields: String =
        names.iter().map(|(field, _)| [" -e sflow_245.", field].concat()).collect();
    let decoded =
        sh(&format!("tshark -r {file} -Y sflow_245.ifindex -T fields -e sflow_245.agent {fields}"));
    let records = Records::of(&format!("read {file}"));
    let mut compared = 0;
    for line in decoded.lines() {
        let (agent, rest) = line.split_once('\t').unwrap();
        let columns: Vec<Vec<&str>> =
            rest.split('\t').map(|cell| cell.split(',').collect()).collect();
        for at in 0..columns[0].len() {
            let mut wanted = json!({"type": "port", "device": agent});
            for (column, (_, name)) in columns.iter().zip(names) {
                let value: u64 = column[at].parse().unwrap();
                wanted[name] = if value == u64::from(UNKNOWN) { Value::Null } else { value.into() };
            }
            records.one(wanted);
            compared += 1;
        }
    }
    compared
}

#[test]
fn counters_are_those_that_tshark_decodes() {
    need!("tshark");
    let mut dice = Dice(1);
    let mut any = || dice.below(1 << 30) as u32;
    let sample = |index| {
        let port = Port {
            index,
            bytes: [u64::from(any()) << 20, u64::from(any()) << 9],
            packets: [any(), any()],
            discards: [any(), any()],
            errors: [any(), any()],
            fcs_errors: any(),
            pfc: Some([any(); 5]),
        };
        port.sample(1)
    };
    let samples: Vec<_> = (1..=6).map(sample).collect();
    let dir = Dir::new();
    assert_eq!(compare_with_tshark(&dir.write("own", file_of([datagram(0, 1, 1, &samples)]))), 6);
}

#[test]
#[ignore = "needs the public samples"]
fn public_counters_agree_with_tshark() {
    need!("tshark");
    let real = public("captures/tcpdump/sflow_multiple_counter_30_pdus.pcap");
    // After these, the ports are read a second time.
    let dir = Dir::new();
    let first_readings = dir.path("real");
    sh(&format!("tshark -r {} -c 23 -F pcap -w {first_readings}", real.display()));
    assert!(compare_with_tshark(&first_readings) > 90);
}
