//! `nic` and `qps` against iproute2's `rdma`.

use roce_linux::nldev::RdmaLink;

use crate::fabric::*;
use crate::support::hosts::assert_sends;
use crate::support::*;

fn rdma(arguments: &str) -> Vec<Value> {
    serde_json::from_str(&sh(&format!("rdma -j {arguments}"))).unwrap()
}

#[test]
fn the_list_agrees_with_rdma_res_and_feeds_pairing() {
    set_up();
    let mut run = Running::run("-i b0 --no-kprobe");
    let endless =
        Job("rping -s -a 10.0.0.2".into(), "rping -c -a 10.0.0.2 -I 10.0.0.1".into()).start();
    let paired = run
        .wait_for_record(json!({"type": "flow", "direction": "ingress", "paired_by": "qp_table"}));
    endless.iter().for_each(|end| end.signal(rustix::process::Signal::STOP));
    let (ours, theirs) = (Records::of("qps --once"), rdma("res show qp"));
    assert_eq!(ours.all(json!({"type": "qp"})).len(), theirs.len());
    for qp in &theirs {
        let expected = json!({
            "peer_qp": qp["rqpn"], "qp_type": qp["type"], "state": qp["state"], "pid": qp["pid"],
            "comm": qp["comm"], "dscp": null,
        });
        assert_has(ours.one(json!({"device": qp["ifname"], "qp": qp["lqpn"]})), expected);
    }
    assert_has(
        ours.one(json!({"device": "rxe_b", "comm": "rping"})),
        json!({"qp": paired["dest_qp"], "peer_qp": paired["peer_qp"], "peer": "10.0.0.1"}),
    );
    assert_ne!(paired["dest_qp"], paired["peer_qp"]);
}

#[test]
fn the_probe_reports_the_class_that_a_job_was_given() {
    set_up();
    let mut qps = Running::start(&mut tool("rocemark qps --format json --qp-counters 4"));
    qps.wait_for_record(json!({"type": "qp"}));
    assert!(!qps.so_far().err.contains("without the QP kprobe"), "{:?}", qps.so_far());
    for (options, tos) in
        [("-x 1 --tclass=106", 106), ("-R --tos=160", 160), ("-x 1 --tclass=26", 26)]
    {
        let output = Job::perftest("ib_write_bw", options).run();
        let number =
            output.split("QPN 0x").nth(1).map(|rest| u32::from_str_radix(&rest[..4], 16).unwrap());
        let seen = qps.wait_for_record(json!({"device": "rxe_a", "tos": tos}));
        assert_has(
            &seen,
            json!({"qp": number, "dscp": tos >> 2, "comm": "ib_write_bw", "peer": "10.0.0.2"}),
        );
    }
    qps.stop().assert_finding("tos-dscp-confusion", "fail", &["(ib_write_bw)", "write 106"]);
}

#[test]
fn a_perftest_client_waits_for_a_late_server() {
    set_up();
    let output = Job::perftest("ib_write_bw", "-R").under("env LATE_SECONDS=2").run();
    assert!(output.contains("BW average"), "{output}");
}

#[test]
fn without_btf_it_says_so_and_goes_on() {
    set_up();
    let ran = Ran::of(
        tool("unshare -m sh -c")
            .arg("mount -t tmpfs none /sys/kernel/btf; rocemark qps --duration 10ms"),
    )
    .ok();
    assert!(ran.err.contains("no BTF") && ran.out.contains("GSI"), "{ran:?}");
}

#[test]
fn counters_agree_with_rdma_statistic() {
    set_up();
    Job::rping("10.0.0.1", "10.0.0.2").run();
    let (before, ours, after) =
        (rdma("statistic"), Records::of("nic --once --raw"), rdma("statistic"));
    for (before, after) in before.iter().zip(&after) {
        let port = ours.one(json!({"device": before["ifname"]}));
        for (name, theirs) in [
            ("tx_packets", "sent_pkts"),
            ("rx_packets", "rcvd_pkts"),
            ("out_of_sequence", "out_of_seq_request"),
            ("ack_timeouts", "completer_retry_err"),
        ] {
            assert!(
                (before[theirs].as_u64()..=after[theirs].as_u64()).contains(&port[name].as_u64()),
                "{name} in {port}"
            );
        }
        assert_has(
            port,
            json!({"function": "software", "mtu": 1500, "roce_mtu": 1024, "ce_received": null}),
        );
    }
    assert_has(ours.one(json!({"device": "rxe_c"})), json!({"netdev": "c0", "members": ["c1"]}));
    let snapshot = Records::of("snapshot").0.remove(0);
    assert_has(
        &snapshot["ports"][0],
        json!({"default_roce_tos": 0, "vlans": [{"name": "a0.100", "egress": [[0, 3]]}]}),
    );
    assert_eq!(sh("ls /sys/kernel/config/rdma_cm"), "");
}

#[test]
fn counter_requests_are_iproute2s_byte_for_byte() {
    set_up();
    let link =
        RdmaLink { device: rdma("dev show rxe_b")[0]["ifindex"].as_u64().unwrap() as u32, port: 1 };
    assert_sends("rdma statistic mode link rxe_b/1", &link.status_request());
    assert_sends("rdma statistic unset link rxe_b/1 optional-counters", &link.enable_request(&[]));
    assert_sends("rdma statistic qp bind link rxe_b/1 lqpn 17", &link.bind_request(17, None));
    assert_sends(
        "rdma statistic qp bind link rxe_b/1 lqpn 17 cntn 4",
        &link.bind_request(17, Some(4)),
    );
    assert_sends(
        "rdma statistic qp unbind link rxe_b/1 cntn 4 lqpn 17",
        &link.unbind_request(17, 4),
    );
    assert_sends("rdma statistic qp show link rxe_b/1", &link.counter_sets_request());
}

#[test]
fn a_queue_pair_that_runs_out_of_retries_is_reported() {
    set_up();
    let mut nic = Running::start(&mut tool("rocemark nic --format json"));
    nic.wait_for_record(json!({"type": "port"}));
    let [sent, died] = ["sent_pkts", "retry_exceeded_err"].map(|name| counter("rxe_a", name));
    // Soft-RoCE takes the usual count of 7 to mean for ever (rxe_comp.c, `rxe_completer`).
    let job =
        Job::perftest("ib_write_bw", "-R --tos=106 --retry_count=1 -s 1024 -t 1 -n 100000").start();
    wait_until("traffic", || counter("rxe_a", "sent_pkts") > sent + 20);
    behind(&["root netem loss 100%"], || {
        wait_until("the retries' end", || counter("rxe_a", "retry_exceeded_err") > died);
    });
    nic.stop().assert_finding("qp-failed", "fail", &["retries"]);
    drop(job);
}
