//! How long a job waits for its rule.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use aya::maps::{HashMap, Map, MapData};

use crate::support::jobs::{Schedulers, slurm_hook};
use crate::support::*;
use crate::{median, seconds};

const STARTS: u32 = 51;

pub fn run() {
    let lab = Lab::new();
    let node = Schedulers::in_lab(&lab);
    let policy = lab.dir.write("policy.toml", "[[rule]]\npartition = 'train'\ndscp = 34");
    let agent =
        Running::run(&format!("-i {TX} --quiet --pin-dir /sys/fs/bpf/rocemark --policy {policy}"));
    let map = MapData::from_pin("/sys/fs/bpf/rocemark/rocemark_cgrps").unwrap();
    let entries: HashMap<_, [u64; 2], [u64; 12]> = Map::HashMap(map).try_into().unwrap();
    let time = |command: &mut std::process::Command| {
        seconds(|| assert!(command.output().unwrap().status.success()))
    };

    println!(
        "| Other jobs | From a job's cgroup to its rule | The slowest | Prolog | TaskProlog | Starting rocemark at all |"
    );
    println!("|---|---|---|---|---|---|");
    let mut ids = 1..;
    for others in [0, 500] {
        ids.by_ref().take(others).for_each(|id| drop(node.start_job(id, "train")));
        let mut times: [Vec<f64>; 4] = Default::default();
        for id in ids.by_ref().take(STARTS as usize) {
            let directory = node.directory(&format!("slurmstepd.scope/job_{id}"));
            times[1].push(time(&mut slurm_hook("prolog_slurmd", id, "train")));
            std::thread::sleep(Duration::from_millis(50));
            times[0].push(seconds(|| {
                std::fs::create_dir(&directory).unwrap();
                let cgroup = directory.metadata().unwrap().ino();
                while [0, 1].iter().all(|&bank| entries.get(&[cgroup, bank], 0).is_err()) {
                    std::thread::sleep(Duration::from_micros(50));
                }
            }));
            times[2].push(time(&mut slurm_hook("prolog_task", id, "train")));
            times[3].push(time(&mut tool("rocemark --version")));
            std::fs::remove_dir(directory).unwrap();
            time(&mut slurm_hook("epilog_slurmd", id, "train"));
        }
        let slowest = times[0].iter().copied().fold(0.0, f64::max) * 1e3;
        let [rule, prolog, task, start] = times.map(|times| median(times) * 1e3);
        println!(
            "| {others} | {rule:.1} ms | {slowest:.1} ms | {:.1}x | {:.1}x | {start:.1} ms |",
            prolog / start,
            task / start
        );
    }
    agent.stop();
    rocemark("detach").ok();
}
