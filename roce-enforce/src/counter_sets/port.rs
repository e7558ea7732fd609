//! The counter sets of one port: when to bind, whom, and what to do when the NIC refuses.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use roce_linux::nldev::{ListedSet, Rdma, RdmaLink};
use roce_model::host::{CounterSets, EcnCounting, QpState, QueuePair};
use roce_model::text::printable;
use roce_model::{Metric, Values};

use super::QpSelection;
use super::changes::SetChanges;
use super::plan::{self, QpGroup};

/// The most sets that `auto` binds on a port. A set costs some firmware commands a reading, and a queue pair six
/// steering rules. A function has under 256 sets, as the context's field for one has 8 bits.
pub const AUTO_SETS: usize = 16;
const AUTO_QUEUE_PAIRS: usize = 64;
/// Training comes in bursts, and the sets outlast the pauses between them.
const CALM: Duration = Duration::from_secs(30);
/// A queue pair that moves to another set starts from zero.
const PLAN_LIFE: Duration = Duration::from_secs(5);
/// Each try is a firmware command.
const BACK_OFF: Duration = Duration::from_secs(300);

/// What the NIC has refused, and when to try again.
struct SetLimit {
    /// How many sets there is room for.
    sets: usize,
    queue_pairs: BTreeSet<u32>,
    until: Instant,
}

pub(super) struct PortSets {
    pub device: String,
    pub driver: CounterSets,
    pub ecn_counting: EcnCounting,
    pub changes: SetChanges,
    /// As of the last reading, whoever has bound them.
    pub manual_sets: usize,
    /// How many have counted into each set. It keeps the counts of those that have gone.
    pub sharers: BTreeMap<u32, usize>,
    /// The port's CE marks and CNPs so far, and when they last rose.
    marks: Option<u64>,
    marked: Option<Instant>,
    planned: Option<Instant>,
    refusal: Option<SetLimit>,
    has_warned: bool,
}

impl PortSets {
    pub fn new(device: &str, driver: CounterSets, ecn_counting: EcnCounting) -> Self {
        Self {
            device: device.into(),
            driver,
            ecn_counting,
            changes: SetChanges::default(),
            manual_sets: 0,
            sharers: BTreeMap::new(),
            marks: None,
            marked: None,
            planned: None,
            refusal: None,
            has_warned: false,
        }
    }

    pub fn note_marks(&mut self, values: &Values, now: Instant) {
        // mlx5 counts among the CNPs those that it makes up after a loss.
        let made_up = values.get(Metric::CnpSlowRestart).unwrap_or(0);
        let Some(all) = values.sum(&[Metric::CeReceived, Metric::CnpHandled]) else { return };
        let marks = all.saturating_sub(made_up);
        if self.marks.replace(marks).is_some_and(|before| marks > before) {
            self.marked = Some(now);
        }
    }

    pub fn note_sets(&mut self, sets: &[ListedSet]) {
        self.manual_sets = sets.iter().filter(|set| set.is_manual).count();
        let earlier = |set: &ListedSet| self.sharers.get(&set.id).copied().unwrap_or(0);
        self.sharers =
            sets.iter().map(|set| (set.id, earlier(set).max(set.queue_pairs.len()))).collect();
    }

    pub fn is_wanted(&self, selection: QpSelection, now: Instant) -> bool {
        let is_marked = self.marked.is_some_and(|marked| now - marked < CALM);
        selection.most.is_some() || is_marked && self.ecn_counting == EcnCounting::OnRequest
    }

    /// The groups that should be bound, if it is time to change them. `sets` are those that there
    /// are now, and `elsewhere` queue pairs are bound on other ports.
    pub fn plan(
        &mut self,
        selection: QpSelection,
        queue_pairs: &[&mut QueuePair],
        sets: &[ListedSet],
        elsewhere: usize,
        now: Instant,
    ) -> Option<Vec<QpGroup>> {
        self.refusal.take_if(|refusal| now >= refusal.until);
        let is_auto = selection.most.is_none();
        let is_due = self.planned.is_none_or(|planned| now - planned >= PLAN_LIFE);
        if is_auto && !(is_due && self.marked == Some(now)) {
            return None;
        }
        let bound = &self.changes.bound;
        let in_a_set: BTreeSet<u32> =
            sets.iter().flat_map(|set| &set.queue_pairs).copied().collect();
        let is_candidate = |qp: &&QueuePair| {
            let is_ours = bound.contains_key(&qp.qp);
            qp.state == QpState::Rts
                && qp.peer_qp.is_some()
                && selection.pid.is_none_or(|pid| qp.owner.pid == Some(pid))
                && (is_ours || !in_a_set.contains(&qp.qp))
                && (is_ours || !is_auto || qp.busyness() > 0)
                && self.refusal.as_ref().is_none_or(|refusal| !refusal.queue_pairs.contains(&qp.qp))
        };
        let mut current = self.changes.groups();
        let alone: BTreeSet<u32> =
            current.iter().filter(|group| group.len() == 1).map(|group| group[0]).collect();
        // Those that have a set keep it: under `auto`, until another is twice as busy.
        let weight = |qp: &QueuePair| match (bound.contains_key(&qp.qp), is_auto) {
            (false, _) => u64::from(qp.busyness()),
            (true, true) => u64::from(qp.busyness()) * if alone.contains(&qp.qp) { 4 } else { 2 },
            (true, false) => u64::MAX - u64::from(!alone.contains(&qp.qp)),
        };
        let mut ranked: Vec<&QueuePair> =
            queue_pairs.iter().map(|qp| &**qp).filter(is_candidate).collect();
        ranked.sort_by_key(|qp| Reverse(weight(qp)));
        ranked.truncate(
            selection.most.map_or(AUTO_QUEUE_PAIRS, |most| most.saturating_sub(elsewhere)),
        );
        let room = if is_auto { AUTO_SETS } else { usize::MAX };
        let planned = plan::groups(
            &ranked,
            self.refusal.as_ref().map_or(room, |refusal| refusal.sets.min(room)),
        );
        let mut sorted = planned.clone();
        sorted.sort_unstable();
        current.sort_unstable();
        if sorted == current {
            return None;
        }
        self.planned = Some(now);
        Some(planned)
    }

    /// Goes from the groups that are bound to `planned`. `record` writes the journal.
    pub fn carry_out(
        &mut self,
        rdma: &mut Rdma,
        link: RdmaLink,
        planned: &[QpGroup],
        now: Instant,
        record: &mut dyn FnMut(&SetChanges) -> io::Result<()>,
    ) -> io::Result<()> {
        let current = self.changes.groups();
        for &qp in current.iter().filter(|group| !planned.contains(group)).flatten() {
            // The firmware gives the set's number to the next.
            self.sharers.retain(|set, _| self.changes.bound.get(&qp) != Some(&Some(*set)));
            self.changes.unbind(rdma, link, qp)?;
        }
        let new: Vec<&QpGroup> = planned.iter().filter(|group| !current.contains(group)).collect();
        if new.is_empty() {
            return Ok(());
        }
        let has_optional =
            self.ecn_counting == EcnCounting::OnRequest && !self.driver.optional.is_empty();
        let counters = if has_optional { rdma.optional_counters(link)? } else { Vec::new() };
        let mut intended = self.changes.clone();
        for counter in counters.iter().filter(|counter| !counter.is_enabled) {
            if self.driver.optional.contains(&&*counter.name)
                && !intended.enabled.contains(&counter.index)
            {
                intended.enabled.push(counter.index);
            }
        }
        intended.bound.extend(new.iter().copied().flatten().map(|qp| (*qp, None)));
        record(&intended)?;
        if has_optional {
            self.changes.enabled = intended.enabled;
            self.changes.enable(rdma, link, &counters)?;
        }
        for group in new {
            if !self.bind(rdma, link, group, now)? {
                break;
            }
        }
        Ok(())
    }

    /// False if there is no room for another set.
    fn bind(
        &mut self,
        rdma: &mut Rdma,
        link: RdmaLink,
        group: &QpGroup,
        now: Instant,
    ) -> io::Result<bool> {
        let mut set = None;
        for &qp in group {
            match self.changes.bind(rdma, link, qp, set) {
                Ok(id) => set = Some(id),
                // It has gone since it was listed.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(_) if set.is_some() => {
                    self.refused(now).queue_pairs.insert(qp);
                    return Ok(true);
                }
                // That is the answer to whatever fails inside a driver (Linux 6.12, core/counters.c,
                // `rdma_counter_bind_qpn_alloc`), as when it has no set left.
                Err(error)
                    if error.kind() == ErrorKind::OutOfMemory && !self.changes.bound.is_empty() =>
                {
                    self.refused(now).sets = self.changes.groups().len();
                    self.planned = None;
                    return Ok(false);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }

    fn refused(&mut self, now: Instant) -> &mut SetLimit {
        let none =
            SetLimit { sets: usize::MAX, queue_pairs: BTreeSet::new(), until: now + BACK_OFF };
        self.refusal.get_or_insert(none)
    }

    /// Leaves the port alone for a while.
    pub fn back_off(&mut self, error: &io::Error, now: Instant) {
        self.refused(now).sets = 0;
        let cause = match error.kind() {
            ErrorKind::PermissionDenied => "they need root, or CAP_NET_ADMIN",
            ErrorKind::OutOfMemory => "the NIC has no counter set left, or its firmware has none",
            ErrorKind::InvalidInput => {
                "`rdma statistic qp mode` shows whether the kernel binds by itself"
            }
            ErrorKind::ReadOnlyFilesystem => "run as root, with that directory writable",
            _ => "see dmesg",
        };
        self.warn_once(&format!("no counters by queue pair: {error}; {cause}"));
    }

    pub fn warn_once(&mut self, text: &str) {
        if !std::mem::replace(&mut self.has_warned, true) {
            log::warn!("{}: {text}", printable(&self.device));
        }
    }
}
