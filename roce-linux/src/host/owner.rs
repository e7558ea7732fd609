//! Who a queue pair belongs to: a process, and its job, rank and pod.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use roce_model::host::{Library, Owner, pod_uid};

use super::job::MAX_ENVIRONMENT_BYTES;
use super::jobs::Jobs;
use crate::Root;

/// An environment holds secrets. Nothing is taken from it but these.
mod key {
    pub const JOB: &str = "SLURM_JOB_ID";
    /// srun often starts one torchrun or mpirun for each node, so Slurm's own comes last.
    pub const RANK: [&str; 4] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"];
    pub const SLURM_RANK: &str = "SLURM_PROCID";
    /// The usual names for what Kubernetes's downward API gives.
    pub const POD_NAME: [&str; 3] = ["POD_NAME", "K8S_POD_NAME", "MY_POD_NAME"];
    pub const NAMESPACE: [&str; 3] = ["POD_NAMESPACE", "K8S_POD_NAMESPACE", "MY_POD_NAMESPACE"];
    pub const HOSTNAME: &str = "HOSTNAME";

    pub fn is_named(name: &str) -> bool {
        let lists = [&[JOB, SLURM_RANK, HOSTNAME][..], &RANK, &POD_NAME, &NAMESPACE];
        lists.iter().any(|list| list.contains(&name))
    }
}

/// The longest name that Kubernetes allows.
const MAX_VALUE_BYTES: usize = 253;
const MAX_MAPS_BYTES: u64 = 64 << 20;

/// How the file names of each library start. PyTorch can have NCCL linked in.
const LIBRARY_FILES: [(&str, Library); 11] = [
    ("libnccl", Library::Nccl),
    ("librccl", Library::Nccl),
    ("libtorch_cuda.", Library::Nccl),
    ("libuct_ib.", Library::Ucx),
    ("libnvshmem", Library::Nvshmem),
    ("ib_write_", Library::Perftest),
    ("ib_read_", Library::Perftest),
    ("ib_send_", Library::Perftest),
    ("ib_atomic_", Library::Perftest),
    ("librdmacm", Library::RdmaCm),
    ("libibverbs", Library::Verbs),
];

/// The process that has this thread. RDMA netlink names the thread that made a queue pair.
pub fn owner_of(root: &Root, thread: u32) -> Owner {
    let status = root.text(&format!("/proc/{thread}/status")).unwrap_or_default();
    let group = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
    let pid = group.unwrap_or(thread);
    let cgroups = root.text(&format!("/proc/{thread}/cgroup")).unwrap_or_default();
    let mut owner = Owner {
        pid: Some(pid),
        comm: root.text(&format!("/proc/{pid}/comm")),
        libraries: libraries_of(root, thread),
        ..owner_in_cgroup(&cgroups)
    };
    let environment = root.bytes_up_to(&format!("/proc/{thread}/environ"), MAX_ENVIRONMENT_BYTES);
    let environment = environment.unwrap_or_default();
    let node = root.text("/proc/sys/kernel/hostname");
    add_environment(&mut owner, &named_values(&environment), &cgroups, node.as_deref());
    Jobs::new(root).name(owner)
}

/// Whether process `pid` is there, and was so at `time` on the monotonic clock.
pub fn started_by(root: &Root, pid: u32, time: Duration) -> bool {
    let start = || {
        let stat = root.text(&format!("/proc/{pid}/stat"))?;
        // Fields 3 and 22 of proc_pid_stat(5). The name before them can hold anything.
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        let is_zombie = fields.next()? == "Z";
        let ticks: u64 = fields.nth(18)?.parse().ok()?;
        (!is_zombie).then(|| ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
    };
    start().is_some_and(|start| start <= time.as_secs_f64())
}

/// The paths of a process's libraries and other mapped files. `None` without the right to look.
pub(super) fn mapped_files(root: &Root, pid: u32) -> Option<BTreeSet<String>> {
    let maps = root.bytes_up_to(&format!("/proc/{pid}/maps"), MAX_MAPS_BYTES).ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let paths: BTreeSet<&str> =
        maps.lines().filter_map(|line| Some(&line[line.find('/')?..])).collect();
    // A process that is ending has no maps.
    (!maps.is_empty()).then(|| paths.into_iter().map(String::from).collect())
}

fn libraries_of(root: &Root, pid: u32) -> Option<Vec<Library>> {
    let paths = mapped_files(root, pid)?;
    let files = paths.iter().filter_map(|path| Some(path.rsplit_once('/')?.1));
    let libraries: BTreeSet<Library> = files
        .filter_map(|file| LIBRARY_FILES.iter().find(|(start, _)| file.starts_with(start)))
        .map(|&(_, library)| library)
        .collect();
    Some(libraries.into_iter().collect())
}

/// `cgroups` is in the form of /proc/PID/cgroup.
pub fn owner_in_cgroup(cgroups: &str) -> Owner {
    let container =
        cgroups.split(['/', '-', '.', ':', '\n']).rfind(|part| part.len() == 64 && is_hex(part));
    let unified = cgroups.lines().find_map(|line| line.strip_prefix("0::"));
    Owner {
        // From inside a cgroup namespace, the way to the root is hidden.
        cgroup: unified.filter(|path| !path.starts_with("/..")).map(String::from),
        container: container.map(|id| id[..12].into()),
        pod: cgroups.split("pod").skip(1).find_map(pod_uid),
        job: slurm_parts(cgroups).find_map(|part| number(part.strip_prefix("job_")?)),
        ..Owner::default()
    }
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The names below Slurm's own: `slurmstepd.scope/job_1/step_0` with cgroup v2, and
/// `slurm/uid_0/job_1/step_0` with v1 (Slurm 22.05, src/plugins/cgroup).
fn slurm_parts(cgroups: &str) -> impl Iterator<Item = &str> {
    cgroups.lines().flat_map(|line| line.split('/').skip_while(|part| !part.contains("slurm")))
}

fn number(text: &str) -> Option<String> {
    text.parse::<u64>().ok().map(|number| number.to_string())
}

/// Of two with one name the first counts, as it does for `getenv`.
fn named_values(environment: &[u8]) -> HashMap<&str, &str> {
    let pairs = environment.split(|&byte| byte == 0).rev();
    pairs
        .filter_map(|pair| str::from_utf8(pair).ok()?.split_once('='))
        .filter(|(name, value)| key::is_named(name) && (1..=MAX_VALUE_BYTES).contains(&value.len()))
        .collect()
}

/// What the cgroup says comes first, as a process can inherit or make up its environment.
fn add_environment(
    owner: &mut Owner,
    values: &HashMap<&str, &str>,
    cgroups: &str,
    node: Option<&str>,
) {
    let first_of = |names: &[&str]| names.iter().find_map(|name| values.get(name).copied());
    owner.job = owner.job.take().or_else(|| number(values.get(key::JOB)?));

    // Slurm calls a batch script task 0, and all that the script starts inherits that.
    let is_script = slurm_parts(cgroups).any(|part| matches!(part, "step_batch" | "step_extern"));
    let slurm_rank = if is_script { None } else { first_of(&[key::SLURM_RANK]) };
    owner.rank = first_of(&key::RANK).or(slurm_rank).and_then(|rank| rank.parse().ok());

    // A pod's host name is its own name, unless it is on the host's network.
    let is_pods = |name: &&str| owner.pod.is_some() && Some(*name) != node;
    let hostname = first_of(&[key::HOSTNAME]).filter(is_pods);
    owner.pod_name = first_of(&key::POD_NAME).or(hostname).map(String::from);
    owner.namespace = first_of(&key::NAMESPACE).map(String::from);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_cgroup_drivers_name_pod_and_container() {
        let (id, uid) =
            ("0123456789ab".to_owned() + &"c".repeat(52), "1b2c3d4e-0000-4000-8000-123456789abc");
        let systemd = format!(
            "0::/kubepods.slice/kubepods-burstable-pod{}.slice/crio-{id}.scope",
            uid.replace('-', "_")
        );
        for cgroups in [systemd, format!("3:cpu:/kubepods/besteffort/pod{uid}/{id}")] {
            let owner = owner_in_cgroup(&cgroups);
            assert_eq!(
                (owner.container.as_deref(), owner.pod.as_deref()),
                (Some("0123456789ab"), Some(uid))
            );
        }
        let podman = owner_in_cgroup(&format!("0::/machine.slice/libpod-{id}.scope/container"));
        assert_eq!((podman.container.as_deref(), podman.pod), (Some("0123456789ab"), None));
        let fixed = owner_in_cgroup(&format!("0::/kubepods/burstable/pod{}/{id}", &id[..32]));
        assert_eq!(fixed.pod.as_deref(), Some(&id[..32]));
        let other = owner_in_cgroup("0::/user.slice/podman.service");
        assert_eq!(Owner { cgroup: None, ..other }, Owner::default());
    }
}
