//! What sampling asks of a NIC's firmware, on a model of the kernel.

use std::time::{Duration, Instant};

use roce_enforce::counter_sets::QpSelection;
use roce_linux::Root;
use rocemark::sources::nic::{NicScope, Sampler};

use crate::support::connectx::Node;
use crate::support::hosts::Tree;
use crate::support::nldev::{Model, ModelKernel};

fn sampler(tree: &Tree, model: Model, scope: NicScope) -> (ModelKernel, Sampler) {
    let (kernel, rdma) = ModelKernel::new(Model { devices: 1, ..model });
    let root = Root::new(tree.root().as_ref()).unwrap();
    (kernel, Sampler::new(root, NicScope { queue_pairs: true, ..scope }).with_rdma(rdma))
}

#[test]
fn bound_sets_make_the_ports_counters_rare_but_for_its_marks() {
    let node = Node::new(Model { queue_pairs_each: 100, ..Model::default() });
    let mut sampler = node.sampler(Some(QpSelection { most: Some(16), pid: None }));
    let start = Instant::now();
    let mut sample =
        |second| sampler.sample_at(start + Duration::from_secs(second)).counters.remove(0);
    assert!(sample(0).contains_key("out_of_sequence"));
    let before = node.kernel.model().set_queries;
    for second in 1..=9 {
        let counters = sample(second);
        assert!(!counters.contains_key("out_of_sequence") && counters.contains_key("np_cnp_sent"));
    }
    assert_eq!(node.kernel.model().set_queries - before, 9 * 16);
    assert!(sample(10).contains_key("out_of_sequence"));
}

#[test]
fn the_agent_lists_many_queue_pairs_less_often() {
    let tree = Tree::new("ens1");
    for (is_paced, lists) in [(false, 5), (true, 1)] {
        let model = Model { queue_pairs_each: 6000, ..Model::default() };
        let (kernel, mut sampler) =
            sampler(&tree, model, NicScope { is_paced, ..NicScope::default() });
        for _ in 0..5 {
            assert_eq!(sampler.sample().queue_pairs.unwrap().len(), 6000);
        }
        assert_eq!(kernel.model().lists_asked, lists);
    }
}

#[test]
fn a_list_that_fails_is_not_an_empty_one() {
    let tree = Tree::new("ens1");
    let model = Model { refuses_to_list: true, ..Model::default() };
    let (kernel, mut sampler) = sampler(&tree, model, NicScope::default());
    assert!(sampler.sample().unlisted[0].starts_with("mlx5_0: "));
    kernel.model().refuses_to_list = false;
    assert!(sampler.sample().unlisted.is_empty());
}
