//! The counters of switch ports, from sFlow.

use std::net::UdpSocket;
use std::time::{Duration, Instant};

use roce_formats::capture::Collector;
use roce_model::policy::Policy;
use roce_model::{Meter, Metric};

use crate::fixtures::capture_sflow::{
    assert_among, datagram, file_of, opaque, read_datagrams, words,
};
use crate::fixtures::capture_sflow_counters::*;
use crate::support::dice::Dice;
use crate::support::*;

const IDLE: Port = Port {
    index: 7,
    bytes: [0; 2],
    packets: [0; 2],
    discards: [0; 2],
    errors: [0; 2],
    fcs_errors: 0,
    pfc: None,
};

/// Readings that are 10 s apart by the agent's clock.
fn read_port(readings: &[Port]) -> Records {
    read_datagrams((1..).zip(readings).map(|(number, port)| port.datagram(number, 10_000 * number)))
}

#[test]
fn two_readings_give_rates_by_the_agents_clock() {
    let first = Port { bytes: [5000, 7000], packets: [50, 70], discards: [9, 9], ..IDLE };
    let second = Port { bytes: [15_000, 27_000], packets: [60, 90], ..first };
    let records = read_port(&[first, second]);
    assert_has(
        port(&records),
        json!({
            "source": "sflow", "device": "10.0.0.101", "port": 7, "netdev": "Ethernet7",
            "rx_bytes": 15_000, "rx_bytes_per_second": 1000.0, "tx_packets_per_second": 2.0,
            "tx_discards": 9, "tx_discards_per_second": 0.0, "pause_frames": null,
            "ce_received": null,
        }),
    );
    assert_eq!(records.faults(), [""; 0]);

    // What a switch counted at some time in the past says nothing of now.
    let records = read_port(&[Port { fcs_errors: 5, ..first }]);
    assert_has(port(&records), json!({"crc_errors": 5, "crc_errors_per_second": null}));
    assert_eq!(records.faults(), [""; 0]);
}

#[test]
fn the_table_shows_switch_ports() {
    let dir = Dir::new();
    let later = Port { bytes: [10_000, 0], discards: [0, 420], ..IDLE };
    let file = dir.write("in", file_of([IDLE.datagram(1, 1000), later.datagram(2, 11_000)]));
    let table = rocemark(&format!("read {file}")).ok().out;
    let row = table.lines().find(|line| line.starts_with("10.0.0.101/7")).expect(&table);
    assert!(["Ethernet7", " 42"].iter().all(|cell| row.contains(cell)), "{table}");
}

#[test]
fn all_ones_is_unknown() {
    let vague = Port { bytes: [u64::MAX, 0], discards: [0, UNKNOWN], fcs_errors: UNKNOWN, ..IDLE };
    let records = read_port(&[IDLE, vague]);
    assert_has(
        port(&records),
        json!({"rx_bytes": null, "tx_bytes": 0, "tx_discards": null, "crc_errors": null}),
    );
    assert_eq!(records.faults(), [""; 0]);
}

#[test]
fn packets_that_may_have_wrapped_unseen_are_unknown() {
    let busy =
        Port { bytes: [500_000_000_000, 200_000_000_000], packets: [125_000_000; 2], ..IDLE };
    assert_has(
        port(&read_port(&[IDLE, busy])),
        json!({
            "rx_bytes_per_second": 5e10, "rx_packets_per_second": null,
            "tx_packets_per_second": 12.5e6,
        }),
    );
}

#[test]
fn wraps_restarts_clears_and_stragglers_add_nothing() {
    for seed in 0..40 {
        let mut dice = Dice(seed);
        let mut clock = [5000, u32::MAX - 45_000][dice.below(2)];
        let start = [1_000_000, u32::MAX - 100][dice.below(2)];
        let mut now = Port { bytes: [1 << 40; 2], discards: [0, start], ..IDLE };
        let (mut datagram_number, mut number) = (100, 100);
        let mut datagrams = Vec::new();
        let mut undisturbed = 0;
        let mut has_reading_before = false;
        // Every second that passes, 6 packets are discarded.
        for _ in 0..30 {
            let seconds = 1 + dice.below(20) as u32;
            clock = clock.wrapping_add(1000 * seconds);
            now.bytes[0] += 1000;
            now.discards[1] = now.discards[1].wrapping_add(6 * seconds);
            datagram_number += 1;
            number += 1;
            match dice.below(20) {
                // The switch reboots, and has counted more than before by its first reading.
                0 if number > 1 => {
                    now.discards[1] = now.discards[1].wrapping_add(77_777);
                    (datagram_number, number, clock) = (1, 1, 900);
                }
                // The counters are cleared, with a new series of numbers or without.
                1 => (now.discards[1], number) = (0, 1),
                2 if now.bytes[0] > 1 << 40 => now = IDLE,
                // The datagram is lost.
                3 => {
                    has_reading_before = false;
                    continue;
                }
                _ if has_reading_before => undisturbed += seconds,
                _ => {}
            }
            has_reading_before = true;
            datagrams.push(datagram(0, datagram_number, clock, &[now.sample(number)]));
            if dice.below(10) == 0 {
                datagrams.push(datagrams[datagrams.len() - 1].clone());
            }
        }
        let mut collector = Collector::new(&Policy::default(), 16);
        for datagram in &datagrams {
            collector.receive(datagram);
        }
        let mut ports = Vec::new();
        collector.read_ports(&mut ports, Instant::now());
        let seconds = ports[0].watched.as_secs();
        assert_eq!(ports[0].growth.get(Metric::TxDiscards), Some(6 * seconds), "seed {seed}");
        assert!(seconds >= undisturbed.into(), "seed {seed}: {seconds} s of {undisturbed}");
    }

    let at =
        |number: u32| Port { discards: [0, 6 * number], ..IDLE }.datagram(number, 1000 * number);
    let records = read_datagrams([1, 3, 2, 4].map(at));
    assert_has(port(&records), json!({"tx_discards": 24, "tx_discards_per_second": 6.0}));
}

#[test]
fn a_port_that_is_sent_to_two_collectors_counts_once() {
    let to = |host: u32, second: u32| {
        let port = Port { discards: [0, 5 * second], ..IDLE };
        Frame { dst: v4(host), ..udp(6343, port.datagram(1000 * host + second, 1000 * second)) }
    };
    let records = read((1..20).flat_map(|at| [to(1, 2 * at), to(2, 2 * at + 1)]));
    records.assert_finding("loss", "warn", &["tx_discards 180", "36s"]);
}

#[test]
fn discards_and_bad_frames_warn() {
    let records = read_port(&[IDLE, Port { discards: [3, 40], fcs_errors: 12, ..IDLE }]);
    records.assert_finding("loss", "warn", &["10.0.0.101/7", "Ethernet7", "tx_discards 40", "10s"]);
    records.assert_finding("link-errors", "warn", &["10.0.0.101/7", "12 frames"]);
}

#[test]
fn pauses_are_judged_by_time_or_else_by_frames_or_the_watchdog() {
    let paused = |pfc: [u32; 5]| {
        let before = pfc.map(|value| if value == UNKNOWN { UNKNOWN } else { 0 });
        read_port(&[Port { pfc: Some(before), ..IDLE }, Port { pfc: Some(pfc), ..IDLE }])
    };
    paused([90, 10, 4_000_000, 0, 0]).assert_finding("pause-storm", "fail", &["40.0% of the time"]);
    paused([5, 0, 100, 2, 2]).assert_finding("pause-storm", "fail", &["watchdog", "2 times"]);
    let as_sonic = |frames| paused([frames, 0, UNKNOWN, UNKNOWN, UNKNOWN]);
    as_sonic(900_000).assert_finding("pause-storm", "fail", &["900000 frames"]);
    assert_has(
        port(&as_sonic(20)),
        json!({"pause_frames": 20, "pause_us": null, "rx_pause": null}),
    );
    assert_eq!(as_sonic(20).faults(), [""; 0]);
    assert_eq!(paused([900_000, 0, 100, 0, 0]).faults(), [""; 0]);
}

#[test]
fn a_record_that_ends_early_is_no_reading() {
    let record = [words(&[1, 7, 1, 1]), opaque(&[0; 40])].concat();
    let records = read_datagrams([datagram(0, 1, 1, &[[words(&[2]), opaque(&record)].concat()])]);
    records.assert_finding("unparsed", "unknown", &["sFlow"]);
    assert!(records.all(json!({"type": "port"})).is_empty());
}

#[test]
fn too_many_ports_are_said_to_be_so() {
    let ports = (1..=8192 + 3).map(|index| Port { index, ..IDLE }.datagram(index, index));
    let records = read_datagrams(ports);
    assert_eq!(records.all(json!({"type": "port"})).len(), 8192);
    assert_among(&records, "capture-incomplete", "unknown", &["3 records"]);
}

#[test]
fn the_rates_of_a_silent_switch_become_unknown() {
    let mut collector = Collector::new(&Policy::default(), 16);
    collector.receive(&IDLE.datagram(1, 30_000));
    collector.receive(&Port { discards: [0, 60], ..IDLE }.datagram(2, 60_000));
    let mut ports = vec![Meter::default()];
    let start = Instant::now();
    for (seconds, rate) in [(0, Some(2.0)), (89, Some(2.0)), (91, None)] {
        collector.read_ports(&mut ports, start + Duration::from_secs(seconds));
        let [_, port] = &ports[..] else { panic!("{ports:?}") };
        assert_eq!(port.rate(port.step.get(Metric::TxDiscards)), rate);
        assert_eq!(port.growth.get(Metric::TxDiscards), Some(60));
    }
}

#[test]
fn the_collector_follows_ports_and_opens_and_ends_an_episode() {
    let mut run = Running::run("--sflow 127.0.0.1:0 --interval 100ms --episode-hold 200ms");
    let ready = run.wait_for_record(json!({"type": "ready"}));
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let send = |number: u32, paused_us| {
        let port = Port { pfc: Some([100, 0, paused_us, 0, 0]), ..IDLE };
        socket
            .send_to(&port.datagram(number, 10_000 * number), ready["sflow"].as_str().unwrap())
            .unwrap();
    };
    send(1, 0);
    send(2, 9_000_000);
    run.wait_for_record(
        json!({"type": "port", "source": "sflow", "pause_us_per_second": 900_000.0}),
    );
    run.wait_for_record(json!({"type": "episode", "id": "pause-storm", "end": null}));
    send(3, 9_000_000);
    wait_until("the episode's end", || {
        let records = run.so_far().records();
        records.all(json!({"type": "episode"})).iter().any(|episode| !episode["end"].is_null())
    });
    run.stop().assert_finding("pause-storm", "fail", &["10.0.0.101/7", "45.0% of the time"]);
}
