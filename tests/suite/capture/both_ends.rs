//! A packet that several captures have counts once in every total, chart and matrix.

use crate::support::*;

const HOUR: u64 = 3_600_000_000;

/// The writes of these PSNs with their ACKs, after so many `routers`. A quarter are marked then.
fn seen(psns: impl Iterator<Item = u32>, routers: u8, ahead: u64) -> Vec<u8> {
    let message = |psn: u32| {
        let tos = if routers > 0 && psn.is_multiple_of(4) { CE } else { 106 };
        let frames = [(data(0x21, psn).tos(tos), 64 - routers), (ack(0x11, psn, 0), 61 + routers)];
        let time = ahead + 20 * u64::from(psn);
        frames.map(|(frame, ttl)| (time, edit_ipv4(&frame, |header| header[8] = ttl)))
    };
    timed_pcap(psns.flat_map(message))
}

fn run(command: &str, files: &[Vec<u8>]) -> (Ran, String) {
    let dir = Dir::new();
    let write = |(at, file)| dir.write(&format!("{at}.pcap"), file);
    let names: Vec<String> = files.iter().enumerate().map(write).collect();
    let ran = rocemark(&format!("{command} {} --html {}", names.join(" "), dir.path("page")));
    (ran.ok(), dir.read("page"))
}

fn counts(files: &[Vec<u8>]) -> [u64; 3] {
    let records = run("read --format json", files).0.records().balanced();
    ["packets", "ce", "repeated_packets"].map(|name| records.summary()[name].as_u64().unwrap())
}

fn pictures(page: &str) -> &str {
    page.split_once("<h2>Over time").unwrap().1.split_once("<h2>Flows").unwrap().0
}

#[test]
fn the_senders_capture_adds_nothing_to_the_receivers() {
    let receiver = seen(0..400, 3, 0);
    let (_, alone) = run("read", std::slice::from_ref(&receiver));
    assert!(pictures(&alone).contains("25.0% CE"));
    for ahead in [0, HOUR] {
        let sender = seen(0..400, 0, ahead);
        for files in [[sender.clone(), receiver.clone()], [receiver.clone(), sender]] {
            assert_eq!(counts(&files), [800, 100, 800]);
            let (csv, page) = run("read --format csv", &files);
            assert!(csv.err.contains("800 packets: 800 RoCE") && page.contains("800 packets: "));
            assert!(pictures(&page).contains("25.0% CE"));
            // Which end's ACKs are charted is open, and with it their time.
            assert!(ahead > 0 || pictures(&page) == pictures(&alone));
            assert!(run("why", &files).1.contains(" and 1 flow,"));
        }
    }
}

#[test]
fn a_capture_from_a_pipe_is_charted_once_too() {
    let dir = Dir::new();
    let [tx, rx] = [0, 3].map(|routers| dir.write(&format!("{routers}"), seen(0..400, routers, 0)));
    sh(&format!(
        "rocemark read {rx} --html {0}1; rocemark read {rx} - --html {0}2 < {tx}",
        dir.path("page")
    ));
    assert_eq!(pictures(&dir.read("page1")), pictures(&dir.read("page2")));
}

#[test]
fn the_fuller_capture_gives_the_packets_and_the_marked_one_the_marks() {
    assert_eq!(counts(&[seen(0..400, 0, 0), seen(100..200, 3, 0)]), [800, 25, 200]);
    let rotated = [(0..150, 0), (150..400, 0), (0..300, 3), (300..400, 3)];
    assert_eq!(counts(&rotated.map(|(psns, routers)| seen(psns, routers, 0))), [800, 100, 800]);
}

#[test]
fn captures_that_start_at_different_moments_add_up() {
    let files = [seen(0..400, 3, 0), seen(300..700, 2, 0)];
    assert_eq!(counts(&files), [1400, 175, 200]);
    let whole = run("read", &[seen(0..700, 3, 0)]).1;
    assert_eq!(pictures(&run("read", &files).1), pictures(&whole));
}

#[test]
fn two_ends_on_one_subnet_count_once_whatever_their_clocks_say() {
    for (first, ahead) in [(0, 2_000_000), (1, 20_000), (1, 3_000_000)] {
        assert_eq!(counts(&[seen(0..400, 0, 0), seen(first..400, 0, ahead)])[0], 800);
    }
    let marked = |psns: std::ops::Range<u32>, ahead: u64, every: u32| {
        let tos = |psn: u32| if psn % every == 1 { CE } else { 106 };
        timed_pcap(
            psns.map(|psn| (ahead + 20 * u64::from(psn), data(0x21, psn).tos(tos(psn)).build())),
        )
    };
    let (ran, page) = run("read", &[marked(0..400, 0, 1), marked(1..400, 20_000, 4)]);
    assert!(ran.out.contains("25.1%") && pictures(&page).contains("25.1% CE"), "{ran:?}");
}

#[test]
fn different_packets_of_one_flow_all_count() {
    // The second part of a rotated capture starts with what is resent.
    assert_eq!(counts(&[seen(0..200, 0, 0), seen(190..400, 0, 300)]), [820, 0, 0]);
    // The job is run again, and both runs are seen at both ends.
    let runs = [(0, 0), (3, 0), (0, HOUR), (3, HOUR)];
    assert_eq!(
        counts(&runs.map(|(routers, ahead)| seen(0..400, routers, ahead))),
        [1600, 200, 1600]
    );
    // Its packets are sprayed over two links.
    let link = |first: u32| {
        let psns = (first..400).step_by(2);
        timed_pcap(psns.map(|psn| (u64::from(psn), data(0x21, psn).build())))
    };
    assert_eq!(counts(&[link(0), link(1)]), [400, 0, 0]);
    // For a while it takes the other link of a bond.
    let sent = |psns: Vec<u32>| {
        timed_pcap(psns.into_iter().map(|psn| (u64::from(psn), data(0x21, psn).build())))
    };
    let links = [(0..100).chain(300..400).collect(), (100..300).collect()];
    assert_eq!(counts(&links.map(sent)), [400, 0, 0]);
}
