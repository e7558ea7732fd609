//! Sender, receiver and rocemark must agree to the packet, whatever happens around them.
//!
//! `cargo xtask stress` runs these at full size; the test command runs a tenth or less.

#[path = "../fixtures/mod.rs"]
mod fixtures;
#[path = "../support/mod.rs"]
mod support;

mod billion;
mod history;
mod memory;
mod tenants;
mod why;

use std::net::TcpStream;
use std::time::Duration;

use rocemark::synth::Injector;
use rustix::process::Signal;
use support::command::{get, metric};
use support::lab::under_load;
use support::*;

/// By the receiving interface's own counter.
fn received(lab: &Lab) -> u64 {
    let links: Value =
        serde_json::from_str(&lab.at_receiver(|| sh(&format!("ip -j -s link show {RX}")))).unwrap();
    links[0]["stats64"]["rx"]["packets"].as_u64().unwrap()
}

/// Asserts that `packets` arrived, and none of them at DSCP 0.
#[track_caller]
fn assert_all_marked(lab: &Lab, witness: Running, packets: u64) {
    let wire = witness.stop();
    assert_eq!((received(lab), &wire.summary()["roce_packets"]), (packets, &json!(packets)));
    assert!(wire.all(json!({"type": "total", "dscp": 0})).is_empty());
}

/// Anonymous memory in KiB, and descriptors.
fn usage(run: &Running) -> [u64; 2] {
    ["awk '/^RssAnon/ { print $2 }' status", "ls fd | wc -l"]
        .map(|script| sh(&format!("cd /proc/{}; {script}", run.pid())).trim().parse().unwrap())
}

/// The machine's programs and maps that are named as ours.
fn bpf_objects() -> usize {
    let programs = aya::programs::loaded_programs()
        .flatten()
        .filter(|program| program.name().starts_with(b"rocemark"));
    programs.count()
        + aya::maps::loaded_maps()
            .flatten()
            .filter(|map| map.name().starts_with(b"rocemark"))
            .count()
}

#[track_caller]
fn assert_flat(run: &Running, [memory, descriptors]: [u64; 2]) {
    wait_until("descriptors to close", || usage(run)[1] <= descriptors);
    assert!(usage(run)[0] <= memory + 2048, "{memory} KiB grew to {}", usage(run)[0]);
}

#[test]
fn packets_from_both_cpus() {
    need!(root, "ip");
    let (lab, packets) = (Lab::new(), size(4_000_000, 100_000_000));
    let (witness, run) =
        (lab.witness(), Running::run(&format!("-i {TX} --mode rewrite --interval 100ms")));
    std::thread::scope(|scope| {
        for cpu in 0..2 {
            let injector = Injector::on(TX).unwrap();
            scope.spawn(move || {
                lab::pin_to_cpu(cpu);
                let frames = [2, 2, 3, 4 + cpu as u32]
                    .map(|qp| data(qp, 0).tos(if qp == 3 { 3 } else { 2 }).build());
                frames
                    .iter()
                    .cycle()
                    .take(packets as usize / 2)
                    .for_each(|frame| injector.send(frame).unwrap());
            });
        }
    });
    let records = run.stop().balanced();
    assert_has(
        records.summary(),
        json!({"packets": packets, "rewritten": packets, "ce": packets / 4}),
    );
    assert_has(records.flow(json!({"dest_qp": 2})), json!({"packets": packets / 2}));
    assert_all_marked(&lab, witness, packets);
}

#[test]
fn short_flows_through_a_table_of_1024() {
    need!(root, "ip");
    let (lab, flows) = (Lab::new(), size(100_000, 1_000_000) as u32);
    let witness = lab.witness();
    let run = Running::start(&mut tool(&format!(
        "rocemark run -i {TX} --mode rewrite --max-flows 1024 --interval 10ms --idle-timeout \
         10ms --format csv"
    )));
    run.wait_for_log("attached", 1);
    let mut settled = None;
    for batch in 0..flows / 500 {
        lab.send(
            &(0..500)
                .flat_map(|at| [0, 1].map(|psn| data(2 + batch * 500 + at, psn).tos(2)))
                .collect::<Vec<_>>(),
        );
        std::thread::sleep(Duration::from_millis(20));
        settled = settled.or_else(|| (batch == 100).then(|| usage(&run)));
    }
    assert_flat(&run, settled.unwrap());
    run.signal(Signal::TERM);
    let ran = run.wait().ok();
    let mut rows = csv::Reader::from_reader(ran.out.as_bytes());
    let [column, is_final] = ["packets", "final"]
        .map(|wanted| rows.headers().unwrap().iter().position(|name| name == wanted).unwrap());
    let finals = rows.records().map(Result::unwrap).filter(|row| &row[is_final] == "true");
    let in_flows: u64 = finals.map(|row| row[column].parse::<u64>().unwrap()).sum();
    let untracked = ran
        .err
        .rsplit_once(" untracked")
        .map_or(0, |(before, _)| before.rsplit(' ').next().unwrap().parse().unwrap());
    assert_eq!(in_flows + untracked, 2 * u64::from(flows));
    assert!(in_flows > 20 * 1024, "slots were hardly reused: {in_flows} packets in flows");
    assert_all_marked(&lab, witness, 2 * u64::from(flows));
}

#[test]
fn policy_swaps_under_load() {
    need!(root, "ip");
    let lab = Lab::new();
    let policy = lab.dir.write("policy.toml", "");
    let (witness, run) =
        (lab.witness(), Running::run(&format!("-i {TX} --mode rewrite --policy {policy}")));
    let mut settled = None;
    let sent = under_load(&data(9, 0).tos(2).build(), || {
        for swap in 1..=size(100, 1000) as usize {
            lab.dir.write(
                "policy.toml",
                ["[roce]\ndscp = 40", "[[rule]]\nprotocol = \"roce\"\ndscp = 10"][swap % 2],
            );
            run.signal(Signal::HUP);
            run.wait_for_log("reloaded", swap);
            settled = settled.or_else(|| (swap == 20).then(|| (usage(&run), bpf_objects())));
        }
    });
    assert_flat(&run, settled.unwrap().0);
    assert!(bpf_objects() <= settled.unwrap().1);
    assert_has(run.stop().flow(json!({})), json!({"packets": sent, "rewritten": sent}));
    assert_all_marked(&lab, witness, sent);
}

#[test]
fn sigkill_at_any_moment_of_attach_swap_and_detach() {
    need!(root, "ip", "strace", "tc");
    let (lab, objects) = (Lab::new(), bpf_objects());
    let mut random = 4791u64;
    let mut kills = 0;
    while kills < size(20, 100) {
        let how = ["tcx", "clsact"][kills as usize % 2];
        let attach = format!("attach -i {TX} --mode rewrite --tc-attach {how}");
        // Time would nearly always hit the verifier, so the moment is a system call that changes something.
        let mut kill = |command: &str, calls: &[(&str, u64)]| {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let (call, count) = calls[(random >> 20) as usize % calls.len()];
            let when = 1 + (random >> 40) % count;
            kills += u64::from(
                Ran::of(&mut tool(&format!(
                    "strace -o /dev/null -e inject=?{call}:signal=KILL:when={when} rocemark \
                     {command}"
                )))
                .code
                    != Some(0),
            );
        };
        kill(&attach, &[("bpf", 130), ("bpf", 130), ("sendto", 16)]);
        let before = received(&lab);
        lab.send(&writes(10, 2));
        assert_eq!(received(&lab) - before, 10, "traffic must flow");
        rocemark(&attach).ok();
        let counted = || Records::of("status").summary()["rewritten"].as_u64().unwrap();
        let before = counted();
        let sent = under_load(&data(9, 0).tos(2).build(), || {
            kill(&attach, &[("bpf", 130), ("unlink", 2)]);
        });
        assert_eq!(counted() - before, sent, "a swap that was cut short must miss nothing");
        kill("detach", &[("bpf", 25), ("unlink", 12), ("sendto", 10)]);
        rocemark("detach").ok();
        assert_eq!(
            sh(&format!(
                "find /sys/fs/bpf -name 'rocemark*'; tc filter show dev {TX} ingress; tc filter \
                 show dev {TX} egress"
            )),
            ""
        );
    }
    wait_until("every BPF object to be freed", || bpf_objects() <= objects);
}

#[test]
fn interfaces_that_flap() {
    need!(root, "ip");
    let lab = Lab::new();
    let (witness, run) =
        (lab.witness(), Running::run(&format!("-i {TX} flap* --mode rewrite --interval 50ms")));
    let settled = usage(&run);
    let flap = "ip link add flap$i up type veth peer name other; ip link set other up; sleep \
                0.0$((i % 9)); ip link set flap$i down name flapped; ip link del other";
    let sent = under_load(&data(9, 0).tos(2).build(), || {
        drop(sh(&format!("for i in $(seq {}); do {flap}; done", size(40, 1000))));
    });
    assert_flat(&run, settled);
    let records = run.stop().balanced();
    assert_has(records.flow(json!({})), json!({"packets": sent}));
    assert!(!records.faults().contains(&"hook-detached"));
    assert_all_marked(&lab, witness, sent);
}

#[test]
fn a_blocked_output_and_stalled_clients() {
    need!(root, "ip");
    let lab = Lab::new();
    let witness = lab.witness();
    let mut run = Running::unread(&mut tool(&format!(
        "rocemark run -i {TX} --mode rewrite --interval 20ms --format json --listen 9479"
    )));
    run.wait_for_log("serving", 1);
    let (frames, rounds, mut settled) =
        ((2..1002).map(|qp| data(qp, 0).tos(2)).collect::<Vec<_>>(), size(30, 600), None);
    for round in 1..=rounds {
        lab.send(&frames);
        let stalled: Vec<TcpStream> =
            (0..100).map(|_| TcpStream::connect("127.0.0.1:9479").unwrap()).collect();
        assert_eq!(
            metric(&get("127.0.0.1:9479", "/metrics").unwrap().1, "rocemark_packets_total", ""),
            1000.0 * round as f64
        );
        drop(stalled);
        std::thread::sleep(Duration::from_millis(50));
        settled = settled.or_else(|| (round == 15).then(|| usage(&run)));
    }
    assert_flat(&run, settled.unwrap());
    run.signal(Signal::TERM);
    run.read_output();
    assert_has(
        run.wait().ok().records().balanced().summary(),
        json!({"packets": 1000 * rounds, "untracked_packets": 0}),
    );
    assert_all_marked(&lab, witness, 1000 * rounds);
}

#[test]
fn the_most_interfaces_fit_under_the_usual_limit_on_descriptors() {
    need!(root, "ip", "prlimit");
    const ADDRESS: &str = "127.0.0.1:9479";
    let lab = Lab::new();
    lab.add_many("a", 1024);
    for limits in ["1024:20000", "1024:1024"] {
        let arguments = format!("run -i a* --mode drop --listen {ADDRESS} --quiet");
        let run =
            Running::start(&mut tool(&format!("prlimit --nofile={limits} rocemark {arguments}")));
        run.wait_for_log("serving", 1);
        let _idle: Vec<TcpStream> =
            (0..100).map(|_| TcpStream::connect(ADDRESS).unwrap()).collect();
        let hooks =
            || get(ADDRESS, "/metrics").map(|(_, page)| metric(&page, "rocemark_attached", ""));
        wait_until("every hook", || hooks() == Some(2048.0));
        assert!(!run.so_far().err.contains("warning"), "{:?}", run.so_far());
    }
}
