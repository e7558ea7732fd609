//! Living beside other tools on a node. Each test is a failure that users of such tools report.

use aya::maps::Array;
use aya::programs::{SchedClassifier, TcAttachType, Xdp};
use rustix::process::Signal;

use crate::support::lab::send_on;
use crate::support::*;

fn filters() -> String {
    sh(&format!("tc filter show dev {TX} egress"))
}

/// The reference programs, with the stand-in for a CNI's pinned where `tc` can find it.
fn cni() -> aya::Ebpf {
    let mut reference = kernel::reference();
    reference.program_mut("neighbour_tc").unwrap().pin("/sys/fs/bpf/cni").unwrap();
    reference
}

fn add_cni_filter(place: &str) {
    sh(&format!(
        "tc qdisc add dev {TX} clsact || true; tc filter replace dev {TX} egress {place} bpf da \
         skip_hw pinned /sys/fs/bpf/cni"
    ));
}

fn seen_by(cni: &aya::Ebpf) -> u64 {
    Array::<_, u64>::try_from(cni.map("NEIGHBOUR").unwrap()).unwrap().get(&0, 0).unwrap()
}

#[test]
fn we_run_first_and_a_program_that_ends_the_chain_still_runs() {
    need!(root, "tc");
    for (how, is_cni_on_tcx) in [("tcx", true), ("tcx", false), ("clsact", false)] {
        let lab = Lab::new();
        let mut cni = cni();
        if is_cni_on_tcx {
            <&mut SchedClassifier>::try_from(cni.program_mut("neighbour_tc").unwrap())
                .unwrap()
                .attach(TX, TcAttachType::Egress)
                .unwrap();
        } else {
            add_cni_filter("pref 1 handle 1");
        }
        let run = Running::run(&format!("-i {TX} --tc-attach {how}"));
        lab.send(&writes(100, 106));
        let records = run.stop();
        assert_eq!(
            (&records.0[0]["hooks"][1]["hook"], &records.summary()["roce_packets"], seen_by(&cni)),
            (&json!(how), &json!(100), 100)
        );
        assert_eq!(filters().contains("neighbour_tc") || filters().contains("cni"), !is_cni_on_tcx);
    }
}

#[test]
fn a_filter_that_took_our_place_and_the_qdisc_survive() {
    need!(root, "tc");
    let lab = Lab::new();
    let cni = cni();
    let run = Running::run(&format!("-i {TX} --tc-attach clsact"));
    let ours = filters();
    let handle = ours.split_whitespace().skip_while(|word| *word != "handle").nth(1).unwrap();
    add_cni_filter(&format!("pref 1 handle {handle}"));
    run.stop().assert_finding("hook-detached", "fail", &["egress"]);
    rocemark("detach").ok();
    lab.send(&writes(5, 106));
    assert!(sh(&format!("tc qdisc show dev {TX}")).contains("clsact") && seen_by(&cni) == 5);
}

#[test]
fn a_hook_that_someone_removed_is_reported_and_can_be_put_back() {
    need!(root, "tc");
    let lab = Lab::new();
    let run = Running::run(&format!("-i {TX} --tc-attach clsact --listen 9479"));
    let health = || command::get("127.0.0.1:9479", "/healthz").unwrap().0;
    sh(&format!("tc filter del dev {TX} egress"));
    wait_until("bad health", || health() == 503);
    assert_eq!(
        command::metric(
            &command::get("127.0.0.1:9479", "/metrics").unwrap().1,
            "rocemark_attached",
            ""
        ),
        1.0
    );
    run.signal(Signal::HUP);
    wait_until("good health", || health() == 200);
    lab.send(&writes(3, 106));
    assert_has(run.stop().summary(), json!({"roce_packets": 3}));

    Records::of(&format!("attach -i {TX}"));
    sh("rm /sys/fs/bpf/rocemark/rocemark_hook_*_egress");
    Records::of("status").assert_finding("hook-detached", "fail", &["egress", "rocemark attach"]);
    assert_eq!(Records::of(&format!("attach -i {TX}")).faults(), [""; 0]);
}

#[test]
fn xdp_works_at_mtu_9000_and_replaces_nobody() {
    need!(root, "ip");
    let lab = Lab::new();
    sh(&format!("ip link set {TX} mtu 9000"));
    let run = lab.at_receiver(|| {
        sh(&format!("ip link set {RX} mtu 9000"));
        Running::run(&format!("-i {RX} --hook xdp --mode rewrite"))
    });
    lab.send(&[Frame::write(v4(1), v4(2), 9, 0, 8192).tos(2)]);
    assert_has(run.stop().flow(json!({})), json!({"bytes": 8266, "rewritten": 1}));

    let mut foreign = kernel::reference();
    <&mut Xdp>::try_from(foreign.program_mut("empty_xdp").unwrap())
        .unwrap()
        .attach(TX, Default::default())
        .unwrap();
    rocemark(&format!("attach -i {TX} --hook xdp")).refused(&["replaces nobody", "--hook tc"]);
    assert!(sh(&format!("ip link show {TX}")).contains("empty_xdp"));
    assert_has(&Records::of("status").0[0], json!({"attached": false}));
}

#[test]
fn after_sigkill_traffic_flows_and_100_packets_count_as_100() {
    need!(root, "tc");
    for how in ["tcx", "clsact"] {
        let lab = Lab::new();
        drop(Running::run(&format!("-i {TX} --tc-attach {how} --mode drop")));
        let probe = rocemark::synth::Injector::on(TX).unwrap();
        wait_until("the dead process to stop dropping", || {
            probe.send(&data(9, 0).tos(0).build()).is_ok()
        });
        let run = Running::run(&format!("-i {TX} --tc-attach {how}"));
        lab.send(&writes(100, 106));
        assert_eq!(filters().matches("handle").count(), usize::from(how == "clsact"));
        assert_has(run.stop().summary(), json!({"roce_packets": 100}));
        assert_eq!(filters(), "");
    }
}

#[test]
fn with_64_slots_and_1000_flows_totals_and_marking_stay_exact() {
    need!(root);
    let lab = Lab::new();
    let (witness, run) = (
        lab.witness(),
        Running::run(&format!("-i {TX} --mode rewrite --max-flows 64 --interval 1h")),
    );
    lab.send(&(2..1002).map(|qp| data(qp, 0).tos(2)).collect::<Vec<_>>());
    let records = run.stop().balanced();
    assert_has(
        records.summary(),
        json!({"roce_packets": 1000, "rewritten": 1000, "untracked_packets": 936}),
    );
    records.assert_finding("table-full", "warn", &["--max-flows"]);
    assert_has(witness.stop().summary(), json!({"roce_packets": 1000, "mismarked": 0}));
}

#[test]
fn a_pattern_follows_interfaces() {
    need!(root, "ip");
    let lab = Lab::new();
    let run = Running::run("-i ens* --listen 9479");
    let attached = |name: &str| {
        command::metric(
            &command::get("127.0.0.1:9479", "/metrics").unwrap().1,
            "rocemark_attached",
            &format!("\"{name}"),
        )
    };
    let step = |change: &str, name: &str, hooks: f64, qp: u32| {
        sh(change);
        wait_until(change, || attached(name) == hooks && attached("ens") == hooks);
        if qp != 0 {
            sh(&format!("ip link set peer up; ip link set {name} up"));
            send_on(name, [data(qp, 0).build()]);
        }
    };
    step("ip link add ens1 type veth peer name peer", "ens1", 2.0, 2);
    step("ip link set ens1 down name ens2", "ens2", 2.0, 3);
    step("ip link set ens2 down name other", "other", 0.0, 4);
    step("ip link set other down name ens3", "ens3", 2.0, 5);
    let pod = lab.at_receiver(|| Running::start(&mut tool("sleep 600")));
    step(&format!("ip link set ens3 netns {}", pod.pid()), "ens3", 0.0, 0);
    step("ip link del peer; ip link add ens3 type veth peer name peer", "ens3", 2.0, 6);
    let records = run.stop().balanced();
    let mut counted: Vec<u64> =
        records.flows().iter().filter_map(|flow| flow["dest_qp"].as_u64()).collect();
    counted.sort_unstable();
    assert_eq!(counted, [2, 3, 5, 6]);
}

#[test]
fn a_user_with_three_capabilities_can_run_it_and_keeps_two() {
    need!(root, "setpriv");
    let lab = Lab::new();
    sh(&format!("chmod 755 {0}; cp {1} {0}", lab.dir.path(""), command::binary()));
    let caps = "+bpf,+net_admin,+perfmon";
    let as_user = format!(
        "setpriv --reuid=65534 --regid=65534 --clear-groups --inh-caps={caps} \
         --ambient-caps={caps} {}",
        lab.dir.path("rocemark")
    );
    for user in [as_user.as_str(), "rocemark"] {
        for how in ["--tc-attach tcx --hook xdp", "--tc-attach clsact"] {
            let mut run = Running::start(&mut tool(&format!(
                "{user} run -i {TX} --mode rewrite --format json {how}"
            )));
            run.wait_for_record(json!({"type": "ready"}));
            // CAP_BPF is bit 39 and CAP_NET_ADMIN bit 12. The log's thread has none.
            assert_eq!(
                sh(&format!("cat /proc/{}/task/*/status | grep CapPrm | sort -u", run.pid())),
                "CapPrm:\t0000000000000000\nCapPrm:\t0000008000001000\n"
            );
            lab.send(&writes(4, 2));
            let records = run.stop();
            assert_has(records.summary(), json!({"rewritten": 4}));
            assert!(!records.faults().contains(&"hook-detached") && filters().is_empty());
        }
    }
}

#[test]
fn a_pattern_that_matches_nothing_is_a_finding() {
    need!(root);
    let _lab = Lab::new();
    let ran = rocemark("run -i esn* --duration 10ms --strict --format json").exits(1);
    ran.records().assert_finding("no-interface", "fail", &["esn*"]);
}

#[test]
fn a_vlan_rule_under_xdp_is_warned_of() {
    need!(root);
    let lab = Lab::new();
    let policy = lab.dir.write("policy.toml", "[[rule]]\nvlan = 100\ndscp = 10");
    for (hook, is_warned) in [("xdp", true), ("tc", false)] {
        let ran =
            rocemark(&format!("run -i {TX} --hook {hook} --policy {policy} --duration 10ms")).ok();
        assert_eq!(ran.err.contains("can miss under XDP"), is_warned);
    }
}
