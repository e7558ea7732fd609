//! Which links `nic` warns of, on a node that has other ports beside its rails.

use crate::support::gpu_node::{BLUEFIELD, CX7};
use crate::support::hosts::Tree;
use crate::support::*;

/// Eight rails, a slower pair of their model for storage, and a smaller card with no cables.
fn with_other_ports() -> Tree {
    let tree = Tree::with_rails(8);
    for number in [8, 9] {
        tree.add_nic(number, CX7, 100);
        tree.add_function(number + 2, &format!("0000:a0:00.{}", number - 8), BLUEFIELD, 100);
        tree.uncable(number + 2);
    }
    for number in 0..12 {
        tree.counters(&format!("mlx5_{number}"), &[("np_cnp_sent", 0), ("out_of_sequence", 0)]);
    }
    tree
}

/// "ID PORT" for each link that `nic` warns of, which must be the same live and from a snapshot.
fn bad_links(tree: &Tree, options: &str) -> Vec<String> {
    let snapshot = rocemark(&format!("snapshot --root {}", tree.root())).ok().out;
    let file = tree.0.write("node.json", snapshot);
    let [live, saved] = ["--once", &file].map(|source| {
        let records = tree.run(&format!("nic {source} {options}"));
        let all = records.all(json!({"type": "finding"}));
        let links = all.iter().filter(|it| it["id"] == "link-down" || it["id"] == "slow-link");
        let line = |it: &&Value| {
            let port = it["subject"].as_str().unwrap().rsplit(' ').next().unwrap();
            format!("{} {port}", it["id"].as_str().unwrap())
        };
        Vec::from_iter(links.map(line))
    });
    assert_eq!(live, saved);
    live
}

#[test]
fn a_few_chosen_ports_are_not_taken_for_the_whole_node() {
    let tree = with_other_ports();
    tree.uncable(3);
    assert_eq!(bad_links(&tree, "-i mlx5_2 mlx5_3 mlx5_4"), ["link-down mlx5_3/1"]);
    tree.set_policy("[host]\nrails = 8\nspeed_gbps = 400");
    assert_eq!(bad_links(&tree, "-i mlx5_8"), [""; 0]);
}

#[test]
fn a_port_for_storage_that_is_slower_than_its_twin_is_told() {
    let tree = with_other_ports();
    tree.set_speed(9, 25);
    assert_eq!(bad_links(&tree, ""), ["slow-link mlx5_9/1"]);
}

#[test]
fn rails_that_are_nearly_all_dead_are_not_passed_over_for_the_storage_ports() {
    let tree = Tree::with_rails(8);
    (0..7).for_each(|rail| tree.uncable(rail));
    (8..10).for_each(|number| tree.add_nic(number, BLUEFIELD, 200));
    (0..10).for_each(|number| tree.counters(&format!("mlx5_{number}"), &[("np_cnp_sent", 0)]));
    assert_eq!(bad_links(&tree, "").len(), 7);
}

#[test]
fn ports_for_storage_and_those_with_no_cable_are_no_fault() {
    let tree = with_other_ports();
    assert_eq!(bad_links(&tree, ""), [""; 0]);
    let watched = tree.run("nic --interval 50ms --duration 200ms");
    assert!(watched.all(json!({"type": "episode"})).is_empty() && watched.faults().is_empty());

    tree.uncable(3);
    assert_eq!(bad_links(&tree, ""), ["link-down mlx5_3/1"]);
    tree.add_nic(12, BLUEFIELD, 100);
    tree.counters("mlx5_12", &[("np_cnp_sent", 0)]);
    tree.take_down(12);
    assert_eq!(bad_links(&tree, ""), ["link-down mlx5_3/1", "link-down mlx5_12/1"]);

    let tree = with_other_ports();
    tree.set_speed(5, 200);
    assert_eq!(bad_links(&tree, ""), ["slow-link mlx5_5/1"]);
    let watched = tree.run("nic --interval 50ms --duration 200ms");
    watched.one(json!({"type": "finding", "id": "slow-link", "status": "warn"}));
}
