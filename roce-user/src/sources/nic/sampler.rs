//! Samples ports and queue pairs, again and again.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use roce_enforce::counter_sets::{AUTO_SETS, Binder, JOURNALS, QpSelection, SelectionHandle};
use roce_enforce::datapath::rdma;
use roce_enforce::ib_core::IbCoreProbe;
use roce_linux::host::lldp::NeighbourWatch;
use roce_linux::host::{Configfs, complete_settings, counters, inventory};
use roce_linux::nldev::{Rdma, RdmaLink};
use roce_linux::pods::{Locations, Pod};
use roce_linux::{Root, linux, uverbs};
use roce_model::host::vocabulary::translate;
use roce_model::host::{Driver, Port, PortFilter, QueuePair, Raw, Snapshot};
use roce_model::policy::{Policy, matches_any};
use roce_model::{Gap, Values};

use super::arrivals::Arrivals;
use super::paths;
use super::queue_pairs::{QpTable, WatchedPort};
use super::records::{RecordReader, RecordSource};

/// Settings take a thousand reads for each port, and seldom change.
const SETTINGS_LIFE: Duration = Duration::from_secs(30);

/// While a port has counter sets bound, reading one of its counters queries every set again
/// (Linux 6.12, core/counters.c, `get_running_counters_hwstat_sum`). So all of them are read less
/// often the more sets there are.
const PAUSE_PER_SET: Duration = Duration::from_millis(600);
const LONGEST_PORT_PAUSE: Duration = Duration::from_secs(60);
/// Listing a queue pair is a firmware command (core/nldev.c, `fill_res_qp_entry_query`).
const PAUSE_PER_QUEUE_PAIR: Duration = Duration::from_millis(5);
const LONGEST_LIST_PAUSE: Duration = Duration::from_secs(30);

/// What to sample.
#[derive(Clone, Debug, Default)]
pub struct NicScope {
    pub ports: PortFilter,
    pub queue_pairs: bool,
    /// Lists many queue pairs less often than it samples, for a process that never ends.
    pub is_paced: bool,
    /// Reads each port's state and speed with its counters, and not only with its other settings.
    pub follows_links: bool,
    pub qp_counters: Option<QpSelection>,
    /// Where to note what is bound, and to find what a killed process has left.
    pub journals: Option<PathBuf>,
    /// See [`Port::misreads_tos`].
    pub takes_tos: Vec<String>,
    pub configfs: Configfs,
    pub extent: counters::Extent,
}

impl NicScope {
    /// All that `policy` does not exclude, with the queue pairs.
    pub fn with_queue_pairs(policy: &Policy) -> Self {
        Self {
            ports: PortFilter::of(policy),
            takes_tos: policy.host.takes_tos.clone(),
            queue_pairs: true,
            ..Self::default()
        }
    }

    /// For a command that may bind counter sets. It also undoes what a killed one has left.
    pub fn with_journals(self) -> Self {
        Self { journals: Some(JOURNALS.into()), ..self }
    }

    /// For a screen that is looked at as things happen, and is left open for hours.
    pub fn on_screen(self) -> Self {
        Self { is_paced: true, follows_links: true, ..self.with_journals() }
    }
}

#[derive(Clone, Debug)]
pub struct NicSample {
    pub taken: Instant,
    /// Of the chosen ports only.
    pub settings: Arc<Snapshot>,
    /// For each port of `settings`.
    pub counters: Vec<Raw>,
    /// The names of the interfaces and devices of the ports that were not chosen.
    pub passed_over: Vec<String>,
    /// `None` if they were not asked for or cannot be listed.
    pub queue_pairs: Option<Arc<[QueuePair]>>,
    /// Why the queue pairs of some devices could not be listed.
    pub unlisted: Vec<String>,
    /// Whether the verbs kprobe's record was there to be read.
    pub has_record: bool,
    /// What it lacks of the devices that are in pods.
    pub gaps: Vec<Gap>,
}

impl NicSample {
    /// The devices that are in pods, and cannot be read there.
    pub fn out_of_reach(&self) -> impl Iterator<Item = &str> {
        self.gaps.iter().filter_map(|gap| match gap {
            Gap::OutOfReach { device, .. } => Some(device.as_str()),
            _ => None,
        })
    }

    /// Each connected queue pair under each address of its port, as pairing wants them.
    pub fn connections(&self) -> Vec<(IpAddr, u32, u32, Option<IpAddr>)> {
        let mut all = Vec::new();
        for port in &self.settings.ports {
            let mut addresses: Vec<IpAddr> =
                port.gids.iter().flatten().map(|gid| gid.address).collect();
            addresses.sort_unstable();
            addresses.dedup();
            for qp in self
                .queue_pairs
                .as_deref()
                .unwrap_or_default()
                .iter()
                .filter(|qp| *qp.device == port.device)
            {
                let fitting = addresses.iter().filter(|address| {
                    qp.peer.is_none_or(|peer| peer.is_ipv4() == address.is_ipv4())
                });
                all.extend(
                    fitting.filter_map(|&address| Some((address, qp.qp, qp.peer_qp?, qp.peer))),
                );
            }
        }
        all
    }
}

pub struct Sampler {
    root: Root,
    scope: NicScope,
    /// Answers in the kernel's place.
    stand_in: Option<Rdma>,
    probe: Option<IbCoreProbe>,
    /// Attached if the probe in `ib_core` cannot be. It feeds `records`.
    verbs_probe: Option<rdma::VerbsProbe>,
    records: Option<RecordReader>,
    binder: Binder,
    table: QpTable,
    /// The latest list, and when the next is due.
    listed: Option<(Vec<QueuePair>, Instant)>,
    /// When all of each port's counters were last read.
    all_read: HashMap<RdmaLink, Instant>,
    neighbours: NeighbourWatch,
    devices: Vec<String>,
    locations: Locations,
    arrivals: Arrivals,
    places: Vec<WatchedPort>,
    settings_read: Option<Instant>,
    settings: Arc<Snapshot>,
    passed_over: Vec<String>,
}

impl Sampler {
    pub fn new(root: Root, scope: NicScope) -> Self {
        Self {
            neighbours: NeighbourWatch::new(&root),
            locations: Locations::new(root.clone()),
            root,
            binder: Binder::new(scope.qp_counters, scope.journals.clone()),
            scope,
            stand_in: None,
            probe: None,
            verbs_probe: None,
            records: None,
            table: QpTable::default(),
            listed: None,
            all_read: HashMap::new(),
            devices: Vec::new(),
            arrivals: Arrivals::default(),
            places: Vec::new(),
            settings_read: None,
            settings: Arc::default(),
            passed_over: Vec::new(),
        }
    }

    /// Asks `rdma` instead of the kernel.
    pub fn with_rdma(mut self, rdma: Option<Rdma>) -> Self {
        self.stand_in = rdma;
        self
    }

    /// Turns counters by queue pair on and off while it samples.
    pub fn switch(&self) -> SelectionHandle {
        self.binder.selection()
    }

    /// One pass. See [`Rdma::open`] for why the socket is not kept.
    fn with_kernel<T>(&mut self, pass: impl FnOnce(&mut Self, Option<&mut Rdma>) -> T) -> T {
        let mut stand_in = self.stand_in.take();
        let mut opened = if stand_in.is_none() { self.locations.rdma() } else { None };
        let result = pass(self, stand_in.as_mut().or(opened.as_mut()));
        self.stand_in = stand_in;
        result
    }

    /// Whether there is any RDMA device. It reads nothing from a driver.
    pub fn has_devices(&self) -> bool {
        let exclude = &self.scope.ports.exclude;
        !inventory::devices(&self.root, exclude).is_empty()
            || uverbs::devices(&self.root).iter().any(|device| !matches_any(exclude, &device.name))
    }

    /// Takes the queue pairs' classes from the verbs kprobe's record, whenever there is one.
    pub fn with_record(mut self, source: RecordSource) -> Self {
        if self.root.is_live() {
            self.records = Some(RecordReader::new(source));
        }
        self
    }

    /// Sees queue pairs connect from now on. It only reads.
    pub fn attach_probe(&mut self) -> Result<()> {
        ensure!(self.root.is_live(), "--root is not the running kernel's tree");
        let refusal = match IbCoreProbe::attach(&self.root) {
            Ok(probe) => {
                self.probe = Some(probe);
                return Ok(());
            }
            Err(refusal) => refusal,
        };
        // A vendor's modules seldom have BTF. The verbs kprobe needs none, but misses the kernel's
        // own queue pairs.
        if self.refresh_records() {
            return Ok(());
        }
        let Ok(probe) = rdma::VerbsProbe::watch(&self.root) else { return Err(refusal) };
        self.records = Some(RecordReader::new(RecordSource::Own(probe.maps().clone())));
        self.verbs_probe = Some(probe);
        Ok(())
    }

    /// Tells whether there is a record.
    fn refresh_records(&mut self) -> bool {
        let Some(records) = &mut self.records else { return false };
        records.refresh();
        records.is_open()
    }

    pub fn sample(&mut self) -> NicSample {
        self.sample_at(Instant::now())
    }

    /// The same, as if it began at `start`.
    pub fn sample_at(&mut self, start: Instant) -> NicSample {
        let began = Instant::now();
        let clock = || start + began.elapsed();
        let have_moved = self.locations.refresh_after_moves();
        let sample = self.pass(have_moved, &clock);
        // A device that moved meanwhile was read in part, and would seem to have failed.
        if sample.settings.exclusive_namespaces == Some(true)
            && self.locations.refresh_after_moves()
        {
            self.listed = None;
            return self.pass(true, &clock);
        }
        sample
    }

    fn pass(&mut self, have_moved: bool, clock: &dyn Fn() -> Instant) -> NicSample {
        // Records are read before the list. A queue pair that is recorded and not listed is taken
        // for gone, which would be wrong for one that connected in between.
        let has_record = self.scope.queue_pairs && self.refresh_records();
        let are_settings_new = self.follow_devices(have_moved, clock());
        if let Some(settings) = self.neighbours.news(&self.settings) {
            self.settings = Arc::new(settings);
        }
        self.with_kernel(|sampler, mut rdma| {
            if are_settings_new && let Some(rdma) = &mut rdma {
                sampler.binder.undo_abandoned(rdma);
            }
            let taken = clock();
            let counters = sampler.counters(rdma.as_deref_mut(), taken);
            let queue_pairs = sampler.queue_pairs(rdma, &counters, clock);
            NicSample {
                taken,
                counters,
                settings: sampler.settings.clone(),
                passed_over: sampler.passed_over.clone(),
                queue_pairs: queue_pairs.map(Arc::from),
                unlisted: sampler.table.failures.clone(),
                has_record,
                gaps: sampler.gaps(),
            }
        })
    }

    fn gaps(&self) -> Vec<Gap> {
        // Only its verbs device tells of a device in a pod.
        if self.settings.exclusive_namespaces == Some(true) && !uverbs::is_loaded(&self.root) {
            return vec![Gap::ExclusiveNamespaces];
        }
        let exclude = &self.scope.ports.exclude;
        let wanted = self.locations.in_pods().filter(|(it, _)| !matches_any(exclude, &it.name));
        wanted
            .filter_map(|(it, pod)| {
                Some(Gap::OutOfReach { device: it.name.clone(), why: pod.err()? })
            })
            .collect()
    }

    fn counters(&mut self, mut rdma: Option<&mut Rdma>, now: Instant) -> Vec<Raw> {
        let before = std::mem::take(&mut self.all_read);
        let mut read = |root: &Root, port: &Port| {
            if let Some(link) = rdma.as_ref().and_then(|rdma| rdma.link(&port.device, port.port)) {
                let sets = self.binder.sets_on(link);
                let pause = PAUSE_PER_SET.saturating_mul(sets as u32).min(LONGEST_PORT_PAUSE);
                let lately =
                    before.get(&link).filter(|read| now.saturating_duration_since(**read) < pause);
                self.all_read.insert(link, lately.copied().unwrap_or(now));
                if lately.is_some() {
                    let mut raw = counters::without_the_devices(root, port, self.scope.extent);
                    if sets <= AUTO_SETS {
                        raw.extend(counters::watched(root, port));
                    }
                    return raw;
                }
            }
            counters::read(root, rdma.as_deref_mut(), port, self.scope.extent)
        };
        let of_port = |port| counters::where_it_is(&self.locations, port, |root| read(root, port));
        self.settings.ports.iter().map(of_port).collect()
    }

    /// The devices with a port whose state or speed is no longer that of the settings.
    fn relinked(&self) -> Vec<String> {
        if !self.scope.follows_links {
            return Vec::new();
        }
        // A VF's link is its PF's, and there can be hundreds.
        let own = self.settings.ports.iter().filter(|port| !port.is_vf() && !port.is_in_pod);
        let changed = own.filter(|port| inventory::has_link_changed(&self.root, port));
        changed.map(|port| port.device.clone()).collect()
    }

    /// Tells whether it has read the settings anew.
    fn follow_devices(&mut self, have_moved: bool, now: Instant) -> bool {
        let devices = inventory::devices(&self.root, &self.scope.ports.exclude);
        let are_fresh = self.settings_read.is_some_and(|read| read.elapsed() < SETTINGS_LIFE);
        let relinked = self.relinked();
        let is_as_before = devices == self.devices && !have_moved && relinked.is_empty();
        if are_fresh && is_as_before && !self.arrivals.have_settled(now) {
            return false;
        }
        self.devices = devices;
        // Each pod moves some devices, and that must not cost a reading of all the others.
        let has_stayed = |port: &&Port| {
            are_fresh
                && !relinked.contains(&port.device)
                && self.arrivals.has_stayed(&self.locations, port)
        };
        let kept: Vec<Port> = self.settings.ports.iter().filter(has_stayed).cloned().collect();
        if kept.is_empty() {
            self.settings_read = Some(Instant::now());
        }
        let NicScope { ports, configfs, .. } = &self.scope;
        let mut settings = complete_settings(kept, &self.locations, &ports.exclude, *configfs);
        self.arrivals.note(&self.locations, &mut settings, now);
        let others: Vec<Port> =
            settings.ports.extract_if(.., |port| !self.scope.ports.admits(port)).collect();
        settings.lacks_ports = !others.is_empty();
        self.passed_over = others.iter().flat_map(Port::names).map(String::from).collect();
        if self.scope.queue_pairs {
            self.places = settings.ports.iter().map(|port| self.place(port)).collect();
        }
        self.neighbours.refresh(&self.root, &settings);
        self.settings = Arc::new(settings);
        true
    }

    fn place(&self, port: &Port) -> WatchedPort {
        let root = self.locations.pod_of(&port.device).map_or(&self.root, Pod::root);
        WatchedPort {
            port: port.clone(),
            device: port.device.as_str().into(),
            names: Arc::new(inventory::port_names(root, &port.device, port.port)),
            id: self.locations.verbs_of(&port.device).map(|device| device.id),
            misreads_tos: port.misreads_tos(&self.scope.takes_tos),
            obeys_labels: Driver::of(port).flow_labels.choose_port(linux::of(&self.root)),
            values: Values::default(),
        }
    }

    fn queue_pairs(
        &mut self,
        rdma: Option<&mut Rdma>,
        counters: &[Raw],
        clock: &dyn Fn() -> Instant,
    ) -> Option<Vec<QueuePair>> {
        if !self.scope.queue_pairs {
            return None;
        }
        let Some(rdma) = rdma else {
            self.listed = None;
            // A node with no RDMA device is known to have no queue pair.
            let has_none = self.devices.is_empty() && self.locations.devices().is_empty();
            return (self.root.is_live() && has_none).then(Vec::new);
        };
        let now = clock();
        for (place, raw) in self.places.iter_mut().zip(counters) {
            place.values = translate(raw, &[]);
        }
        self.table.note(self.probe.as_mut().map(IbCoreProbe::drain).unwrap_or_default());
        let none = &mut HashMap::new();
        let records = self.records.as_mut().map_or(none, |records| &mut records.known);
        let mut queue_pairs = match &self.listed {
            Some((listed, due)) if now < *due => listed.clone(),
            _ => {
                let mut listed = self.table.read(&self.root, rdma, &self.places, records, clock);
                let routes = self.records.as_mut().and_then(RecordReader::routes);
                for qp in &mut listed {
                    paths::describe(qp, &self.places, routes);
                }
                if self.scope.is_paced {
                    let pause = PAUSE_PER_QUEUE_PAIR.saturating_mul(listed.len() as u32);
                    self.listed = Some((listed.clone(), now + pause.min(LONGEST_LIST_PAUSE)));
                }
                listed
            }
        };
        let ports = self.places.iter().map(|place| (&place.port, &place.values));
        self.binder.update(&self.root, rdma, ports, &mut queue_pairs, now);
        Some(queue_pairs)
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        if self.binder.has_changes() {
            self.with_kernel(|sampler, rdma| rdma.map(|rdma| sampler.binder.restore(rdma)));
        }
    }
}
