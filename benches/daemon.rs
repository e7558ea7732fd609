//! The agent of a busy node, with everything turned on.

use std::time::Duration;

use roce_formats::history::DEFAULT_BYTES;
use roce_linux::Root;
use roce_model::Turn;
use roce_model::policy::Policy;
use rocemark::agent::Entries;
use rocemark::agent::recorder::Recorder;
use rocemark::output::metrics;
use rocemark::pipeline::Pipeline;
use rocemark::sources::nic::{Nic, NicRole, NicScope, Sampler};
use rocemark::synth::Injector;

use crate::processes::node;
use crate::read::connections;
use crate::support::command::{get, metric};
use crate::support::hosts::Tree;
use crate::support::nldev::{FIRST_QP, Model, ModelKernel};
use crate::support::*;
use crate::{MIB, median, seconds};

const SECONDS: u32 = 30;
const PORTS: u32 = 8;
/// What one reading of a port has mlx5 send to its firmware, in Linux 6.12: 3 for `hw_counters`
/// (`do_get_hw_stats`), one for each of 4 standard counters (`process_pma_cmd`), and 34 for ethtool
/// (the `UPDATE_STATS` of each of `mlx5e_nic_stats_grps`).
const COMMANDS_PER_PORT: f64 = 41.0;

/// A share of one core in percent, and memory in MiB.
#[derive(Clone, Copy)]
struct Cost {
    core: f64,
    memory: f64,
}

/// The sum of the numbers that `script` prints in the process's directory.
fn sum_in_proc(pid: u32, script: &str) -> f64 {
    let lines = sh(&format!("cd /proc/{pid}; {script}"));
    lines.lines().map(|line| line.trim().parse::<f64>().unwrap()).sum()
}

fn core_during(pid: u32, work: impl FnOnce()) -> f64 {
    let processor_ns = || sum_in_proc(pid, "cut -d' ' -f1 task/*/schedstat");
    let before = processor_ns();
    let time = seconds(work);
    (processor_ns() - before) / 1e7 / time
}

/// Mapped parts of the maps are in the resident size too, and must not count twice.
fn process_memory(pid: u32) -> f64 {
    let script = "awk '/^[0-9a-f]+-/ { is_map = /bpf-map/ } /^Rss/ && !is_map { print $2 }' smaps";
    sum_in_proc(pid, script) / 1024.0
}

fn map_memory(pid: u32) -> f64 {
    let script = "grep -l ^map_type fdinfo/* | \
                  xargs awk '/^memlock/ { size = $2 } /^map_id/ { if (!seen[$2]++) print size }'";
    sum_in_proc(pid, script) / MIB
}

pub fn run() {
    let [none, many] = [0, 1000].map(queue_pairs);
    let added = Cost { core: many.core - none.core, memory: many.memory - none.memory };
    let lab = Lab::new();
    let attach = |_| {
        let time = seconds(|| drop(rocemark(&format!("attach -i {TX}")).ok()));
        rocemark("detach").ok();
        time
    };
    println!("attach: {:.2} s\n", median((0..7).map(attach).collect()));
    let with_added = |(agent, maps): (Cost, f64)| Cost {
        core: agent.core + added.core,
        memory: agent.memory + added.memory + maps,
    };
    let [ports, flows] = [0, 5000].map(|connections| real_daemon(&lab, connections));
    println!("| Part | Share of a core | Memory |\n|---|---|---|");
    for (part, cost) in [
        ("`run`: 8 ports, baselines, episodes and history", ports.0),
        ("Its maps", Cost { core: 0.0, memory: ports.1 }),
        ("What 1,000 queue pairs add", added),
        ("Together: a hardware node", with_added(ports)),
        ("The same with 10,000 flows of packets", with_added(flows)),
    ] {
        println!("| {part} | {:.2}% | {:.1} MiB |", cost.core, cost.memory);
    }
}

/// What a port at 200 Gb/s has counted after so many half seconds. Baselines need traffic.
fn count_traffic(tree: &Tree, device: &str, halves: u32) {
    const PACKETS: u64 = 3_000_000;
    for way in ["rcv", "xmit"] {
        for (what, each) in [("packets", 1), ("data", 4170 / 4)] {
            let count = 5 + u64::from(halves) * PACKETS * each;
            tree.port_file(device, &format!("counters/port_{way}_{what}"), count);
        }
    }
}

/// One connection in a hundred is congested. Returns the memory of the maps too.
fn real_daemon(lab: &Lab, connections: u32) -> (Cost, f64) {
    let tree = node(PORTS);
    let root = tree.root();
    let options = format!("-i {TX} --listen 9479 --root {root} --history {root}history.db");
    let run = Running::start(&mut tool(&format!("rocemark run {options}")));
    run.wait_for_log("serving", 1);
    let round = |psn: u32| {
        let connection = |qp: u32| {
            let tos = if qp.is_multiple_of(100) { CE } else { 106 };
            let psn = qp * 3000 + psn;
            [data(0x10000 + qp, psn).tos(tos), ack(0x20000 + qp, psn, 0)]
                .map(|frame| frame.port(49_152 + qp as u16))
        };
        let frames: Vec<Frame> = (0..connections).flat_map(connection).collect();
        let busy = seconds(|| lab.send(&frames));
        tree.count("mlx5_0", "rp_cnp_handled", 10_000 * u64::from(psn + 1));
        for device in (0..PORTS).map(|port| format!("mlx5_{port}")) {
            count_traffic(&tree, &device, psn + 1);
        }
        if psn.is_multiple_of(10) {
            get("127.0.0.1:9479", "/metrics").unwrap();
        }
        std::thread::sleep(Duration::from_secs_f64((0.5 - busy).max(0.0)));
    };
    (0..6).for_each(round);
    let core = core_during(run.pid(), || (6..6 + 2 * SECONDS).for_each(round));
    let told = run.so_far();
    assert!(told.out.contains(&format!(" {} active flows", 2 * connections)));
    assert!(connections == 0 || told.err.contains("episode started"));
    (Cost { core, memory: process_memory(run.pid()) }, map_memory(run.pid()))
}

/// The agent's own steps in this process, as only here can a model answer for RDMA netlink.
fn queue_pairs(count: u32) -> Cost {
    let tree = node(PORTS);
    let (queue_pairs_each, context_dscp) = (count / PORTS, Some(26));
    let model = Model { devices: PORTS, queue_pairs_each, context_dscp, ..Model::default() };
    let (kernel, rdma) = ModelKernel::new(model);
    let scope = NicScope { queue_pairs: true, is_paced: true, ..NicScope::default() };
    let sampler = Sampler::new(Root::new(tree.root().as_ref()).unwrap(), scope);
    let mut pipeline = Pipeline::new(Policy::default());
    pipeline.follow_episodes(Duration::from_secs(10));
    pipeline.sources.nic = Some(Nic::watch(sampler.with_rdma(rdma), NicRole::Beside).unwrap());
    let recorder = Recorder::start(tree.0.path("history.db").into(), DEFAULT_BYTES).unwrap();
    let mut entries = Entries::default();
    let mut second = |number: u32| {
        (FIRST_QP..).take(queue_pairs_each as usize).for_each(|qp| kernel.model().send(qp, 1000));
        pipeline.poll(Turn::Expire).unwrap();
        let news = pipeline.take_changed_episodes();
        recorder.record(entries.next(&pipeline, &news, Turn::Expire).unwrap());
        if number.is_multiple_of(5) {
            metrics::render(
                &pipeline,
                Some(&recorder.health),
                metrics::SeriesLimits { flows: 10, tenants: 0 },
            );
        }
        assert_eq!(pipeline.ledger.queue_pairs().len(), count as usize);
        std::thread::sleep(Duration::from_secs(1));
    };
    (0..3).for_each(&mut second);
    let asked = || {
        let model = kernel.model();
        [model.lists_asked * queue_pairs_each, model.contexts_asked, model.ports_asked]
    };
    let before = asked();
    let core = core_during(std::process::id(), || (0..SECONDS).for_each(&mut second));
    let [listed, contexts, ports] =
        [0, 1, 2].map(|at| f64::from(asked()[at] - before[at]) / f64::from(SECONDS));
    println!(
        "with {count} queue pairs, each second: {listed:.0} are listed, {contexts:.0} contexts are \
         dumped and {ports:.0} ports are read: {:.0} firmware commands",
        listed + contexts + ports * COMMANDS_PER_PORT
    );
    let memory = process_memory(std::process::id());
    recorder.finish();
    Cost { core, memory }
}

const FLOWS: u32 = 500_000;

pub fn crowded() {
    println!(
        "| Connections that resend | `run` at its peak | Its maps | Together |\n|---|---|---|---|"
    );
    for percent in [0, 1, 10] {
        crowded_with(percent);
    }
}

/// `run` with metrics and a history, while half a million flows come, go on and expire.
fn crowded_with(resending_percent: usize) {
    let lab = Lab::new();
    let history = lab.dir.path("history.db");
    let options = format!("--max-flows {FLOWS} --idle-timeout 5s --history {history}");
    let run =
        Running::start(&mut tool(&format!("rocemark run -i {TX} --quiet --listen 9479 {options}")));
    run.wait_for_log("serving", 1);
    let in_table =
        || metric(&get("127.0.0.1:9479", "/metrics").unwrap().1, "rocemark_flow_table_used", "");
    let mut frames: Vec<Vec<u8>> =
        connections(FLOWS / 2, 0, 64).map(|frame| frame.build()).collect();
    let injector = Injector::on(TX).unwrap();
    let mut most = 0.0f64;
    // A table this full frees whatever stands still for a moment, so flows also come and go.
    for _ in 0..12 {
        for (at, frame) in frames.iter_mut().enumerate() {
            injector.send(frame).unwrap();
            if at / 2 % 100 >= resending_percent {
                let word = frame[50..].first_chunk_mut().unwrap();
                *word = (u32::from_be_bytes(*word) + 1).to_be_bytes();
            }
        }
        most = most.max(in_table());
    }
    assert_eq!(most, f64::from(FLOWS));
    while in_table() > 0.0 {
        std::thread::sleep(Duration::from_secs(1));
    }
    let maps = map_memory(run.pid());
    // The peak includes the maps' pages that the process has touched, and those stay.
    let script = "awk '/^[0-9a-f]+-/ { is_map = /bpf-map/ } /^Rss/ && is_map { print $2 }' smaps";
    let touched = sum_in_proc(run.pid(), script);
    let peak = (sum_in_proc(run.pid(), "awk '/^VmHWM/ { print $2 }' status") - touched) / 1024.0;
    println!("| {resending_percent}% | {peak:.0} MiB | {maps:.0} MiB | {:.0} MiB |", peak + maps);
}
