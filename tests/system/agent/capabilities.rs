//! Each of the agent's threads has the capabilities that the table gives it, and no others.

use std::collections::BTreeMap;

use rocemark::agent::capabilities::Duties;
use rustix::thread::{CapabilitySet, capabilities};

use crate::support::hosts::Tree;
use crate::support::*;

/// The status of each thread, once all have named themselves. Until then they have their parent's name.
fn settled_threads(run: &Running) -> Vec<String> {
    wait_for("the threads' names", || {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", run.pid())).unwrap();
        let read =
            |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("status")).ok();
        let all: Vec<String> = tasks.flatten().filter_map(read).collect();
        let unnamed = all.iter().filter(|status| status.starts_with("Name:\trocemark\n"));
        (unnamed.count() == 1).then_some(all)
    })
}

/// Compares the threads of `run` with the table, and returns their permitted sets by name.
fn checked_threads(run: &Running, duties: &Duties) -> BTreeMap<String, CapabilitySet> {
    let held = capabilities(None).unwrap().permitted;
    let mut threads = BTreeMap::new();
    for status in settled_threads(run) {
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
        let set =
            |name| CapabilitySet::from_bits_retain(u64::from_str_radix(field(name), 16).unwrap());
        let name = field("Name:");
        let thread = name.parse().unwrap_or_else(|_| panic!("the table lacks the thread {name}"));
        let wanted = duties.kept_by(thread) & held;
        assert_eq!((set("CapPrm:"), set("CapEff:")), (wanted, wanted), "{name}");
        threads.insert(name.into(), wanted);
    }
    threads
}

#[test]
fn a_daemon_with_many_duties_keeps_each_capability_on_its_own_thread() {
    let (lab, tree) = (Lab::new(), Tree::new(TX));
    let run = Running::run(&format!(
        "-i {TX} --rdma --root {} --policy {} --history {} --on-episode /bin/true --capture lo \
         --listen 9479 --nri",
        tree.root(),
        lab.dir.write("policy.toml", "[roce]\n"),
        lab.dir.path("history.db"),
    ));
    let duties = Duties {
        watches_node: true,
        has_policy_file: true,
        has_verbs_probe: true,
        ..Duties::default()
    };
    let threads = wait_for("every thread", || {
        Some(checked_threads(&run, &duties)).filter(|threads| threads.len() == 10)
    });
    let holders = |capability| {
        let holding = threads.iter().filter(|(_, set)| set.contains(capability));
        Vec::from_iter(holding.map(|(name, _)| name.as_str()))
    };
    assert_eq!(holders(CapabilitySet::SYS_ADMIN), ["keeper", "on-episode", "sampler"]);
    assert_eq!(holders(CapabilitySet::SYS_PTRACE), ["keeper", "on-episode", "sampler"]);
    assert_eq!(holders(CapabilitySet::DAC_OVERRIDE), ["history", "on-episode"]);
}

#[test]
fn a_mirror_keeps_no_raw_sockets_and_a_collector_nothing() {
    let _lab = Lab::new();
    let mirror = Running::run(&format!("-i {TX} --mirror"));
    let duties = Duties { watches_node: true, ..Duties::default() };
    let of_mirror = wait_for("its thread", || checked_threads(&mirror, &duties).remove("mirror"));
    assert_eq!(of_mirror, CapabilitySet::BPF | CapabilitySet::NET_ADMIN);

    let collector = Running::run("--sflow 6343");
    let threads = wait_for("its thread", || {
        Some(checked_threads(&collector, &Duties::default()))
            .filter(|all| all.contains_key("sflow"))
    });
    assert!(threads.values().all(CapabilitySet::is_empty), "{threads:?}");
}
