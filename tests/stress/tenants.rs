//! A day's jobs, hundreds at once, while the agent is killed again and again.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use roce_common::tenant::MAX_CGROUPS;
use roce_linux::Root;
use roce_linux::host::jobs;
use roce_model::host::{SlurmJob, Tenant};
use rustix::process::Signal;

use crate::support::jobs::Schedulers;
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

const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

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
