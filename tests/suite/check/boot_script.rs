//! The rendered boot script, run on synthetic trees with the tools of tests/mocks/nic.sh.

use crate::fixtures::check_boot_script::*;
use crate::support::hosts::Tree;
use crate::support::*;

const TOS: &str = "sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_tos";

/// What it takes to set a fresh link.
fn setting(link: &str) -> String {
    format!(
        "dcb app replace dev {link} dscp-prio 26:3 48:6\n\
         ethtool -A {link} rx off tx off\n\
         dcb pfc set dev {link} prio-pfc all:off 3:on\n"
    )
}

#[test]
fn it_sets_a_fresh_host_and_then_leaves_its_link_alone() {
    let host = Host::new(Tree::with_card(), "[host]\nexclude = \"mlx5_1*\"\nforce_class = true");
    host.tree.add_port("mlx5_10", "ens2");
    let cnp = "sys/class/net/ens1/ecn/roce_np/cnp_dscp";
    host.tree.0.write(TOS, "0\n");
    host.tree.0.write(cnp, "0\n");
    assert_eq!(host.run().ok().err, "");
    assert_eq!(host.log(), setting("ens1"));
    assert_eq!(host.tree.0.read(TOS), "106\n");
    assert_eq!(host.tree.0.read(cnp), "48\n");
    assert_eq!(host.tree.0.read("sys/class/infiniband/mlx5_0/tc/1/traffic_class"), "106\n");
    host.run().ok();
    assert_eq!(host.log(), "");
}

#[test]
fn it_changes_only_what_differs() {
    let host = Host::new(Tree::with_card(), "");
    host.run().ok();
    host.set("ens1.app", "10:1\n26:3\n48:6\n");
    host.run().ok();
    assert_eq!(host.log(), "");
    host.set("ens1.app", "26:3\n26:5\n48:6\n");
    host.run().ok();
    assert_eq!(host.log(), "dcb app replace dev ens1 dscp-prio 26:3 48:6\n");
}

#[test]
fn other_policies_settle_too() {
    for (policy, changes) in [
        ("[host]\ntrust = \"pcp\"\npfc = []", "dcb app flush dev ens1 dscp-prio\n"),
        ("[roce]\ndscp = 48\n[host]\npfc = []", "dcb app replace dev ens1 dscp-prio 48:6\n"),
        ("[roce]\ndscp = 56\n[host]\npfc = []", "dcb app replace dev ens1 dscp-prio 56:7 48:6\n"),
    ] {
        let host = Host::new(Tree::with_card(), policy);
        host.set("ens1.app", "26:3\n");
        host.run().ok();
        assert_eq!(host.log(), changes);
        host.run().ok();
        assert_eq!(host.log(), "", "{policy}");
    }
}

#[test]
fn without_dcbnl_pause_is_not_touched() {
    let host = Host::new(Tree::with_card(), "");
    host.set("ens1.ionic", "");
    host.tree.0.write(TOS, "0\n");
    assert!(host.run().ok().err.contains("ens1 has no dcbnl"));
    assert_eq!(host.log(), "");
    assert_eq!(host.tree.0.read(TOS), "106\n");
}

#[test]
fn a_dcb_that_does_not_work_is_a_failure() {
    let host = Host::new(Tree::with_card(), "");
    assert!(host.run_after("dcb() { no-such-tool; }").exits(1).err.contains("not found"));
    assert_eq!(host.log(), "");
}

#[test]
fn refusals_are_noticed_even_where_dcb_succeeds() {
    for (quirk, words) in [
        ("deaf", "ens1 refused the priorities"),
        ("firmware", "ens1 refused PFC"),
        ("no-pfc", "ens1 refused PFC"),
    ] {
        let host = Host::new(Tree::with_card(), "");
        host.tree.add_port("mlx5_1", "ens2");
        host.set(&format!("ens1.{quirk}"), "");
        assert!(host.run().exits(1).err.contains(words), "{quirk}");
        assert!(host.log().ends_with(&setting("ens2")), "{quirk}");
    }
}

#[test]
fn link_pause_comes_back_as_it_was_if_pfc_is_refused() {
    let host = Host::new(Tree::with_card(), "");
    host.set("ens1.firmware", "");
    host.set("ens1.tx", "off");
    host.run().exits(1);
    assert_eq!(host.log(), setting("ens1") + "ethtool -A ens1 rx on\n");
}

#[test]
fn it_sets_the_same_interfaces_as_apply() {
    for (layout, tree, links) in Tree::layouts() {
        let host = Host::new(tree, "");
        host.run().ok();
        let log = host.log();
        let changes = log.lines().filter_map(|line| line.strip_prefix("dcb pfc set dev "));
        let set: Vec<&str> = changes.map(|rest| rest.split(' ').next().unwrap()).collect();
        assert_eq!(set, links, "{layout}");
    }
}

#[test]
fn members_of_a_bond_take_turns() {
    let host = Host::new(Tree::with_bonded_card(), "");
    host.run().ok();
    let turn = |link| format!("{}{link} down\n{link} up\n", setting(link));
    assert_eq!(host.log(), turn("ens1") + &turn("ens2"));
}

#[test]
fn a_member_that_stays_down_protects_the_other_also_from_the_next_run() {
    let host = Host::new(Tree::with_bonded_card(), "");
    host.set("ens1.broken", "");
    assert!(host.run().exits(1).err.contains("ens1 did not come back within 60 seconds"));
    assert_eq!(host.log(), setting("ens1") + "ens1 down\n");
    assert!(host.run().exits(1).err.contains("ens2 is left as it is"));
    assert_eq!(host.log(), "");
    host.tree.0.write("sys/class/net/ens1/carrier", "1\n");
    host.run().ok();
    assert!(host.log().starts_with(&setting("ens2")));
}

#[test]
fn carrier_is_not_enough_where_lacp_was_running() {
    let host = Host::new(Tree::with_bonded_card(), "");
    let partner = "sys/class/net/ens1/bonding_slave/ad_partner_oper_port_state";
    let partner = host.tree.0.write(partner, "61\n");
    host.run_after(&format!("sleep() {{ echo 13 > {partner}; }}")).exits(1);
    assert_eq!(host.log(), setting("ens1"));
}

#[test]
fn a_member_that_was_down_does_not_hold_up_the_other() {
    let host = Host::new(Tree::with_bonded_card(), "");
    host.set("ens1.broken", "");
    host.tree.0.write("sys/class/net/ens1/carrier", "0\n");
    host.run().ok();
    assert!(host.log().starts_with(&(setting("ens1") + &setting("ens2"))));
}

#[test]
fn a_restart_does_not_stop_it_between_pause_and_pfc() {
    let host = Host::new(Tree::with_card(), "");
    host.run_after("mock_log() { echo \"$*\" >> \"$mock/log\"; kill -TERM $$; }").ok();
    assert_eq!(host.log(), setting("ens1"));
}

#[test]
fn the_unit_has_udev_restart_it_under_its_own_name() {
    let host = Host::new(Tree::with_card(), "");
    host.run_after("set -- one.service").ok();
    assert!(host.log().starts_with("udevadm control --reload\n"));
    let rules = host.tree.0.read("run/udev/rules.d/99-one.rules");
    assert!(rules.starts_with(r#"ACTION=="add", SUBSYSTEM=="infiniband", RUN+="#), "{rules}");
    assert!(rules.lines().all(|rule| rule.ends_with("--no-block restart one.service\"")));

    // The restart finds a VF, whose link belongs to the physical function.
    host.tree.add_port("mlx5_2", "ens1v0");
    host.tree.plug("0000:08:00.2", "ens1v0", Some("mlx5_2"));
    host.tree.link("sys/devices/0000:08:00.2/physfn", "../0000:08:00.0");
    let tos = TOS.replace("mlx5_0", "mlx5_2");
    host.tree.0.write(&tos, "0\n");
    host.run().ok();
    assert_eq!(host.tree.0.read(&tos), "106\n");
    assert_eq!(host.log(), "");
}

#[test]
fn the_dispatcher_script_acts_only_when_a_link_comes_up() {
    let host = Host::with_script(Tree::with_card(), &rocemark("render networkmanager").ok().out);
    host.run_after("set -- ens1 down").ok();
    assert_eq!(host.log(), "");
    host.run_after("set -- ens1 up").ok();
    assert_eq!(host.log(), setting("ens1"));
}

#[test]
fn each_driver_gets_its_settings_in_its_own_order() {
    for (driver, quirk, order) in [
        ("bnxt_en", "bnxt", ["dcb ets set", "dscp-prio 26:3 48:7", "dcb pfc set"]),
        (
            "ice",
            "ice",
            ["dscp-prio 26:3 48:6", "tc-bw 0:45 1:0 2:0 3:50 4:0 5:0 6:5", "dcb pfc set"],
        ),
    ] {
        let host = Host::new(Tree::with_driver(driver), "");
        host.set(&format!("ens1.{quirk}"), "");
        assert_eq!(host.run().ok().err, "");
        let log = host.log();
        assert!(order.map(|step| log.find(step).expect(step)).is_sorted(), "{log}");
        host.run().ok();
        assert_eq!(host.log(), "");
    }
}

#[test]
fn broadcoms_cnp_class_stays_unless_the_policy_names_one() {
    for (policy, table) in [("", "26:3 48:5"), ("[roce]\ncnp_priority = 6", "26:3 48:6")] {
        let host = Host::new(Tree::with_driver("bnxt_en"), policy);
        host.set("ens1.app", "48:5\n");
        host.run().ok();
        assert!(host.log().contains(table), "{}", host.log());
    }
}

#[test]
fn in_switchdev_mode_the_uplink_is_set_and_iwarp_is_left_alone() {
    let host = Host::new(Tree::with_card(), "");
    let tree = &host.tree.0;
    tree.write("sys/class/infiniband/mlx5_0/hw_counters/rp_cnp_handled", "0");
    tree.write("sys/class/infiniband/mlx5_0/ports/2/link_layer", "Ethernet\n");
    tree.write("sys/devices/0000:08:00.0/net/a_vf/uevent", "");
    tree.write("sys/class/net/a_vf/phys_port_name", "pf0vf0\n");
    tree.write("sys/class/net/ens1/phys_port_name", "p0\n");
    tree.write(TOS, "0\n");
    assert_eq!(host.run().ok().err, "");
    assert_eq!((host.log(), tree.read(TOS)), (setting("ens1"), "0\n".into()));

    let host = Host::new(Tree::with_card(), "");
    host.tree.0.write("sys/class/infiniband/mlx5_0/node_type", "4: RNIC\n");
    host.run().ok();
    assert_eq!(host.log(), "");
}

#[test]
fn it_sets_every_class_of_the_policy() {
    let policy = "roce.allow = [34]\nhost.pfc = [3, 4]";
    let host = Host::new(Tree::with_card(), policy);
    host.run().ok();
    assert_eq!(
        host.log(),
        setting("ens1").replace("26:3", "26:3 34:4").replace("3:on", "3:on 4:on")
    );
    assert_eq!(host.tree.0.read("sys/class/net/ens1/ecn/roce_rp/enable/4"), "1\n");

    for (driver, quirk, words) in [("bnxt_en", "bnxt", "3:1 4:1"), ("ice", "ice", "3:25 4:25")] {
        let host = Host::new(Tree::with_driver(driver), policy);
        host.set(&format!("ens1.{quirk}"), "");
        host.run().ok();
        assert!(host.log().contains(words) && host.log().contains("34:4"), "{}", host.log());
        host.run().ok();
        assert_eq!(host.log(), "");
    }
}
