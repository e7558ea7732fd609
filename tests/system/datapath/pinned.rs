//! State that outlives its process.

use rustix::mm::{MapFlags, ProtFlags, mmap};
use rustix::process::Signal;

use crate::support::*;

fn attach(arguments: &str) -> Records {
    Records::of(&format!("attach -i {TX} {arguments}"))
}

#[test]
fn marking_and_counting_go_on_with_no_process() {
    need!(root);
    let lab = Lab::new();
    let witness = lab.witness();
    attach("--mode rewrite");
    lab.send(&writes(100, 2));
    let readers: Vec<Running> =
        (0..3).map(|_| Running::start(&mut tool("rocemark flows --format json"))).collect();
    for reader in readers {
        assert_has(
            reader.wait().ok().records().one(json!({"type": "flow"})),
            json!({"packets": 100, "rewritten": 100, "final": false}),
        );
    }
    let status = Records::of("status");
    assert_has(
        &status.0[0],
        json!({
            "type": "status", "attached": true, "mode": "rewrite", "flows": 1,
            "max_flows": 65_536, "format_version": 2,
        }),
    );
    assert!(rocemark("status").out.contains("rocemark_tc_out"));
    (0..2).for_each(|_| drop(rocemark("detach").ok()));
    lab.send(&writes(7, 2));
    assert_has(witness.stop().summary(), json!({"roce_packets": 107, "mismarked": 7}));
    assert!(!std::path::Path::new("/sys/fs/bpf/rocemark").exists());
    rocemark("flows").refused(&["rocemark attach"]);
}

#[test]
fn a_second_attach_swaps_under_load_and_a_bad_one_changes_nothing() {
    need!(root);
    for how in ["--tc-attach tcx", "--tc-attach clsact"] {
        let lab = Lab::new();
        let policies = [26, 40]
            .map(|dscp| lab.dir.write(&format!("{dscp}.toml"), format!("[roce]\ndscp = {dscp}")));
        let witness = lab.witness();
        attach(&format!("--mode rewrite {how}"));
        let sent = lab::under_load(&data(9, 0).tos(2).build(), || {
            let rivals: Vec<Running> = policies
                .iter()
                .map(|policy| {
                    Running::start(&mut tool(&format!(
                        "rocemark attach -i {TX} --mode rewrite --policy {policy}"
                    )))
                })
                .collect();
            rivals.into_iter().for_each(|rival| drop(rival.wait().ok()));
            attach(&format!("--mode rewrite --policy {}", policies[1]));
            rocemark(&format!("attach -i {TX} --policy {}", lab.dir.write("bad.toml", "dscp =")))
                .refused(&["bad.toml"]);
            rocemark(&format!("attach -i {TX} --max-flows 5")).refused(&["detach"]);
        });
        let wire = witness.stop();
        assert!(wire.all(json!({"type": "total", "protocol": "roce", "dscp": 0})).is_empty());
        assert_has(wire.flow(json!({})), json!({"packets": sent, "dscp": 40}));
        assert_has(
            Records::of("flows").one(json!({"type": "flow"})),
            json!({"packets": sent, "rewritten": sent}),
        );
    }
}

#[test]
fn sighup_and_a_watched_file_swap_the_policy() {
    need!(root);
    for watch in ["", "--watch-policy"] {
        let lab = Lab::new();
        let policy = lab.dir.write("policy.toml", "mode = \"rewrite\"");
        let (witness, run) =
            (lab.witness(), Running::run(&format!("-i {TX} --policy {policy} {watch}")));
        for (qp, text, answer) in [
            (2, "mode = \"rewrite\"\n[roce]\ndscp = 40", "reloaded"),
            (3, "[roce]\ndscp = 106", "old policy stays"),
        ] {
            lab.dir.write("policy.toml", text);
            if watch.is_empty() {
                run.signal(Signal::HUP);
            }
            run.wait_for_log(answer, 1);
            lab.send(&[data(qp, 0)]);
        }
        assert_eq!(witness.stop().all(json!({"final": true, "dscp": 40})).len(), 2);
    }
}

#[test]
fn a_daemon_adopts_the_state_and_enforcement_outlasts_it() {
    need!(root);
    let lab = Lab::new();
    let (witness, arguments) =
        (lab.witness(), format!("-i {TX} --mode rewrite --pin-dir /sys/fs/bpf/rocemark"));
    attach("--mode rewrite");
    let sent = lab::under_load(&data(9, 0).tos(2).build(), || {
        drop(Running::run(&arguments));
        Running::run(&arguments).stop();
    });
    assert_has(witness.stop().summary(), json!({"roce_packets": sent, "mismarked": 0}));
    assert_has(Running::run(&arguments).stop().flow(json!({})), json!({"packets": sent}));
    let daemon = Running::run(&arguments);
    rocemark("detach").ok();
    daemon.wait().refused(&["rocemark detach"]);
}

#[test]
fn with_no_process_a_full_table_waits_for_the_next_reader() {
    need!(root);
    let lab = Lab::new();
    let burst = |first: u32| {
        lab.send(&(first..first + 20).map(|qp| data(qp, 0).tos(2)).collect::<Vec<_>>());
    };
    attach("--mode rewrite --max-flows 16");
    burst(100);
    assert_has(Records::of("status").summary(), json!({"rewritten": 20, "untracked_packets": 4}));
    assert_eq!(Records::of("flows --drain").balanced().flows().len(), 16);
    burst(200);
    assert_has(
        Records::of("flows").summary(),
        json!({"roce_packets": 40, "untracked_packets": 8, "expired_packets": 16}),
    );
}

#[test]
fn detach_owns_up_to_the_pins_that_another_release_has_left() {
    need!(root);
    let _lab = Lab::new();
    attach("");
    sh("cd /sys/fs/bpf/rocemark; rm rocemark_ctl rocemark_hook_*");
    assert!(rocemark("detach").ok().err.contains("detached from everything"));
    assert!(!std::fs::exists("/sys/fs/bpf/rocemark").unwrap());
    assert!(rocemark("detach").ok().err.contains("nothing to detach"));
}

#[test]
fn an_unknown_format_is_refused_with_the_way_out() {
    need!(root);
    let _lab = Lab::new();
    attach("");
    let map = aya::maps::MapData::from_pin("/sys/fs/bpf/rocemark/rocemark_ctl").unwrap();
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a fresh mapping of the map's first page, in which the version lies.
    unsafe {
        let page = mmap(std::ptr::null_mut(), 4096, access, MapFlags::SHARED, map.fd(), 0).unwrap();
        page.byte_add(roce_common::control::VERSION_OFFSET).cast::<u32>().write(99);
        rustix::mm::munmap(page, 4096).unwrap();
    }
    for command in ["status".into(), "flows".into(), format!("attach -i {TX}")] {
        rocemark(&command).refused(&["version 99", "rocemark detach"]);
    }
    rocemark("detach").ok();
    assert_has(&attach("").0[0], json!({"attached": true}));
}

#[test]
fn detach_leaves_what_is_not_ours() {
    need!(root, "ip");
    let _lab = Lab::new();
    sh("ip link add other up type veth peer name other-peer");
    attach("-i other");
    let mut foreign = kernel::reference();
    foreign.program_mut("empty_tc").unwrap().pin("/sys/fs/bpf/rocemark/foreign").unwrap();
    rocemark("detach -i other").ok();
    assert_eq!(Records::of("status").0[0]["hooks"].as_array().unwrap().len(), 2);
    rocemark("detach").ok();
    assert_eq!(sh("ls /sys/fs/bpf/rocemark"), "foreign\n");
    rocemark(&format!("attach -i {TX} --pin-dir /tmp/not-on-bpffs")).refused(&["mount -t bpf"]);
}

#[test]
fn what_a_later_command_leaves_out_stays_as_pinned() {
    need!(root, "ip");
    let lab = Lab::new();
    let policy = lab.dir.write("policy.toml", "[roce]\ndscp = 10");
    rocemark(&format!("attach -i {TX} --mode rewrite --policy {policy}")).ok();
    rocemark("attach -i lo").ok();
    let daemon = Running::run(&format!("-i {TX} --pin-dir /sys/fs/bpf/rocemark"));
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("reloaded", 1);
    daemon.stop();
    assert_has(&Records::of("status").0[0], json!({"mode": "rewrite", "dscp": 10}));
    assert!(
        rocemark(&format!("run -i {TX} --duration 10ms")).ok().err.contains("a pinned rocemark")
    );
    let changed = rocemark(&format!("attach -i {TX} --policy {policy}")).ok();
    assert!(changed.err.contains("from rewrite to observe"), "{changed:?}");
}

/// A sample holds the arrays of a datapath, named MAP.VALUE_SIZE.
fn pin_sample(lab: &Lab, format: u32) {
    let pins = "/sys/fs/bpf/rocemark";
    let sample = project(&format!("tests/formats/pinned-maps-{format}.tar.zst"));
    let create = |name: &str, shape: String| {
        sh(&format!("bpftool map create {pins}/{name} name {name} {shape}"));
    };
    sh(&format!("mkdir {pins}; tar -xf {} -C {}", sample.display(), lab.dir.path("")));
    create("rocemark_links", "type hash key 8 value 40 entries 2050 flags 1".into());
    for file in files_in(lab.dir.path("").as_ref()) {
        let mut bytes = std::fs::read(&file).unwrap();
        // The settings name the sample's network namespace. Every such number has ten digits.
        let key = b"\"namespace\":";
        if let Some(at) = bytes.windows(key.len()).position(|found| found == key) {
            let own = roce_linux::netlink::own_namespace().unwrap().to_string();
            bytes[at + key.len()..][..10].copy_from_slice(own.as_bytes());
        }
        let (name, size) = file.rsplit('/').next().unwrap().split_once('.').unwrap();
        let entries = bytes.len() / size.parse::<usize>().unwrap();
        create(name, format!("type array key 4 value {size} entries {entries} flags 1024"));
        let map = aya::maps::MapData::from_pin(format!("{pins}/{name}")).unwrap();
        let (access, shared) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED);
        // SAFETY: the new mapping is as long as `bytes`, and nothing else uses it.
        unsafe {
            let start = mmap(std::ptr::null_mut(), bytes.len(), access, shared, map.fd(), 0);
            start.unwrap().cast::<u8>().copy_from(bytes.as_ptr(), bytes.len());
        }
    }
}

/// The sample saw the PSNs 5, 7, 6, 8 and 8.
#[test]
fn maps_that_format_2_left_behind_are_read_whole() {
    use roce_enforce::datapath::{DatapathView, PinDir};
    need!(root, "bpftool", "zstd");
    let lab = Lab::new();
    pin_sample(&lab, 2);
    let mut view = DatapathView::open(PinDir::new("/sys/fs/bpf/rocemark".as_ref())).unwrap();
    let mut flows = roce_model::flows::LiveFlows::default();
    view.read(&mut flows, roce_enforce::datapath::Idle::Ignored).unwrap();
    let flow = &flows.flows()[0];
    assert_eq!((flow.packets(), flow.retransmits(), flow.disorder().late), (5, Some(2), 1));
}

/// The sample saw the demo's incast.
#[test]
fn maps_that_format_1_left_behind_are_taken_over_whole() {
    need!(root, "bpftool", "zstd");
    let lab = Lab::new();
    pin_sample(&lab, 1);
    sh(&format!("ip link del {TX}; ip link add ens1f0 index 3 type veth peer name other index 9"));
    rocemark("attach -i ens1f0").ok();
    let records = Records::of("flows");
    assert_has(records.summary(), json!({"packets": 2086, "ce": 251, "rewritten": 500}));
    assert_has(
        records.one(json!({"type": "flow", "dest_qp": 0x220})),
        json!({
            "interface": "ens1f0", "direction": "ingress", "src": "10.0.0.1", "peer_qp": 0x110,
            "dscp": 26, "packets": 400, "ce": 107, "cnp_received": 27,
        }),
    );
}

#[test]
fn a_filter_whose_pins_were_deleted_is_named_and_can_be_forced_off() {
    need!(root, "tc");
    let _lab = Lab::new();
    attach("--tc-attach clsact --mode drop");
    sh("rm -r /sys/fs/bpf/rocemark");
    let filters =
        || sh(&format!("tc filter show dev {TX} ingress; tc filter show dev {TX} egress"));
    assert!(rocemark("detach").ok().err.contains("--force") && filters().contains("rocemark"));
    rocemark("detach --force").ok();
    assert_eq!(filters(), "");
}

#[test]
fn an_interface_that_took_its_hooks_to_another_namespace_is_named() {
    need!(root, "ip");
    let lab = Lab::new();
    sh("ip link add vf0 up type veth peer name other");
    rocemark("attach -i vf0 --tc-attach tcx").ok();
    let pod = lab.at_receiver(|| Running::start(&mut tool("sleep 600")));
    sh(&format!("ip link set vf0 netns {}", pod.pid()));
    assert!(rocemark("status").ok().out.contains("vf0 (moved to another namespace)"));
}
