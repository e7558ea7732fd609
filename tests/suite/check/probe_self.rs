//! `probe self` where it cannot start, and its counter sets on a model of mlx5.

use roce_model::host::Port;
use roce_model::self_test::SetReading;
use rocemark::sources::probe::self_test::counters::QpCounters;

use crate::support::hosts::Tree;
use crate::support::nldev::{FIRST_QP, Model, ModelKernel};
use crate::support::*;

#[test]
fn a_refusal_says_why_and_names_no_address_or_host() {
    let tree = Tree::new("ens1");
    tree.0.write("proc/sys/kernel/hostname", "gpu17\n");
    let refused = |options: &str, words| {
        let pins = tree.0.path("pins");
        let ran =
            rocemark(&format!("probe self --pin-dir {pins} --root {} {options}", tree.root()));
        for secret in ["10.0.", "10.8.", "gpu17"] {
            assert!(!ran.err.contains(secret), "{}", ran.err);
        }
        ran.refused(&[words]);
    };
    refused("--from 10.0.0.1,10.0.0.9", "address 2 of --from");
    let policy = |text| format!("--policy {}", tree.0.write("gpu17.toml", text));
    refused(&policy("host.exclude = 'mlx5_*'"), "no RoCE port");
    refused(&policy("[[rule]]\ndst = '10.8.0.0/33'\ndscp = 18"), "[hidden]/33");
    (1..=32).for_each(|number| tree.add_port(&format!("mlx5_{number}"), "ens1"));
    refused("", "33 ports are up");
    std::fs::remove_dir_all(tree.0.path("sys/class/infiniband")).unwrap();
    refused("", "no RoCE port");
}

#[test]
fn self_is_never_looked_up_as_a_peer() {
    rocemark("probe --paths 2 self").refused(&["after `probe self`", "give its address"]);
}

fn start(kernel: &ModelKernel) -> QpCounters {
    let port = Port { device: "mlx5_0".into(), port: 1, ..Port::default() };
    QpCounters::start(kernel.open().unwrap(), &port, FIRST_QP).unwrap()
}

fn model() -> Model {
    Model { devices: 1, queue_pairs_each: 3, ..Model::default() }
}

#[test]
fn it_binds_only_its_own_queue_pair_and_makes_no_change_that_outlasts_it() {
    let (kernel, _) = ModelKernel::new(model());
    let counters = start(&kernel);
    assert_eq!(kernel.model().bound(), [[FIRST_QP]]);
    kernel.model().send(FIRST_QP, 8);
    kernel.model().set_of(FIRST_QP).unwrap().values.insert("rx_write_requests", 1);
    let (advance, SetReading::Rose(mut rises)) = counters.finish() else { panic!("no set") };
    rises.retain(|(_, rise)| *rise > 0);
    assert_eq!((advance, rises), (Ok(8), vec![("rx_write_requests".into(), 1)]));
    // As when the process is killed.
    let mut model = kernel.model();
    model.destroy(FIRST_QP);
    assert!(model.sets.is_empty() && model.enabled.is_empty());
    assert_eq!((model.changes, model.lists_asked), (1, 0));
}

#[test]
fn a_set_that_is_refused_or_shared_is_no_evidence() {
    let is_unreadable =
        |kernel| matches!(start(kernel).finish(), (Ok(0), SetReading::Unreadable(_)));
    let (full, _) = ModelKernel::new(Model { most_sets: Some(0), ..model() });
    assert!(is_unreadable(&full));
    let (shared, _) = ModelKernel::new(model());
    let set = shared.model().bind(FIRST_QP + 1, None).unwrap();
    shared.model().bind(FIRST_QP, Some(set)).unwrap();
    assert!(is_unreadable(&shared));
}
