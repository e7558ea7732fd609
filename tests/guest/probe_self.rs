//! `probe self` on Soft-RoCE, judged by a capture of the wire, and with enforcement broken.

use std::fs::read_to_string;

use rustix::process::Signal;

use crate::fabric::{Attached, count_on_the_wire, rdma_status, set_up};
use crate::support::*;
use crate::verbs_life::kprobes;

const A_AND_B: &str = "probe self --from 10.0.0.1,10.0.0.2";
const CHECKS: [&str; 5] = ["rewrite", "wire", "priority", "ect", "counters"];

/// Runs a script when it is dropped, so that one failure does not cause the next.
struct Undo(&'static str);

impl Drop for Undo {
    fn drop(&mut self) {
        let _ = Ran::of(tool("bash -c").arg(self.0));
    }
}

fn in_switch(rule: &str) -> Undo {
    sh(&format!(
        "modprobe nf_tables; ip netns exec switch nft 'table bridge t {{ chain c {{ type filter hook forward priority 0; {rule}; }}; }}'"
    ));
    Undo("ip netns exec switch nft flush ruleset")
}

/// Of any run: no address of this guest is in it, nor its name.
#[track_caller]
fn private(ran: Ran) -> Ran {
    let own = |path: &str| read_to_string(path).unwrap().trim().to_owned();
    let text = format!("{}{}", ran.out, ran.err);
    let guid = own("/sys/class/infiniband/rxe_a/node_guid");
    let others = [
        own("/sys/class/net/a0/address"),
        guid.replace(':', ""),
        guid,
        own("/proc/sys/kernel/hostname"),
    ];
    for secret in ["10.0.", "fd00:", "fe80:", "ffff:"].map(String::from).iter().chain(&others) {
        assert!(!text.contains(secret), "{secret} is in {text}");
    }
    ran
}

#[track_caller]
fn run(line: &str, code: i32) -> Records {
    private(Ran::of(&mut tool(&format!("{line} --format json")))).exits(code).records()
}

/// A letter for each check of the port: proven, failed or not testable.
#[track_caller]
fn grades(records: &Records, device: &str) -> String {
    let port = records.one(json!({"type": "self_port", "port": format!("{device}/1")}));
    let letter = |check| match port[check].as_str().unwrap() {
        "proven" => 'P',
        "failed" => 'F',
        _ => '?',
    };
    CHECKS.map(letter).iter().collect()
}

/// All that enforcing or counting could leave behind.
fn traces() -> String {
    let files =
        sh("ls -A /sys/fs/bpf /run/rocemark 2>&1 || true; rdma res show qp | grep -c pid || true");
    format!("{} kprobes; {files}", kprobes())
}

#[test]
fn with_nothing_attached_it_reports_what_the_wire_shows_and_leaves_nothing() {
    set_up();
    let before = traces();
    let mut table = String::new();
    let wire = count_on_the_wire(|| table = private(rocemark("probe self")).ok().out);
    // Its controls, its datagrams that mark themselves, and the rewritten connections.
    assert_eq!(Vec::from_iter(wire.keys().copied()), [0, 104, 106], "{table}");
    assert!(wire.values().sum::<usize>() < 200, "{wire:?}");
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    let rows =
        rows.filter(|row| row.ends_with("/1 proven proven (RC) not testable not testable proven"));
    assert_eq!(rows.count(), 3, "{table}");
    for words in ["for this process only", "driver rdma_rxe", "`ect = true`", "9 proven, 0 failed"]
    {
        assert!(table.contains(words), "{table}");
    }
    let records = run(&format!("setpriv --reuid 65534 rocemark {A_AND_B}"), 0);
    assert_eq!(grades(&records, "rxe_a"), "????P");
    records.assert_finding("self-rewrite", "unknown", &["run as root"]);
    assert_eq!(traces(), before);
}

#[test]
fn its_own_kprobe_rewrites_no_other_process_and_dies_with_it() {
    set_up();
    let before = traces();
    // The connections then wait for their retries, while the kprobe corrects.
    let lossy = in_switch("ip dscp 26 ip ecn not-ect drop");
    // In a namespace of its own it has the same id as this job will have in another.
    let unshare = "unshare --pid --fork --kill-child";
    let parent = Running::start(&mut tool(&format!("{unshare} rocemark {A_AND_B}")));
    let pid = wait_for("its connections", || {
        let pid = read_to_string(format!("/proc/{0}/task/{0}/children", parent.pid())).ok()?;
        let name = read_to_string(format!("/proc/{}/comm", pid.trim())).ok()?;
        (name == "rocemark-self\n").then(|| pid.trim().parse().unwrap())
    });
    let sent =
        || read_to_string("/sys/class/infiniband/rxe_a/ports/1/hw_counters/sent_pkts").unwrap();
    let so_far = sent();
    wait_until("a rewritten packet", || sent() != so_far);
    let signal = |signal| {
        rustix::process::kill_process(rustix::process::Pid::from_raw(pid).unwrap(), signal)
    };
    signal(Signal::STOP).unwrap();
    assert_eq!(kprobes(), 4);
    // These would be lost too, were they rewritten.
    sh(&format!("connect rxe_a rxe_b; {unshare} connect rxe_a rxe_b"));
    signal(Signal::KILL).unwrap();
    assert_eq!(parent.wait().out, "");
    drop(lossy);
    wait_until("all to be gone", || traces() == before);
}

#[test]
fn what_is_attached_is_tested_as_it_is_and_each_fault_of_the_path_is_told() {
    let dir = Dir::new();
    let policy = dir.write("policy.toml", "roce.ect = true\nhost.trust = 'pcp'");
    let _attached = Attached::with(&format!("--mode fill --policy {policy}"));
    let on_vlan = "rocemark probe self --from 10.0.100.1,10.0.100.2 --fail-on unknown";
    let records = run(on_vlan, 0);
    records
        .one(json!({"type": "self_test", "enforcement": "attached", "mode": "fill", "proven": 10}));
    assert_has(&rdma_status(), json!({"rewrites": true, "mismarked": 0}));

    let _priority = Undo("ip link set a0.100 type vlan egress-qos-map 0:3");
    sh("ip link set a0.100 type vlan egress-qos-map 0:5");
    let records = run(on_vlan, 1);
    assert_eq!([grades(&records, "rxe_a"), grades(&records, "rxe_b")], ["PPFPP", "PPPPP"]);

    let plain = format!("rocemark {A_AND_B}");
    let faults =
        in_switch("iifname to-a0 ip dscp 26 ip dscp set 10; iifname to-b0 ip ecn set not-ect");
    let mut records = Records(Vec::new());
    let wire = count_on_the_wire(|| records = run(&plain, 1));
    assert!(wire.contains_key(&42), "{wire:?}");
    assert_eq!([grades(&records, "rxe_a"), grades(&records, "rxe_b")], ["PF?PP", "PP?FP"]);
    records.assert_finding("self-wire", "fail", &["DSCP 10, not 26", "remarks"]);
    records.assert_finding("self-ect", "fail", &["the path clears"]);
    drop(faults);

    let faults = in_switch("iifname to-a0 ip dscp 0 ip dscp set 26");
    let records = run(&plain, 0);
    assert_eq!([grades(&records, "rxe_a"), grades(&records, "rxe_b")], ["P??PP", "PP?PP"]);
    drop(faults);

    // Without privilege, it learns of the kprobe from its notice, and sees only datagrams.
    let records = run(&format!("setpriv --reuid 65534 {plain}"), 0);
    assert_eq!(grades(&records, "rxe_a"), "?P??P");
    records.one(json!({"port": "rxe_a/1", "wire_transport": "UD"}));

    // The kprobe does not know a device that is made anew. This one is named as udev may name it.
    let _device =
        Undo("rdma link del rocex0a0027fffe4e66a1; rdma link add rxe_c type rxe netdev c0");
    sh("rdma link del rxe_c; rdma link add rocex0a0027fffe4e66a1 type rxe netdev c0");
    let wire = count_on_the_wire(assert_new_device_fails);
    assert!(wire[&0] > 16, "{wire:?}");
}

fn assert_new_device_fails() {
    let records = run("rocemark probe self --from 10.0.0.2,10.0.0.3", 1);
    records.one(
        json!({"port": "port-1", "rewrite": "failed", "wire": "failed", "counters": "proven"}),
    );
    records.assert_finding("self-rewrite", "fail", &["the device came after"]);
    assert_eq!(grades(&records, "rxe_b"), "PP?PP");
    assert!(!format!("{records:?}").contains("0a0027"));
}

#[test]
fn observing_a_flat_subnet_and_a_single_port_are_no_failures() {
    set_up();
    // As on any node, local addresses are looked up first.
    let _stock = Undo(
        "sysctl -qw net.ipv4.conf.all.accept_local=1; for it in -4 -6; do ip $it rule del pref 10; done",
    );
    sh("for it in -4 -6; do ip $it rule add pref 10 lookup local; done; ip neigh flush all");
    let dir = Dir::new();
    let policy = dir.write("policy.toml", "host.exclude = 'rxe_c'");
    let _attached = Attached::with(&format!("--policy {policy}"));
    let routable = run(&format!("rocemark {A_AND_B}"), 0);
    routable.one(json!({"port": "rxe_a/1", "to": "rxe_b/1", "is_link_local": false}));
    // And ARP from an address of its own gets no answer.
    sh("sysctl -qw net.ipv4.conf.all.accept_local=0; ip neigh flush all");
    let records = run("rocemark probe self", 0);
    assert_eq!(records.all(json!({"type": "self_port"})).len(), 2);
    assert_eq!([grades(&records, "rxe_a"), grades(&records, "rxe_b")], ["???PP"; 2]);
    records.one(json!({"port": "rxe_a/1", "to": "rxe_b/1", "is_link_local": true}));
    records.assert_finding("self-rewrite", "unknown", &["only observes"]);
    assert_has(&rdma_status(), json!({"rewrites": false, "mismarked": 0}));

    let alone = run("rocemark probe self --from 10.0.0.1 --fail-on unknown", 1);
    assert_eq!(grades(&alone, "rxe_a"), "????P");
    alone.assert_finding("self-wire", "unknown", &["inside the NIC"]);
}

#[test]
fn the_burst_is_found_in_the_counters_of_the_priority_that_it_took() {
    let dir = Dir::new();
    // veth has no PFC.
    let policy = dir.write("policy.toml", "host.pfc = []\nroce.ect = true");
    let _attached = Attached::with(&format!("--mode rewrite --exclude rxe_b --policy {policy}"));
    let on = |priority| format!("env PRIORITY={priority} with_priorities rocemark {A_AND_B}");
    let records = run(&on(3), 0);
    assert_eq!([grades(&records, "rxe_a"), grades(&records, "rxe_b")], ["PPPPP", "??PPP"]);
    records.assert_finding("self-rewrite", "unknown", &["excludes this device"]);
    run(&on(0), 1).assert_finding("self-priority", "fail", &["left on priority 0, not 3"]);
}

pub fn assert_lockdown_is_told() {
    let records = run(&format!("rocemark {A_AND_B}"), 0);
    assert_eq!(grades(&records, "rxe_a"), "???PP");
    records.assert_finding("self-rewrite", "unknown", &["lockdown"]);
}
