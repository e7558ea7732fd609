//! Snapshots, and finding the odd node among them.

use rocemark::host::Snapshot;

use crate::support::hosts::{Tree, snapshot};
use crate::support::*;

fn fleet(edit: impl Fn(usize, &mut Value)) -> Dir {
    let dir = Dir::new();
    for node in 0..30 {
        let mut host = snapshot(&format!("node{node}"), 4);
        edit(node, &mut host);
        dir.write(&format!("{node}.json"), host.to_string());
    }
    dir
}

fn check(dir: &Dir) -> Ran {
    rocemark(&format!("check fleet {} --format json", dir.path("")))
}

#[test]
fn a_snapshot_is_judged_elsewhere_as_the_host_is() {
    let tree = Tree::new("ens1");
    tree.counters("mlx5_0", &[("np_cnp_sent", 7)]);
    let taken = tree.run("snapshot").0.remove(0);
    assert_eq!(
        (&taken["version"], &taken["ports"][0]["counters"]["np_cnp_sent"]),
        (&json!(1), &json!(7))
    );
    let saved = tree.0.write("saved.json", taken.to_string());
    let on_the_host = json!(tree.run("check host").0).to_string();
    // There, a fix also names the tree.
    let on_the_host = on_the_host.replace(&format!(" --root {}", tree.root()), "");
    assert_eq!(json!(Records::of(&format!("check host {saved}")).0).to_string(), on_the_host);
}

#[test]
fn stored_formats_open_whole() {
    let file = project("tests/formats/snapshot-1.json");
    let stored: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    assert_eq!(serde_json::to_value(Snapshot::load(&file).unwrap()).unwrap(), stored);
    let judged = Records::of(&format!(
        "check host {} --policy {}",
        file.display(),
        project("tests/formats/policy-1.toml").display()
    ));
    assert_eq!(judged.faults(), [""; 0]);
    let dir = Dir::new();
    rocemark(&format!("check host {}", dir.write("later.json", r#"{"version": 2, "ports": 5}"#)))
        .refused(&["format 2", "upgrade"]);
}

#[test]
fn a_uniform_fleet_passes() {
    assert_eq!(check(&fleet(|_, _| {})).ok().records().0.len(), 1);
}

#[test]
fn odd_nodes_are_grouped() {
    let dir = fleet(|node, host| match node {
        0..8 => host["ports"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|port| port["firmware"] = json!("28.39.1002")),
        11 => host["ports"][2]["links"][0]["dcb"]["pfc"] = json!(0),
        12 => host["ports"][1]["gids"][0]["index"] = json!(5),
        13 => drop(host["ports"].as_array_mut().unwrap().pop()),
        14 => host["ports"][0]["mtu"] = json!(4200),
        _ => {}
    });
    dir.write("cut.json", &snapshot("cut", 4).to_string()[..300]);
    let records = check(&dir).exits(1).records();
    records.assert_finding("pfc", "fail", &["node11: ens2"]);
    records.assert_finding("damaged-snapshot", "fail", &["cut.json"]);
    let mut odd: Vec<String> = records
        .all(json!({"id": "odd-node"}))
        .iter()
        .map(|finding| {
            format!(
                "{} {}",
                finding["subject"].as_str().unwrap(),
                finding["found"].as_str().unwrap()
            )
        })
        .collect();
    odd.sort();
    let expected = [
        "node0, node1, node2, node3, node4 and 3 more: mlx5_0/1, mlx5_1/1, mlx5_2/1 28.39.1002",
        "node0, node1, node2, node3, node4 and 3 more: mlx5_3/1 28.39.1002",
        "node11: mlx5_2/1 none",
        "node12: mlx5_1/1 5",
        "node13: mlx5_3/1 missing",
        "node14: mlx5_0/1 4200",
    ];
    assert_eq!(odd, expected);
}

#[test]
fn two_snapshots_of_one_node_show_what_changed() {
    let (dir, mut later) = (Dir::new(), snapshot("node", 2));
    (later["time"], later["ports"][1]["default_roce_tos"]) = (json!(2000), json!(0));
    dir.write("a-later.json", later.to_string());
    dir.write("b-earlier.json", snapshot("node", 2).to_string());
    let records = check(&dir).exits(1).records();
    assert_eq!(records.faults(), ["changed", "default-tos"]);
    records.assert_finding("changed", "warn", &["node: mlx5_1/1", "from 106 to 0"]);
}

#[test]
fn nodes_that_share_a_name_are_not_taken_for_one() {
    for name in ["localhost", "worker"] {
        let dir = fleet(|node, host| {
            host["host"] = json!(name);
            if node == 7 {
                host["ports"][0]["default_roce_tos"] = json!(0);
            }
        });
        check(&dir).exits(1).records().assert_finding("default-tos", "fail", &["/7.json"]);
    }
}

#[test]
fn an_entry_that_cannot_be_read_is_named() {
    let dir = fleet(|_, _| {});
    sh(&format!("cd {}; ln -s gone dangling.json; ln -s loop loop; mkfifo pipe", dir.path("")));
    let ran = check(&dir).exits(1);
    let records = ran.records();
    for name in ["dangling.json", "loop"] {
        records.one(json!({"id": "damaged-snapshot", "subject": dir.path(name)}));
    }
    assert!(ran.err.contains("pipe is not a regular file"), "{}", ran.err);

    let manifests = Dir::new();
    manifests.write("a.yaml", rocemark("render openshift").out);
    sh(&format!("ln -s gone {}", manifests.path("b.yaml")));
    rocemark(&format!("check manifest {}", manifests.path(""))).refused(&["cannot open", "b.yaml"]);
}
