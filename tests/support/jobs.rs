//! Jobs as Slurm and the kubelet would make them, in a slice of the test's own.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use aya::maps::{HashMap, Map, MapData};

use super::lab::RX_ADDRESS;
use super::{Lab, Ran, sh, tool};

/// The cgroup tree is the machine's, so each of these would see the others' jobs.
static ALONE: Mutex<()> = Mutex::new(());

pub struct Schedulers {
    /// Its path from the root.
    pub slice: String,
    top: PathBuf,
    _alone: MutexGuard<'static, ()>,
}

impl Schedulers {
    /// The notes and the kubelet's logs go to file systems that only the lab sees.
    pub fn in_lab(_: &Lab) -> Self {
        let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
        sh("mount -t tmpfs none /run; mount -t tmpfs none /var/log; mkdir /var/log/pods");
        let top = sh("findmnt -nt cgroup2 -o TARGET | head -1").trim().into();
        let slice = format!("/rocemark-jobs-{}.slice", std::process::id());
        let schedulers = Self { slice, top, _alone };
        schedulers.make("slurmstepd.scope/system");
        schedulers.make("kubepods/burstable");
        schedulers
    }

    pub fn directory(&self, cgroup: &str) -> PathBuf {
        self.top.join(&self.slice[1..]).join(cgroup)
    }

    pub fn make(&self, cgroup: &str) -> String {
        std::fs::create_dir_all(self.directory(cgroup)).unwrap();
        cgroup.into()
    }

    /// Runs the Prolog and makes the job's cgroup, in Slurm's order.
    pub fn start_job(&self, id: u32, partition: &str) -> String {
        Ran::of(&mut slurm_hook("prolog_slurmd", id, partition)).ok();
        self.make(&format!("slurmstepd.scope/job_{id}/step_0"))
    }

    pub fn start_pod(&self, number: u32, namespace: &str) -> String {
        let uid = format!("{number:08x}-0000-4000-8000-123456789abc");
        let cgroup = self.make(&format!("kubepods/burstable/pod{uid}/container"));
        std::fs::create_dir(format!("/var/log/pods/{namespace}_train-{number}_{uid}")).unwrap();
        cgroup
    }

    /// A shell in that cgroup.
    pub fn shell(&self, cgroup: &str, script: &str) -> Command {
        let procs = self.directory(cgroup).join("cgroup.procs");
        let mut shell = tool("bash -ec");
        shell.arg(format!("echo $$ > {}; {script}", procs.display()));
        shell
    }

    /// A task that opens one connection to the receiver, right after its TaskProlog.
    pub fn connect(&self, cgroup: &str, port: u16) {
        let prolog = "SLURM_SCRIPT_CONTEXT=prolog_task rocemark slurm-hook";
        Ran::of(&mut self.shell(cgroup, &format!("{prolog}; echo > /dev/tcp/{RX_ADDRESS}/{port}")))
            .ok();
    }

    /// The cgroups that the pinned datapath has entries for, in either bank.
    pub fn entries(&self) -> Vec<u64> {
        let map = MapData::from_pin("/sys/fs/bpf/rocemark/rocemark_cgrps").unwrap();
        let entries: HashMap<_, [u64; 2], [u64; 12]> = Map::HashMap(map).try_into().unwrap();
        entries.keys().flatten().map(|[id, _]| id).collect()
    }
}

impl Drop for Schedulers {
    fn drop(&mut self) {
        let slice = self.directory("");
        Ran::of(tool("find").arg(slice).args(["-depth", "-type", "d", "-delete"]));
    }
}

/// With what slurmd 24.11 gives a Prolog (prep_script_slurmd.c, `_build_env`).
pub fn slurm_hook(context: &str, id: u32, partition: &str) -> Command {
    let mut hook = tool("rocemark slurm-hook");
    let own_group = rustix::process::getgid().as_raw();
    let given = format!(
        "SLURM_SCRIPT_CONTEXT={context} SLURMD_NODENAME=gpu01 SLURM_CONF=/etc/slurm/slurm.conf \
         SLURM_CLUSTER_NAME=test SLURM_JOB_ID={id} SLURM_JOBID={id} SLURM_JOB_UID=1000 SLURM_UID=1000 \
         SLURM_JOB_GID={own_group} SLURM_JOB_USER=user SLURM_JOB_WORK_DIR=/home/user \
         SLURM_NODELIST=gpu01 SLURM_JOB_NODELIST=gpu01 SLURM_JOB_ACCOUNT=Physics \
         SLURM_JOB_CPUS_PER_NODE=8 SLURM_JOB_NUM_NODES=1 SLURM_JOB_OVERSUBSCRIBE=NO \
         SLURM_JOB_PARTITION={partition} SLURM_JOB_RESTART_COUNT=0 \
         SLURM_JOB_START_TIME=1767225600 SLURM_JOB_END_TIME=1767312000"
    );
    hook.envs(given.split(' ').filter_map(|pair| pair.split_once('=')));
    hook
}
