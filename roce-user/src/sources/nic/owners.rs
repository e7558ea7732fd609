//! Finds each queue pair's process once, and remembers it when the thread that made it has gone.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use roce_common::verbs::maps::Record;
use roce_linux::Root;
use roce_linux::host::cgroup_paths::CgroupPaths;
use roce_linux::host::jobs::Jobs;
use roce_linux::host::{owner_in_cgroup, owner_of, started_by};
use roce_linux::nldev::{Listed, Rdma};
use roce_model::host::Owner;

/// Whether the PIDs that BPF programs see mean the same here (Linux 6.12, `PROC_PID_INIT_INO`).
static SEES_HOST_PIDS: LazyLock<bool> = LazyLock::new(|| {
    std::fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() == 0xefff_fffc)
});

/// A device's index, a queue pair's number, and its protection domain.
type OwnerKey = (u32, u32, Option<u32>);

/// For each queue pair, the thread that it was listed with and its owner.
#[derive(Default)]
pub(super) struct OwnerCache(HashMap<OwnerKey, (Option<u32>, Arc<Owner>)>);

/// One pass over the queue pairs. What it learns of a process holds for that pass only.
pub(super) struct OwnerLookup<'a> {
    root: &'a Root,
    before: OwnerCache,
    known: OwnerCache,
    of_threads: HashMap<u32, Arc<Owner>>,
    domain_threads: HashMap<u32, HashMap<u32, u32>>,
    cgroups: CgroupPaths,
    jobs: Jobs<'a>,
    /// For each PID, a moment that was asked about, and whether its process was alive then.
    lives: HashMap<u32, (Duration, bool)>,
}

impl<'a> OwnerLookup<'a> {
    pub fn new(root: &'a Root, before: OwnerCache) -> Self {
        Self {
            root,
            before,
            known: OwnerCache::default(),
            of_threads: HashMap::new(),
            domain_threads: HashMap::new(),
            cgroups: CgroupPaths::default(),
            jobs: Jobs::new(root),
            lives: HashMap::new(),
        }
    }

    pub fn finish(self) -> OwnerCache {
        self.known
    }

    pub fn of_listed(&mut self, rdma: &mut Rdma, device: u32, listed: &Listed) -> Arc<Owner> {
        let key = (device, listed.qp, listed.protection_domain);
        let still_holds = |(thread, owner): &(Option<u32>, Arc<Owner>)| match &listed.module {
            Some(module) => owner.pid.is_none() && owner.comm.as_ref() == Some(module),
            None => thread.is_some() && listed.thread.is_none() || *thread == listed.thread,
        };
        let entry = match self.before.0.remove(&key).filter(still_holds) {
            Some(entry) => entry,
            None => (listed.thread, self.find(rdma, device, listed)),
        };
        let owner = entry.1.clone();
        self.known.0.insert(key, entry);
        owner
    }

    fn find(&mut self, rdma: &mut Rdma, device: u32, listed: &Listed) -> Arc<Owner> {
        if listed.module.is_some() {
            return Arc::new(Owner { comm: listed.module.clone(), ..Owner::default() });
        }
        let thread = listed.thread.or_else(|| {
            let domain = listed.protection_domain?;
            let ask = || rdma.domain_threads(device).unwrap_or_default();
            self.domain_threads.entry(device).or_insert_with(ask).get(&domain).copied()
        });
        thread.map(|thread| self.of_thread(thread)).unwrap_or_default()
    }

    fn of_thread(&mut self, thread: u32) -> Arc<Owner> {
        let read = || Arc::new(owner_of(self.root, thread));
        self.of_threads.entry(thread).or_insert_with(read).clone()
    }

    /// False if the record is known to be of another process.
    pub fn may_own(owner: &Owner, record: &Record) -> bool {
        !owner.is_kernel() && (!*SEES_HOST_PIDS || owner.pid.is_none_or(|pid| pid == record.pid))
    }

    /// The PID by which records know this owner.
    pub fn recorded_pid(owner: &Owner) -> Option<u32> {
        if *SEES_HOST_PIDS { owner.pid } else { None }
    }

    /// Whether the process that connected is known to be there still.
    pub fn is_alive(&mut self, record: &Record) -> bool {
        let connected = Duration::from_nanos(record.time_ns);
        match self.lives.get(&record.pid) {
            Some(&(time, true)) if time <= connected => true,
            Some(&(time, false)) if time >= connected => false,
            _ => {
                let is_alive = *SEES_HOST_PIDS && started_by(self.root, record.pid, connected);
                self.lives.insert(record.pid, (connected, is_alive));
                is_alive
            }
        }
    }

    /// Of a process that has gone, only its name and its cgroup are left.
    pub fn of_record(&mut self, record: &Record) -> Arc<Owner> {
        if self.is_alive(record) {
            let owner = self.of_thread(record.pid);
            return self.with_cgroup(owner, record);
        }
        let name = record.comm.map(u64::to_le_bytes);
        let name = name.as_flattened().split(|&byte| byte == 0).next().unwrap_or_default();
        let cgroup = self.cgroups.get(self.root, record.cgroup).map(|path| format!("0::{path}"));
        Arc::new(self.jobs.name(Owner {
            pid: Some(record.pid),
            comm: Some(String::from_utf8_lossy(name).into_owned()),
            ..owner_in_cgroup(&cgroup.unwrap_or_default())
        }))
    }

    /// Fills in the cgroup, where /proc does not tell it.
    pub fn with_cgroup(&mut self, owner: Arc<Owner>, record: &Record) -> Arc<Owner> {
        if owner.cgroup.is_some() {
            return owner;
        }
        let Some(path) = self.cgroups.get(self.root, record.cgroup) else { return owner };
        let Owner { cgroup, pod, .. } = owner_in_cgroup(&format!("0::{path}"));
        let pod = pod.or(owner.pod.clone());
        Arc::new(self.jobs.name(Owner { cgroup, pod, ..Owner::clone(&owner) }))
    }
}
