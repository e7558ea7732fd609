//! The agent's side of the history: it records through anything, and never stops marking for it.

use rustix::process::Signal;

use crate::fixtures::agent_recorder::*;
use crate::support::*;

#[test]
fn it_is_read_while_it_is_written_and_outlasts_sigkill() {
    let tree = port();
    let file = tree.0.path("var/lib/rocemark/history.db");
    let run = recording(&tree, &file, "--episode-hold 1h");
    tree.count("mlx5_0", "rp_cnp_handled", 14_000);
    recorded("nic", &file, json!({"type": "port", "cnp_handled": 5000, "out_of_sequence": 0}));
    run.signal(Signal::KILL);
    run.wait();
    let open = json!({"type": "episode", "id": "congestion", "subject": "mlx5_0/1", "end": null});
    tree.run("nic --since 10m").one(open.clone());

    tree.port_file("mlx5_0", "state", "1: DOWN");
    let run = recording(&tree, &file, "");
    tree.count("mlx5_0", "out_of_sequence", 73);
    run.wait_for_log("episode ended: loss", 1);
    let told = run.stop().all(json!({"type": "episode", "id": "loss"}))[1].clone();
    let records = tree.run("nic --since 10m");
    assert_has(
        records.one(json!({"type": "port"})),
        json!({"cnp_handled": 5000, "out_of_sequence": 3}),
    );
    assert!(records.one(open)["open_at"].as_f64() <= told["start"].as_f64());
    let stored = records.one(json!({"type": "episode", "id": "loss"}));
    assert_has(
        stored,
        json!({"message": told["message"], "subjects": told["subjects"], "evidence": told["evidence"]}),
    );
    assert_has(
        records.one(json!({"type": "setting"})),
        json!({"subject": "mlx5_0/1", "setting": "state", "to": "DOWN"}),
    );
}

#[test]
fn a_damaged_history_is_set_aside_and_a_new_one_begins() {
    for damaged_from in [0, 200] {
        let tree = port();
        let file = tree.0.path("history.db");
        recording(&tree, &file, "").stop();
        let mut bytes = std::fs::read(&file).unwrap();
        bytes[damaged_from..].fill(0xa5);
        std::fs::write(&file, &bytes).unwrap();
        let run = recording(&tree, &file, "");
        run.wait_for_log("history.db.damaged", 1);
        tree.count("mlx5_0", "rp_cnp_handled", 9500);
        recorded("nic", &file, json!({"type": "port", "cnp_handled": 500}));
        assert!(std::fs::read(format!("{file}.damaged")).unwrap() == bytes);
    }
}

#[test]
fn a_second_daemon_waits_and_a_removed_file_is_made_anew() {
    let tree = port();
    let file = tree.0.path("history.db");
    let first = recording(&tree, &file, "");
    recorded("nic", &file, json!({"type": "port"}));
    let second = recording(&tree, &file, "");
    second.wait_for_log("another rocemark is writing it", 1);
    first.stop();
    second.wait_for_log("written again", 1);
    std::fs::remove_file(&file).unwrap();
    second.wait_for_log("written again", 2);
    tree.count("mlx5_0", "rp_cnp_handled", 9500);
    recorded("nic", &file, json!({"type": "port", "cnp_handled": 500}));
}

#[test]
fn what_two_daemons_counted_is_recorded_once() {
    let tree = port();
    let file = tree.0.path("history.db");
    let first = recording(&tree, &file, "");
    recorded("nic", &file, json!({"type": "port"}));
    let mut second = recording(&tree, &file, "");
    second.wait_for_log("another rocemark is writing it", 1);
    second.wait_for_record(json!({"type": "ready"}));
    tree.count("mlx5_0", "rp_cnp_handled", 10_000);
    first.wait_for_log("episode ended", 1);
    second.wait_for_log("episode ended", 1);
    first.stop();
    second.wait_for_log("written again", 1);
    tree.count("mlx5_0", "out_of_sequence", 73);
    let port = recorded("nic", &file, json!({"type": "port", "out_of_sequence": 3}));
    assert_has(&port, json!({"cnp_handled": 1000}));
    Records::of(&format!("nic --history {file}"))
        .one(json!({"type": "episode", "id": "congestion"}));
}
