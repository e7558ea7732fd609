//! What sFlow lost on its way, and the drops that switches report through it.

use std::net::UdpSocket;

use crate::fixtures::capture_sflow::*;
use crate::support::dice::Dice;
use crate::support::*;

fn notice(number: u32, drops: u32, reason: u32, frame: &Frame) -> Vec<u8> {
    sample(5, &[number, 0, 7, drops, 7, 8, reason], frame, 4)
}

/// A datagram with one sample from each of two ports.
fn numbered(number: u32, uptime_ms: u32) -> Vec<u8> {
    datagram(0, number, uptime_ms, &[compact(number, 0), expanded(number, 0)])
}

#[test]
fn loss_is_told_from_reordering_copies_wrap_and_restarts() {
    for seed in 0..60 {
        let mut dice = Dice(seed);
        let mut first = [1, 70_000, u32::MAX - 150][dice.below(3)];
        let mut clock = [50_000, 3_000_000_000, u32::MAX - 900][dice.below(3)];
        let lives = 1 + dice.below(2);
        let mut arrivals = Vec::new();
        let mut lost = 0;
        for _ in 0..lives {
            let mut life = Vec::new();
            for at in 0..400 {
                clock = clock.wrapping_add(dice.below(20) as u32);
                let datagram = numbered(first.wrapping_add(at), clock);
                // What is lost at either end of a life leaves no gap.
                let is_inner = (1..399).contains(&at);
                if is_inner && seed % 3 > 0 && dice.below(10) == 0 {
                    lost += 1;
                    continue;
                }
                for _ in 0..1 + usize::from(dice.below(10) == 0) {
                    let delay = if is_inner { dice.below(30) as u32 } else { 0 };
                    life.push((at + delay, datagram.clone()));
                }
            }
            life.sort_by_key(|(time, _)| *time);
            arrivals.extend(life.into_iter().map(|(_, datagram)| datagram));
            // The switch reboots, or only its agent does.
            clock = [20_000, clock.wrapping_add(3000)][dice.below(2)];
            first = 1;
        }
        let records = read_datagrams(arrivals);
        let sent = 400 * lives;
        assert_has(records.summary(), json!({"sampled_packets": 2 * (sent - lost)}));
        if lost == 0 {
            assert_complete(&records);
        } else {
            let words = [format!("{lost} of {sent} datagrams"), format!(" {} samples", 2 * lost)];
            records.assert_finding(INCOMPLETE, "unknown", &[&words[0], &words[1]]);
            assert_eq!(records.finding(INCOMPLETE).contains("1 restart"), lives == 2);
        }
    }
}

#[test]
fn stragglers_are_no_loss() {
    let before_the_first = [(9, 900), (7, 700), (10, 1000)];
    let across_a_reboot = [(5000, 800_000), (1, 20_000), (5001, 800_010), (2, 20_100)];
    let two_short_lives = [(3, 10), (1, 20), (2, 30), (3, 40), (4, 50), (5, 5000)];
    for stamps in [&before_the_first[..], &across_a_reboot, &two_short_lives] {
        let datagrams = stamps.iter().map(|&(number, uptime)| numbered(number, uptime));
        assert_complete(&read_datagrams(datagrams));
    }
}

#[test]
fn sub_agents_collectors_and_files_are_numbered_apart() {
    let both = |at| [datagram(1, at, at, &[]), datagram(2, 9000 + 2 * at, at, &[])];
    let records = read_datagrams((1..=5).flat_map(both));
    records.one(json!({"id": INCOMPLETE, "subject": "sFlow from 10.0.0.101, sub-agent 2"}));
    assert_eq!(records.all(json!({"id": INCOMPLETE})).len(), 1);
    records.assert_finding(INCOMPLETE, "unknown", &["4 of 9 datagrams"]);

    let to = |host, number| Frame { dst: v4(host), ..udp(6343, numbered(number, 1000)) };
    assert_complete(&read((1..5).flat_map(|at| [to(1, at), to(2, 500 + at)])));

    let dir = Dir::new();
    let monday = dir.write("monday", file_of([numbered(1, 1000)]));
    let tuesday = dir.write("tuesday", file_of([numbered(90_000, 86_400_000)]));
    assert_complete(&Records::of(&format!("read {monday} {tuesday}")));
}

#[test]
fn two_samplers_on_one_port_do_not_inflate_the_loss() {
    let both = |at| datagram(0, at, at, &[compact(at, 0), compact(1_000_000 + at, 0)]);
    let records = read_datagrams([1, 2, 3, 5].map(both));
    records.assert_finding(INCOMPLETE, "unknown", &["1 of 5 datagrams did not arrive, so"]);
}

#[test]
fn drop_notices_are_findings_and_no_traffic() {
    let roce = (1..=10).map(|number| notice(number, number, 259, &data(9, number)));
    let bare = [words(&[5]), opaque(&words(&[12, 0, 7, 10, 3, 0, 999, 0]))].concat();
    let notices: Vec<_> = roce.chain([notice(11, 10, 258, &tcp(80, 0)), bare]).collect();
    let records = read_datagrams([datagram(0, 1, 1, &notices)]);
    let port = "10.0.0.101/7 > 10.0.0.101/8";
    assert_among(&records, "switch-drop", "fail", &[port, "10 RoCE packets", "no_buffer_space"]);
    assert_among(&records, "switch-drop", "warn", &["1 packet other than RoCE", "acl"]);
    assert_among(&records, "switch-drop", "unknown", &["10.0.0.101/3", "reason 999"]);
    records.assert_finding(INCOMPLETE, "unknown", &["could not send 9 drop notices"]);
    assert_has(records.summary(), json!({"sampled_packets": 0, "roce_packets": 0}));
}

#[test]
fn an_agent_may_count_what_it_cut_off_as_stripped() {
    let stripped = sample(1, &[1, 7, 100, 0, 0, 7, 8], &data(9, 0), 334 - 128);
    let records = read_datagrams([datagram(0, 1, 1, &[stripped])]);
    assert_has(records.flow(json!({})), json!({"packets": 1, "estimated_bytes": 33_000}));
}

#[test]
fn too_many_agents_and_ports_are_said_to_be_so() {
    let agents = (0..16_384 + 5).map(|sub_agent| datagram(sub_agent, 1, 1, &[]));
    read_datagrams(agents).assert_finding(INCOMPLETE, "unknown", &["5 records"]);

    let bare = |port| [words(&[5]), opaque(&words(&[1, 0, 0, 0, port, 0, 259, 0]))].concat();
    let ports = (1..=16_384 + 7).map(|port| datagram(0, port, port, &[bare(port)]));
    read_datagrams(ports).assert_finding(INCOMPLETE, "unknown", &["7 records"]);
}

#[test]
fn the_collector_reports_loss_and_drops() {
    let mut run = Running::run("--sflow 127.0.0.1:0 --interval 100ms");
    let ready = run.wait_for_record(json!({"type": "ready"}));
    let last = [notice(1, 0, 259, &data(9, 0)), sample(1, &[1, 9, 1, 0, 0, 9, 8], &data(77, 0), 4)];
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let datagrams = [1, 2, 6, 4, 4].map(|number| numbered(number, number));
    for datagram in datagrams.into_iter().chain([datagram(0, 7, 7, &last)]) {
        socket.send_to(&datagram, ready["sflow"].as_str().unwrap()).unwrap();
    }
    run.wait_for_record(json!({"dest_qp": 77}));
    let records = run.stop().balanced();
    records.assert_finding(
        INCOMPLETE,
        "unknown",
        &["2 of 7 datagrams", "4 samples", "1 duplicate"],
    );
    assert_among(&records, "switch-drop", "fail", &["1 RoCE packet"]);
}
