//! Episodes of live traffic, and in the full-screen view.

use crate::fixtures::agent_episodes::*;
use crate::support::command::{get, metric};
use crate::support::*;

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
    shows("1 rail");
    shows("Not counted: CE");
    tree.count("mlx5_0", "out_of_sequence", 75);
    shows("1 open episode");
    sh(&format!("{tmux} send-keys e"));
    shows("loss  mlx5_0");
    // Settings are read twice a minute, and a link's state with each interval.
    sh(&format!("{tmux} send-keys e"));
    tree.port_file("mlx5_0", "state", "1: DOWN");
    shows("link-down mlx5_0/1");
    sh(&format!("{tmux} resize-window -x 160 -y 50"));
    shows("CNP 0/s");
    sh(&format!("{tmux} send-keys q"));
}
