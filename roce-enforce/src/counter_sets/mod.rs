//! Reads the NICs' counter sets. On request it binds some, and puts everything back afterwards.

mod changes;
mod journal;
mod plan;
mod port;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use roce_linux::nldev::{ListedSet, Rdma, RdmaLink};
use roce_linux::{Root, linux};
use roce_model::host::{CounterSet, CounterSets, Driver, EcnCounting, Linux, Port, QueuePair};
use roce_model::{Metric, Values};

use self::changes::SetChanges;
pub use self::journal::undo_abandoned;
use self::journal::{PortChanges, SetJournal};
pub use self::port::AUTO_SETS;
use self::port::PortSets;

/// The usual directory for the journals. A reboot clears it, as it does the NICs' counter sets.
pub const JOURNALS: &str = "/run/rocemark";
/// See [`EcnCounting::VERSIONS`].
const COUNTS_ECN: Linux = Linux(6, 15);

/// Which queue pairs get a counter set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpSelection {
    /// How many, on all ports together. `None` is the busiest of each port, while that is marked.
    pub most: Option<usize>,
    /// Only those of this process.
    pub pid: Option<u32>,
}

impl QpSelection {
    /// The busiest queue pairs of each port, while that port sees CE marks or CNPs.
    pub const AUTO: Self = Self { most: None, pid: None };
}

/// Lets another thread change the selection.
#[derive(Clone, Debug, Default)]
pub struct SelectionHandle(Arc<Mutex<Option<QpSelection>>>);

impl SelectionHandle {
    /// The present selection. `None` binds nothing.
    pub fn get(&self) -> Option<QpSelection> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It takes effect at the next [`Binder::update`].
    pub fn set(&self, selection: Option<QpSelection>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = selection;
    }
}

/// Binds counter sets to queue pairs. Call [`Self::restore`] before dropping it.
pub struct Binder {
    selection: SelectionHandle,
    ports: BTreeMap<RdmaLink, PortSets>,
    /// Where journals are kept. Without it nothing is undone after SIGKILL.
    journals: Option<PathBuf>,
    journal: Option<SetJournal>,
    /// What the journal says.
    recorded: BTreeMap<RdmaLink, SetChanges>,
}

impl Binder {
    /// `journals` is the directory for its journal, usually [`JOURNALS`]. Nothing is bound yet.
    pub fn new(selection: Option<QpSelection>, journals: Option<PathBuf>) -> Self {
        let handle = SelectionHandle::default();
        handle.set(selection);
        Self {
            selection: handle,
            ports: BTreeMap::new(),
            journals,
            journal: None,
            recorded: BTreeMap::new(),
        }
    }

    /// A handle by which another thread can change the selection.
    pub fn selection(&self) -> SelectionHandle {
        self.selection.clone()
    }

    /// See [`undo_abandoned`].
    pub fn undo_abandoned(&self, rdma: &mut Rdma) {
        if let Some(place) = &self.journals {
            undo_abandoned(place, rdma);
        }
    }

    /// How many sets are bound to the port by hand, by this process or another.
    pub fn sets_on(&self, link: RdmaLink) -> usize {
        self.ports.get(&link).map_or(0, |port| port.manual_sets)
    }

    /// Whether [`Self::restore`] has anything to do.
    pub fn has_changes(&self) -> bool {
        self.journal.is_some() || self.ports.values().any(|port| !port.changes.is_empty())
    }

    /// Binds and unbinds as the selection asks, and gives each queue pair the set that it is in.
    pub fn update<'a>(
        &mut self,
        root: &Root,
        rdma: &mut Rdma,
        ports: impl Iterator<Item = (&'a Port, &'a Values)>,
        queue_pairs: &mut [QueuePair],
        now: Instant,
    ) {
        // The sets of a device that has gone have gone with it.
        self.ports.retain(|link, port| rdma.link(&port.device, link.port) == Some(*link));
        let mut by_port: HashMap<(Arc<str>, Option<u32>), Vec<&mut QueuePair>> = HashMap::new();
        for qp in queue_pairs.iter_mut().filter(|qp| !qp.is_closed()) {
            by_port.entry((qp.device.clone(), qp.port)).or_default().push(qp);
        }
        for (port, values) in ports.filter(|(port, _)| port.is_roce()) {
            let Some(link) = rdma.link(&port.device, port.port) else { continue };
            let mut own =
                by_port.remove(&(port.device.as_str().into(), Some(link.port))).unwrap_or_default();
            let ecn_counting = match Driver::of(port).counter_sets {
                Some(driver) => {
                    let new = || {
                        PortSets::new(&port.device, driver, ecn_counting(root, rdma, link, &driver))
                    };
                    self.ports.entry(link).or_insert_with(new).note_marks(values, now);
                    self.update_port(rdma, link, &mut own, now)
                }
                None if port.is_software() => EcnCounting::InPackets,
                None => EcnCounting::Unsupported,
            };
            // Nobody binds those of DEVX, as the kernel does not know them.
            for qp in own.into_iter().filter(|qp| !qp.is_devx()) {
                qp.ecn_counting = Some(ecn_counting);
            }
        }
        self.record_all();
    }

    fn update_port(
        &mut self,
        rdma: &mut Rdma,
        link: RdmaLink,
        queue_pairs: &mut [&mut QueuePair],
        now: Instant,
    ) -> EcnCounting {
        let Some(mut port) = self.ports.remove(&link) else { return EcnCounting::Unsupported };
        let selection = self.selection.get().filter(|selection| port.is_wanted(*selection, now));
        let sets = match selection {
            Some(selection) => self.bind(rdma, link, &mut port, selection, queue_pairs, now),
            None => {
                undo(rdma, link, &mut port);
                let has_flows = queue_pairs.iter().any(|qp| qp.is_flow());
                if has_flows { rdma.counter_sets(link).ok() } else { Some(Vec::new()) }
            }
        };
        if let Some(sets) = &sets {
            port.note_sets(sets);
        }
        let mut of_queue_pair = HashMap::new();
        for ListedSet { id, queue_pairs, counters, .. } in sets.unwrap_or_default() {
            let set = Arc::new(CounterSet::new(id, port.sharers[&id], counters, &port.driver));
            of_queue_pair.extend(queue_pairs.into_iter().map(|qp| (qp, set.clone())));
        }
        let lacks_ecn = |qp| {
            of_queue_pair.get(qp).is_some_and(|set| set.values.get(Metric::CeReceived).is_none())
        };
        if port.ecn_counting == EcnCounting::OnRequest && port.changes.bound.keys().any(lacks_ecn) {
            port.ecn_counting = EcnCounting::Unsupported;
            // The sets still count loss.
            let _ = port.changes.disable(rdma, link);
        }
        if self.selection.get().is_some() {
            match port.ecn_counting {
                EcnCounting::NeedsNewerDriver => {
                    port.warn_once(&format!(
                        "CE marks and CNPs by queue pair need {}",
                        EcnCounting::VERSIONS
                    ));
                }
                EcnCounting::Unsupported => {
                    port.warn_once("its firmware counts no CE marks by queue pair");
                }
                EcnCounting::OnRequest | EcnCounting::InPackets => {}
            }
        }
        for qp in queue_pairs {
            qp.counters = of_queue_pair.remove(&qp.qp);
        }
        self.ports.entry(link).or_insert(port).ecn_counting
    }

    /// Returns the port's sets as they are afterwards, if they can be read.
    fn bind(
        &mut self,
        rdma: &mut Rdma,
        link: RdmaLink,
        port: &mut PortSets,
        selection: QpSelection,
        queue_pairs: &[&mut QueuePair],
        now: Instant,
    ) -> Option<Vec<ListedSet>> {
        // A plan can find that there are too few sets, and then the next shares them.
        const PLANS: usize = 2;
        let elsewhere = self.ports.values().map(|port| port.changes.bound.len()).sum();
        let mut plans = 0;
        loop {
            let sets = rdma.counter_sets(link).ok()?;
            port.changes.reconcile(&sets);
            if plans == PLANS {
                return Some(sets);
            }
            plans += 1;
            let Some(planned) = port.plan(selection, queue_pairs, &sets, elsewhere, now) else {
                return Some(sets);
            };
            let device = port.device.clone();
            let record = &mut |changes: &SetChanges| self.record(Some((link, &device, changes)));
            if let Err(error) = port.carry_out(rdma, link, &planned, now, record) {
                port.back_off(&error, now);
                undo(rdma, link, port);
            }
        }
    }

    /// Writes the changes of all ports, and `more` for one that is being changed.
    fn record(&mut self, more: Option<(RdmaLink, &str, &SetChanges)>) -> io::Result<()> {
        let Some(place) = &self.journals else { return Ok(()) };
        let all = self.ports.iter().map(|(link, port)| (*link, &*port.device, &port.changes));
        let changed: Vec<_> = all.chain(more).filter(|(.., changes)| !changes.is_empty()).collect();
        let now = changed.iter().map(|&(link, _, changes)| (link, changes.clone())).collect();
        if now == self.recorded {
            return Ok(());
        }
        if changed.is_empty() {
            self.journal.take().into_iter().for_each(SetJournal::remove);
        } else {
            let entry = |&(link, device, changes): &(RdmaLink, &str, &SetChanges)| PortChanges {
                device: device.into(),
                index: link.device,
                port: link.port,
                changes: changes.clone(),
            };
            let entries: Vec<PortChanges> = changed.iter().map(entry).collect();
            let write = |journal: &mut Option<SetJournal>| match journal {
                Some(journal) => journal.write(&entries),
                none => none.insert(SetJournal::create(place)?).write(&entries),
            };
            write(&mut self.journal).map_err(|error| {
                let why =
                    format!("their journal cannot be written in {}: {error}", place.display());
                io::Error::new(io::ErrorKind::ReadOnlyFilesystem, why)
            })?;
        }
        self.recorded = now;
        Ok(())
    }

    /// Each change was journalled before it was made, so after a failure here the journal only lists
    /// more than it needs to.
    fn record_all(&mut self) {
        if let Err(error) = self.record(None) {
            log::debug!("{error}");
        }
    }

    /// Undoes all its changes. What cannot be undone stays in the journal, for the next process.
    pub fn restore(&mut self, rdma: &mut Rdma) {
        self.ports.retain(|link, port| rdma.link(&port.device, link.port) == Some(*link));
        for (link, port) in &mut self.ports {
            undo(rdma, *link, port);
        }
        self.record_all();
    }
}

fn undo(rdma: &mut Rdma, link: RdmaLink, port: &mut PortSets) {
    if let Err(error) = port.changes.undo(rdma, link) {
        port.warn_once(&format!("counter sets are still bound: {error}; see `rdma statistic qp`"));
    }
}

/// It changes nothing, and asks no firmware.
fn ecn_counting(root: &Root, rdma: &mut Rdma, link: RdmaLink, driver: &CounterSets) -> EcnCounting {
    let Some(sign) = driver.sign_of_ecn else { return EcnCounting::OnRequest };
    match rdma.optional_counters(link) {
        Ok(counters) if counters.iter().any(|counter| counter.name == sign) => {
            EcnCounting::OnRequest
        }
        // A new kernel with an old list has a vendor's older driver.
        Ok(counters) if !counters.is_empty() => EcnCounting::NeedsNewerDriver,
        _ if linux::of(root).is_some_and(|own| own >= COUNTS_ECN) => EcnCounting::Unsupported,
        _ => EcnCounting::NeedsNewerDriver,
    }
}
