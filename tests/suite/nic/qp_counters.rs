//! Counter sets by queue pair: whom they are bound to, and that the NIC is left as it was found.

use roce_enforce::counter_sets::QpSelection;
use rocemark::sources::nic::Sampler;

use crate::support::connectx::{Node, record};
use crate::support::nldev::{Linux, Model, OPTIONAL};
use crate::support::*;

const AUTO: Option<QpSelection> = Some(QpSelection::AUTO);

fn most(most: usize) -> Option<QpSelection> {
    Some(QpSelection { most: Some(most), pid: None })
}

fn with_queue_pairs(queue_pairs_each: u32) -> Model {
    Model { queue_pairs_each, context_dscp: Some(26), ..Model::default() }
}

/// Someone else has a counter on and a set bound.
fn in_use(queue_pairs: u32) -> Node {
    let node = Node::new(Model { enabled: vec![OPTIONAL[1]], ..with_queue_pairs(queue_pairs) });
    node.change(|model| drop(model.bind(101, None)));
    node
}

#[track_caller]
fn assert_as_found(node: &Node) {
    let model = node.kernel.model();
    assert_eq!((&model.enabled[..], model.bound()), (&OPTIONAL[1..2], vec![vec![101]]));
    assert_eq!(node.journals(), 0);
}

/// Packets for each queue pair, the more the higher its number, with one in ten marked.
fn congest(node: &Node, sampler: &mut Sampler, seconds: u64) -> Vec<Value> {
    node.change(|model| {
        for qp in (100..).take(model.queue_pairs_each as usize) {
            model.receive(qp, qp * 100, qp * 10);
        }
    });
    node.after(seconds, sampler).iter().map(record).collect()
}

#[test]
fn a_set_shows_the_counters_that_the_driver_fills_and_not_its_zeros() {
    let node = Node::new(with_queue_pairs(2));
    let mut sampler = node.sampler(most(2));
    node.after(0, &mut sampler);
    assert_has(
        &congest(&node, &mut sampler, 1)[0],
        json!({"ce_received": 1000, "cnp_sent": 1000, "ce_share": 0.1, "counted_with": 1}),
    );
}

#[test]
fn an_older_driver_gives_no_ce_count_and_keeps_its_counters_off() {
    for linux in [Linux::V5_15, Linux::V6_12] {
        let node = Node::new(Model { linux, ..with_queue_pairs(2) });
        let mut sampler = node.sampler(most(2));
        node.after(0, &mut sampler);
        let expected = json!({
            "ce_received": null, "cnp_received": null, "cnp_sent": null, "ce_share": null,
            "out_of_sequence": 0, "ce_counting": "needs_newer_driver",
        });
        assert_has(&congest(&node, &mut sampler, 1)[0], expected);
        assert_eq!(node.kernel.model().enabled, [""; 0]);
        drop(sampler);

        // There `auto` has nothing to gain.
        let (mut sampler, changes) = (node.sampler(AUTO), node.kernel.model().changes);
        (0..3).for_each(|_| drop(congest(&node, &mut sampler, 1)));
        assert_eq!(node.kernel.model().changes, changes);
    }
}

#[test]
fn a_counter_that_the_firmware_lacks_costs_no_other() {
    let node = Node::new(Model { unsupported: vec![OPTIONAL[1]], ..with_queue_pairs(1) });
    let mut sampler = node.sampler(most(1));
    node.after(0, &mut sampler);
    let expected = json!({"ce_share": 0.1, "cnp_sent": 1000, "cnp_received": null});
    assert_has(&congest(&node, &mut sampler, 1)[0], expected);
    drop(sampler);
    assert_eq!(node.kernel.model().enabled, [""; 0]);
}

#[test]
fn the_chosen_are_bound_beside_what_others_have_and_all_is_put_back() {
    let node = in_use(20);
    let mut sampler = node.sampler(Some(QpSelection { most: Some(3), pid: Some(4121) }));
    node.after(0, &mut sampler);
    assert_eq!(node.kernel.model().bound(), [[101], [103], [105], [107]]);
    assert_eq!(node.kernel.model().enabled.len(), OPTIONAL.len());
    drop(sampler);
    assert_as_found(&node);
}

#[test]
fn auto_binds_the_busiest_only_while_the_port_is_marked() {
    let node = in_use(100);
    let mut sampler = node.sampler(AUTO);
    node.change(|model| model.receive(100, 5000, 5000));
    for _ in 0..3 {
        // Old marks, a busy port, and the CNPs that the NIC makes up after a loss.
        node.change(|model| {
            (100..200).for_each(|qp| model.receive(qp, 10_000, 0));
            for name in ["rp_cnp_handled", "roce_slow_restart_cnps"] {
                *model.port.entry(name).or_default() += 7;
            }
        });
        node.after(1, &mut sampler);
    }
    assert_eq!(node.kernel.model().changes, 0);

    congest(&node, &mut sampler, 1);
    let records = congest(&node, &mut sampler, 1);
    assert_has(&records[99], json!({"qp": 199, "ce_share": 0.1, "ce_received": 1990}));
    // One that shares has the share of its set, and no count of its own.
    assert_has(&records[40], json!({"ce_share": 0.1, "ce_received": null, "counted_with": 25}));
    assert_has(&records[2], json!({"ce_share": null, "counted_with": null}));
    assert_eq!(node.kernel.model().sets.len(), 1 + 16);

    let changes = node.kernel.model().changes;
    congest(&node, &mut sampler, 10);
    node.after(20, &mut sampler);
    assert_eq!(node.kernel.model().changes, changes, "a pause between two steps");
    node.after(20, &mut sampler);
    assert_as_found(&node);
}

#[test]
fn too_few_sets_are_shared_but_never_by_two_jobs() {
    for selection in [AUTO, most(8)] {
        let node = Node::new(Model { most_sets: Some(3), ..with_queue_pairs(8) });
        // Its context is not to be believed, so it has no peer.
        node.change(|model| model.destroy(103));
        let mut sampler = node.sampler(selection);
        (0..3).for_each(|_| drop(congest(&node, &mut sampler, 1)));
        let bound = node.kernel.model().bound();
        assert_eq!((bound.len(), bound.concat().len()), (3, 7), "{bound:?}");
        assert!(bound.iter().all(|set| set.iter().all(|qp| qp % 2 == set[0] % 2)), "{bound:?}");

        let changes = node.kernel.model().changes;
        (0..3).for_each(|_| drop(congest(&node, &mut sampler, 10)));
        assert_eq!(node.kernel.model().changes, changes);
    }
}

#[test]
fn the_last_to_share_a_set_does_not_inherit_its_counts() {
    let node = Node::new(Model { most_sets: Some(2), ..with_queue_pairs(3) });
    let mut sampler = node.sampler(most(3));
    (0..2).for_each(|_| drop(congest(&node, &mut sampler, 1)));
    assert_eq!(node.kernel.model().bound(), [vec![100, 102], vec![101]]);
    node.change(|model| model.destroy(102));
    let survivor = record(&node.after(1, &mut sampler)[0]);
    assert_has(&survivor, json!({"qp": 100, "ce_received": null, "counted_with": 2}));
}

#[test]
fn no_set_grows_too_large_to_be_listed() {
    let node = Node::new(Model { most_sets: Some(2), queue_pairs_each: 2100, ..Model::default() });
    let mut sampler = node.sampler(most(2100));
    node.after(0, &mut sampler);
    assert_eq!(node.kernel.model().bound().iter().map(Vec::len).max(), Some(1024));
}

#[test]
fn a_nic_without_a_set_to_give_is_left_alone() {
    let node = in_use(4);
    node.change(|model| model.most_sets = Some(1));
    let mut sampler = node.sampler(most(4));
    node.after(0, &mut sampler);
    assert_as_found(&node);
    let changes = node.kernel.model().changes;
    congest(&node, &mut sampler, 60);
    assert_eq!(node.kernel.model().changes, changes);
}

#[test]
fn whenever_it_is_killed_the_next_run_puts_all_back() {
    let whole_run = |changes_until_killed| {
        let node = in_use(5);
        let mut sampler = node.sampler(most(4));
        node.change(|model| model.changes_until_killed = changes_until_killed);
        node.after(0, &mut sampler);
        drop(sampler);
        node.change(|model| model.changes_until_killed = None);
        node
    };
    let all = whole_run(None).kernel.model().changes;
    assert!(all > 10);
    for changes in 1..all {
        let node = whole_run(Some(changes));
        assert_eq!(node.journals(), 1);
        node.after(0, &mut node.sampler(None));
        assert_as_found(&node);
    }
}

#[test]
fn a_second_run_reads_the_sets_of_a_living_one_and_leaves_them() {
    let node = Node::new(with_queue_pairs(2));
    let mut first = node.sampler(most(2));
    node.after(0, &mut first);
    for selection in [None, most(2)] {
        let records = congest(&node, &mut node.sampler(selection), 1);
        assert_has(&records[0], json!({"ce_share": 0.1}));
        assert_eq!(node.kernel.model().bound(), [[100], [101]]);
        assert_eq!(node.kernel.model().enabled.len(), OPTIONAL.len());
    }
}

#[test]
fn what_another_has_bound_since_is_not_ours_to_undo() {
    for is_reloaded in [false, true] {
        let node = Node::new(with_queue_pairs(2));
        let mut sampler = node.sampler(most(1));
        node.after(0, &mut sampler);
        node.change(|model| model.changes_until_killed = Some(0));
        drop(sampler);
        node.change(|model| {
            model.changes_until_killed = None;
            model.reloads = is_reloaded.into();
            model.sets.clear();
            // After a reload even the set's number is the same.
            let order = if is_reloaded { [100, 101] } else { [101, 100] };
            order.into_iter().for_each(|qp| drop(model.bind(qp, None)));
        });
        node.after(0, &mut node.sampler(None));
        assert_eq!((node.kernel.model().bound(), node.journals()), (vec![vec![100], vec![101]], 0));
    }
}

#[test]
fn nothing_is_changed_that_cannot_be_noted_first() {
    let node = in_use(4);
    node.tree.0.write("run/rocemark", "not a directory");
    node.after(0, &mut node.sampler(most(4)));
    assert_eq!(node.kernel.model().changes, 0);
}
