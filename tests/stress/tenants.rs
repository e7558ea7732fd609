//! A day's jobs, hundreds at once, while the agent is killed again and again.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use roce_common::tenant::MAX_CGROUPS;
use roce_linux::Root;
use roce_linux::host::jobs;
use roce_model::host::{SlurmJob, Tenant};
use rustix::process::Signal;

use crate::support::jobs::Schedulers;
use crate::support::lab::RX_ADDRESS;
use crate::support::*;
use crate::usage;

const AT_ONCE: u32 = 500;

fn start_agent(lab: &Lab, rules: &str) -> Running {
    let policy = lab.dir.write("policy.toml", rules);
    Running::run(&format!("-i {TX} --quiet --pin-dir /sys/fs/bpf/rocemark --policy {policy}"))
}

fn watches(agent: &Running) -> String {
    sh(&format!("cat /proc/{}/fdinfo/* 2> /dev/null | grep -c '^inotify'", agent.pid()))
}

#[test]
fn jobs_come_and_go_and_leave_nothing() {
    need!(root, "findmnt");
    let lab = Lab::new();
    let node = Schedulers::in_lab(&lab);
    let root = Root::new("/".as_ref()).unwrap();
    // The second rule has the agent watch each job's own cgroup.
    let rules = format!(
        "[[rule]]\npartition = 'train'\ndscp = 34\n\
         [[rule]]\ncgroup = '{}/slurmstepd.scope/*/step_batch'\ndscp = 18",
        node.slice
    );
    let mut agent = start_agent(&lab, &rules);
    let settle = || roce_enforce::tenants::wait_until_in_force(&root, PATIENCE).unwrap();
    let waves = size(2000, 10_000) as u32 / AT_ONCE;
    let mut idle = None;
    for wave in 0..waves {
        if wave == 1 {
            agent.signal(Signal::KILL);
            agent.wait();
            agent = start_agent(&lab, &rules);
        }
        let keys: Vec<String> =
            (0..AT_ONCE).map(|at| format!("job_{}", wave * AT_ONCE + at)).collect();
        let directory = |key: &String| node.directory(&format!("slurmstepd.scope/{key}"));
        let job = SlurmJob { partition: Some("train".into()), ..SlurmJob::default() };
        for key in &keys {
            jobs::note(&root, key, &Tenant::Slurm(job.clone()), None).unwrap();
            std::fs::create_dir(directory(key)).unwrap();
        }
        let ids: BTreeSet<u64> =
            keys.iter().map(|key| directory(key).metadata().unwrap().ino()).collect();
        wait_until("the wave's entries", || ids.is_subset(&node.entries().into_iter().collect()));
        let status = lab::status();
        assert_eq!(status["tenants"]["rules"][0]["jobs"].as_array().unwrap().len(), keys.len());

        for key in &keys {
            std::fs::remove_dir(directory(key)).unwrap();
            jobs::forget(&root, key).unwrap();
        }
        settle();
        assert!(node.entries().iter().all(|id| !ids.contains(id)));
        if wave > 0 {
            let now = (node.entries().len(), watches(&agent), usage(&agent));
            let (entries, watched, [memory, descriptors]) = idle.get_or_insert(now.clone());
            assert_eq!((now.0, &now.1), (*entries, &*watched));
            assert!(now.2[0] < *memory + 4096 && now.2[1] < *descriptors + 4, "{now:?}");
        }
    }
    assert_eq!(sh("ls -A /run/rocemark/jobs"), "");
    agent.stop();
    rocemark("detach").ok();
}

const PATIENCE: Duration = Duration::from_secs(60);

#[test]
fn beyond_the_limit_the_newest_go_without_and_that_is_said() {
    need!(root, "findmnt");
    let lab = Lab::new();
    let node = Schedulers::in_lab(&lab);
    let first = node.directory(&node.make("many/0")).metadata().unwrap().ino();
    (1..MAX_CGROUPS + 10).for_each(|at| drop(node.make(&format!("many/{at}"))));
    let agent =
        start_agent(&lab, &format!("[[rule]]\ncgroup = '{}/many/*'\ndscp = 18", node.slice));
    Records::of("status").assert_finding("tenant-unknown", "fail", &["no room", "4096"]);
    assert!(node.entries().contains(&first));
    agent.stop();
    rocemark("detach").ok();
}

/// The rules change places with each swap, so a job that is judged by the other policy's list gets
/// the other job's class.
#[test]
fn each_job_keeps_its_class_through_swaps_and_kills() {
    need!(root, "findmnt");
    let lab = Lab::new();
    let node = Schedulers::in_lab(&lab);
    let rule =
        |(name, dscp): (&str, u8)| format!("[[rule]]\npartition = '{name}'\ndscp = {dscp}\n");
    let policies = [[("train", 34), ("batch", 18)], [("batch", 20), ("train", 36)]]
        .map(|rules| format!("mode = 'rewrite'\n{}", rules.map(rule).concat()));
    let mut agent = start_agent(&lab, &policies[0]);
    let jobs = [(1, "train"), (2, "batch")].map(|(id, partition)| node.start_job(id, partition));
    roce_enforce::tenants::wait_until_in_force(&Root::new("/".as_ref()).unwrap(), PATIENCE)
        .unwrap();
    let (witness, end) = (lab.witness(), lab.dir.path("end"));
    let senders = [0, 1].map(|job| {
        let knock = format!("(echo > /dev/tcp/{RX_ADDRESS}/{}) 2> /dev/null || true", 7000 + job);
        let script =
            format!("for _ in $(seq 20000); do [ -e {end} ] && exit; {knock}; sleep 0.005; done");
        Running::start(&mut node.shell(&jobs[job], &script))
    });
    let mut swaps = 0;
    for kill in 0..size(3, 50) {
        for reloads in 1..=4 {
            swaps += 1;
            lab.dir.write("policy.toml", &policies[swaps % 2]);
            agent.signal(Signal::HUP);
            if reloads < 4 {
                agent.wait_for_log("reloaded", reloads);
            }
            // The last one is cut short, each time at another moment.
            std::thread::sleep(Duration::from_micros(if reloads < 4 {
                50_000
            } else {
                300 * kill
            }));
        }
        agent.signal(Signal::KILL);
        agent.wait();
        agent = start_agent(&lab, &policies[swaps % 2]);
    }
    lab.dir.write("end", "");
    senders.into_iter().for_each(|sender| drop(sender.wait().ok()));
    let wire = witness.stop();
    for (port, classes) in [(7000, [34, 36]), (7001, [18, 20])] {
        let flows = wire.all(json!({"type": "flow", "dst_port": port}));
        let seen = BTreeSet::from_iter(flows.iter().map(|flow| flow["dscp"].as_u64().unwrap()));
        assert_eq!(seen, classes.into());
    }
    assert!(
        wire.all(json!({"type": "total", "direction": "ingress", "protocol": "tcp", "dscp": 0}))
            .is_empty()
    );
    agent.stop();
    rocemark("detach").ok();
}
