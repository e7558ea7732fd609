//! How often `why` is right on simulated fabrics, and what a large fleet costs it.

use std::path::PathBuf;

use crate::median;
use crate::processes::measure;
use crate::support::busy_why::BusyCluster;
use crate::support::cluster::{Cluster, Fault, POLICY};
use crate::support::scenarios::{Inputs, Simulated, causes_of};
use crate::support::stores::{ADDRESS, Store, seconds_in_stat};
use crate::support::*;

type Start = fn(&Cluster) -> Store;

pub fn scores() {
    let named = std::env::var_os("ROCEMARK_SIMULATED").map(PathBuf::from);
    let beside_public =
        || Some(public_samples().join("../simulated")).filter(|folder| folder.is_dir());
    let folder = named.or_else(beside_public).unwrap_or(project("tests/data/fabrics"));
    let scenarios = Simulated::all_in(&folder);
    println!(
        "| Inputs | Cause and place first | Id first | Victims found | Victims true | False alarms | Wrong and sure |\n|---|---|---|---|---|---|---|"
    );
    for (inputs, name) in [
        (Inputs::Counters, "Links and counters"),
        (Inputs::All, "Everything"),
        (Inputs::Captures, "Links and captures"),
    ] {
        let (mut faulty, mut sound, mut placed, mut named, mut alarms, mut wrong) =
            (0, 0, 0, 0, 0, 0);
        let mut victims = [0; 3];
        for scenario in scenarios.iter().filter(|scenario| {
            inputs == Inputs::Counters || scenario.files(Inputs::Captures).len() > 1
        }) {
            let causes = scenario.causes(inputs);
            wrong += causes
                .iter()
                .filter(|cause| cause["confidence"] == "sure" && !scenario.is_planted(cause))
                .count();
            if scenario.planted().is_empty() {
                sound += 1;
                alarms += usize::from(scenario.has_false_alarm_in(&causes));
            } else if inputs != Inputs::Counters || !scenario.has_late_rank() {
                faulty += 1;
                placed += usize::from(scenario.is_answered_by(&causes));
                named += usize::from(scenario.has_its_ids_in(&causes));
            }
            if !scenario.has_late_rank() {
                victims
                    .iter_mut()
                    .zip(scenario.victims_in(&causes))
                    .for_each(|(sum, more)| *sum += more);
            }
        }
        let [found, claimed, real] = victims;
        let victims = if inputs == Inputs::Counters {
            "- | -".into()
        } else {
            format!("{found} of {real} | {found} of {claimed}")
        };
        println!(
            "| {name} | {placed} of {faulty} | {named} of {faulty} | {victims} | {alarms} of {sound} | {wrong} |"
        );
    }
}

/// The same on minutes of counters from busy clusters.
pub fn busy_scores() {
    let named = std::env::var_os("ROCEMARK_BUSY").map(PathBuf::from);
    let beside_public = || Some(public_samples().join("../busy")).filter(|folder| folder.is_dir());
    let clusters =
        BusyCluster::all_in(&named.or_else(beside_public).unwrap_or(project("tests/data/busy")));
    println!(
        "| Rows | Healthy: no cause | Healthy: false alarms | Faults located | Wrong and sure | Start within two readings | Slowdowns over 10%: within a third, further off, unknown |\n|---|---|---|---|---|---|---|"
    );
    let of_hosts = clusters.iter().cloned().map(BusyCluster::hosts_alone).collect();
    for (name, clusters) in [("All", clusters), ("Hosts alone", of_hosts)] {
        let answers: Vec<_> = clusters.iter().map(|it| (it, it.ask("").causes)).collect();
        let healthy: Vec<_> = answers.iter().filter(|(it, _)| it.planted().is_empty()).collect();
        let faulty: Vec<_> = answers.iter().filter(|(it, _)| !it.wanted().is_empty()).collect();
        let silent = healthy.iter().filter(|(_, causes)| causes.is_empty()).count();
        let is_firm = |cause: &Value| cause["confidence"] != "possible";
        let alarms = healthy.iter().filter(|(_, causes)| causes.iter().any(is_firm)).count();
        let located = faulty.iter().filter(|(it, causes)| it.is_located_by(causes)).count();
        let wrong = answers.iter().flat_map(|(it, causes)| {
            causes.iter().filter(|cause| cause["confidence"] == "sure" && !it.is_planted(cause))
        });
        let starts = faulty.iter().filter_map(|(it, causes)| it.error_of_start(causes));
        let timely = starts.filter(|readings| *readings <= 2.0).count();
        let mut impacts = [0; 3];
        for (cluster, causes) in faulty.iter().filter(|(it, _)| it.loss().is_some()) {
            impacts[cluster.error_of_impact(causes).map_or(2, |it| usize::from(it > 1.0 / 3.0))] +=
                1;
        }
        let ([near, off, unknown], healthy, faulty) = (impacts, healthy.len(), faulty.len());
        println!(
            "| {name} | {silent} of {healthy} | {alarms} | {located} of {faulty} | {} | {timely} of {faulty} | {near}, {off}, {unknown} |",
            wrong.count()
        );
    }
}

/// Ten times the nodes, with a tenth of their links faulty, should take ten times as long.
pub fn with_many_faults() {
    const NODES: [usize; 2] = [256, 2560];
    println!("| Faults | {} nodes | {} nodes | Ratio |\n|---|---|---|---|", NODES[0], NODES[1]);
    // With more readings, the faults begin half-way, so that their start and their cost are looked for.
    for (fault, readings) in
        [(Fault::Pauses, 2), (Fault::Damage, 2), (Fault::Pauses, 11), (Fault::Damage, 11)]
    {
        let folders = NODES.map(|nodes| {
            let (dir, mut cluster) = (Dir::new(), Cluster::new(nodes, 8, 8));
            cluster.plant_on_every_tenth_host(fault);
            let times: Vec<f64> =
                (0..readings).map(|at| 1_790_000_000.0 + 20.0 * at as f64).collect();
            let lasting = (times[(readings - 1) / 2], times[readings - 1]);
            dir.write("links.csv", cluster.links_table());
            dir.write("counters.csv", cluster.counters_table(&times, lasting));
            dir
        });
        let time = |dir: &Dir| measure(&["rocemark", "why", "--format=json", &dir.path("")]).0;
        let rounds: Vec<[f64; 2]> = (0..5).map(|_| folders.each_ref().map(time)).collect();
        let [small, large] = [0, 1].map(|at| median(rounds.iter().map(|it| it[at]).collect()));
        println!(
            "| {fault:?}, {readings} readings | {small:.2} s | {large:.2} s | {:.1} |",
            large / small
        );
    }
}

pub fn at_scale() {
    let lab = Lab::new();
    let policy = lab.dir.write("policy.toml", POLICY);
    let stores: [(&str, Start); 2] = [
        ("Prometheus", |cluster| Store::prometheus(cluster, "")),
        ("VictoriaMetrics", Store::victoria_metrics),
    ];
    for (nodes, (name, fill)) in [(1024, stores[0]), (1024, stores[1]), (10_240, stores[1])] {
        let mut cluster = Cluster::new(nodes, 8, 32);
        cluster.plant_slow_receiver(8);
        let store = fill(&cluster);
        let options =
            format!("--policy {policy} --prometheus http://{ADDRESS} --timeout 10m {}", store.span);
        let causes = causes_of(&options);
        assert!(causes.len() == 1 && causes[0]["node"] == "gpu0", "{causes:#?}");
        let words: Vec<&str> = ["rocemark", "why"].into_iter().chain(options.split(' ')).collect();
        let runs = if nodes > 1024 { 1 } else { 3 };
        let before = (store.processor_seconds(), children_seconds());
        let rounds: Vec<(f64, f64)> = (0..runs).map(|_| measure(&words)).collect();
        let time = median(rounds.iter().map(|round| round.0).collect());
        let [server, own] = [store.processor_seconds() - before.0, children_seconds() - before.1]
            .map(|seconds| seconds / f64::from(runs));
        println!(
            "{nodes} nodes, {} ports, from {name}: {time:.1} s and {:.0} MiB; on a processor, the \
             server {server:.1} s and `why` {own:.1} s",
            2 * cluster.links.len(),
            rounds[0].1
        );
    }
}

/// The processor time of the children that have ended.
fn children_seconds() -> f64 {
    seconds_in_stat(std::process::id(), "$16 + $17")
}
