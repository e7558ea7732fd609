//! All that the sources have counted so far. Windows are cut from it.

use std::sync::Arc;
use std::time::Duration;

use crate::flows::{Dcbx, Flow, LiveFlows, Pause, SourceKind, Totals, Traffic};
use crate::host::{Port, QueuePair, Raw, Snapshot};
use crate::probe::Path;
use crate::{Gap, Meter, Moment, Span, Window};

/// VFs come and go with pods, for as long as a node runs.
const MAX_VANISHED: usize = 32;

#[derive(Debug, Default)]
pub struct Ledger {
    pub live: LiveFlows,
    /// What was read from files. It is whole at once, and has no intervals.
    pub captured: Traffic,
    pub link_layer: LinkLayer,
    /// The ports of NICs and of switches.
    pub ports: Vec<Meter>,
    /// Ports that have gone lately, with what they counted before.
    vanished: Vec<Meter>,
    /// This node's settings.
    pub host: Option<Arc<Snapshot>>,
    /// Whether only some of the ports in a file or the history were chosen.
    pub lacks_ports: bool,
    /// `None` if they were not asked for or cannot be listed.
    pub queue_pairs: Option<Arc<[QueuePair]>>,
    /// The last round of probes.
    pub probed: Vec<Path>,
    /// Those of the latest poll.
    pub gaps: Vec<Gap>,
    /// Whether some counts are older than this process, as those of pinned programs are.
    pub has_older_counts: bool,
    /// Set by a source that replays the past: the time of the interval that it has just added.
    pub replayed: Option<Span>,
    /// When the first interval ended, on the monotonic clock.
    began: Option<Duration>,
    closed: Option<Moment>,
    /// The length of the last interval.
    length: Option<Duration>,
}

/// The pause frames and DCBX that are seen live.
#[derive(Debug, Default)]
pub struct LinkLayer {
    pub pauses: Vec<Pause>,
    pub last_interval: Vec<Pause>,
    pub dcbx: Vec<Dcbx>,
    /// Whether a source looks for them.
    pub is_watched: bool,
}

impl Ledger {
    /// Takes a reading of all of this node's ports, `elapsed` after the one before.
    pub fn read_nic_ports(
        &mut self,
        ports: impl Iterator<Item = (Arc<Port>, Raw)>,
        elapsed: Duration,
    ) {
        let is_ours = |meter: &mut Meter| meter.source == SourceKind::Nic;
        let mut before: Vec<Meter> = self.ports.extract_if(.., is_ours).collect();
        for (port, raw) in ports {
            let is_same =
                |meter: &Meter| meter.port.device == port.device && meter.port.port == port.port;
            let mut meter = match before.iter().position(is_same) {
                Some(at) => before.swap_remove(at),
                None => {
                    let gone = self.vanished.extract_if(.., |gone| is_same(gone)).next();
                    gone.map(Meter::returned).unwrap_or_default()
                }
            };
            meter.node = self.host.as_ref().and_then(|host| host.host.clone());
            meter.read_nic(port, raw, elapsed);
            self.ports.push(meter);
        }
        self.vanished.extend(before);
        self.vanished.drain(..self.vanished.len().saturating_sub(MAX_VANISHED));
    }

    /// For a device that can no longer be read, and has not vanished.
    pub fn forget_nic_ports(&mut self, device: &str) {
        self.ports.retain(|meter| meter.source != SourceKind::Nic || meter.port.device != device);
    }

    /// Ends an interval, which gives the flows their rates. Returns the time of its end.
    pub fn close_interval(&mut self, now: Moment) -> Moment {
        let before = self.closed;
        let end = match self.replayed {
            Some(span) => self.close_replayed(span),
            None => {
                self.length = before.map(|before| now.monotonic - before.monotonic);
                self.began.get_or_insert(now.monotonic);
                now
            }
        };
        self.closed = Some(end);
        self.live.settle(self.length);
        end
    }

    fn close_replayed(&mut self, span: Span) -> Moment {
        let seconds = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default();
        let length = seconds(span.end - span.start);
        self.length = Some(length);
        self.began.get_or_insert(Duration::ZERO);
        // The clock may have been set back while it was recorded.
        let monotonic = match self.closed {
            Some(before) => before.monotonic.saturating_add(seconds(span.end - before.wall)),
            None => length,
        };
        Moment { monotonic, wall: span.end }
    }

    /// When the last interval ended.
    pub fn closed(&self) -> Option<Moment> {
        self.closed
    }

    pub fn interval_length(&self) -> Option<Duration> {
        self.length
    }

    /// The flows that are being counted, or were captured.
    pub fn flows(&self) -> impl Iterator<Item = &Flow> {
        self.live.flows().iter().chain(&self.captured.flows)
    }

    pub fn nic_ports(&self) -> impl Iterator<Item = &Meter> {
        self.ports.iter().filter(|meter| meter.source == SourceKind::Nic)
    }

    /// The NICs' ports that have gone lately.
    pub fn vanished_ports(&self) -> &[Meter] {
        &self.vanished
    }

    /// In the order in which they were first heard of.
    pub fn switch_ports(&self) -> impl Iterator<Item = &Meter> {
        self.ports.iter().filter(|meter| meter.source == SourceKind::Sflow)
    }

    pub fn queue_pairs(&self) -> &[QueuePair] {
        self.queue_pairs.as_deref().unwrap_or_default()
    }

    /// The last interval. `flows` is what [`LiveFlows::take_interval`] gave for it.
    /// There is none after the first poll, whose counts were made at some unknown time.
    pub fn interval<'a>(&'a self, flows: &'a [Flow]) -> Option<Window<'a>> {
        // While a driver does not answer, its last interval stands, so no episode ends unseen.
        let ports = self.ports.iter().filter(|meter| meter.port.is_roce());
        Some(Window {
            span: Some(self.closed?.back(self.length?)),
            flows: flows.iter().collect(),
            pauses: self.link_layer.last_interval.iter().collect(),
            ports: ports.filter_map(Meter::last_interval).collect(),
            queue_pairs: self.queue_pairs().iter().filter(|qp| !qp.is_closed()).collect(),
            ..Window::default()
        })
    }

    /// Everything so far.
    pub fn whole(&self, totals: Totals) -> Window<'_> {
        let mut window = self.without_traffic();
        let returned = self.ports.iter().filter(|meter| meter.has_been_away);
        window.gaps.extend(returned.map(|meter| Gap::PortVanished(meter.entity())));
        Window {
            flows: self.live.with_remembered().chain(&self.captured.flows).collect(),
            totals,
            pauses: self.link_layer.pauses.iter().chain(&self.captured.pauses).collect(),
            dcbx: self.link_layer.dcbx.iter().chain(&self.captured.dcbx).collect(),
            probed: self.probed.iter().collect(),
            watches_pauses: self.link_layer.is_watched,
            ..window
        }
    }

    /// Everything so far about ports and queue pairs.
    pub fn without_traffic(&self) -> Window<'_> {
        let ports = self.ports.iter().chain(&self.vanished).filter(|meter| meter.port.is_roce());
        let vanished = self.vanished.iter().map(|meter| Gap::PortVanished(meter.entity()));
        Window {
            span: self.span(),
            ports: ports.map(Meter::whole).collect(),
            queue_pairs: self.queue_pairs().iter().collect(),
            gaps: self.gaps.iter().cloned().chain(vanished).collect(),
            ..Window::default()
        }
    }

    fn span(&self) -> Option<Span> {
        let closed = self.closed?;
        let length = closed.monotonic - self.began?;
        if length.is_zero() || self.has_older_counts {
            return self.captured.span;
        }
        Some(closed.back(length))
    }
}
