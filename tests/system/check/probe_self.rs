//! The report of `probe self` on ports that cannot send.

use crate::support::timed_nic::TimedNics;
use crate::support::*;

#[test]
fn ports_that_are_down_are_described_and_not_testable() {
    need!("gcc");
    let nics = TimedNics::new(3);
    let tree = &nics.0;
    for device in ["mlx5_1", "mlx5_2", "mlx5_3"] {
        tree.port_file(device, "state", "1: DOWN");
        tree.0.write(&format!("sys/class/infiniband/{device}/fw_ver"), "28.39.1002\n");
        tree.0.write(&format!("sys/class/infiniband/{device}/board_id"), "MT_0000000838\n");
    }
    tree.0.write("sys/class/infiniband/mlx5_3/fw_ver", "229.2.61.0\x1b[2J\n");
    tree.set_policy("[host]\nrails = ['mlx5_1', 'mlx5_2', 'mlx5_3']");
    let run = |options: &str| {
        let line = format!("probe self --pin-dir {} {options}", tree.0.path("pins"));
        Ran::of(&mut nics.rocemark(&line))
    };
    let table = run("").ok().out;
    for words in [
        "mlx5_1/1, mlx5_2/1: ",
        "(MT_0000000838)",
        "firmware 229.2.61.0",
        "0 proven, 0 failed, 15 not",
    ] {
        assert!(table.contains(words), "{table}");
    }
    assert!(table.matches("link-down").count() == 1 && !table.contains('\x1b'), "{table}");
    let records = run("--format json --fail-on unknown").exits(1).records();
    records.one(json!({"port": "mlx5_1/1", "firmware": "28.39.1002", "wire": "not_testable"}));
    assert_eq!(records.all(json!({"type": "finding", "status": "unknown"})).len(), 15);
    let csv = run("--format csv").ok().out;
    assert!(csv.starts_with("type,port,model,") && csv.lines().count() == 4, "{csv}");
}

#[test]
fn ports_that_are_no_rails_are_left_out_unless_they_are_chosen() {
    need!("gcc");
    let nics = TimedNics::new(5);
    for number in 1..=5 {
        let device = format!("mlx5_{number}");
        let firmware = if number < 5 { "28.39.1002" } else { "22.39.1002" };
        nics.0.port_file(&device, "state", "1: DOWN");
        nics.0.0.write(&format!("sys/class/infiniband/{device}/fw_ver"), firmware);
    }
    let run = |options: &str| {
        let line = format!("probe self --pin-dir {} {options}", nics.0.0.path("pins"));
        Ran::of(&mut nics.rocemark(&line)).ok()
    };
    let table = run("").out;
    assert!(table.contains("No rails, so tested only with --from: mlx5_5/1\n"), "{table}");
    let records = run("--format json").records();
    records.one(json!({"type": "self_test", "not_rails": ["mlx5_5/1"]}));
    assert_eq!(records.all(json!({"type": "self_port"})).len(), 4);
    let chosen = run("--from 127.1.0.5 --format json").records();
    chosen.one(json!({"type": "self_port", "port": "mlx5_5/1"}));
}
