//! The agent on the hosts of simulated busy clusters.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use roce_model::policy::Policy;
use roce_model::{Finding, Ledger, Metric, Source, Span, Status, Turn};
use rocemark::pipeline::Pipeline;

use crate::support::busy::{BusyHosts, HostReading, SECONDS_TO_PAGE, in_bursts};
use crate::support::hosts::Tree;
use crate::support::*;

/// Hands out one reading at each poll, with its own time for the clock.
struct Replay {
    readings: std::vec::IntoIter<HostReading>,
    before: Option<f64>,
}

impl Source for Replay {
    fn name(&self) -> &'static str {
        "replay"
    }

    fn poll(&mut self, _: Turn, ledger: &mut Ledger) -> Result<()> {
        let HostReading { time, ports } = self.readings.next().unwrap();
        let span = Span { start: self.before.replace(time).unwrap_or(time), end: time };
        let ports = ports.iter().map(|port| (Arc::new(port.port()), port.raw()));
        ledger.read_nic_ports(ports, Duration::from_secs_f64(span.seconds()));
        ledger.replayed = Some(span);
        Ok(())
    }
}

/// What an agent has said.
struct Said {
    /// Each episode's first finding, and when it was told.
    episodes: Vec<(f64, Finding)>,
    /// The warnings and failures of the whole run.
    findings: Vec<Finding>,
}

fn replayed(readings: Vec<HostReading>) -> Said {
    let times = Vec::from_iter(readings.iter().map(|reading| reading.time));
    let mut pipeline = Pipeline::new(Policy::default());
    pipeline.add(Replay { readings: readings.into_iter(), before: None });
    pipeline.follow_episodes(Duration::from_secs(10));
    let mut episodes = Vec::new();
    for time in times {
        pipeline.poll(Turn::Expire).unwrap();
        let started = pipeline.take_changed_episodes().into_iter().filter(|it| it.end.is_none());
        episodes.extend(started.map(|episode| (time, episode.peak)));
    }
    let mut findings = pipeline.verdict().findings;
    findings.retain(|finding| finding.status <= Status::Warn);
    Said { episodes, findings }
}

fn as_read(readings: &[HostReading]) -> Vec<HostReading> {
    readings.to_vec()
}

type Cut = fn(&[HostReading]) -> Vec<HostReading>;

fn line(finding: &Finding) -> String {
    format!("{} {}: {}", finding.kind.id, finding.subject, finding.message)
}

fn assert_quiet(clusters: impl IntoIterator<Item = BusyHosts>, cut: Cut) {
    let (mut alarms, mut count) = (Vec::new(), 0);
    for cluster in clusters {
        for (host, readings) in &cluster.hosts {
            let Said { episodes, findings } = replayed(cut(readings));
            let said = episodes.iter().map(|(_, finding)| finding).chain(&findings);
            alarms.extend(said.map(|it| format!("{} {host} {}", cluster.name, line(it))));
        }
        count += 1;
    }
    assert!(count >= 4 && alarms.is_empty(), "{}", alarms.join("\n"));
}

fn doubled() -> impl Iterator<Item = BusyHosts> {
    BusyHosts::healthy().into_iter().map(BusyHosts::with_twice_the_marks_and_pauses)
}

#[test]
fn a_healthy_cluster_is_quiet_even_with_twice_its_marks_and_pauses() {
    assert_quiet(BusyHosts::healthy().into_iter().chain(doubled()), as_read);
}

#[test]
fn a_healthy_cluster_is_quiet_second_by_second() {
    // The next test has every host, and more to put up with.
    let some_hosts = |mut cluster: BusyHosts| {
        cluster.hosts = cluster.hosts.into_iter().step_by(size(4, 1) as usize).collect();
        cluster
    };
    assert_quiet(BusyHosts::healthy().into_iter().map(some_hosts), in_bursts);
}

#[test]
fn a_healthy_cluster_is_quiet_second_by_second_with_twice_its_marks_and_pauses() {
    assert_quiet(doubled(), in_bursts);
}

fn kind_for(cause: &str) -> &'static str {
    match cause {
        "slow-receiver" => "pause-storm",
        "slow-link" => "slow-link",
        "lossy-link" => "link-errors",
        "mismarked" => "loss",
        "incast" => "congestion",
        other => panic!("no episode is expected for {other}"),
    }
}

#[test]
fn a_fault_that_hosts_can_place_starts_an_episode_there_within_two_minutes() {
    let (mut missed, mut faults) = (Vec::new(), 0);
    for cluster in BusyHosts::faulty() {
        for (cause, host) in cluster.faults_at_hosts() {
            for (how, cut) in [("as read", as_read as Cut), ("in bursts", in_bursts)] {
                let said = replayed(cut(&cluster.hosts[host]));
                let is_its = |finding: &Finding| finding.kind.id == kind_for(cause);
                let first = said.episodes.iter().find(|(_, finding)| is_its(finding));
                let delay = first.map(|(time, _)| (time - cluster.fault_start(0)).round());
                // Bursts spread a reading's counts over seconds in which the fault had not begun.
                let readings = &cluster.hosts[host];
                let began = readings.iter().rfind(|it| it.time <= cluster.fault_start(0));
                let is_early = first.zip(began).is_some_and(|((time, _), it)| *time <= it.time);
                let outcome = format!("{} {host}, {how}: after {delay:?} s", cluster.name);
                println!("{outcome}");
                if is_early
                    || delay.is_none_or(|delay| delay > SECONDS_TO_PAGE)
                    || !said.findings.iter().any(is_its)
                {
                    missed.push(outcome);
                }
            }
            faults += 1;
        }
    }
    assert!(faults >= 6 && missed.is_empty(), "{}", missed.join("\n"));
}

#[test]
fn no_host_raises_an_alarm_before_a_fault_begins() {
    for cluster in BusyHosts::faulty() {
        for (host, readings) in &cluster.hosts {
            let before = readings.iter().take_while(|it| it.time < cluster.fault_start(0));
            let before = Vec::from_iter(before.cloned());
            let alarms = Vec::from_iter(replayed(before).findings.iter().map(line));
            assert!(alarms.is_empty(), "{} {host}: {alarms:#?}", cluster.name);
        }
    }
}

/// The netdev's counters are left out, as they come from ethtool and not from sysfs.
fn sysfs_of(reading: &HostReading) -> Tree {
    let tree = Tree(Dir::new());
    for port in &reading.ports {
        let (device, settings) = (&port.device, port.port());
        tree.add_port(device, &port.netdev());
        tree.port_file(device, "rate", settings.rate.unwrap());
        tree.0.write(&format!("sys/class/infiniband/{device}/fw_ver"), settings.firmware.unwrap());
        for (name, count) in port.raw().into_iter().filter(|(name, _)| !name.contains('/')) {
            let folder = if name.starts_with("port_") { "counters" } else { "hw_counters" };
            tree.port_file(device, &format!("{folder}/{name}"), count);
        }
    }
    tree
}

/// The kinds of episode that `run` tells of, on four of a host's readings.
fn episodes_of_run(scenario: &str, host: &str) -> BTreeSet<String> {
    let readings = &BusyHosts::named(scenario).hosts[host][4..8];
    let trees = Vec::from_iter(readings.iter().map(sysfs_of));
    let dir = Dir::new();
    // All counters change at once.
    let show = |tree: &Tree| {
        std::os::unix::fs::symlink(tree.0.path("sys"), dir.path("next")).unwrap();
        std::fs::rename(dir.path("next"), dir.path("sys")).unwrap();
    };
    show(&trees[0]);
    let mut run = Running::run(&format!("--root {} --interval 200ms", dir.path("")));
    for (tree, reading) in trees.iter().zip(readings) {
        show(tree);
        let last = reading.ports.last().unwrap();
        let packets = last.counters[&Metric::RxPackets];
        run.wait_for_record(json!({"type": "port", "device": last.device, "rx_packets": packets}));
    }
    let records = run.stop();
    records
        .all(json!({"type": "episode"}))
        .iter()
        .map(|it| it["id"].as_str().unwrap().into())
        .collect()
}

#[test]
fn the_daemon_tells_a_busy_host_from_a_sick_one_by_its_sysfs() {
    for (scenario, host, kind) in [
        ("healthy-rail-moe", "gpu03", None),
        ("healthy-storage", "store0", None),
        ("checkpoint-incast", "store0", Some("congestion")),
        ("slow-link-host", "gpu06", Some("slow-link")),
    ] {
        let wanted = BTreeSet::from_iter(kind.map(String::from));
        assert_eq!(episodes_of_run(scenario, host), wanted, "{scenario}");
    }
}
