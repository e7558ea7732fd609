//! A node that the last release pinned, in format 1, is upgraded in place.

use std::os::fd::AsFd;

use aya::maps::MapData;
use aya::programs::SchedClassifier;
use aya::programs::links::{FdLink, PinnedLink};
use aya::programs::tc::SchedClassifierLink;
use roce_common::control::{VERSION_OFFSET, map};
use roce_common::tenant;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use crate::support::*;

const PINS: &str = "/sys/fs/bpf/rocemark";
const FORMAT_1_MAPS: [&str; 6] =
    [map::CONTROL, map::LINKS, map::INDEX, map::SLOTS, map::FREE, map::TOTALS];

fn set_version(version: u32) {
    let control = MapData::from_pin(format!("{PINS}/{}", map::CONTROL)).unwrap();
    let (access, fd) = (ProtFlags::READ | ProtFlags::WRITE, control.fd().as_fd());
    // SAFETY: a fresh mapping of the map's first page, in which the version lies.
    unsafe {
        let page = mmap(std::ptr::null_mut(), 4096, access, MapFlags::SHARED, fd, 0).unwrap();
        page.byte_add(VERSION_OFFSET).cast::<u32>().write(version);
        munmap(page, 4096).unwrap();
    }
}

/// Leaves what the release's `attach` did: its programs on the hooks, and its six maps.
fn attach_as_released() {
    rocemark(&format!("attach -i {TX} --mode rewrite --tc-attach tcx --max-flows 100")).ok();
    let mut loader = aya::EbpfLoader::new();
    for name in FORMAT_1_MAPS {
        loader.map_pin_path(name, std::path::Path::new(PINS).join(name));
    }
    let object = aya::include_bytes_aligned!("../../formats/datapath-1.o");
    let mut released = loader.btf(None).load(object).unwrap();
    for (name, point) in [("rocemark_tc_in", "ingress"), ("rocemark_tc_out", "egress")] {
        let hook = sh(&format!("ls {PINS}/rocemark_hook_*{point}"));
        let link = FdLink::from(PinnedLink::from_pin(hook.trim()).unwrap());
        let program: &mut SchedClassifier = released.program_mut(name).unwrap().try_into().unwrap();
        program.load().unwrap();
        program.attach_to_link(SchedClassifierLink::try_from(link).unwrap()).unwrap();
    }
    std::fs::remove_file(format!("{PINS}/{}", map::ORDER)).unwrap();
    remove_maps_of_tenants();
    set_version(1);
}

fn remove_maps_of_tenants() {
    for name in [tenant::name::CGROUPS, tenant::name::UNIDENTIFIED] {
        std::fs::remove_file(format!("{PINS}/{name}")).unwrap();
    }
}

#[test]
fn format_2_without_the_maps_of_tenants_opens_and_gains_them() {
    need!(root);
    let lab = Lab::new();
    lab::add_interface("more");
    rocemark(&format!("attach -i {TX} -i more --mode rewrite")).ok();
    remove_maps_of_tenants();
    assert_has(&lab::status(), json!({"format_version": 2, "tenants": null}));
    rocemark("detach -i more").ok();
    let policy = lab.dir.write("policy.toml", "[[rule]]\nname = 'a'\nnamespace = 'a'\ndscp = 8");
    rocemark(&format!("attach -i {TX} --policy {policy}")).ok();
    assert_eq!(lab::status()["tenants"]["rules"][0]["rule"], "a");
    rocemark("detach").ok();
    assert_eq!(sh("ls /sys/fs/bpf | grep -c rocemark || true"), "0\n");
}

#[test]
fn an_upgrade_under_load_marks_and_counts_every_packet() {
    need!(root);
    let upgrades: [fn(); 2] = [
        || drop(rocemark(&format!("attach -i {TX}")).ok()),
        || drop(Running::run(&format!("-i {TX} --pin-dir {PINS}")).stop()),
    ];
    for upgrade in upgrades {
        let lab = Lab::new();
        let witness = lab.witness();
        attach_as_released();
        let sent = lab::under_load(&data(9, 0).tos(2).build(), || {
            for reader in ["status", "flows"] {
                rocemark(reader).refused(&["earlier format", "rocemark attach"]);
            }
            upgrade();
        });
        assert_has(&lab::status(), json!({"format_version": 2}));
        assert_has(
            Records::of("flows").one(json!({"type": "flow", "dest_qp": 9})),
            json!({"packets": sent, "rewritten": sent, "retransmits": sent - 1}),
        );
        assert_has(witness.stop().summary(), json!({"roce_packets": sent, "mismarked": 0}));
        rocemark("detach").ok();
        assert_eq!(sh("ls /sys/fs/bpf | grep -c rocemark || true"), "0\n");
    }
}
