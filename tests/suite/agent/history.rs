//! What `nic --since` and `qps --since` make of a history, and how it is kept small.

use roce_formats::history::{DEFAULT_BYTES, LEAST_BYTES};
use roce_model::Metric;
use roce_model::host::QpState;

use crate::fixtures::agent_history::*;
use crate::support::history::{MIDNIGHT, Recording, bytes_on_disk, calm, job, marked_flow};
use crate::support::*;

/// `from` and `to` are seconds after midnight.
fn ask(command: &str, file: &str, from: u64, to: u64) -> Records {
    let (since, until) = (MIDNIGHT as u64 + from, MIDNIGHT as u64 + to);
    Records::of(&format!("{command} --history {file} --since {since} --until {until}"))
}

fn after_midnight(time: &Value) -> f64 {
    time.as_f64().unwrap() - MIDNIGHT
}

#[test]
fn a_night_is_told_with_times_totals_and_findings() {
    let dir = Dir::new();
    let file = night(&dir);
    let records = ask("nic", &file, 0, 600);
    let port = records.one(json!({"type": "port", "device": "mlx5_1"}));
    assert_has(
        port,
        json!({"node": "gpu07", "netdev": "ens1", "rx_packets": 600_000_000, "cnp_handled": 1_800_000}),
    );
    assert_has(
        port,
        json!({"cnp_handled_per_second": 3000.0, "out_of_sequence": 7, "ack_timeouts": null}),
    );
    assert_eq!(port["peaks"]["cnp_handled"], 600_000);
    assert_eq!(records.faults(), ["congestion", "loss", "pause-storm"]);
    for (id, start, end) in
        [("congestion", 100.0, 103.0), ("pause-storm", 200.0, 201.0), ("loss", 400.0, 401.0)]
    {
        let finding = records.one(json!({"id": id, "subject": "mlx5_1/1"}));
        assert_eq!(
            (after_midnight(&finding["start"]), after_midnight(&finding["end"])),
            (start, end)
        );
    }
    assert_eq!(ask("nic", &file, 103, 200).faults(), [""; 0]);
    assert_eq!(ask("nic -i ens0", &file, 0, 600).faults(), [""; 0]);
    assert_eq!(ask("nic --exclude mlx5_1", &file, 0, 600).faults(), [""; 0]);
    let parts = ask("nic -i mlx5_1 --interval 2m", &file, 0, 600);
    let cnps: Vec<&Value> =
        parts.all(json!({"type": "port"})).iter().map(|port| &port["cnp_handled"]).collect();
    assert_eq!(cnps, [1_800_000, 0, 0, 0, 0]);
    rocemark(&format!("nic --history {file} -i ens7")).refused(&["ens7", "ens1"]);
}

#[test]
fn a_table_has_local_times() {
    let dir = Dir::new();
    let mut command = tool(&format!("rocemark nic --history {}", night(&dir)));
    command.args(["--since", "2026-12-01 03:00", "--until", "03:05"]).env("TZ", "MSK-3");
    let shown = Ran::of(&mut command).ok().out;
    for words in [
        "From 2026-12-01 03:00:00 MSK",
        "when: 2026-12-01 03:01:40 to 2026-12-01 03:01:43",
        "1.8M",
        "600k",
    ] {
        assert!(shown.contains(words), "{words}: {shown}");
    }
    assert!(!shown.contains("loss"), "{shown}");
}

#[test]
fn a_time_that_was_not_recorded_is_unknown() {
    let dir = Dir::new();
    let file = night(&dir);
    let mut later = Recording::new(&file, DEFAULT_BYTES, 2);
    later.now.wall += 900.0;
    for _ in 0..60 {
        later.second(|_| calm(5));
    }
    later.close();
    let records = ask("nic", &file, 500, 960);
    let gap = records.one(json!({"id": "history-incomplete", "status": "unknown"}));
    assert_eq!((after_midnight(&gap["start"]), after_midnight(&gap["end"])), (600.0, 900.0));
    for command in ["nic", "qps"] {
        let records = ask(command, &file, 700, 800);
        assert_eq!(records.faults(), ["history-incomplete"]);
        assert!(records.all(json!({"type": "port"})).is_empty());
    }
}

#[test]
fn a_copy_of_its_descriptor_does_not_keep_a_closed_history_in_use() {
    use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

    let dir = Dir::new();
    let file = dir.path("history.db");
    let first = Recording::new(&file, DEFAULT_BYTES, 1);
    let own = pidfd_open(getpid(), PidfdFlags::empty()).unwrap();
    let copies: Vec<_> = (std::fs::read_dir("/proc/self/fd").unwrap().flatten())
        .filter(|link| link.path().read_link().is_ok_and(|target| target.as_os_str() == &*file))
        .map(|link| link.file_name().to_str().unwrap().parse().unwrap())
        .map(|number| pidfd_getfd(&own, number, PidfdGetfdFlags::empty()).unwrap())
        .collect();
    assert!(!copies.is_empty());
    first.close();
    roce_formats::history::Writer::open(file.as_ref(), DEFAULT_BYTES).unwrap();
}

#[test]
fn a_clock_step_loses_nothing_and_is_told() {
    for (step, words) in [(-50.0, "back by 50s"), (400.0, "forward by 6m 40s")] {
        let dir = Dir::new();
        let file = dir.path("history.db");
        let mut recording = Recording::new(&file, DEFAULT_BYTES, 1);
        for second in 0..200 {
            if second == 100 {
                recording.now.wall += step;
            }
            recording.second(|_| calm(10));
        }
        recording.close();
        let records = ask("nic", &file, 0, (200.0 + step) as u64);
        assert_eq!(records.one(json!({"type": "port"}))["rx_packets"], 2000);
        assert!(
            records.one(json!({"id": "history-incomplete"}))["message"]
                .as_str()
                .unwrap()
                .contains(words)
        );
    }
}

#[test]
fn thinning_keeps_totals_and_peaks_and_the_file_under_its_cap() {
    let dir = Dir::new();
    let file = dir.path("history.db");
    let mut recording = Recording::new(&file, LEAST_BYTES, 4);
    let mut largest = 0;
    const SECONDS: u64 = 40_000;
    for second in 0..SECONDS {
        // A clock that is wrong for a while must not make the rest look old.
        match second {
            30_000 => recording.now.wall += 1e8,
            30_100 => recording.now.wall -= 1e8,
            _ => {}
        }
        let entry = recording.second(|port| match (port, second) {
            (2, 1234) => with(calm(1_000_000), Metric::CnpHandled, 600_000),
            _ => calm(1_000_000 + second % 7),
        });
        entry.counts.push(marked_flow(1, second as u32 / 3, 5 + second % 1000));
        largest = largest.max(bytes_on_disk(&file));
    }
    recording.close();
    assert!(largest <= LEAST_BYTES, "{largest}");
    let records = ask("nic -i mlx5_2", &file, 0, 3600);
    let port = records.one(json!({"type": "port"}));
    let packets: u64 =
        (0..3600).map(|second| 1_000_000 + if second == 1234 { 0 } else { second % 7 }).sum();
    assert_has(port, json!({"rx_packets": packets, "cnp_handled": 600_000}));
    assert_eq!(port["peaks"]["cnp_handled"], 600_000);
    let congestion = records.one(json!({"id": "congestion"}));
    assert_eq!(
        (after_midnight(&congestion["start"]), after_midnight(&congestion["end"])),
        (1200.0, 1260.0)
    );
    let last = ask("nic -i mlx5_0 --interval 1s", &file, SECONDS - 30, SECONDS);
    assert_eq!(last.all(json!({"type": "port"})).len(), 30);
}

#[test]
fn what_no_longer_fits_is_dropped_and_said_to_be() {
    let dir = Dir::new();
    let file = dir.path("history.db");
    let mut recording = Recording::new(&file, DEFAULT_BYTES, 1);
    for round in 0..200 {
        recording.queue_pairs =
            Some([job(7, 1, 2, 106), job(100 + round, 10, 800, 106)].concat().into());
        recording.second(|_| calm(10));
    }
    recording.close();
    assert!(bytes_on_disk(&file) > LEAST_BYTES);
    Recording::new(&file, LEAST_BYTES, 1).close();
    assert!(bytes_on_disk(&file) <= LEAST_BYTES);
    let early = ask("qps", &file, 0, 5);
    early.assert_finding("history-incomplete", "unknown", &["queue pairs", "--history-size"]);
    assert_eq!(early.all(json!({"type": "qp"})).len(), 2);
    assert_eq!(ask("qps", &file, 199, 201).all(json!({"pid": 299})).len(), 800);
}

#[test]
fn queue_pairs_have_their_times_owners_and_last_states() {
    let dir = Dir::new();
    let file = dir.path("history.db");
    let mut recording = Recording::new(&file, DEFAULT_BYTES, 1);
    for second in 0..300 {
        let mut listed = match second {
            0..100 => job(41, 16, 4, 0),
            // The same numbers, in the next job.
            150.. => job(42, 16, 4, 106),
            _ => Vec::new(),
        };
        if second >= 250 {
            listed[1].state = QpState::Err;
        }
        recording.queue_pairs = Some(listed.into());
        let entry = recording.second(|_| calm(10));
        if (200..210).contains(&second) {
            entry.counts.push(marked_flow(3, 17, 90));
        }
    }
    recording.close();
    let first = ask("qps", &file, 50, 120);
    assert_eq!(first.all(json!({"type": "qp"})).len(), 4);
    assert_has(
        first.one(json!({"qp": 16})),
        json!({"pid": 41, "dscp": 0, "start": MIDNIGHT + 1.0, "end": MIDNIGHT + 100.0}),
    );
    first.assert_finding("mismarked", "fail", &["pid 41 (python3) opened 4 QPs at DSCP 0"]);

    // An agent that starts later goes on with the same rows, and keeps the classes that it missed.
    let mut restarted = Recording::new(&file, DEFAULT_BYTES, 1);
    restarted.now.wall += 301.0;
    let mut listed = job(42, 16, 4, 106);
    listed[1].state = QpState::Err;
    listed.iter_mut().for_each(|qp| qp.requested_tos = None);
    restarted.queue_pairs = Some(listed.into());
    restarted.second(|_| calm(10));
    restarted.close();
    let second = ask("qps", &file, 120, 302);
    assert_eq!(second.faults(), ["history-incomplete", "qp-failed"], "the restart took a second");
    assert_has(
        second.one(json!({"qp": 17})),
        json!({"pid": 42, "dscp": 26, "state": "ERR", "state_since": MIDNIGHT + 251.0, "end": null}),
    );
    let flow = second.one(json!({"type": "troubled_flow", "src": "10.0.0.3", "dest_qp": 17}));
    assert_eq!(
        (&flow["counts"]["ce_received"], after_midnight(&flow["start"])),
        (&json!(900), 200.0)
    );
}

#[test]
fn a_short_restart_and_a_missing_port_are_unknown() {
    let dir = Dir::new();
    let file = night(&dir);
    let mut later = Recording::new(&file, DEFAULT_BYTES, 2);
    later.now.wall += 601.0;
    for second in 0..60 {
        later.second(|_| calm(5)).counts.truncate(if second < 20 { 2 } else { 1 });
    }
    later.close();
    assert_eq!(ask("nic", &file, 601, 621).faults(), [""; 0]);
    ask("nic", &file, 590, 610).assert_finding("history-incomplete", "unknown", &["for 1s"]);
    ask("nic", &file, 601, 661).assert_finding("history-incomplete", "unknown", &["mlx5_1", "40s"]);
    rocemark(&format!("nic --history {file} --until 2020-01-01")).refused(&["later --until"]);
}

#[test]
fn the_past_has_the_names_and_the_mtu_of_its_time() {
    use roce_model::host::{Port, Snapshot};

    let dir = Dir::new();
    let file = dir.path("history.db");
    let mut recording = Recording::new(&file, DEFAULT_BYTES, 1);
    for (netdev, mtu) in [("ens1", 1500), ("ens5", 4200), ("ens9", 9000)] {
        let port = Port::clone(&recording.ports[0]);
        let port = Port { netdev: Some(netdev.into()), mtu: Some(mtu), ..port };
        recording.ports[0] = port.clone().into();
        let host = std::sync::Arc::new(Snapshot { ports: vec![port], ..Snapshot::default() });
        for _ in 0..10 {
            recording.second(|_| calm(5)).host = Some(host.clone());
        }
    }
    recording.close();
    for (from, netdev, mtu) in [(0, "ens1", 1500), (10, "ens5", 4200), (20, "ens9", 9000)] {
        let records = ask(&format!("nic -i {netdev}"), &file, from, from + 9);
        assert_has(records.one(json!({"type": "port"})), json!({"netdev": netdev, "mtu": mtu}));
    }
}
