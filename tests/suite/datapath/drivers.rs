//! Where a driver would turn our help into harm.

use roce_audit::host::check_priority;
use roce_enforce::apply::plan;
use roce_linux::Root;
use roce_linux::host::{Configfs, read_settings};
use roce_model::host::{Dcb, Snapshot};
use roce_model::policy::Policy;
use roce_model::{Finding, Status};
use rocemark::sources::probe::message::Card;

use crate::support::hosts::{Tree, snapshot};
use crate::support::*;

fn settings(tree: &Tree) -> Snapshot {
    read_settings(&Root::new(tree.root().as_ref()).unwrap(), &[], Configfs::AsFound)
}

/// `taint` is `O` for a module that was built outside the kernel.
fn broadcom(release: &str, taint: &str) -> Tree {
    let tree = Tree::with_driver("bnxt_en");
    tree.0.write("proc/sys/kernel/osrelease", release);
    tree.0.write("sys/module/bnxt_re/taint", format!("{taint}\n"));
    tree.0.write("sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_tos", "0\n");
    tree
}

#[test]
fn no_tos_is_advised_or_set_where_it_would_be_taken_for_a_dscp() {
    for (release, taint, policy, misreads) in [
        ("5.15.0-185-generic", "", "", true),
        ("5.14.0-503.11.1.el9_5.x86_64", "", "", true),
        ("6.12.9", "", "", true),
        ("6.13.0", "", "", false),
        ("5.15.0-185-generic", "OE", "", false),
        ("5.15.0-185-generic", "", "[host]\ntakes_tos = ['mlx5_0']", false),
    ] {
        let tree = broadcom(release, taint);
        let options = format!("--root {} --policy {}", tree.root(), tree.0.write("policy", policy));
        for check in ["host", "job"] {
            let records = rocemark(&format!("check {check} {options} --format json")).records();
            let faults = records.faults();
            assert_eq!(faults.contains(&"tos-as-dscp"), misreads, "{check} {release} {taint}");
            let advises = faults.contains(&"default-tos") || faults.contains(&"nccl-class");
            assert_eq!(advises, !misreads, "{check} {release} {taint}: {faults:?}");
        }
        let warning = rocemark(&format!("exec {options} -- true")).ok().err;
        assert_eq!(warning.contains("whole ToS byte as the DSCP"), misreads, "{warning}");
        let planned = plan(&settings(&tree), &Policy::parse(policy, "test").unwrap());
        assert_eq!(format!("{planned:?}").contains("CmDefault"), !misreads, "{planned:?}");
    }
}

fn priority_findings(policy: &str, change: impl Fn(&mut Dcb)) -> Vec<Finding> {
    let mut host: Snapshot = serde_json::from_value(snapshot("gpu1", 1)).unwrap();
    change(host.ports[0].links[0].dcb.as_mut().unwrap());
    check_priority(host.roce_ports(), &Policy::parse(policy, "test").unwrap())
}

#[test]
fn a_port_whose_trust_leaves_the_priority_at_0_fails() {
    assert!(priority_findings("", |_| ()).is_empty());
    // That is another check's business.
    assert!(priority_findings("", |dcb| dcb.pfc = Some(0)).is_empty());
    let findings = priority_findings("", |dcb| dcb.applications.clear());
    assert_eq!((findings[0].kind.id, findings[0].status), ("trust", Status::Fail));
    assert!(findings[0].cause.as_ref().unwrap().contains("another priority than 3"));
}

#[test]
fn probes_leave_by_each_member_of_a_bond_and_count_one_path_where_there_is_one() {
    let queue_pairs = |tree: Tree| Card::queue_pairs_for(&settings(&tree).ports[0]);
    assert_eq!(queue_pairs(Tree::with_card()), 1);
    assert_eq!(queue_pairs(Tree::with_bonded_card()), 2);
    for driver in ["ice", "ionic"] {
        let port = &settings(&Tree::with_driver(driver)).ports[0];
        let datagrams = roce_model::host::Driver::of(port).datagrams;
        let card = Card {
            mtu: 4096,
            datagrams,
            queue_pairs: vec![7; Card::queue_pairs_for(port)],
            forced_tos: None,
        };
        assert_eq!((card.most_paths(), card.source_port(0)), (1, None));
    }
}
