//! `check FILE...` picks the check by content.

use crate::support::hosts::{Tree, snapshot};
use crate::support::*;

fn rendered(dir: &Dir, name: &str, target: &str) -> String {
    dir.write(name, rocemark(&format!("render {target}")).ok().out)
}

#[test]
fn each_file_gets_the_findings_of_its_own_check_whatever_its_name() {
    let dir = Dir::new();
    let paste =
        |name: &str| project(&format!("tests/data/pastes/{name}.txt")).display().to_string();
    dir.write("rack/1", snapshot("gpu1", 2).to_string());
    dir.write("rack/2", snapshot("gpu2", 1).to_string());
    for (check, file) in [
        ("host", dir.write("a.yaml", snapshot("gpu1", 2).to_string())),
        ("host", project("tests/formats/bundle-1.tar.gz").display().to_string()),
        ("host", paste("show_gids")),
        ("host", paste("lspci")),
        ("job", dir.write("b.json", "NCCL_IB_TC=26\n")),
        ("job", dir.write("c", "#!/bin/bash\n#SBATCH -N 2\nexport NCCL_IB_TC=26\nsrun train\n")),
        ("fleet", dir.path("rack")),
        ("switch", rendered(&dir, "d.txt", "sonic --port Ethernet0")),
        ("switch", rendered(&dir, "e.sh", "eos --port Ethernet1/1")),
        ("switch", rendered(&dir, "f", "junos --port et-0/0/0")),
        ("switch", rendered(&dir, "g", "nvue")),
        ("switch", paste("sonic")),
        ("manifest", rendered(&dir, "h.json", "openshift")),
        ("manifest", dir.write("i", "#!/bin/sh\r\nmlnx_qos -i ens1 --pfc 0,0,0,0,1,0,0,0\r\n")),
    ] {
        let [own, picked] =
            [check, ""].map(|word| rocemark(&format!("check {word} {file} --format json")));
        let mut records = picked.records().0;
        assert_eq!(records.pop().unwrap()["type"], "verdict", "{file}");
        assert_eq!((records, picked.code), (own.records().0, own.code), "{file}");
    }
}

#[test]
fn files_of_several_kinds_have_one_verdict() {
    let dir = Dir::new();
    let tree = Tree::with_rails(8);
    (1..4).for_each(|node| {
        drop(
            dir.write(
                &format!("gpu{node}"),
                tree.whole_snapshot(&format!("gpu{node}")).to_string(),
            ),
        )
    });
    rendered(&dir, "leaf0", "sonic --port Ethernet0");
    dir.write("README", "The rack as it was delivered.\n");
    let line = format!("check {} --format json", dir.path(""));
    assert!(rocemark(&line).ok().err.contains("left out"));

    tree.set_speed(3, 200);
    dir.write("gpu4", tree.whole_snapshot("gpu4").to_string());
    let records = rocemark(&line).exits(1).records();
    records.one(json!({"id": "slow-link", "status": "fail", "subject": "gpu4: mlx5_3/1"}));
    assert!(!records.faults().contains(&"odd-node"));
    assert!(records.finding("switch-pfc").contains("leaf0: "));
    let message = "slow-link on gpu4: mlx5_3/1: 200 Gb/s; wanted 400 Gb/s";
    assert_has(records.0.last().unwrap(), json!({"status": "fail", "message": message}));
}

#[test]
fn a_pipe_is_read_once() {
    let dir = Dir::new();
    for file in
        [dir.write("node", snapshot("gpu1", 1).to_string()), rendered(&dir, "pools", "openshift")]
    {
        for line in
            [format!("rocemark check -q - < {file}"), format!("rocemark check -q <(cat {file})")]
        {
            assert_eq!(sh(&line).trim(), "nothing is wrong");
        }
    }
}

#[test]
fn what_no_check_takes_is_named_and_is_never_a_pass() {
    let dir = Dir::new();
    let sound = dir.write("sound", snapshot("gpu1", 1).to_string());
    let whole = snapshot("gpu2", 1).to_string();
    let log = "gpu1:1:2 [0] net_ib.cc:1 NCCL WARN NET/IB : mlx5_2:1 Got non-fatal async event: port error(10)\n";
    for (file, words) in [
        (capture("send_rc"), "rocemark read"),
        (dir.write("log", log), "rocemark why"),
        (dir.write("policy", "[host]\nrails = 8\n"), "--policy"),
        (dir.write("empty", ""), "nothing to check"),
        (dir.write("cut", &whole[..whole.len() / 2]), "not a whole snapshot"),
    ] {
        rocemark(&format!("check {file}")).refused(&[words]);
        let beside = rocemark(&format!("check {sound} {file} --format json")).exits(2);
        assert_has(beside.records().0.last().unwrap(), json!({"status": "unknown"}));
    }
    rocemark("check hots").refused(&["did you mean `rocemark check host`"]);
    rocemark("check --exclude mlx5_0 host").refused(&["after its name"]);
}
