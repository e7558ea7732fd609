//! Our marks and counts against the kernel's own.

use roce_enforce::datapath::HookPoint;
use roce_model::host::Linux;
use roce_model::policy::Mode;

use crate::fabric::*;
use crate::support::*;

fn total(records: &Records, pattern: Value) -> u64 {
    records.all(pattern).iter().map(|total| total["packets"].as_u64().unwrap()).sum()
}

fn is_before(version: Linux) -> bool {
    Linux::of_release(sh("uname -r").trim()).unwrap() < version
}

/// The XDP program reads frames in fragments, which older kernels cannot.
fn has_xdp() -> bool {
    !is_before(Linux(5, 18))
}

#[test]
fn every_program_loads() {
    let _lab = Lab::new();
    for point in HookPoint::ALL.into_iter().filter(|point| *point != HookPoint::Xdp || has_xdp()) {
        let loaded = Loaded::new(point, "", Mode::Rewrite, 16);
        let info = loaded.attachment.program(point).unwrap().info().unwrap();
        let Some(verified) = info.verified_instruction_count() else {
            assert!(is_before(Linux(5, 16)), "this kernel tells that number");
            continue;
        };
        note(&format!("{}: {verified} instructions verified", point.program_name()));
        assert!(verified < 250_000, "too close to the verifier's limit of a million");
    }
}

#[test]
fn unmarked_jobs_leave_as_dscp_26_and_complete() {
    set_up();
    let attached = rocemark("attach -i a0 b0 c0 --mode rewrite").ok();
    assert!(
        attached.out.contains(if is_before(Linux(6, 6)) { "clsact" } else { "tcx" })
            && attached.err.is_empty(),
        "{attached:?}"
    );
    let jobs = [
        Job::perftest("ib_write_bw", "-x 1"),
        Job::perftest("ib_read_bw", "-x 1"),
        Job::perftest("ib_send_bw", "-x 1"),
        Job::perftest("ib_send_bw", "-x 1 -c UD"),
        Job::perftest("ib_write_bw", "-x 2 --ipv6"),
        Job::fi_pingpong(),
        Job::rping("10.0.0.1", "10.0.0.2"),
        Job::rping("fd00::1", "fd00::2"),
        Job::rping("10.0.100.1", "10.0.100.2"),
        Job::rping("10.0.0.3", "10.0.0.2"),
    ];
    let received = || {
        ["rxe_a", "rxe_b", "rxe_c"].map(|device| counter(device, "rcvd_pkts")).iter().sum::<u64>()
    };
    let before = received();
    jobs.iter().for_each(|job| drop(job.run()));
    let records = Records::of("flows");
    let with = |direction: &str, dscp: u8| {
        total(
            &records,
            json!({"type": "total", "protocol": "roce", "direction": direction, "dscp": dscp}),
        )
    };
    // Soft-RoCE counts only what has a valid ICRC.
    assert_eq!(
        [with("egress", 0), with("ingress", 26), with("ingress", 0)],
        [received() - before, received() - before, 0]
    );
    for flow in [
        json!({"vlan": 100, "pcp": 3}),
        json!({"src": "fd00::1"}),
        json!({"transport": "ud", "packets": 20}),
        json!({"interface": "c0", "direction": "egress"}),
        json!({"paired_by": "cm"}),
    ] {
        assert!(!records.all(flow.clone()).is_empty(), "{flow}");
    }
    rocemark("detach").ok();
}

#[test]
fn a_packet_counts_once_through_a_vlan_or_a_bond_and_their_rules_hold() {
    set_up();
    sh("ip link add spare type veth; ip link add c0.9 link c0 type vlan id 9");
    let dir = Dir::new();
    for (setup, interfaces, upper, device, from, to) in [
        ("true", "a0 a0.100", "a0.100", "rxe_a", "10.0.100.1", "10.0.100.2"),
        ("true", "c0 c1 c0.9", "c0", "rxe_c", "10.0.0.3", "10.0.0.2"),
        // With a member that is not named, the bond counts.
        ("ip link set spare master c0", "c0 c1", "c0", "rxe_c", "10.0.0.3", "10.0.0.2"),
    ] {
        sh(setup);
        let rules = format!(
            "[[rule]]\nprotocol = 'roce'\ninterface = 'c0.9'\ndscp = 10\n\
             [[rule]]\nprotocol = 'roce'\ninterface = '{upper}'\ndscp = 18\n"
        );
        let policy = dir.write("policy.toml", rules);
        let attached =
            rocemark(&format!("attach -i {interfaces} --mode rewrite --policy {policy}"));
        assert!(!attached.ok().err.contains("double"));
        let packets = || ["sent_pkts", "rcvd_pkts"].map(|name| counter(device, name));
        let before = packets();
        Job::rping(from, to).run();
        let (records, after) = (Records::of("flows"), packets());
        let with = |direction: &str, dscp: Option<u8>| {
            let mut pattern = json!({"type": "total", "protocol": "roce", "direction": direction});
            dscp.into_iter().for_each(|dscp| pattern["dscp"] = dscp.into());
            total(&records, pattern)
        };
        let (sent, received) = (after[0] - before[0], after[1] - before[1]);
        assert!(sent > 0);
        assert_eq!([with("egress", None), with("ingress", None)], [sent, received], "{interfaces}");
        rocemark("detach").ok();
        let witness = Running::run("-i b0 --interval 1h --no-kprobe");
        let run =
            Running::run(&format!("-i {interfaces} --mode rewrite --policy {policy} --no-kprobe"));
        Job::rping(from, to).run();
        run.stop();
        let wire = witness.stop();
        let arrived = json!({"type": "flow", "direction": "ingress", "src": from});
        let classes: Vec<&Value> = wire.all(arrived).iter().map(|flow| &flow["dscp"]).collect();
        assert!(!classes.is_empty() && classes.iter().all(|&dscp| dscp == 18), "{classes:?}");
    }
    sh("ip link del spare; ip link del c0.9");
}

#[test]
fn ce_equals_what_red_marked() {
    set_up();
    let hook = if has_xdp() { "xdp" } else { "tc" };
    let run = Running::run(&format!("-i b0 --hook {hook} --interval 1h --no-kprobe"));
    let report = behind(&RED, || {
        drop(
            Job::perftest("ib_write_bw", "-x 1 --tclass=106 -s 1024 -n 100 -q 2 -t 16 -Q 1 -u 20")
                .run(),
        );
    });
    let marked: u64 = report
        .split_whitespace()
        .skip_while(|word| *word != "marked")
        .nth(1)
        .unwrap()
        .parse()
        .unwrap();
    assert!(marked > 0, "{report}");
    assert_has(run.stop().balanced().summary(), json!({"ce": marked}));
}

#[test]
fn naks_equal_the_responders_sequence_errors() {
    set_up();
    let (run, before) =
        (Running::run("-i b0 --interval 1h --no-kprobe"), counter("rxe_b", "out_of_seq_request"));
    behind(&["root netem loss 5%"], || {
        drop(Job::perftest("ib_write_bw", "-x 1 --tclass=106 -n 300 -t 16 -Q 1 -u 17").run());
    });
    let (records, errors) =
        (run.stop().balanced(), counter("rxe_b", "out_of_seq_request") - before);
    assert!(errors > 0);
    assert_has(
        records.flow(json!({"protocol": "roce", "direction": "ingress"})),
        json!({"nak_received": errors}),
    );
    assert_has(
        records.one(json!({"type": "port"})),
        json!({"device": "rxe_b", "out_of_sequence": before + errors}),
    );
    assert!(records.faults().contains(&"loss") && !records.faults().contains(&"offloaded-traffic"));
}

#[test]
fn the_kernels_own_erspan_and_gre_are_seen_through() {
    sh("modprobe ip_gre");
    let lab = Lab::new();
    let run =
        lab.at_receiver(|| Running::run(&format!("-i {RX} --mirror --interval 1h --no-kprobe")));
    sh(&format!("ip neigh add 10.0.0.200 lladdr 02:00:00:00:00:01 dev {TX}"));
    let kinds = [
        "erspan erspan_ver 0",
        "erspan seq key 1 erspan_ver 1 erspan 7",
        "erspan seq key 2 erspan_ver 2 erspan_dir egress erspan_hwid 1",
        "gretap key 3",
    ];
    for (qp, kind) in (2..).zip(kinds) {
        // ERSPAN cuts what exceeds its MTU short.
        let mtu = if kind.contains("seq") { 200 } else { 1400 };
        sh(&format!(
            "ip link add span type {kind} local 10.0.0.100 remote 10.0.0.200; ip link set span \
             mtu {mtu} up"
        ));
        sh("ip link add tap up type veth peer name tapped; ip link set tapped up; tc qdisc add \
            dev tap clsact; tc filter add dev tap egress matchall action mirred egress mirror \
            dev span");
        lab::send_on("tap", (0..5).map(|psn| data(qp, psn).tos(CE).build()));
        sh("ip link del tap; ip link del span");
    }
    let records = run.stop().balanced();
    (2..6).for_each(|qp| {
        assert_has(
            records.flow(json!({"dest_qp": qp})),
            json!({"packets": 5, "bytes": 5 * 330, "ce": 5}),
        );
    });
}
