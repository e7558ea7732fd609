//! `check FILE...` picks the check by content.

use crate::support::gpu_node::BLUEFIELD;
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
    for node in ["gpu1", "gpu2", "gpu3"] {
        dir.write(node, tree.whole_snapshot(node).to_string());
    }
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
fn a_snapshot_gets_the_verdict_of_its_node() {
    let tree = Tree::with_rails(4);
    tree.add_nic(4, BLUEFIELD, 25);
    tree.0.write("sys/kernel/config/rdma_cm/mlx5_4/ports/1/default_roce_tos", "0");
    tree.0.write("sys/class/net/ens4/ecn/roce_np/enable/3", "0");
    for (lanes, status) in [("16", "PASS"), ("4", "FAIL: pcie-link")] {
        tree.device_file(1, "device/current_link_width", lanes);
        let dir = Dir::new();
        let one = dir.write("rack1/a.yaml", tree.whole_snapshot("gpu1").to_string());
        dir.write("rack2/b", tree.whole_snapshot("gpu2").to_string());
        for files in [one, dir.path("")] {
            let verdict = rocemark(&format!("check -q {files}")).out;
            assert!(verdict.starts_with(status), "{verdict}");
        }
    }
    let bundle = project("tests/formats/bundle-1.tar.gz");
    assert!(rocemark(&format!("check {}", bundle.display())).out.contains("mtu"));
}

#[test]
fn a_snapshot_is_known_with_its_keys_in_any_order() {
    let mut sorted = snapshot("gpu1", 2);
    sorted.sort_all_objects();
    let dir = Dir::new();
    assert!(
        rocemark(&format!("check -q {}", dir.write("node", sorted.to_string())))
            .ok()
            .out
            .starts_with("PASS")
    );
}

#[test]
fn a_node_that_did_not_answer_is_no_pass() {
    for left in [
        "",
        "ssh: connect to host gpu2 port 22: No route to host\n",
        "sudo: rocemark: command not found\n",
    ] {
        let dir = Dir::new();
        dir.write("gpu1.json", snapshot("gpu1", 1).to_string());
        dir.write("gpu2.json", left);
        let ran = rocemark(&format!("check -q {}", dir.path(""))).exits(2);
        assert!(ran.out.starts_with("UNKNOWN") && ran.err.contains("gpu2.json"), "{ran:?}");
    }
}

#[test]
fn a_paste_is_judged_by_the_policys_rails() {
    let port = |number, state, rate| {
        format!(
            "CA 'mlx5_{number}'\n\tCA type: MT4129\n\tNumber of ports: 1\n\tFirmware version: 28.41.1000\n\
             \tPort 1:\n\t\tState: {state}\n\t\tPhysical state: LinkUp\n\t\tRate: {rate}\n\t\tLink layer: Ethernet\n"
        )
    };
    let dir = Dir::new();
    let text = format!(
        "$ ibstat\n{}{}{}$ \n",
        port(0, "Active", 400),
        port(1, "Active", 200),
        port(2, "Down", 40)
    );
    let policy = dir.write("policy", "[host]\nrails = 3\nspeed_gbps = 400\nfirmware = '28.43.*'");
    let records =
        rocemark(&format!("check {} --policy {policy} --format json", dir.write("paste", text)))
            .exits(1)
            .records();
    for (id, rail) in [("firmware", 0), ("slow-link", 1), ("link-down", 2)] {
        records.one(json!({"id": id, "status": "fail", "subject": format!("mlx5_{rail}/1")}));
    }
}

#[test]
fn a_switchs_verdict_says_what_is_wrong() {
    let dir = Dir::new();
    let (switch, policy) = (
        rendered(&dir, "leaf", "sonic --port Ethernet0"),
        dir.write("policy", "[roce]\ndscp = 34"),
    );
    let verdict = rocemark(&format!("check -q {switch} --policy {policy}")).exits(1).out;
    assert!(verdict.contains("DSCP 34"), "{verdict}");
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
            assert_eq!(sh(&line).trim(), "PASS: no fault was found");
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
