//! `run` and `top` tell of trouble while it lasts.

use std::os::unix::fs::PermissionsExt;

use crate::support::command::{get, metric};
use crate::support::hosts::Tree;
use crate::support::*;

const BRISK: &str = "--quiet --interval 200ms --episode-hold 600ms";

fn program(dir: &Dir, script: &str) -> String {
    let path = dir.write("on-episode", format!("#!/bin/sh\n{script}\n"));
    std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
    path
}

fn episodes(run: &Running, id: &str) -> Vec<Value> {
    let out = run.so_far().out;
    let records = out.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    records.filter(|record| matches(record, &json!({"type": "episode", "id": id}))).collect()
}

/// The start and the end of the first episode of this kind.
fn whole_episode(run: &Running, id: &str) -> (Value, Value) {
    wait_for("an episode to end", || match &episodes(run, id)[..] {
        [start, end, ..] => Some((start.clone(), end.clone())),
        _ => None,
    })
}

fn quiet_port() -> Tree {
    let tree = Tree::new("ens1");
    tree.counters("mlx5_0", &[("rp_cnp_handled", 9000), ("out_of_sequence", 70)]);
    tree
}

fn watching(tree: &Tree, options: &str) -> Running {
    Running::run(&format!("--root {} {BRISK} {options}", tree.root()))
}

fn marked(sender: u32, psn: u32) -> Frame {
    Frame::write(v4(sender), v4(9), 0x20 + sender, psn, 64).tos(CE)
}

#[test]
fn an_incast_is_told_while_it_lasts_and_when_it_is_over() {
    need!(root);
    let lab = Lab::new();
    let mut run = Running::run(&format!("-i {TX} {BRISK} --listen 0"));
    let ready = run.wait_for_record(json!({"type": "ready"}));
    let metrics = || get(ready["listen"].as_str().unwrap(), "/metrics").unwrap().1;
    let mut psn = 0;
    let mut burst = || {
        psn += 10;
        let of_sender = |sender| (psn..psn + 10).map(move |psn| marked(sender, psn));
        lab.send(&(1..=3).flat_map(of_sender).collect::<Vec<_>>());
    };
    wait_until("an open episode", || {
        burst();
        metrics().contains("rocemark_open_episodes{id=\"incast\",status=\"warn\"} 1")
    });
    let (start, end) = whole_episode(&run, "incast");
    assert_has(&start, json!({"status": "warn", "subject": "10.0.0.9", "end": null}));
    assert!(end["start"] == start["start"] && end["end"].as_f64() > end["start"].as_f64());
    assert!(metric(&metrics(), "rocemark_episodes_total", "incast") >= 1.0);
    run.wait_for_log("episode ended: incast 10.0.0.9", 1);
    run.stop().assert_finding("incast", "warn", &["3 senders"]);
}

#[test]
fn senders_in_turn_are_no_incast_and_calm_hides_no_burst() {
    need!(root);
    let lab = Lab::new();
    let run = Running::run(&format!("-i {TX} {BRISK}"));
    for sender in 1..=3 {
        lab.send(&(0..30).map(|psn| marked(sender, psn)).collect::<Vec<_>>());
        let records = 2 * sender as usize;
        wait_until("the episode to end", || episodes(&run, "congestion").len() == records);
    }
    let calm = |sender| (30..5000).map(move |psn| marked(sender, psn).tos(106));
    lab.send(&(1..=3).flat_map(calm).collect::<Vec<_>>());
    let records = run.stop();
    records.assert_finding("congestion", "warn", &["in its worst interval"]);
    assert!(records.all(json!({"id": "incast"})).is_empty());
}

#[test]
fn old_counts_and_late_resends_start_no_episode() {
    need!(root);
    let lab = Lab::new();
    rocemark(&format!("attach -i {TX}")).ok();
    lab.send(&(0..30).map(|psn| marked(1, psn)).collect::<Vec<_>>());
    let run = Running::run(&format!("-i {TX} {BRISK} --pin-dir /sys/fs/bpf/rocemark"));
    lab.send(&[data(0x21, 0), ack(0x11, 0, 0), data(0x21, 1), ack(0x11, 1, 0x20)]);
    whole_episode(&run, "receiver-not-ready");
    lab.send(&[data(0x21, 1)]);
    let records = run.stop();
    let episodes = records.all(json!({"type": "episode"}));
    assert!(episodes.iter().all(|episode| episode["id"] == "receiver-not-ready"), "{episodes:?}");
}

#[test]
fn ports_need_no_interface_and_the_program_gets_each_record() {
    let tree = quiet_port();
    let script = format!("cat >> {}; echo noise", tree.0.path("heard"));
    let run = watching(&tree, &format!("--on-episode {}", program(&tree.0, &script)));
    tree.count("mlx5_0", "out_of_sequence", 75);
    let (start, end) = whole_episode(&run, "loss");
    assert!(end["message"].as_str().unwrap().contains("out_of_sequence 5"), "{end}");
    run.wait_for_log("noise", 2);
    assert_eq!(tree.0.read("heard"), format!("{start}\n{end}\n"));
    assert_eq!(run.stop().all(json!({"type": "episode"})).len(), 2);

    let bare = Dir::new();
    bare.write("sys/class/net/lo/mtu", "65536");
    rocemark(&format!("run --root {}", bare.path(""))).refused(&["no RDMA port", "--interface"]);
    rocemark(&format!("run --root {} --on-episode {}", tree.root(), tree.0.path("heard")))
        .refused(&["not an executable"]);
}

#[test]
fn the_program_gets_an_end_for_what_is_open_when_the_daemon_stops() {
    let tree = quiet_port();
    let script = format!("cat >> {}", tree.0.path("heard"));
    let run =
        watching(&tree, &format!("--episode-hold 1h --on-episode {}", program(&tree.0, &script)));
    tree.count("mlx5_0", "out_of_sequence", 75);
    run.wait_for_log("episode started", 1);
    let start = run.stop().one(json!({"type": "episode"})).clone();
    let heard = Ran { code: None, out: tree.0.read("heard"), err: String::new() }.records().0;
    assert_eq!((heard.len(), &heard[0]), (2, &start));
    assert_has(&heard[1], json!({"id": "loss", "start": start["start"], "is_cut": true}));
    assert!(heard[1]["end"].as_f64() > start["start"].as_f64());
}

#[test]
fn the_program_can_start_a_capture() {
    need!(root, "tcpdump");
    let lab = Lab::new();
    let script = format!("exec tcpdump -ni {TX} -c 1 -w /dev/null udp");
    let options = format!("-i {TX} {BRISK} --on-episode {}", program(&lab.dir, &script));
    let run = Running::run(&options);
    lab.send(&(0..30).map(|psn| marked(1, psn)).collect::<Vec<_>>());
    run.wait_for_log("listening on", 1);
    lab.send(&[marked(1, 30)]);
    run.wait_for_log("1 packet captured", 1);
}

#[test]
fn a_program_that_hangs_is_killed_with_its_children_and_holds_nothing_up() {
    let tree = quiet_port();
    let script = format!("sleep 600 & echo $! > {}; wait", tree.0.path("child"));
    let options = format!("--on-episode {} --on-episode-timeout 1s", program(&tree.0, &script));
    let run = watching(&tree, &options);
    tree.count("mlx5_0", "rp_cnp_handled", 20_000);
    whole_episode(&run, "congestion");
    run.wait_for_log("killed after", 2);
    let status = format!("/proc/{}/status", tree.0.read("child").trim());
    wait_until("the child to end", || {
        std::fs::read_to_string(&status).map_or(true, |status| status.contains("zombie"))
    });
}

#[test]
fn starts_reach_the_program_at_a_bounded_rate_and_each_gets_its_end() {
    let tree = quiet_port();
    let devices: Vec<String> = (1..=20).map(|number| format!("mlx5_{number}")).collect();
    for device in &devices {
        tree.add_port(device, &format!("e{device}"));
        tree.counters(device, &[("out_of_sequence", 0)]);
    }
    // The ends take longer than the starts get once the daemon stops.
    let script = format!("tee -a {} | grep -q '\"end\":null' || sleep 0.4", tree.0.path("heard"));
    let run = watching(&tree, &format!("--on-episode {}", program(&tree.0, &script)));
    for device in &devices {
        tree.count(device, "out_of_sequence", 9);
    }
    wait_until("all to end", || episodes(&run, "loss").len() == 40);
    wait_until("the starts", || tree.0.read("heard").lines().count() >= 12);
    run.signal(rustix::process::Signal::TERM);
    assert!(run.wait().ok().err.contains("not told of 8 episodes"));
    let heard = Ran { code: None, out: tree.0.read("heard"), err: String::new() }.records().0;
    let subjects = |is_start: bool| {
        let records = heard.iter().filter(|record| record["end"].is_null() == is_start);
        records
            .map(|record| record["subject"].to_string())
            .collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!((heard.len(), subjects(true).len()), (24, 12));
    assert_eq!(subjects(true), subjects(false));
}

#[test]
fn top_shows_ports_and_episodes_with_nothing_attached() {
    need!("tmux");
    let tree = quiet_port();
    let tmux = format!("tmux -S {}", tree.0.path("tmux"));
    let top =
        format!("top --interval 100ms --root {} --pin-dir {}", tree.root(), tree.0.path("no"));
    sh(&format!("{tmux} new -d -x 80 -y 24 'timeout 120 {} {top}'", command::binary()));
    let shows = |words: &str| {
        wait_until(words, || sh(&format!("{tmux} capture-pane -p")).contains(words));
    };
    shows("1 RDMA port");
    shows("0 CNP/s (NIC)");
    shows("? CE/s (NIC)");
    tree.count("mlx5_0", "out_of_sequence", 75);
    shows("1 open episode");
    sh(&format!("{tmux} send-keys e"));
    shows("loss  mlx5_0");
    sh(&format!("{tmux} send-keys q"));
}

/// The calm queue pairs are judged as one sum, which must weigh and count as they would.
#[test]
fn calm_queue_pairs_still_thin_out_a_few_marks() {
    let messages = |calm: u32| {
        let marked = (0..40).flat_map(|qp| (0..3).map(move |psn| data(100 + qp, psn).tos(CE)));
        let others =
            (0..calm).flat_map(|qp| (0..300).map(move |psn| data(1000 + qp, psn).tos(106)));
        let dir = Dir::new();
        let file = dir.write("in.pcap", pcap(marked.chain(others).map(|frame| frame.build())));
        let line = format!("rocemark run --capture - --interval 1h --format json < {file}");
        let records = Ran::of(tool("sh -c").arg(line)).ok().records();
        let episodes = records.all(json!({"type": "episode", "id": "congestion"}));
        Vec::from_iter(episodes.iter().map(|episode| episode["message"].to_string()))
    };
    let [few] = &messages(5)[..] else { panic!() };
    assert!(few.contains("over 45 queue pairs"), "{few}");
    assert_eq!(messages(400), [""; 0]);
}
