//! `probe` without RDMA hardware, and its layouts of libibverbs' types.

use std::mem::{offset_of, size_of};

use roce_linux::verbs::abi::*;

use crate::support::timed_nic::TimedNics;
use crate::support::*;

#[test]
fn nic_timestamps_tell_the_wire_from_the_hosts_and_the_agent_answers() {
    need!(root, "gcc");
    let _lab = Lab::new();
    let nics = TimedNics::new(2);
    let agent =
        Running::start(&mut nics.rocemark("run --quiet --format json --probe-listen 127.1.0.2"));
    agent.wait_for_log("answering probes", 1);
    let probe = "probe 127.1.0.2 --from 127.1.0.1 --paths 8 --rounds 10 --format json";
    let ran = Ran::of(&mut nics.rocemark(probe)).ok();
    let records = ran.records();
    let there = records.all(json!({"src": "127.1.0.1", "lost": 0}));
    assert_eq!(there.len(), 3 * 8);
    for path in there {
        // The model's wire takes 7 µs each way, and its clocks tick every 6.4 ns.
        for field in ["rtt_p50_us", "rtt_p99_us"] {
            assert!((path[field].as_f64().unwrap() - 14.0).abs() < 0.02, "{path}");
        }
        assert!(path["host_delay_p50_us"].is_number(), "{path}");
    }
    // Without sound stamps, the CPUs time it.
    for fault in ["LATE_SENDS", "NO_TIMED_QPS"] {
        let records = Ran::of(nics.rocemark(probe).env(fault, "1")).ok().records();
        let there = records.all(json!({"src": "127.1.0.1", "host_delay_p50_us": null}));
        assert_eq!(there.len(), 3 * 8, "{fault}");
        assert!(there.iter().all(|path| path["rtt_p50_us"].is_number()), "{fault}");
    }
    let dir = Dir::new();
    let answer = rocemark(&format!("why {}", dir.write("paths.json", &ran.out))).ok().out;
    assert!(answer.contains("nothing found in the probes of 2 directions"), "{answer}");
    drop(agent.stop());
}

#[test]
fn a_responder_that_restarts_or_ends_is_no_bad_path() {
    need!(root, "gcc");
    let _lab = Lab::new();
    let nics = TimedNics::new(2);
    let serve = || {
        let responder = Running::start(&mut nics.rocemark("probe serve --listen 127.1.0.2"));
        responder.wait_for_log("answering probes", 1);
        responder
    };
    let datagrams = || {
        let counters = sh("grep ^Udp: /proc/thread-self/net/snmp | tail -1");
        counters.split(' ').nth(1).unwrap().parse::<u64>().unwrap()
    };
    for comes_back in [true, false] {
        let (responder, before) = (serve(), datagrams());
        let probe = "probe 127.1.0.2 --from 127.1.0.1 --paths 16 --rounds 200 --format json";
        let prober = Running::start(&mut nics.rocemark(probe));
        wait_until("the first probes", || datagrams() > before + 500);
        responder.stop();
        let _successor = comes_back.then(serve);
        let records = prober.wait().ok().records();
        if comes_back {
            assert_eq!(records.faults(), [""; 0]);
            assert_eq!(records.all(json!({"sent": 200, "lost": 0})).len(), 2 * 3 * 16);
        } else {
            assert_eq!(records.faults(), ["unreachable"]);
            records.assert_finding("unreachable", "unknown", &["ended during the probe"]);
        }
    }
}

#[test]
fn where_rails_are_apart_a_peer_is_probed_from_its_own() {
    need!(root, "gcc");
    let _lab = Lab::new();
    let (nics, of_peer) = (TimedNics::new(3), TimedNics::new(4));
    let responder = Running::start(&mut of_peer.rocemark("probe serve --listen 127.1.0.4"));
    responder.wait_for_log("answering probes", 1);
    let probe = |options: &str| {
        let line = format!("probe 127.1.0.4 --paths 2 --rounds 1 --format json {options}");
        Ran::of(&mut nics.rocemark(&line))
    };
    sh(&format!("echo 1 > /proc/sys/net/ipv4/conf/{TX}/route_localnet"));
    // Two of three ports have a route, so the third should.
    nics.0.port_file("mlx5_3", "gid_attrs/ndevs/3", TX);
    probe("").exits(1).records().assert_finding("unreachable", "fail", &["127.1.0.3"]);
    nics.0.port_file("mlx5_2", "gid_attrs/ndevs/3", TX);
    assert!(probe("").ok().err.contains("127.1.0.4 from 127.1.0.1"));
    probe("--from 127.1.0.1,127.1.0.2").exits(1);
}

#[test]
fn a_crowd_of_probers_takes_turns_and_loses_nothing() {
    need!(root, "gcc");
    let _lab = Lab::new();
    let nics = TimedNics::new(11);
    let responder = Running::start(&mut nics.rocemark("probe serve --listen 127.1.0.11"));
    responder.wait_for_log("answering probes", 1);
    let from = TimedNics::addresses(1..=10);
    let probe = format!("probe 127.1.0.11 --from {from} --paths 16 --rounds 8 --format json");
    let records = Ran::of(&mut nics.rocemark(&probe)).ok().records();
    assert_eq!(records.all(json!({"sent": 8, "lost": 0})).len(), 10 * 2 * 3 * 16);
    drop(responder.stop());
}

/// A process loads libibverbs once, so the test starts itself again with the model in its place.
#[test]
fn the_sniffer_gives_the_start_of_each_frame_and_ends_before_its_queue_pair() {
    const INSIDE: &str = "ROCEMARK_MODEL_NIC";
    need!(root, "gcc");
    if std::env::var_os(INSIDE).is_none() {
        let (_lab, nics) = (Lab::new(), TimedNics::new(1));
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        again.arg("the_sniffer_gives_the_start").env(INSIDE, "1");
        let ran = Ran::of(again.env("LD_LIBRARY_PATH", nics.0.root())).ok();
        assert!(ran.out.contains("1 passed"), "{}", ran.out);
        return;
    }
    let mut sniffer = roce_linux::verbs::Sniffer::open("mlx5_1", 1).unwrap();
    let frames: Vec<_> = (0..3).flat_map(|_| sniffer.frames().unwrap()).collect();
    assert_eq!(frames, [(vec![60; 60], 60), (vec![9000_u32 as u8; 128], 9000)]);
}

#[test]
fn the_structures_are_those_of_the_real_header() {
    need!("gcc");
    let mut facts = Vec::new();
    macro_rules! fields {
        ($ours:ty, $theirs:literal: $($field:ident $(= $path:literal)?),*) => {
            $(let path = [stringify!($field) $(, $path)?];
            facts.push((format!("offsetof(struct {}, {})", $theirs, path.last().unwrap()), offset_of!($ours, $field)));)*
        };
    }
    fields!(IbvContext, "ibv_context": poll_cq = "ops.poll_cq", req_notify_cq = "ops.req_notify_cq", post_send = "ops.post_send", post_recv = "ops.post_recv");
    fields!(Channel, "ibv_comp_channel": fd);
    fields!(Region, "ibv_mr": lkey, rkey);
    fields!(IbvQp, "ibv_qp": qp_num);
    fields!(InitAttributes, "ibv_qp_init_attr": send_cq, recv_cq, cap, qp_type, sq_sig_all);
    fields!(QpAttributes, "ibv_qp_attr": qp_state, qkey, pkey_index, port_num);
    fields!(QpAttributes, "ibv_qp_attr": path_mtu, rq_psn, sq_psn, dest_qp_num, qp_access_flags, ah_attr);
    fields!(QpAttributes, "ibv_qp_attr": max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, timeout, retry_cnt, rnr_retry);
    fields!(WriteRequest, "ibv_send_wr": sg_list, num_sge, opcode, remote_addr = "wr.rdma.remote_addr", rkey = "wr.rdma.rkey");
    fields!(FlowAttributes, "ibv_flow_attr": kind = "type", size, port, flags);
    fields!(AddressAttributes, "ibv_ah_attr": dgid = "grh.dgid", flow_label = "grh.flow_label", sgid_index = "grh.sgid_index");
    fields!(AddressAttributes, "ibv_ah_attr": hop_limit = "grh.hop_limit", traffic_class = "grh.traffic_class", sl, is_global, port_num);
    fields!(ScatterEntry, "ibv_sge": addr, length, lkey);
    fields!(SendRequest, "ibv_send_wr": wr_id, sg_list, num_sge, opcode, ah = "wr.ud.ah");
    fields!(SendRequest, "ibv_send_wr": remote_qpn = "wr.ud.remote_qpn", remote_qkey = "wr.ud.remote_qkey");
    fields!(ReceiveRequest, "ibv_recv_wr": wr_id, sg_list, num_sge);
    fields!(Completion, "ibv_wc": wr_id, status, byte_len, src_qp);
    fields!(IbvContext, "ibv_context": abi_compat);
    fields!(DeviceAttributes, "ibv_device_attr_ex": completion_timestamp_mask, hca_core_clock);
    fields!(QueueAttributes, "ibv_cq_init_attr_ex": cqe, channel, wc_flags);
    fields!(IbvCq, "ibv_cq_ex": status, wr_id, start_poll, next_poll, end_poll);
    fields!(IbvCq, "ibv_cq_ex": read_byte_len, read_src_qp, read_completion_ts);
    for (field, ours) in [
        ("query_device_ex", offset_of!(Extension, query_device_ex)),
        ("ibv_destroy_flow", offset_of!(Extension, ibv_destroy_flow)),
        ("ibv_create_flow", offset_of!(Extension, ibv_create_flow)),
        ("sz", offset_of!(Extension, sz)),
        ("context", size_of::<Extension>()),
    ] {
        let offset = |field| format!("offsetof(struct verbs_context, {field})");
        facts.push((format!("{} - {}", offset(field), offset("create_cq_ex")), ours));
    }
    let sizes = [
        ("context", size_of::<IbvContext>()),
        ("cq_init_attr_ex", size_of::<QueueAttributes>()),
        ("qp_init_attr", size_of::<InitAttributes>()),
        ("qp_attr", size_of::<QpAttributes>()),
        ("ah_attr", size_of::<AddressAttributes>()),
        ("send_wr", size_of::<SendRequest>()),
        ("send_wr", size_of::<WriteRequest>()),
        ("flow_attr", size_of::<FlowAttributes>()),
        ("recv_wr", size_of::<ReceiveRequest>()),
        ("wc", size_of::<Completion>()),
    ];
    facts.extend(sizes.map(|(name, size)| (format!("sizeof(struct ibv_{name})"), size)));
    macro_rules! constants {
        ($($name:ident),*) => { $(facts.push((concat!("IBV_", stringify!($name)).into(), $name as usize));)* };
    }
    constants!(
        QPT_RC,
        QPT_UD,
        QPT_RAW_PACKET,
        QP_ACCESS_FLAGS,
        QP_AV,
        QP_PATH_MTU,
        QP_TIMEOUT,
        QP_RETRY_CNT,
        QP_RNR_RETRY,
        QP_RQ_PSN,
        QP_MAX_QP_RD_ATOMIC,
        QP_MIN_RNR_TIMER,
        QP_MAX_DEST_RD_ATOMIC,
        QP_DEST_QPN,
        MTU_256,
        ACCESS_REMOTE_WRITE,
        FLOW_ATTR_SNIFFER,
        WC_RETRY_EXC_ERR,
        WR_RDMA_WRITE,
        QPS_INIT,
        QPS_RTR,
        QPS_RTS,
        QP_STATE,
        QP_PKEY_INDEX,
        QP_PORT,
        QP_QKEY,
        QP_SQ_PSN,
        ACCESS_LOCAL_WRITE,
        WR_SEND,
        WC_EX_WITH_BYTE_LEN,
        WC_EX_WITH_SRC_QP,
        WC_EX_WITH_COMPLETION_TIMESTAMP
    );

    let asserts: String = facts
        .iter()
        .map(|(theirs, ours)| format!("_Static_assert({theirs} == {ours}, \"\");\n"))
        .collect();
    let dir = Dir::new();
    let source = dir.write("layout.c", format!("#include <infiniband/verbs.h>\n{asserts}"));
    Ran::of(&mut tool(&format!("gcc -fsyntax-only {source}"))).ok();
}
