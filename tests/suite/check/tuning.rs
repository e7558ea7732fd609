//! MaxReadReq, relaxed ordering, `rp_filter`, the FEC mode and the RoCE mode.

use crate::support::gpu_node::*;
use crate::support::hosts::Tree;
use crate::support::*;

fn warned(records: &Records, id: &str) -> Vec<String> {
    let all = records.all(json!({"id": id, "status": "warn"}));
    all.iter().map(|finding| finding["subject"].as_str().unwrap().into()).collect()
}

#[test]
fn device_control_is_judged_by_its_default_and_by_the_other_rails() {
    const READS_512: u16 = USUAL_CONTROL & !0x7000 | 0x2000;
    let tree = Tree::with_rails(4);
    tree.set_device_control(1, READS_512);
    tree.set_device_control(2, USUAL_CONTROL & !0x10);
    let records = tree.run("check host");
    assert_eq!(warned(&records, "max-read-request"), ["mlx5_1/1"]);
    records.one(
        json!({"id": "max-read-request", "found": "512 bytes", "wanted": "4096 bytes or more"}),
    );
    assert_eq!(warned(&records, "relaxed-ordering"), ["mlx5_2/1"]);

    (0..4).for_each(|rail| tree.set_device_control(rail, READS_512));
    assert_eq!(warned(&tree.run("check host"), "max-read-request"), [""; 0]);
    (0..4).for_each(|rail| tree.set_device_control(rail, READS_512 - 0x1000));
    assert_eq!(warned(&tree.run("check host"), "max-read-request").len(), 4);
}

#[test]
fn a_configuration_space_that_does_not_tell_is_unknown() {
    let mut looping = vec![0; 256];
    (looping[0x34], looping[0x40], looping[0x41]) = (0x40, 0x01, 0x40);
    let not_roots = looping[..64].to_vec();
    for config in [not_roots, looping, vec![0xff; 4096], Vec::new()] {
        let tree = Tree::with_rails(1);
        tree.device_file(0, "device/config", config);
        let records = tree.run("check host");
        for id in ["max-read-request", "relaxed-ordering", "fec"] {
            records.assert_finding(id, "unknown", &[]);
        }
    }
}

#[test]
fn fec_is_judged_by_the_speed_and_by_the_other_rails() {
    let with = |gigabits: [u32; 4], modes: [&str; 4]| {
        let tree = Tree::with_rails(4);
        gigabits.iter().enumerate().for_each(|(rail, speed)| tree.set_speed(rail, *speed));
        let mut snapshot = tree.whole_snapshot("gpu1");
        for (rail, mode) in modes.iter().enumerate() {
            snapshot["ports"][rail]["links"][0]["fec"] = json!(mode);
        }
        let file = tree.0.write("node.json", snapshot.to_string());
        warned(&rocemark(&format!("check host {file} --format json")).records(), "fec")
    };
    let rs = "reed_solomon";
    assert_eq!(with([400; 4], [rs; 4]), [""; 0]);
    assert_eq!(with([100; 4], ["off"; 4]), [""; 0]);
    assert_eq!(with([100; 4], [rs, "off", rs, "unknown"]), ["ens1"]);
    assert_eq!(with([400; 4], ["off"; 4]).len(), 4);
    assert_eq!(with([400, 400, 400, 25], [rs, rs, rs, "base_r"]), [""; 0]);
}

#[test]
fn rdma_cm_must_default_to_roce_v2() {
    let tree = Tree::with_rails(1);
    tree.run("check host").assert_finding("roce-mode", "pass", &["v2"]);
    tree.0.write("sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_mode", "IB/RoCE v1\n");
    tree.run("check host").assert_finding("roce-mode", "fail", &["RoCE v1", "echo 'RoCE v2'"]);
}

#[test]
fn rp_filter_matters_only_where_rails_share_a_subnet() {
    let status = |second: &str, all: u8, own: u8| {
        let tree = Tree::with_rails(2);
        let route = |netdev, subnet| {
            format!("{netdev}\t{subnet}\t00000000\t0001\t0\t0\t0\t00FFFFFF\t0\t0\t0\n")
        };
        tree.0.write("proc/net/route", route("ens0", "0000000A") + &route("ens1", second));
        for (conf, value) in [("all", all), ("ens0", own), ("ens1", own)] {
            tree.0.write(&format!("proc/sys/net/ipv4/conf/{conf}/rp_filter"), format!("{value}\n"));
        }
        let records = tree.run("check host");
        records.all(json!({"id": "rp-filter"})).pop().map(|finding| finding["status"].clone())
    };
    assert_eq!(status("0001000A", 1, 1), None);
    for (all, own, expected) in [(1, 0, "warn"), (0, 1, "warn"), (1, 2, "pass"), (0, 0, "pass")] {
        assert_eq!(status("0000000A", all, own), Some(json!(expected)));
    }
}

#[test]
fn a_nic_is_named_by_its_pci_id() {
    let tree = Tree::with_rails(3);
    std::fs::remove_file(tree.device_file(1, "device/vendor", "")).unwrap();
    tree.device_file(2, "device/device", "0x10ff\n");
    tree.0.write("sys/module/mlx5_core/version", "24.10-1.1.4\n");
    let ports = tree.run("snapshot").0.remove(0)["ports"].take();
    assert_has(
        &ports[0],
        json!({"model": "ConnectX-7", "board_id": CX7.1, "driver_version": "24.10-1.1.4"}),
    );
    assert_eq!([&ports[1]["model"], &ports[2]["model"]], ["ConnectX-7", "PCI 15b3:10ff"]);
}
