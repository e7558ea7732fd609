//! The commands as a whole: their time and memory.

use std::process::Stdio;

use roce_linux::Root;
use roce_model::Metric;
use roce_model::host::vocabulary::{Holder, first_names};
use rocemark::sources::nic::{NicScope, Sampler};

use crate::support::command::get;
use crate::support::hosts::{Tree, snapshot};
use crate::support::nldev::{Model, ModelKernel};
use crate::support::*;
use crate::{median, seconds};

/// Seconds, and the peak of resident memory in MiB.
pub fn measure(words: &[&str]) -> (f64, f64) {
    let dir = Dir::new();
    let mut command = tool(&format!("/usr/bin/time -f %M -o {}", dir.path("peak")));
    let time = seconds(|| {
        assert!(
            command
                .args(words)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status()
                .unwrap()
                .success(),
            "{words:?}"
        );
    });
    (time, dir.read("peak").trim().parse::<f64>().unwrap() / 1024.0)
}

/// A node whose ports have every counter of mlx5 that is in sysfs.
pub fn node(ports: u32) -> Tree {
    let tree = Tree::new(TX);
    const COUNTERS: usize = 31;
    let ours = Metric::of_ports().skip(4).flat_map(|metric| first_names(Holder::Device, metric));
    let others = (0..).map(|other| format!("other_{other}"));
    let names: Vec<String> = ours.map(ToString::to_string).chain(others).take(COUNTERS).collect();
    for device in (0..ports).map(|port| format!("mlx5_{port}")) {
        tree.add_port(&device, TX);
        tree.counters(&device, &names.iter().map(|name| (name.as_str(), 5)).collect::<Vec<_>>());
        ["rcv_data", "xmit_data", "rcv_packets", "xmit_packets"]
            .iter()
            .for_each(|name| drop(tree.port_file(&device, &format!("counters/port_{name}"), 5)));
    }
    tree
}

pub fn nic() {
    let tree = node(16);
    let mut samplers = [1000, 10_000].map(|queue_pairs| {
        let (_, rdma) = ModelKernel::new(Model {
            devices: 16,
            queue_pairs_each: queue_pairs / 16,
            ..Model::default()
        });
        Sampler::new(
            Root::new(tree.root().as_ref()).unwrap(),
            NicScope { queue_pairs: true, ..NicScope::default() },
        )
        .with_rdma(rdma)
    });
    let rounds: Vec<[f64; 2]> = (0..31)
        .map(|_| {
            samplers.each_mut().map(|sampler| {
                seconds(|| assert!(sampler.sample().queue_pairs.unwrap().len() > 990))
            })
        })
        .collect();
    let [few, many] = [0, 1].map(|at| 1e3 * median(rounds.iter().map(|round| round[at]).collect()));
    println!(
        "a sample of 16 ports: {few:.1} ms with 1,000 QPs, {many:.1} ms with 10,000 ({:.1} times)",
        many / few
    );

    let (lab, tree) = (Lab::new(), node(8));
    let mut run = Running::run(&format!("-i {TX} --listen 9479 --root {}", tree.root()));
    lab.fabric.send(&rocemark::synth::Scenario::Incast.frames()).unwrap();
    lab.fabric.transfer_by_tcp().unwrap();
    run.wait_for_record(json!({"type": "flow"}));
    let metrics = get("127.0.0.1:9479", "/metrics").unwrap().1;
    let series = |prefix: &str| metrics.lines().filter(|line| line.starts_with(prefix)).count();
    let of_totals = metrics.lines().filter(|line| line.contains("source=")).count();
    println!(
        "series: {} in all; {} for 8 ports, {of_totals} for one interface, {} for flows",
        series("rocemark_"),
        series("rocemark_port_"),
        series("rocemark_flow_") - 2
    );
}

pub fn fleet() {
    let fleets = [1000, 10_000].map(|nodes| {
        let dir = Dir::new();
        for node in 0..nodes {
            let mut host = snapshot(&format!("node{node}"), 8);
            host["ports"][node % 8]["firmware"] =
                json!(if node % 97 == 0 { "28.39.1002" } else { "28.41.1000" });
            dir.write(&format!("{node}.json"), host.to_string());
        }
        dir
    });
    let rounds: Vec<_> = (0..5)
        .map(|_| {
            fleets.each_ref().map(|dir| measure(&["rocemark", "check", "fleet", &dir.path("")]))
        })
        .collect();
    let [few, many] = [0, 1].map(|at| median(rounds.iter().map(|round| round[at].0).collect()));
    println!(
        "check fleet, 8 ports a node: {few:.2} s for 1,000 and {many:.2} s for 10,000 ({:.1} \
         times), in {:.0} MiB",
        many / few,
        rounds[0][1].1
    );
}
