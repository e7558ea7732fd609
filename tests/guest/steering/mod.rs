//! Steering, judged on the wire between Linux routers, and in the caller's memory.

mod benchmark;
pub mod rack;
mod stress;

use std::collections::BTreeSet;

use rustix::process::Signal;

use self::rack::{Family, NEIGHBOUR, PEER, Program, Rack, SECOND_PEER, SENDER, spines};
use crate::fabric::{Held, note};
use crate::support::*;

const RUNS: usize = 20;
const BYTES: usize = 4096;

pub fn status() -> Value {
    Records::of("status").one(json!({"type": "status"}))["steering"].clone()
}

/// Queue pairs with label 0, from the sender to the peer.
fn held(options: &str) -> Held {
    let held = Held::start(&format!("connect -k -l 0 {options} rxe_x2 rxe_y2"));
    held.program.wait_for_log("connected", 1);
    held
}

/// The sender's `qp` records of one program, in the order in which it made them.
fn listed(held: &Held) -> Vec<Value> {
    let all = Records::of("qps --once");
    let made = held.program.so_far().records().0;
    made.iter().map(|pair| all.one(json!({"device": "rxe_x2", "qp": pair["qp"]})).clone()).collect()
}

fn uplinks(held: &Held) -> Vec<Value> {
    listed(held).iter().map(|qp| qp["via"][1].clone()).collect()
}

#[test]
fn at_length_four_queue_pairs_have_an_uplink_each_in_every_run() {
    let rack = Rack::new("fill");
    for family in Family::BOTH {
        let routes = family.steer(SENDER, PEER);
        for program in [Program::Nccl, Program::Perftest] {
            let crossings = rack.crossings(|| {
                (0..RUNS).for_each(|_| program.send(family, [SENDER, PEER], 4, BYTES));
            });
            assert_eq!(crossings.len(), 4 * RUNS, "{program:?}");
            for run in crossings.chunks(4) {
                assert_eq!(spines(run).len(), 4, "{family:?}, {program:?}: {run:?}");
            }
            for crossing in crossings {
                let has_port = |route: &&Value| {
                    route["src_ports"].as_array().unwrap().contains(&crossing.src_port.into())
                };
                let route = routes.0.iter().find(has_port).unwrap();
                assert_eq!(route["via"][1], family.spine(crossing.spine));
            }
        }
    }
    assert_has(&status(), json!({"in_force": true, "live": 0, "steered": 2 * RUNS * (8 + 4)}));
}

/// NCCL makes a queue pair to receive on too, sometimes before the one that sends and sometimes after.
#[test]
fn at_length_two_senders_on_one_leaf_do_not_collide() {
    let rack = Rack::new("rewrite");
    for family in Family::BOTH {
        let ways = [[SENDER, PEER], [NEIGHBOUR, SECOND_PEER]];
        ways.iter().for_each(|[from, to]| drop(family.steer(*from, *to)));
        for (program, queue_pairs, runs) in
            [(Program::Nccl, 1, 3), (Program::Perftest, 1, 1), (Program::Nccl, 2, 1)]
        {
            let crossings = rack.crossings(|| {
                ways.repeat(runs)
                    .into_iter()
                    .for_each(|way| program.send(family, way, queue_pairs, BYTES));
            });
            assert_eq!(crossings.len(), 2 * runs * queue_pairs);
            // So each takes the same ones in every run, and never the other's.
            let taken = BTreeSet::from_iter(crossings.iter().map(|it| (it.key.0, it.spine)));
            assert_eq!(
                (taken.len(), spines(&crossings).len()),
                (2 * queue_pairs, 2 * queue_pairs),
                "{crossings:?}"
            );
        }
    }
}

#[test]
fn at_length_a_spine_that_probes_find_faulty_is_avoided() {
    let rack = Rack::new("fill");
    let responder = Running::start(&mut tool("rocemark probe serve --listen 10.12.0.2,fd12::2"));
    responder.wait_for_log("answering probes", 2);
    let avoided = |family: Family, expected: &[(u8, &str)]| {
        // The second peer runs no responder, and has the same routes.
        let routes = Records::of(&format!(
            "steer {} {} --from {}",
            family.of(PEER),
            family.of(SECOND_PEER),
            family.of(SENDER)
        ));
        for spine in 1..=4 {
            let health = expected.iter().find(|it| it.0 == spine).map_or("probed", |it| it.1);
            let all = routes.all(json!({"type": "route"}));
            let its =
                Vec::from_iter(all.iter().filter(|route| route["via"][1] == family.spine(spine)));
            assert!(its.len() >= 2 && its.iter().all(|route| route["health"] == health), "{its:?}");
        }
        let crossings =
            rack.crossings(|| Program::Perftest.send(family, [SENDER, SECOND_PEER], 6, BYTES));
        let sound = (1..=4).filter(|spine| expected.iter().all(|it| it.0 != *spine));
        assert_eq!(spines(&crossings), sound.collect());
    };
    sh("tc -n spine2 qdisc add dev down2 root netem loss 4%");
    Family::BOTH.into_iter().for_each(|family| avoided(family, &[(2, "path-loss")]));
    sh("tc -n spine2 qdisc del dev down2 root");
    // Not even a trace gets through.
    rack.clos.filter("spine3", "prerouting", "iifname down1 udp dport 4791 drop");
    let routes = Family::V4.steer(SENDER, PEER);
    assert_eq!(routes.one(json!({"health": "path-loss"}))["via"][1], Value::Null);
    // The agent must see that it is mended.
    let agent = Running::run("--rdma --pin-dir /sys/fs/bpf/rocemark --quiet --steer-interval 1s");
    rack.clos.filter("spine3", "prerouting", "accept");
    agent.wait_for_log("10.11.0.2 have changed, and were learnt again: 1 of 1 peer steered", 1);
    drop(agent.stop());
    rack.clos.filter("spine1", "forward", "iifname down1 ip dscp 26 ip dscp set 0");
    rack.clos.filter("spine4", "forward", "iifname down1 meta length > 1000 drop");
    avoided(Family::V4, &[(1, "remarked"), (4, "path-mtu")]);
    assert!(rocemark("status").ok().out.contains("avoiding"));

    // The agent cannot probe now, and must not forget.
    drop(responder.stop());
    let agent = Running::run("--rdma --pin-dir /sys/fs/bpf/rocemark --quiet --steer-interval 1s");
    rack.clos.sysctl("leaf1", "net.ipv4.fib_multipath_hash_fields=51");
    agent.wait_for_log("from 10.11.0.2 have changed, and were learnt again", 1);
    let crossings = rack.crossings(|| Program::Perftest.send(Family::V4, [SENDER, PEER], 6, BYTES));
    assert_eq!(spines(&crossings), [2, 3].into());

    ["spine1", "spine4"].into_iter().for_each(|spine| rack.clos.filter(spine, "forward", "accept"));
    let _responder = Running::start(&mut tool("rocemark probe serve --listen 10.12.0.2"));
    agent.wait_for_log("from 10.11.0.2 were tried again: 2 of 2 peers steered, and 0 routes", 1);
    drop(agent.stop());
}

#[test]
fn only_a_label_of_zero_changes_and_no_other_byte() {
    let _rack = Rack::new("fill");
    let device = sh("grep -lx rxe_x2 /sys/class/infiniband_verbs/*/ibdev | cut -d/ -f5");
    // The bytes that change, besides the class; and where the label is.
    let changes = |peer: &str, label: u32| {
        let line = format!("requests /dev/infiniband/{} ::ffff:{peer} {label}", device.trim());
        let cases = Ran::of(&mut tool(&line)).ok().records().0;
        assert!(cases.len() > 250);
        let beside_class = |case: &Value| {
            let mut changed: Vec<(i64, u32)> =
                serde_json::from_value(case["changed"].clone()).unwrap();
            changed.retain(|(at, _)| case["class_at"] != *at);
            (case["label_at"].as_i64().unwrap(), changed)
        };
        Vec::from_iter(cases.iter().map(beside_class))
    };
    let is_untouched =
        |peer, label| changes(peer, label).iter().all(|(_, changed)| changed.is_empty());
    assert!(is_untouched("10.12.0.2", 0));

    let routes = Family::V4.steer(SENDER, PEER);
    let first = routes.all(json!({"turn": 1}));
    let ports =
        Vec::from_iter(first.iter().flat_map(|route| route["src_ports"].as_array().unwrap()));
    let mut written = 0;
    for (label_at, changed) in changes("10.12.0.2", 0) {
        assert_eq!(changed.is_empty(), label_at < 0, "{changed:?}");
        if label_at >= 0 {
            assert!(
                changed.iter().all(|(at, _)| (label_at..label_at + 2).contains(at)),
                "{changed:?}"
            );
            let label: u32 = changed.iter().map(|(at, byte)| byte << (8 * (at - label_at))).sum();
            // The kernel refuses each, so the first uplink stays the emptiest.
            assert!(label < 0x4000 && ports.contains(&&json!(0xc000 | label)), "{label:#x}");
            written += 1;
        }
    }
    assert_eq!(written, 10);
    assert!(is_untouched("10.12.0.2", 1 << 19) && is_untouched("10.12.0.3", 0));
    assert_has(&status(), json!({"live": 0, "own_label": 10, "unlisted": 10}));

    rocemark("attach --rdma --mode observe").ok();
    assert!(is_untouched("10.12.0.2", 0));
    Records::of("status").assert_finding("not-steered", "warn", &["the mode is observe"]);
    rocemark("steer 10.12.0.2").refused(&["only observes", "--mode fill"]);
    rocemark("attach --rdma --mode fill --exclude rxe_x2").ok();
    assert!(is_untouched("10.12.0.2", 0));
    rocemark("steer 10.12.0.2 --from 10.11.0.2").refused(&["rxe_x2/1", "excluded"]);
    for program in aya::programs::loaded_programs().flatten() {
        if program.name_as_str() == Some("rocemark_label") {
            let verified = program.verified_instruction_count().unwrap();
            note(&format!("rocemark_label: {verified} instructions verified"));
            assert!(verified < 250_000, "too close to the verifier's limit of a million");
        }
    }
}

#[test]
fn the_loads_are_those_of_the_live_queue_pairs_and_it_ends_cleanly() {
    let _rack = Rack::new("fill");
    let before = held("");
    Family::V4.steer(SENDER, PEER);
    let [first, second] = [held("-w"), held("-n 2 -f")];
    sh("connect -l 0 -n 3 rxe_x2 rxe_y2");
    let third = held("");
    let taken = [&first, &second, &third].map(uplinks).concat();
    assert_eq!(BTreeSet::from_iter(taken.iter().map(|it| it.as_str().unwrap())).len(), 4);
    assert_has(&listed(&before)[0], json!({"flow_label": 0, "via": null}));
    assert_has(&status(), json!({"live": 4, "steered_peers": 1, "from": ["10.11.0.2"]}));

    // It destroys nothing, and a new table changes no count.
    first.program.signal(Signal::KILL);
    first.end();
    Family::V4.steer(SENDER, PEER);
    let successor = held("");
    assert_eq!(uplinks(&successor), taken[..1]);
    let table = rocemark("qps --once").ok().out;
    assert!(
        table.contains("SPORT") && table.contains(&format!("{} > ", taken[0].as_str().unwrap())),
        "{table}"
    );
    assert!(rocemark("status").ok().out.contains("the table was learnt"));

    let pins = || sh("ls /sys/fs/bpf/rocemark");
    let with_steering = pins();
    rocemark("steer --clear").ok();
    let without = pins();
    assert_eq!(with_steering.lines().count() - without.lines().count(), 7);
    assert_eq!(status(), Value::Null);
    assert_has(&listed(&held(""))[0], json!({"flow_label": 0, "dscp": 26}));
    assert!(listed(&successor)[0]["src_port"].is_number());
    Family::V4.steer(SENDER, PEER);
    rocemark("detach --rdma").ok();
    rocemark("attach --rdma").ok();
    assert_eq!(pins(), without);
    Family::V4.steer(SENDER, PEER);
    rocemark("detach").ok();
    assert_eq!(sh("ls /sys/fs/bpf"), "");
    wait_until("the kprobes to go", || crate::verbs_life::kprobes() == 0);
}

#[test]
fn at_length_the_agent_learns_again_when_routes_change() {
    let rack = Rack::new("fill");
    Family::V6.steer(SENDER, PEER);
    // This port has nothing to check.
    Family::V6.steer(NEIGHBOUR, SENDER);
    let agent = Running::run("--rdma --pin-dir /sys/fs/bpf/rocemark --quiet --steer-interval 1s");
    let four =
        || spines(&rack.crossings(|| Program::Perftest.send(Family::V6, [SENDER, PEER], 4, BYTES)));
    wait_until("a check", || {
        status()["checked_ago"].as_f64() < status()["age"].as_f64().map(|age| age - 2.0)
    });
    assert!(!agent.so_far().err.contains("learnt again"));

    rack.clos.route(1, &[(4, 1), (1, 1), (3, 1)]);
    agent.wait_for_log("learnt again", 1);
    assert_eq!(four(), [1, 3, 4].into());
    rack.clos.route(1, &[(2, 1), (4, 1), (1, 1), (3, 1)]);
    agent.wait_for_log("learnt again", 2);
    assert_eq!(four().len(), 4);

    sh("rdma link del rxe_x2; rdma link add rxe_x2 type rxe netdev x2");
    agent.wait_for_log("learnt again", 3);
    assert_eq!(four().len(), 4);
    assert_eq!(Records::of("status").faults(), [""; 0]);
    drop(agent.stop());
}

/// The two ends have different ports, so a capture alone has only the PSNs to go by.
#[test]
fn at_length_steered_flows_are_paired_rightly_and_get_their_own_cnps() {
    let _rack = Rack::new("fill");
    Family::V4.steer(SENDER, PEER);
    Family::V4.steer(PEER, SENDER);
    rocemark("attach -i x2").ok();
    // So that the two ends of a connection have different numbers.
    sh("connect -n 2 rxe_y2 rxe_y3");
    let job = held("-n 4");
    let pairs = job.program.so_far().records().0;
    let frames = pairs.iter().zip(1..).flat_map(|(pair, cnps)| {
        let qp = pair["qp"].as_u64().unwrap() as u32;
        let cnp = Frame::cnp([10, 12, 0, 2].into(), [10, 11, 0, 2].into(), qp);
        vec![cnp.build(); cnps]
    });
    let frames = Vec::from_iter(frames);
    std::thread::spawn(|| {
        let leaf = std::fs::File::open("/run/netns/leaf1").unwrap();
        rustix::thread::move_into_link_name_space(std::os::fd::AsFd::as_fd(&leaf), None).unwrap();
        lab::send_on("host2", frames);
    })
    .join()
    .unwrap();
    let flows = Records::of("flows");
    for ((pair, cnps), qp) in pairs.iter().zip(1..).zip(listed(&job)) {
        let data = flows.one(json!({"src": "10.11.0.2", "dest_qp": pair["peer_qp"]}));
        assert_has(
            data,
            json!({"peer_qp": pair["qp"], "src_port": qp["src_port"], "cnp_received": cnps}),
        );
    }
    assert!(!flows.faults().contains(&"low-port-entropy"));
}

#[test]
fn at_length_the_manuals_prolog_steers_to_the_jobs_rails() {
    let _rack = Rack::new("fill");
    let dir = Dir::new();
    let page = std::fs::read_to_string(project("docs/how-to/steer.md")).unwrap();
    let section = page.split_once("## From a Slurm prolog").unwrap().1;
    let script = section.split_once("```bash\n").unwrap().1.split_once("```").unwrap().0;
    let rails =
        (0..8).map(|rail| format!("10.11.0.2 gpu09-rail{rail}\n10.12.0.2 gpu10-rail{rail}\n"));
    let (hosts, prolog) =
        (dir.write("hosts", String::from_iter(rails)), dir.write("prolog", script));
    let slurm = dir.write("slurm.conf", "ClusterName=guest\nSlurmctldHost=localhost\n");
    sh(&format!(
        "unshare -m sh -ec 'mount --bind {hosts} /etc/hosts; mount -t tmpfs none /usr/local/bin
            ln -s {} /usr/local/bin/rocemark
            env -i SLURM_CONF={slurm} SLURM_NODELIST=gpu[09-10] bash {prolog}'",
        command::binary()
    ));
    let taken = uplinks(&held("-n 4"));
    assert_eq!(BTreeSet::from_iter(taken.iter().map(|it| it.as_str().unwrap())).len(), 4);
}
