//! How soon a new pod's rule is in force. The figures are printed, and not judged.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use aya::maps::{HashMap, Map, MapData};

use crate::fabric::note;
use crate::job::{Job, Spec};
use crate::node::Node;

const POLL: Duration = Duration::from_millis(10);

/// Creates a job that a rule matches, and follows the start of its first pod.
pub fn create(node: &Node, spec: Spec) -> Job {
    let map = MapData::from_pin("/sys/fs/bpf/rocemark/rocemark_cgrps").unwrap();
    // By cgroup and bank: the rules that may match, those of them in doubt, and more.
    let entries: HashMap<_, [u64; 2], [[u64; 4]; 3]> = Map::HashMap(map).try_into().unwrap();
    let job = Job::create(node, spec);
    let (name, uid) = job.first_pod();
    let cgroup = format!("/sys/fs/cgroup/kubepods/besteffort/pod{uid}");
    let logs = format!("/var/log/pods/{}-node_{uid}", name.replace('/', "_"));
    let is_in_force = || {
        let Ok(id) = std::fs::metadata(&cgroup).map(|cgroup| cgroup.ino()) else { return false };
        let mut own = [0, 1].into_iter().filter_map(|bank| entries.get(&[id, bank], 0).ok());
        own.any(|[_, doubtful, _]| doubtful == [0; 4])
    };
    let steps: [(&str, &dyn Fn() -> bool); 5] = [
        ("cgroup", &|| Path::new(&cgroup).exists()),
        ("log folder", &|| Path::new(&logs).exists()),
        ("NRI's note", &|| Path::new(&format!("/run/rocemark/jobs/{uid}")).exists()),
        ("rule in force", &is_in_force),
        ("first command", &|| job.has_begun()),
    ];

    let (start, mut times) = (Instant::now(), [None; 5]);
    while times[4].is_none() {
        assert!(start.elapsed() < Duration::from_secs(400), "{name} does not start");
        std::thread::sleep(POLL);
        for ((_, has_happened), time) in steps.iter().zip(&mut times) {
            *time = time.or_else(|| has_happened().then(|| start.elapsed().as_millis()));
        }
    }
    let reached = steps.iter().zip(times).filter_map(|((step, _), time)| Some((step, time?)));
    let reached: Vec<String> = reached.map(|(step, time)| format!("{step} {time}")).collect();
    note(&format!("{name}, in ms from its manifest: {}", reached.join(", ")));
    job.wait_until_connected();
    job
}
