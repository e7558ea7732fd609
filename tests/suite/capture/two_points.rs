//! One flow in two captures: what changed between them, and what was lost.

use crate::support::*;

/// Frames with their times in microseconds.
type Capture = Vec<(u64, Frame)>;

/// 100 writes at `tos` with their ACKs.
fn connection(tos: u8) -> Capture {
    let message = |psn| [data(0x21, psn).tos(tos), ack(0x11, psn, 0)];
    (0..).step_by(10).zip((0..100).flat_map(message)).collect()
}

/// As seen `routers` hops after host 1, of 3 in all, by a clock that is `ahead`.
fn file(capture: &[(u64, Frame)], routers: Option<u8>, ahead: u64) -> Vec<u8> {
    let ttl = |frame: &Frame| match routers {
        Some(routers) if frame.src == v4(1) => 64 - routers,
        Some(routers) => 61 + routers,
        None => 64,
    };
    let build = |frame: &Frame| edit_ipv4(frame, |header| header[8] = ttl(frame));
    timed_pcap(capture.iter().map(|(time, frame)| (time + ahead, build(frame))))
}

/// Reads the files in both orders, which must give the same findings.
#[track_caller]
fn read_all(files: &[(&str, Vec<u8>)]) -> Records {
    let dir = Dir::new();
    for (name, content) in files {
        dir.write(name, content);
    }
    let run = |names: &[&str]| {
        let command = format!("rocemark read {} --format json", names.join(" "));
        Ran::of(tool(&command).current_dir(dir.path(""))).ok().records()
    };
    let mut names: Vec<&str> = files.iter().map(|(name, _)| *name).collect();
    let records = run(&names);
    names.reverse();
    let findings = json!({"type": "finding"});
    assert_eq!(records.all(findings.clone()), run(&names).all(findings));
    records
}

/// The sender's clock is an hour ahead.
#[track_caller]
fn routed(tx: &[(u64, Frame)], rx: &[(u64, Frame)]) -> Records {
    read_all(&[("tx", file(tx, Some(0), 3_600_000_000)), ("rx", file(rx, Some(3), 0))])
}

#[test]
fn a_sender_that_is_right_is_not_blamed() {
    let records = routed(&connection(106), &connection(2));
    records.assert_finding("remarked", "fail", &["DSCP 26 at tx is 0 at rx", "by its TTL"]);
    assert_eq!(records.faults(), ["remarked"]);

    let records = routed(&connection(106), &connection(104));
    records.assert_finding("ecn-cleared", "warn", &["on at tx and off at rx"]);
    assert_eq!(records.faults(), ["ecn-cleared"]);

    assert_eq!(routed(&connection(106), &connection(0)).faults(), ["ecn-cleared", "remarked"]);
    assert!(routed(&connection(106), &connection(106)).faults().is_empty());
}

#[test]
fn a_sender_that_is_wrong_is_still_blamed() {
    let records = routed(&connection(0), &connection(106));
    records.assert_finding("remarked", "warn", &["DSCP 0 at tx is 26 at rx"]);
    assert_eq!(records.faults(), ["mismarked", "not-ect", "one-way-marking", "remarked"]);

    let records = routed(&connection(42), &connection(2));
    records.assert_finding("mismarked", "fail", &["at DSCP 10"]);
    records.assert_finding("remarked", "fail", &["DSCP 10 at tx is 0 at rx"]);
}

#[test]
fn acks_and_cnps_are_remarked_on_the_way_back() {
    let with = |ack_tos, cnp_tos| {
        let mut capture = connection(106);
        for (_, frame) in capture.iter_mut().skip(1).step_by(2) {
            frame.tos = ack_tos;
        }
        capture.push((2000, cnp(0x11).tos(cnp_tos)));
        capture
    };
    let records = routed(&with(2, 194), &with(106, 194));
    records.assert_finding("remarked", "fail", &["DSCP 26 at rx is 0 at tx"]);
    assert_eq!(records.faults(), ["remarked"]);

    let records = routed(&with(106, 2), &with(106, 194));
    records.assert_finding("remarked", "warn", &["CNPs' DSCP 48 at rx is 0 at tx"]);
    assert_eq!(records.faults(), ["remarked"]);
}

#[test]
fn on_one_subnet_weaker_clues_tell_the_order() {
    let remarked = |tx: &Capture, rx: &Capture, ahead| {
        let records = read_all(&[("tx", file(tx, None, 0)), ("rx", file(rx, None, ahead))]);
        assert!(!records.faults().contains(&"mismarked"));
        records.finding("remarked")
    };
    let (tx, rx) = (connection(106), connection(2));
    assert!(remarked(&tx, &rx, 0).contains("which point comes first cannot be told"));
    assert!(remarked(&tx, &rx, 5).contains("tx comes first only if the clocks agree"));

    let mut marked = rx.clone();
    marked[20].1.tos = 3;
    assert!(remarked(&tx, &marked, 0).contains("tx comes first, as it has no CE marks"));

    let mut prompt = rx;
    prompt.iter_mut().step_by(2).for_each(|(time, _)| *time += 8);
    assert!(remarked(&tx, &prompt, 0).contains("tx comes first, as ACKs take longer"));
}

#[test]
fn a_job_that_changed_its_class_was_not_remarked() {
    let (wrong, right) = (connection(2), connection(106));
    let changed = [&right[..100], &wrong[100..]].concat();
    let later = 60_000_000;
    let at = |capture: &[_], routers, ahead| file(capture, Some(routers), ahead);
    for files in [
        vec![("run1", at(&wrong, 0, 0)), ("run2", at(&right, 0, later))],
        vec![("part1", at(&changed[..100], 0, 0)), ("part2", at(&changed[100..], 0, 0))],
        vec![("tx", at(&changed[..80], 0, 0)), ("rx", at(&changed, 3, 0))],
        vec![
            ("tx1", at(&wrong, 0, 0)),
            ("rx1", at(&wrong, 3, 0)),
            ("tx2", at(&right, 0, later)),
            ("rx2", at(&right, 3, later)),
        ],
    ] {
        let records = read_all(&files);
        assert!(records.faults().contains(&"mismarked"));
        assert!(!records.faults().contains(&"remarked"), "{}", records.finding("remarked"));
    }
}

#[test]
fn three_points_narrow_it_down_and_later_parts_are_excused() {
    let (right, wrong) = (connection(106), connection(2));
    let records = read_all(&[
        ("tx", file(&right[..60], Some(0), 0)),
        ("leaf", file(&right[..60], Some(1), 0)),
        ("rx1", file(&wrong[..100], Some(3), 0)),
        ("rx2", file(&wrong[140..], Some(3), 0)),
    ]);
    assert_eq!(records.one(json!({"type": "finding"}))["subject"], "leaf > rx1");
}

/// Both ends' captures when the `lost` PSNs are dropped once, and the sender goes back by 4.
fn lossy(lost: &[u32]) -> (Capture, Capture) {
    let (mut tx, mut rx) = (Vec::new(), Vec::new());
    let mut times = (0..).step_by(10);
    let mut send = |frame: Frame, arrives: bool| {
        let time = times.next().unwrap();
        tx.push((time, frame.clone()));
        rx.extend(arrives.then_some((time, frame)));
    };
    for psn in 0..100 {
        if lost.contains(&psn) {
            (psn..psn + 4).for_each(|next| send(data(0x21, next), next != psn));
            send(ack(0x11, psn, 0x60), true);
        }
        send(data(0x21, psn), true);
        send(ack(0x11, psn, 0), true);
    }
    (tx, rx)
}

#[test]
fn loss_is_counted_between_the_points() {
    let (tx, rx) = lossy(&[20, 50, 70]);
    let words = ["3 of 112 requests lost between tx", "3 sequence NAKs"];
    let records = routed(&tx, &rx);
    records.assert_finding("loss", "fail", &words);
    records.one(json!({"id": "loss"}));

    let rotated = [
        ("tx1", file(&tx[..20], Some(0), 0)),
        ("tx2", file(&tx[20..], Some(0), 0)),
        ("rx", file(&rx, Some(3), 0)),
    ];
    read_all(&rotated).assert_finding("loss", "fail", &words);
}

#[test]
fn captures_that_start_and_stop_anywhere_count_no_more_than_was_lost() {
    for lost in [[0, 96], [2, 96]] {
        let (tx, rx) = lossy(&lost);
        for cut in 1..14 {
            for part in [&rx[cut..], &rx[..rx.len() - cut]] {
                let loss = routed(&tx, part).finding("loss");
                assert!(!loss.contains("lost between") || loss.contains(": 2 of 108"), "{loss}");
            }
        }
    }
    let whole = connection(106);
    for (tx, rx) in [(0..200, 7..200), (0..200, 0..151), (30..200, 0..170), (0..90, 110..200)] {
        assert!(routed(&whole[tx], &whole[rx]).faults().is_empty());
    }
}

#[test]
fn what_only_a_capture_missed_is_no_loss() {
    let (whole, mut holed) = (connection(106), connection(106));
    holed.remove(40);
    assert!(routed(&whole, &holed).faults().is_empty());
    assert!(routed(&holed, &whole).faults().is_empty());

    let one_way = |capture: &Capture| -> Capture {
        capture.iter().filter(|(_, frame)| frame.src == v4(1)).cloned().collect()
    };
    let records = routed(&one_way(&whole), &one_way(&holed));
    records.assert_finding("loss", "unknown", &["1 of 100 requests at tx are not in rx"]);

    let doubled: Capture = whole.iter().flat_map(|sent| [sent.clone(), sent.clone()]).collect();
    assert!(!routed(&doubled, &whole).finding("loss").contains("lost between"));
}

#[test]
fn the_same_file_twice_is_no_loss() {
    let content = file(&connection(106), None, 0);
    for second in ["one", "copy"] {
        assert!(
            read_all(&[("one", content.clone()), (second, content.clone())]).faults().is_empty()
        );
    }
}
