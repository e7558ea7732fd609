//! Finds the network namespace of each RDMA device.
//!
//! In exclusive mode, a device that is moved into a pod leaves the host's sysfs and RDMA netlink.
//! Its verbs device is made anew at each move, in a class that knows no namespaces (Linux 6.12,
//! core/device.c, `rdma_dev_change_netns`; core/uverbs_main.c, `uverbs_class`). So those tell which
//! devices there are, and when to look for one.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use roce_model::host::OutOfReach;
use rustix::thread::{CapabilitySet, capabilities};

use crate::Root;
use crate::namespace::{NamespacePath, mount_sysfs};
use crate::nldev::{DEVICES, Rdma};
use crate::uverbs::{self, VerbsDevice};

/// A device is nowhere from when the kernel stops its clients until it has started them again.
const LONGEST_MOVE: Duration = Duration::from_secs(2);
const MOVE_POLL: Duration = Duration::from_millis(20);

/// Another network namespace, with an RDMA device in it.
#[derive(Debug)]
pub struct Pod {
    namespace: NamespacePath,
    root: Root,
}

impl Pod {
    fn open(host: &Root, namespace: NamespacePath) -> io::Result<Self> {
        let root = if host.is_live() {
            host.with_mounted_devices(namespace.enter(mount_sysfs)??)
        } else {
            // In a copied tree, a directory with a `sys/` stands for the namespace.
            host.with_devices(namespace.path.join("sys"))
        };
        Ok(Self { namespace, root })
    }

    /// The host's tree, with the pod's devices and interfaces. For more than sysfs, [`Self::enter`].
    pub fn root(&self) -> &Root {
        &self.root
    }

    /// Runs `work` where ethtool, netlink and /proc are the pod's too. `None` if the pod is gone.
    pub fn enter<T: Send>(&self, work: impl FnOnce(&Root) -> T + Send) -> Option<T> {
        if !self.root.is_live() {
            return Some(work(&self.root));
        }
        self.namespace.enter(|| work(&self.root)).ok()
    }
}

impl PartialEq for Pod {
    fn eq(&self, other: &Self) -> bool {
        self.namespace == other.namespace
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    /// In the tree that `--root` names.
    Host,
    Pod(Arc<Pod>),
    OutOfReach(OutOfReach),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Located {
    pub verbs: VerbsDevice,
    pub location: Location,
}

impl Located {
    fn is_out_of_reach(&self) -> bool {
        matches!(self.location, Location::OutOfReach(_))
    }
}

/// Every verbs device, and where it was at the last [`Self::refresh`].
pub struct Locations {
    host: Root,
    devices: Vec<Located>,
    /// The namespaces that lack the missing devices. That holds until a device moves.
    searched: HashSet<u64>,
}

impl Locations {
    /// It knows no device yet.
    pub fn new(host: Root) -> Self {
        Self { host, devices: Vec::new(), searched: HashSet::new() }
    }

    pub fn find(host: &Root) -> Self {
        let mut locations = Self::new(host.clone());
        locations.refresh();
        locations
    }

    pub fn host(&self) -> &Root {
        &self.host
    }

    pub fn devices(&self) -> &[Located] {
        &self.devices
    }

    /// The tree whose sysfs has `device`.
    pub fn root_of<'a>(&'a self, device: &'a Located) -> Result<&'a Root, OutOfReach> {
        match &device.location {
            Location::Host => Ok(&self.host),
            Location::Pod(pod) => Ok(pod.root()),
            Location::OutOfReach(why) => Err(*why),
        }
    }

    /// The devices that are not on the host, each with its pod if it can be counted there.
    pub fn in_pods(&self) -> impl Iterator<Item = (&VerbsDevice, Result<&Pod, OutOfReach>)> {
        self.devices.iter().filter_map(|Located { verbs, location }| {
            let pod = match location {
                Location::Host => return None,
                Location::OutOfReach(why) => Err(*why),
                Location::Pod(_) if self.has_namesake(verbs) => Err(OutOfReach::SameName),
                Location::Pod(pod) => Ok(&**pod),
            };
            Some((verbs, pod))
        })
    }

    /// The pod of the device that is counted under this name. `None` for one of the host's.
    pub fn pod_of(&self, name: &str) -> Option<&Pod> {
        self.in_pods().find(|(verbs, _)| verbs.name == name)?.1.ok()
    }

    /// The verbs device of the device that is counted under this name.
    pub fn verbs_of(&self, name: &str) -> Option<&VerbsDevice> {
        let named = self.devices.iter().filter(|device| device.verbs.name == name);
        Some(&named.min_by_key(|device| device.location != Location::Host)?.verbs)
    }

    /// RDMA netlink for the devices of the host and of the pods. Its sockets keep the pods'
    /// namespaces alive, so keep it only for one pass.
    pub fn rdma(&self) -> Option<Rdma> {
        let mut pods: Vec<&Pod> = self.in_pods().filter_map(|(_, pod)| pod.ok()).collect();
        pods.sort_by_key(|pod| pod.namespace.inode);
        pods.dedup();
        let of_pods = pods.into_iter().filter_map(|pod| pod.enter(Rdma::open)?);
        Rdma::open(&self.host).into_iter().chain(of_pods).reduce(Rdma::with)
    }

    /// Looks for the devices that have come or moved, and tells whether anything has changed.
    pub fn refresh(&mut self) -> bool {
        const TRIES: usize = 3;
        let before = self.devices.clone();
        let mut listed = uverbs::devices(&self.host);
        for _ in 0..TRIES {
            self.locate(listed);
            if !self.devices.iter().any(Located::is_out_of_reach) {
                break;
            }
            // It may have moved on while it was looked for.
            listed = uverbs::devices(&self.host);
            if self.has_just(&listed) {
                break;
            }
        }
        self.devices != before
    }

    /// The same, but it waits for the devices that may be on their way, so that none is taken for gone.
    pub fn refresh_after_moves(&mut self) -> bool {
        let before = self.devices.clone();
        let deadline = Instant::now() + LONGEST_MOVE;
        let mut has_changed = self.refresh();
        let awaited = || before.iter().filter(|device| !device.is_out_of_reach());
        while has_changed
            && !awaited().all(|device| self.reaches(&device.verbs))
            && is_exclusive(&self.host) == Some(true)
            && Instant::now() < deadline
        {
            std::thread::sleep(MOVE_POLL);
            has_changed |= self.refresh();
        }
        has_changed
    }

    /// A move keeps the name, and a new name keeps the id.
    fn reaches(&self, earlier: &VerbsDevice) -> bool {
        let mut reached = self.devices.iter().filter(|device| !device.is_out_of_reach());
        reached.any(|device| device.verbs.name == earlier.name || device.verbs.id == earlier.id)
    }

    fn has_just(&self, listed: &[VerbsDevice]) -> bool {
        self.devices.iter().map(|device| &device.verbs).eq(listed)
    }

    fn locate(&mut self, listed: Vec<VerbsDevice>) {
        if !self.has_just(&listed) {
            self.searched.clear();
        }
        let mut known = std::mem::take(&mut self.devices);
        known.retain(|device| match &device.location {
            Location::Host => true,
            Location::Pod(pod) if pod.namespace.leads_there() => true,
            Location::Pod(pod) => {
                // Another way may still lead to it.
                self.searched.remove(&pod.namespace.inode);
                false
            }
            Location::OutOfReach(_) => false,
        });
        let missing =
            |verbs| Located { verbs, location: Location::OutOfReach(OutOfReach::NotFound) };
        let as_known = |verbs: VerbsDevice| {
            let same = known.iter().find(|device| device.verbs == verbs);
            same.cloned().unwrap_or_else(|| missing(verbs))
        };
        self.devices = listed.into_iter().map(as_known).collect();
        // A pod's devices come one after another, so the pods that are known are the best guess.
        let pods = known.into_iter().map(|device| device.location);
        for location in [Location::Host].into_iter().chain(pods.filter(|it| *it != Location::Host))
        {
            self.look_in(&location);
        }
        if self.devices.iter().any(Located::is_out_of_reach) {
            let why = self.search();
            for device in self.devices.iter_mut().filter(|device| device.is_out_of_reach()) {
                device.location = Location::OutOfReach(why);
            }
        }
    }

    /// Tries namespaces until no device is missing. Returns why one still would be.
    fn search(&mut self) -> OutOfReach {
        let host = self.host.clone();
        let may_enter =
            capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN));
        if host.is_live() && !may_enter {
            return OutOfReach::NoCapability;
        }
        let mut refused = HashSet::new();
        for namespace in NamespacePath::all(&host) {
            let inode = namespace.inode;
            if self.searched.contains(&inode) || refused.contains(&inode) {
                continue;
            }
            match Pod::open(&host, namespace) {
                Ok(pod) => {
                    if !self.look_in(&Location::Pod(Arc::new(pod))) {
                        self.searched.insert(inode);
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => {
                    log::debug!("cannot read the network namespace {inode}: {error}");
                    refused.insert(inode);
                }
            }
            if !self.devices.iter().any(Located::is_out_of_reach) {
                break;
            }
        }
        if refused.is_empty() { OutOfReach::NotFound } else { OutOfReach::Refused }
    }

    /// Notes the missing devices that are there, and tells whether any is.
    fn look_in(&mut self, location: &Location) -> bool {
        let is_there = |at: &usize| {
            let device = &self.devices[*at];
            device.is_out_of_reach() && self.is_at(&device.verbs, location)
        };
        let found: Vec<usize> = (0..self.devices.len()).filter(is_there).collect();
        found.iter().for_each(|at| self.devices[*at].location = location.clone());
        !found.is_empty()
    }

    fn is_at(&self, verbs: &VerbsDevice, location: &Location) -> bool {
        let has_name = |root: &Root| root.exists(&format!("{DEVICES}/{}", verbs.name));
        let is_this_one = |root: &Root| {
            let file = Rdma::open(root).and_then(|mut rdma| rdma.verbs_file(&verbs.name));
            file.as_ref() == Some(&verbs.file)
        };
        let is_unique = !self.has_namesake(verbs);
        match location {
            Location::Host => has_name(&self.host) && (is_unique || is_this_one(&self.host)),
            Location::Pod(pod) => {
                has_name(pod.root()) && (is_unique || pod.enter(is_this_one) == Some(true))
            }
            Location::OutOfReach(_) => false,
        }
    }

    /// In Linux 6.12 a name is unique on the node, but in 7.3 only in its namespace.
    fn has_namesake(&self, verbs: &VerbsDevice) -> bool {
        self.devices
            .iter()
            .any(|other| other.verbs.name == verbs.name && other.verbs.id != verbs.id)
    }
}

/// Whether devices can be moved. `rdma system set netns` changes this parameter too (Linux 6.12,
/// core/device.c, `ib_devices_shared_netns`).
pub fn is_exclusive(root: &Root) -> Option<bool> {
    let is_shared = root.text("/sys/module/ib_core/parameters/netns_mode")?;
    Some(is_shared == "N" || is_shared == "0")
}
