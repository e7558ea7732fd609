//! What sampling asks of a NIC's firmware, on a model of the kernel.

use rocemark::sources::nic::{Sampler, Scope, Selection};
use rocemark::sys::Root;

use crate::support::hosts::{Model, ModelKernel, Tree};

fn sampler(tree: &Tree, model: Model, scope: Scope) -> (ModelKernel, Sampler) {
    let (kernel, rdma) = ModelKernel::new(Model { devices: 1, ..model });
    let root = Root::new(tree.root().as_ref()).unwrap();
    (kernel, Sampler::new(root, Scope { queue_pairs: true, ..scope }).with_rdma(rdma))
}

fn binding(most: usize) -> Scope {
    Scope { qp_counters: Some(Selection { most, pid: None }), ..Scope::default() }
}

#[test]
fn counters_by_queue_pair_keep_what_was_on_and_are_put_back() {
    let tree = Tree::new("ens1");
    let (kernel, rdma) = ModelKernel::new(Model {
        devices: 1,
        queue_pairs_each: 20,
        enabled: vec![1, 3],
        bound: vec![119],
        ..Model::default()
    });
    let scope = Scope {
        queue_pairs: true,
        qp_counters: Some(Selection { most: 3, pid: Some(4121) }),
        ..Scope::default()
    };
    let mut sampler = Sampler::new(Root::new(tree.root().as_ref()).unwrap(), scope).with_rdma(rdma);
    let state =
        || kernel.0.lock().map(|model| (model.enabled.clone(), model.bound.clone())).unwrap();
    sampler.sample();
    let queue_pairs = sampler.sample().queue_pairs.unwrap();
    let counted =
        queue_pairs.iter().filter_map(|qp| Some((qp.qp, qp.counters.as_ref()?["cc_rx_ce_pkts"])));
    assert_eq!(counted.collect::<Vec<_>>(), [(101, 1010), (103, 1030), (105, 1050)]);
    assert_eq!(state(), (vec![0, 1, 2, 3], vec![119, 101, 103, 105]));
    drop(sampler);
    assert_eq!(state(), (vec![1, 3], vec![119]));
}

#[test]
fn a_bound_set_is_queried_once_for_each_sample() {
    let tree = Tree::new("ens1");
    tree.counters("mlx5_0", &[("np_cnp_sent", 1)]);
    let model = Model { queue_pairs_each: 100, ..Model::default() };
    let (kernel, mut sampler) = sampler(&tree, model, binding(64));
    assert!(sampler.sample().counters[0].contains_key("np_cnp_sent"));
    for _ in 0..9 {
        // The files in sysfs cost as much.
        assert!(!sampler.sample().counters[0].contains_key("np_cnp_sent"));
    }
    assert_eq!(kernel.0.lock().unwrap().set_queries, 10 * 64);
}

#[test]
fn optional_counters_that_no_queue_pair_has_are_turned_off_again() {
    let tree = Tree::new("ens1");
    let model = Model {
        queue_pairs_each: 4,
        sets_lack_optional: true,
        enabled: vec![3],
        ..Model::default()
    };
    let (kernel, mut sampler) = sampler(&tree, model, binding(4));
    sampler.sample();
    assert!(sampler.sample().queue_pairs.unwrap().iter().all(|qp| qp.counters.is_some()));
    assert_eq!(kernel.0.lock().unwrap().enabled, [3]);
}

#[test]
fn the_agent_lists_many_queue_pairs_less_often() {
    let tree = Tree::new("ens1");
    for (is_paced, lists) in [(false, 5), (true, 1)] {
        let model = Model { queue_pairs_each: 6000, ..Model::default() };
        let (kernel, mut sampler) = sampler(&tree, model, Scope { is_paced, ..Scope::default() });
        for _ in 0..5 {
            assert_eq!(sampler.sample().queue_pairs.unwrap().len(), 6000);
        }
        assert_eq!(kernel.0.lock().unwrap().lists_asked, lists);
    }
}

#[test]
fn a_list_that_fails_is_not_an_empty_one() {
    let tree = Tree::new("ens1");
    let model = Model { refuses_to_list: true, ..Model::default() };
    let (kernel, mut sampler) = sampler(&tree, model, Scope::default());
    assert!(sampler.sample().unlisted[0].starts_with("mlx5_0: "));
    kernel.0.lock().unwrap().refuses_to_list = false;
    assert!(sampler.sample().unlisted.is_empty());
}
