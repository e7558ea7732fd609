//! What `steer` learns of Linux routers. The guest has the queue pairs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::UdpSocket;

use crate::support::clos::TracedClos;
use crate::support::*;

const PEERS: [&str; 2] = ["10.12.0.2", "fd12::2"];

fn routes(fabric: &TracedClos, arguments: &str) -> Records {
    fabric.dry_run(&format!("{arguments} --format json")).ok().records()
}

/// The source ports to `peer` that are used, by their spine's address.
fn ports_by_uplink(records: &Records, peer: &str) -> BTreeMap<String, BTreeSet<u64>> {
    let mut ports: BTreeMap<String, BTreeSet<u64>> = BTreeMap::new();
    for route in records.all(json!({"type": "route", "dst": peer, "health": "unprobed"})) {
        let its = route["src_ports"].as_array().unwrap().iter().filter_map(Value::as_u64);
        ports.entry(route["via"][1].as_str().unwrap().into()).or_default().extend(its);
    }
    ports
}

/// Plain packets with those ports must leave the leaf by those uplinks.
#[track_caller]
fn assert_as_routed(records: &Records, peer: &str, uplinks: usize) {
    let ports = ports_by_uplink(records, peer);
    assert_eq!(ports.len(), uplinks, "{ports:?}");
    let from = if peer.contains(':') { "fd11::2" } else { "10.11.0.2" };
    let rules = ports.iter().map(|(spine, ports)| {
        let number = spine.rsplit(['.', ':']).filter(|part| !part.is_empty()).nth(1).unwrap();
        let ports = Vec::from_iter(ports.iter().map(u64::to_string)).join(", ");
        format!("oifname up{number} udp sport {{ {ports} }} counter name right drop; ")
    });
    sh(&format!(
        "ip netns exec leaf1 nft 'table inet judge {{ counter right {{}}; chain c {{ type filter \
         hook postrouting priority 0; {} }}; }}'",
        String::from_iter(rules)
    ));
    for port in ports.values().flatten() {
        UdpSocket::bind((from, *port as u16)).unwrap().send_to(&[0], (peer, 4791)).unwrap();
    }
    let judged = sh("ip netns exec leaf1 sh -c 'nft list counters; nft delete table inet judge'");
    let sent = ports.values().flatten().count();
    assert!(judged.contains(&format!("packets {sent} ")), "{judged}");
}

#[test]
fn each_port_has_the_uplink_that_the_leaf_gives_it_and_none_reaches_the_peer() {
    need!(root, "nft");
    let fabric = TracedClos::new(4);
    fabric.clos.filter("far", "prerouting", "udp dport 4791 counter");
    let records = routes(&fabric, "10.12.0.[2-4,9],fd12::2");
    assert_eq!(records.faults(), [""; 0]);
    for peer in ["10.12.0.2", "10.12.0.9", "fd12::2"] {
        assert_as_routed(&records, peer, 4);
        assert!(ports_by_uplink(&records, peer).values().flatten().count() >= 60);
    }
    assert!(sh("ip netns exec far nft list ruleset").contains("packets 0 "));
    let table = fabric.dry_run("10.12.0.2 10.11.0.1 10.11.0.2").ok().out;
    for words in
        ["10.81.3.2 > ", "not probed", "1 peer would take", "own leaf", "Nothing was changed"]
    {
        assert!(table.contains(words), "{table}");
    }
    assert_eq!(sh("ls /sys/fs/bpf | grep -c rocemark || true"), "0\n");
}

#[test]
fn a_wide_leaf_gets_more_traces_until_every_uplink_is_seen() {
    need!(root, "nft");
    let fabric = TracedClos::new(32);
    assert_as_routed(&routes(&fabric, PEERS[0]), PEERS[0], 32);
}

/// mlx5 puts the label in the IPv6 header, and Linux routers hash that unless they are told otherwise.
#[test]
fn traces_have_the_flow_label_of_the_queue_pair() {
    need!(root, "nft");
    let fabric = TracedClos::new(2);
    fabric.clos.sysctl("leaf1", "net.ipv6.fib_multipath_hash_policy=0");
    let learnt = ports_by_uplink(&routes(&fabric, PEERS[1]), PEERS[1]);
    let pairs = learnt["fd81:1::2"].iter().map(|port| format!("{port} . {}", port & 0x3fff));
    let pairs = Vec::from_iter(pairs).join(", ");
    let rule = format!("udp dport 4791 udp sport . ip6 flowlabel != {{ {pairs} }} drop");
    fabric.clos.filter("spine1", "prerouting", &rule);
    assert_eq!(ports_by_uplink(&routes(&fabric, PEERS[1]), PEERS[1]), learnt);
}

#[test]
fn a_fabric_that_chooses_the_path_itself_is_refused() {
    need!(root, "nft");
    let fabric = TracedClos::new(2);
    sh("for spine in 1 2; do
            ip -n leaf1 rule add fwmark $spine lookup $spine
            ip -n leaf1 route add 10.12.0.0/16 via 10.81.$spine.2 table $spine
        done");
    let by_queue_pair = "udp dport 4791 mark set jhash udp sport . @th,104,24 mod 2 offset 1";
    for rule in [
        "mark set numgen random mod 2 offset 1",
        "mark set numgen inc mod 2 offset 1",
        by_queue_pair,
    ] {
        fabric.clos.filter("leaf1", "prerouting", &format!("iifname hosts {rule}"));
        fabric.dry_run(PEERS[0]).refused(&["10.12.0.2", "adaptive routing"]);
    }
    // What can be steered still is.
    let records = routes(&fabric, &PEERS.join(" "));
    records.assert_finding("not-steered", "warn", &["10.12.0.2", "adaptive routing"]);
    records.one(json!({"dst": PEERS[0], "unsteered": "adaptive-routing"}));
    assert_as_routed(&records, PEERS[1], 2);

    fabric.clos.sysctl("leaf1", "net.ipv6.fib_multipath_hash_fields=7");
    fabric.clos.sysctl("leaf2", "net.ipv6.fib_multipath_hash_fields=7");
    fabric.dry_run(PEERS[1]).refused(&["do not hash on the port"]);
}

const NO_ICMP: &str = "icmp type time-exceeded drop; icmpv6 type time-exceeded drop";

#[test]
fn a_silent_spine_is_refused_and_one_without_a_route_avoided() {
    need!(root, "nft");
    let fabric = TracedClos::new(4);
    fabric.clos.filter("spine3", "output", NO_ICMP);
    fabric.dry_run(PEERS[0]).refused(&["routers do not answer", "time exceeded"]);
    fabric.clos.filter("spine3", "output", "accept");
    sh("ip -n spine3 route del 10.12.0.0/16");
    let records = routes(&fabric, "10.12.0.[2-9]");
    for peer in ["10.12.0.2", "10.12.0.9"] {
        assert_as_routed(&records, peer, 3);
        records.one(json!({"dst": peer, "health": "dead-end", "turn": null}));
    }
}

#[test]
fn a_detour_or_a_filter_on_icmp_costs_no_uplink() {
    need!(root, "nft");
    let fabric = TracedClos::new(4);
    // The fourth spine reaches the second leaf through the first.
    sh("ip -n spine4 link add detour up type veth peer name detour netns spine1
        ip -n spine4 addr add 10.83.0.1/24 dev detour
        ip -n spine1 addr add 10.83.0.2/24 dev detour; ip -n spine1 link set detour up
        ip -n spine4 route replace 10.12.0.0/16 via 10.83.0.2");
    fabric.clos.filter("far", "prerouting", "udp dport 4791 counter");
    // And the answers to what crosses the third are lost.
    fabric.clos.filter("leaf2", "prerouting", "iifname up3 ip ttl 1 drop");
    let records = routes(&fabric, "10.12.0.[2-9]");
    assert!(sh("ip netns exec far nft list ruleset").contains("packets 0 "));
    (2..=9).for_each(|peer| assert_as_routed(&records, &format!("10.12.0.{peer}"), 4));
}

#[test]
fn an_uplink_that_draws_fewer_ports_has_less_weight() {
    need!(root);
    let fabric = TracedClos::new(3);
    fabric.clos.route(1, &[(1, 2), (2, 2), (3, 1)]);
    for route in routes(&fabric, "10.12.0.[2-33]").0 {
        let expected = if route["via"][1] == "10.81.3.2" { 0.5 } else { 1.0 };
        assert!((route["weight"].as_f64().unwrap() - expected).abs() < 0.15, "{route}");
    }
}

#[test]
fn a_jobs_list_has_this_hosts_other_rails_and_quiet_neighbours() {
    need!(root);
    let fabric = TracedClos::new(2);
    sh("ip -n leaf1 link add stub up type veth peer name stub-peer; ip -n leaf1 link set stub-peer up
        ip -n leaf1 addr add 10.13.0.1/24 dev stub; ip addr add 10.13.0.2/32 dev lo
        ip route add 10.13.0.0/24 via 10.11.0.1 table 302
        for host in 2 3; do ip -n leaf1 neigh add 10.13.0.$host lladdr 2:0:0:0:0:$host dev stub; done");
    fabric.tree.add_port("mlx5_1", "lo");
    fabric.tree.gid("mlx5_1", 3, "0:0:0:0:0:ffff:a0d:2", "RoCE v2");
    fabric.tree.port_file("mlx5_1", "gid_attrs/ndevs/3", TX);
    let records = routes(&fabric, "10.13.0.2 10.13.0.3 10.12.0.2");
    assert_eq!(records.faults(), [""; 0]);
    records.one(json!({"src": "10.11.0.2", "dst": "10.13.0.3", "unsteered": "same-leaf"}));
}

#[test]
fn silent_leaves_and_peers_and_lost_traces_change_nothing() {
    need!(root, "nft");
    let fabric = TracedClos::new(4);
    fabric.clos.filter("spine2", "prerouting", "meta l4proto udp numgen random mod 5 == 0 drop");
    assert_as_routed(&routes(&fabric, PEERS[0]), PEERS[0], 4);
    fabric.clos.filter("leaf1", "output", NO_ICMP);
    fabric.clos.filter("leaf2", "output", NO_ICMP);
    fabric.clos.filter("far", "input", "meta l4proto udp drop");
    let records = routes(&fabric, PEERS[0]);
    assert_eq!(records.faults(), [""; 0]);
    assert_as_routed(&records, PEERS[0], 4);
}

#[test]
fn routers_that_limit_their_answers_take_longer_and_lose_no_uplink() {
    need!(root, "nft");
    let fabric = TracedClos::new(4);
    // Five a second, after a burst of six. The mask is Linux's default.
    for router in ["spine1", "spine2", "spine3", "spine4", "leaf2"] {
        fabric.clos.sysctl(router, "net.ipv4.icmp_ratemask=6168 net.ipv4.icmp_ratelimit=200");
    }
    let records = routes(&fabric, PEERS[0]);
    assert_as_routed(&records, PEERS[0], 4);
    assert_eq!(records.all(json!({"health": "dead-end"})).len(), 0);
    fabric.dry_run("10.12.0.[2-9] --timeout 1s").refused(&[
        "too few traces",
        "icmp_ratelimit",
        "--timeout",
    ]);
}

#[test]
fn it_says_why_a_port_or_a_peer_is_of_no_use() {
    need!(root, "nft");
    let fabric = TracedClos::new(2);
    fabric.dry_run("192.0.2.1").refused(&["192.0.2.1", "no route", "RoCE ports"]);
    fabric.dry_run("10.12.0.2 --from 10.11.0.9").refused(&["10.11.0.9 is no RoCE v2 address"]);
    fabric.dry_run("10.12.0.[9-2]").refused(&["is no range"]);
    routes(&fabric, "10.12.0.2 192.0.2.1").assert_finding("not-steered", "warn", &["192.0.2.1"]);
    // The broadcast address, and one that the far leaf has no route to.
    sh("ip -n leaf2 route add unreachable 10.12.200.0/24");
    let records = routes(&fabric, "10.12.0.2 10.11.255.255 10.12.200.1");
    assert_eq!(records.all(json!({"unsteered": "unreachable"})).len(), 2);
    // A job on one leaf must not fail its prolog.
    assert!(fabric.dry_run("10.11.0.2").ok().out.contains("nothing to steer"));

    let tree = &fabric.tree;
    let drive = |driver: &str, release: &str| {
        tree.link("sys/class/infiniband/mlx5_0/device/driver", &format!("../../{driver}"));
        tree.0.write("proc/sys/kernel/osrelease", release);
        fabric.dry_run(PEERS[0])
    };
    drive("bnxt_en", "6.14.0").refused(&[
        "mlx5_0/1",
        "ignores the flow label",
        "NCCL_IB_QPS_PER_CONNECTION",
    ]);
    drive("ice", "5.15.0-185-generic").refused(&["before Linux 5.17"]);
    drive("qede", "6.14.0").refused(&["not known to"]);
    drive("ice", "6.8.0").ok();
    tree.bond("rail", &["ens1", "ens2"]);
    drive("mlx5_core", "6.8.0").refused(&["bond"]);
}

#[test]
fn it_needs_a_verbs_probe_that_writes() {
    need!(root);
    let _lab = Lab::new();
    rocemark("steer 10.12.0.2").refused(&["needs a pinned verbs kprobe", "--mode fill"]);
    rocemark(&format!("attach -i {TX} --mode rewrite")).ok();
    rocemark("steer 10.12.0.2").refused(&["needs a pinned verbs kprobe"]);
    assert!(rocemark("steer --clear").ok().err.contains("nothing is steered"));
    assert_has(&lab::status(), json!({"steering": null}));
    rocemark("detach").ok();
    rocemark("steer --clear").ok();
    assert_eq!(sh("ls /sys/fs/bpf | grep -c rocemark || true"), "0\n");
}

#[test]
fn traces_raise_no_finding_where_the_interface_is_watched() {
    need!(root, "nft");
    let fabric = TracedClos::new(2);
    let agent = Running::run("-i rail --interval 1h");
    routes(&fabric, &PEERS.join(" "));
    let records = agent.stop();
    assert!(records.summary()["packets"].as_u64() > Some(256));
    assert_eq!(records.faults(), [""; 0]);
}
