//! Devices in pods' network namespaces. In a tree, `run/netns/NAME/sys` is a namespace's sysfs.

use std::cell::Cell;
use std::fs;
use std::time::{Duration, Instant};

use roce_linux::Root;
use roce_linux::host::{Configfs, read_settings};
use roce_model::{Gap, Ledger, Source, Turn};
use rocemark::sources::nic::{Nic, NicRole, NicScope, Sampler};

use crate::support::hosts::Tree;
use crate::support::*;

const HOST: &str = "";
const POD: &str = "run/netns/cni-1/";
const VERBS: &str = "sys/class/infiniband_verbs/uverbs1";

/// In exclusive mode, with the PF mlx5_0 and its VF mlx5_1, whose interface is net1.
struct Node {
    tree: Tree,
    place: Cell<&'static str>,
    moves: Cell<u32>,
}

impl Node {
    fn new() -> Self {
        let tree = Tree::new("ens1");
        tree.add_port("mlx5_1", "net1");
        tree.link("sys/devices/0000:08:00.2/physfn", "../0000:08:00.0");
        for part in ["net/net1", "infiniband/mlx5_1"] {
            tree.link(
                &format!("sys/class/{part}/device"),
                &tree.0.path("sys/devices/0000:08:00.2"),
            );
        }
        tree.0.write("sys/bus/pci/devices/0000:08:00.0/infiniband/mlx5_0/uevent", "");
        for (device, cnps) in [("mlx5_0", 0), ("mlx5_1", 7)] {
            tree.counters(device, &[("np_cnp_sent", cnps)]);
        }
        tree.0.write("sys/module/ib_core/parameters/netns_mode", "N\n");
        tree.0.write("sys/class/infiniband_verbs/uverbs0/ibdev", "mlx5_0\n");
        tree.0.write(&format!("{VERBS}/ibdev"), "mlx5_1\n");
        Self { tree, place: HOST.into(), moves: 0.into() }
    }

    fn rename(&self, from: &str, to: &str) {
        let to = self.tree.0.path(to);
        fs::create_dir_all(std::path::Path::new(&to).parent().unwrap()).unwrap();
        fs::rename(self.tree.0.path(from), to).unwrap();
    }

    /// The first half of a move. The old verbs device is kept, so that its inode is not used again.
    fn leave_for(&self, place: &'static str) {
        self.rename(VERBS, &format!("gone/{}", self.moves.replace(self.moves.get() + 1)));
        let from = self.place.replace(place);
        for part in ["sys/class/infiniband/mlx5_1", "sys/class/net/net1"] {
            self.rename(&format!("{from}{part}"), &format!("{place}{part}"));
        }
    }

    fn move_to(&self, place: &'static str) {
        self.leave_for(place);
        self.tree.0.write(&format!("{VERBS}/ibdev"), "mlx5_1\n");
    }

    fn set(&self, file: &str, value: &str) {
        let place = self.place.get();
        self.tree.0.write(&format!("{place}sys/class/infiniband/mlx5_1/ports/1/{file}"), value);
    }

    fn root(&self) -> Root {
        Root::new(self.tree.root().as_ref()).unwrap()
    }

    fn sampler(&self) -> Sampler {
        Sampler::new(self.root(), NicScope::default())
    }
}

#[test]
fn a_port_in_a_pod_is_listed_like_any_other() {
    for place in [POD, "proc/4120/ns/net/"] {
        let node = Node::new();
        node.tree.0.write("run/netns/cni-2/sys/class/net/lo/mtu", "65536\n");
        node.move_to(place);
        let records = node.tree.run("nic --once");
        assert_has(
            records.one(json!({"device": "mlx5_1"})),
            json!({"netdev": "net1", "mtu": 9000, "function": "vf", "pf": "mlx5_0", "cnp_sent": 7}),
        );
        assert!(!records.faults().contains(&"rdma-namespaces"));
        let excluded = node.tree.run("nic --once --exclude mlx5_1");
        assert!(excluded.all(json!({"device": "mlx5_1"})).is_empty());
        // What `apply` and `probe` act on.
        assert_eq!(read_settings(&node.root(), &[], Configfs::AsFound).ports.len(), 1);
    }
}

#[test]
fn a_device_that_is_not_found_is_unknown_and_says_why() {
    let node = Node::new();
    node.move_to("elsewhere/");
    let records = node.tree.run("nic --once");
    records.assert_finding("rdma-namespaces", "unknown", &["mlx5_1", "HostToContainer"]);
    assert!(node.tree.run("nic --once --exclude mlx5_1").faults().is_empty());

    let mut sampler = node.sampler();
    assert_eq!(sampler.sample().gaps.len(), 1);
    node.rename("elsewhere", POD);
    assert_eq!(sampler.sample().settings.ports.len(), 2);
}

#[test]
fn a_pod_is_found_again_when_its_process_has_ended() {
    let node = Node::new();
    node.move_to("proc/4120/ns/net/");
    // Each round then searches for this one, and does not find it in that pod.
    node.tree.0.write("sys/class/infiniband_verbs/uverbs2/ibdev", "mlx5_2\n");
    let mut sampler = node.sampler();
    (0..2).for_each(|_| drop(sampler.sample()));
    node.rename("proc/4120", "proc/4121");
    assert_eq!(sampler.sample().counters[1]["np_cnp_sent"], 7);
}

fn watch(node: &Node) -> impl FnMut() -> (Vec<Gap>, usize) + use<> {
    let (mut nic, mut ledger) =
        (Nic::watch(node.sampler(), NicRole::Main).unwrap(), Ledger::default());
    move || {
        ledger.gaps.clear();
        nic.poll(Turn::Look, &mut ledger).unwrap();
        (ledger.whole(Default::default()).gaps, ledger.nic_ports().count())
    }
}

#[test]
fn a_device_on_its_way_has_not_vanished() {
    let node = Node::new();
    let mut poll = watch(&node);
    assert_eq!(poll(), (vec![], 2));
    for place in [POD, HOST] {
        node.leave_for(place);
        let dir = &node.tree.0;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(100));
                dir.write(&format!("{VERBS}/ibdev"), "mlx5_1\n");
            });
            assert_eq!(poll(), (vec![], 2));
        });
    }
    node.move_to("elsewhere/");
    assert!(matches!(&poll().0[..], [Gap::OutOfReach { .. }]));
}

#[test]
fn a_device_that_does_not_arrive_has_vanished() {
    let node = Node::new();
    let mut poll = watch(&node);
    poll();
    node.leave_for("nowhere/");
    assert!(matches!(&poll().0[..], [Gap::PortVanished(_)]));
}

#[test]
fn a_port_has_time_to_come_up_in_its_pod() {
    for outcome in ["ACTIVE", "DOWN"] {
        let (node, start) = (Node::new(), Instant::now());
        let mut sampler = node.sampler();
        let mut state_after = |seconds| {
            sampler.sample_at(start + Duration::from_secs(seconds)).settings.ports[1].state.clone()
        };
        state_after(0);
        node.set("state", "1: DOWN");
        node.move_to(POD);
        assert_eq!(state_after(1), None);
        node.set("state", outcome);
        assert_eq!(state_after(10).as_deref(), Some(outcome));
    }
}

#[test]
fn a_vf_that_waits_for_a_pod_is_no_link_down() {
    let node = Node::new();
    node.set("state", "1: DOWN");
    let is_raised = |flags: &str, is_shared: &str| {
        node.tree.0.write("sys/class/net/net1/flags", flags);
        node.tree.0.write("sys/module/ib_core/parameters/netns_mode", is_shared);
        node.tree.run("nic --once").faults().contains(&"link-down")
    };
    assert!(!is_raised("0x1002", "N"));
    assert!(is_raised("0x1003", "N"));
    assert!(is_raised("0x1002", "Y"));
}

#[test]
fn a_move_costs_no_reading_of_the_other_ports_settings() {
    let node = Node::new();
    let mut sampler = node.sampler();
    sampler.sample();
    for (device, rate) in [("mlx5_0", "unread"), ("mlx5_1", "read")] {
        node.tree.port_file(device, "rate", rate);
    }
    node.move_to(POD);
    let ports = &sampler.sample().settings.ports;
    assert_eq!([ports[0].rate.as_deref(), ports[1].rate.as_deref()], [None, Some("read")]);
}
