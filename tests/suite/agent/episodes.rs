//! `run` and `top` tell of trouble while it lasts.

use crate::fixtures::agent_episodes::*;
use crate::support::hosts::Tree;
use crate::support::*;

fn watching(tree: &Tree, options: &str) -> Running {
    Running::run(&format!("--root {} {BRISK} {options}", tree.root()))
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
    // The ends take longer than the starts get once the agent stops.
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
