//! What happened to a host's links and NICs, by the kernel's lines and by the events that a library
//! passes on. A kernel's log covers weeks and every interface, so little of it bears on a job.

use std::collections::{BTreeMap, BTreeSet};

use roce_model::text::count;
use roce_model::timeline::{Event, JobError, Library, NodeId};
use roce_model::{Cause, CauseId, Confidence, Metric, Place, Span};

use super::logs::Logs;
use super::{failure, own};
use crate::explain::links::MEND_LINK;
use crate::thresholds::{ANOTHER_MATTER, SAME_EVENT, TIMEOUTS_TOGETHER};

/// For so many seconds after a boot, or after its driver was loaded, a host is setting its ports up.
/// A server with eight GPUs takes minutes.
const BOOTING: f64 = 300.0;
/// A link of 400 Gb/s can take this many seconds to train once its port is opened.
const TRAINING: f64 = 60.0;
/// None trains in so few. It was up all along, as when a pod opens a virtual function.
const AT_ONCE: f64 = 0.5;
/// A link that went down so often is at fault, whatever ran on it.
const FLAPPING: usize = 3;

/// What a line is compared with.
struct Job<'a> {
    logs: &'a Logs<'a>,
    failure: Option<&'a JobError>,
    hosts: BTreeSet<NodeId>,
}

pub fn add(logs: &Logs<'_>, failure: Option<&JobError>, causes: &mut Vec<Cause>) {
    let timeline = logs.timeline;
    let of_job = logs.errors.iter().filter(|error| error.library != Library::Kernel);
    let with_rank =
        timeline.job.processes.iter().filter(|it| it.rank.is_some() || !it.devices.is_empty());
    let hosts = with_rank.filter_map(|process| timeline.node_named(process.node.as_ref()?));
    let job = Job {
        logs,
        failure,
        hosts: hosts.chain(of_job.flat_map(|it| timeline.ends_of(it))).collect(),
    };
    let mut found: Vec<Cause> = outages(logs).filter_map(|downs| job.link(&downs)).collect();
    found.extend(logs.errors.iter().filter_map(|error| job.nic(error)));
    found.sort_by_key(|cause| cause.confidence);
    let mut known: BTreeSet<_> = causes.iter().map(|cause| (cause.id, cause.place)).collect();
    causes.extend(found.into_iter().filter(|cause| known.insert((cause.id, cause.place))));
}

/// For each port, the lines on which its link went down, each with whether it was only being opened.
pub fn outages<'a>(logs: &Logs<'a>) -> impl Iterator<Item = Vec<(&'a JobError, bool)>> {
    let mut ports: BTreeMap<_, Vec<&JobError>> = BTreeMap::new();
    for change in logs.with(Event::PortDown).chain(logs.with(Event::PortUp)) {
        ports.entry((change.process, &change.device)).or_default().push(change);
    }
    let cables: BTreeSet<_> = logs.with(Event::Cable).map(|it| (it.process, it.origin.1)).collect();
    let of_port = move |mut changes: Vec<&'a JobError>| {
        changes.sort_by_key(|change| change.origin.1);
        let up_after = |at: usize| changes.get(at + 1).filter(|it| it.event == Event::PortUp);
        // mlx5 logs "Link down" when a port is opened (Linux 6.12, en_main.c, `mlx5e_update_carrier`).
        let is_opening = |at: usize, down: &JobError| {
            let clock = |line: &JobError| line.time.or(line.uptime);
            let Some(up) = up_after(at) else { return false };
            let seconds = clock(down).zip(clock(up)).map(|(down, up)| up - down);
            let between = (down.process, down.origin.1)..(down.process, up.origin.1);
            let is_first = at == 0 && seconds.is_none_or(|seconds| seconds <= TRAINING);
            let was_never_gone = seconds.is_some_and(|seconds| seconds < AT_ONCE);
            down.library == Library::Kernel
                && (is_first || was_never_gone)
                && cables.range(between).next().is_none()
        };
        let downs =
            changes.iter().copied().enumerate().filter(|(_, it)| it.event == Event::PortDown);
        // One that comes back with a boot went down with its host.
        let is_of_a_boot =
            |at, down: &JobError| is_booting(down) || up_after(at).is_some_and(|up| is_booting(up));
        let downs =
            downs.filter(|(at, it)| it.library != Library::Kernel || !is_of_a_boot(*at, it));
        downs.map(|(at, down)| (down, is_opening(at, down))).collect::<Vec<_>>()
    };
    ports.into_values().map(of_port).filter(|downs| !downs.is_empty())
}

fn is_booting(line: &JobError) -> bool {
    line.uptime.is_some_and(|uptime| uptime < BOOTING)
}

impl Job<'_> {
    /// How surely `line` is about the job's failure. `None` if it is about something else.
    fn bearing(&self, line: &JobError, failure: &JobError) -> Option<Confidence> {
        let host = self.logs.timeline.writer_of(line);
        let is_the_jobs = host.is_none_or(|host| self.hosts.contains(&host));
        let is_own_word = line.library != Library::Kernel;
        let Some((time, span)) = line.time.zip(failure.span()) else {
            return is_the_jobs.then_some(if is_own_word {
                Confidence::Likely
            } else {
                Confidence::Possible
            });
        };
        let then = Span { start: span.start - SAME_EVENT, end: span.end + TIMEOUTS_TOGETHER };
        if then.overlaps(Span::at(time)) {
            // A peer that is known only by its address may be that host.
            let peer = self.logs.timeline.peer_of(failure).map(|peer| self.logs.name(peer));
            let may_be_peer = peer.is_none_or(|name| name.parse::<std::net::IpAddr>().is_ok());
            return if is_the_jobs {
                Some(Confidence::Likely)
            } else {
                may_be_peer.then_some(Confidence::Possible)
            };
        }
        (is_own_word && time < span.start && span.start - time <= ANOTHER_MATTER)
            .then_some(Confidence::Possible)
    }

    fn link(&self, downs: &[(&JobError, bool)]) -> Option<Cause> {
        let timeline = self.logs.timeline;
        let (first, _) = *downs.first()?;
        let (node, device) =
            (timeline.writer_of(first), first.device.as_deref().unwrap_or_default());
        let port = node.and_then(|node| {
            timeline.port_named(node, device).or(timeline.port_named(node, &format!("{device}/1")))
        });
        let lists_its_ports = |node: NodeId| {
            timeline.nodes[node]
                .ports
                .iter()
                .any(|it| timeline.ports[*it].settings.device.is_some())
        };
        if first.library == Library::Kernel && port.is_none() && node.is_some_and(lists_its_ports) {
            return None;
        }
        let outages: Vec<&JobError> =
            downs.iter().filter(|(_, is_opening)| !is_opening).map(|it| it.0).collect();
        let (down, mut confidence) = match self.failure {
            // Without a time, only one that is no opening can be told from that of a boot.
            Some(failure) => {
                let known = downs.iter().filter(|(down, is_opening)| {
                    !is_opening || down.time.and(failure.time).is_some()
                });
                known
                    .filter_map(|(down, _)| Some((*down, self.bearing(down, failure)?)))
                    .min_by_key(|it| it.1)?
            }
            // Its counters tell whether it carried traffic.
            None if port.is_some_and(|port| timeline.ports[port].counts(&[Metric::LinkDowns])) => {
                return None;
            }
            None if first.library != Library::Kernel || outages.len() >= FLAPPING => {
                (*outages.first()?, Confidence::Likely)
            }
            None => (*outages.first()?, Confidence::Possible),
        };
        // systemd names the ports on the mainboard so, and those seldom carry RoCE.
        if port.is_none() && device.starts_with("eno") {
            confidence = Confidence::Possible;
        }
        let place = port.map(Place::Link).or(node.map(Place::Node)).unwrap_or(Place::Unknown);
        let how_often = if outages.len() > 1 {
            format!(" {}", count(outages.len(), "time"))
        } else {
            String::new()
        };
        let message = format!("The link of {} went down{how_often}.", self.logs.who(down));
        let mut cause =
            failure(CauseId::LinkDown, place, confidence, message).evidence([own::quoted(down)]);
        cause.span = down.time.map(Span::at);
        cause.is_seen = true;
        if confidence == Confidence::Possible {
            cause.to_decide = Some(
                "Whether the job used that port then, and whether someone took it down.".into(),
            );
        }
        Some(cause.fix(MEND_LINK))
    }

    fn nic(&self, error: &JobError) -> Option<Cause> {
        use Event::*;
        let is_kernels = error.library == Library::Kernel;
        let is_grave = matches!(error.event, DeviceFailed | OutOfResources);
        let alone = match error.event {
            FailedOver => Some(Confidence::Likely),
            // In a pod's life, addresses come and go.
            GidChanged => None,
            _ if !is_kernels => return None,
            _ if is_grave => Some(Confidence::Likely),
            DmaFault | Killed if error.goes_on => None,
            // GPUDirect may work through dma-buf all the same.
            DmaFault | NoGpuDirect | Completion(_) => Some(Confidence::Possible),
            _ => return None,
        };
        let confidence = match self.failure {
            Some(failure) => {
                self.bearing(error, failure)?.max(alone.unwrap_or(Confidence::Possible))
            }
            None => alone?,
        };
        let cause = own::alone(self.logs, error);
        Some(Cause { confidence, span: error.span(), ..cause }.evidence([own::quoted(error)]))
    }
}
