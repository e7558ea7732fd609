//! Whether flows are being slowed, by their CE marks or their CNPs. One test serves a flow, and all
//! flows between two hosts.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use roce_model::flows::{Flow, Signal, Stretch};
use roce_model::policy::Thresholds;

use crate::lists::{sum, those};
use crate::path::HostPair;

/// Flows whose marks are judged together.
#[derive(Clone, Copy)]
pub struct Marked<'a>(pub &'a [&'a Flow]);

/// A signal that shows congestion.
#[derive(Clone, Copy)]
pub struct MarkSign {
    pub signal: Signal,
    pub whole: Stretch,
    /// The part that shows it, where the whole does not.
    pub burst: Option<Stretch>,
}

impl Marked<'_> {
    /// `None` if the signal is not in view.
    pub fn whole(self, signal: Signal) -> Option<Stretch> {
        let Self(flows) = self;
        let marks = flows.iter().filter_map(|flow| match signal {
            Signal::Ce if flow.uncounted().ce => None,
            Signal::Ce => Some(flow.counts().ce()),
            Signal::Cnp => Some(flow.received()?.cnp),
        });
        let marks = marks.reduce(u64::saturating_add)?;
        let packets = sum(flows, |flow| if flow.uncounted().packets { 0 } else { flow.packets() });
        Some(Stretch { marks, packets })
    }

    fn burst(self, signal: Signal, thresholds: &Thresholds) -> Option<Stretch> {
        let Self([flow]) = self else { return None };
        let densest = flow.marks(signal)?.densest();
        densest.is_lasting(signal, thresholds).then_some(densest)
    }

    fn sign(self, signal: Signal, thresholds: &Thresholds) -> Option<MarkSign> {
        let whole = self.whole(signal)?;
        if whole.is_congested(signal, thresholds) {
            return Some(MarkSign { signal, whole, burst: None });
        }
        Some(MarkSign { signal, whole, burst: Some(self.burst(signal, thresholds)?) })
    }

    /// One that holds throughout goes before a burst, and CE marks before CNPs.
    fn best_sign(self, thresholds: &Thresholds) -> Option<MarkSign> {
        let signs = [Signal::Ce, Signal::Cnp].map(|signal| self.sign(signal, thresholds));
        signs.into_iter().flatten().min_by_key(|sign| sign.burst.is_some())
    }
}

pub enum Victim<'a> {
    Flow(&'a Flow),
    /// Marks can be spread too thinly over these flows for any one to show.
    Together(Vec<&'a Flow>),
    /// The CNPs are for queue pairs that were not seen or not paired.
    Untraced,
}

pub struct Slowed<'a> {
    pub sender: IpAddr,
    pub victim: Victim<'a>,
    pub sign: MarkSign,
}

/// What is known of the traffic to one host.
pub struct Receiver<'a> {
    pub address: IpAddr,
    /// All that carry data to it.
    pub flows: Vec<&'a Flow>,
    pub slowed: Vec<Slowed<'a>>,
}

pub fn receivers<'a>(
    flows: &[&'a Flow],
    paths: &[HostPair<'a>],
    thresholds: &Thresholds,
) -> Vec<Receiver<'a>> {
    let flows = those(flows, |flow| !flow.is_feedback_only());
    let alone = flows.iter().filter_map(|&flow| {
        let (sender, receiver) = flow.hosts();
        let sign = Marked(&[flow]).best_sign(thresholds)?;
        Some((receiver, Slowed { sender, victim: Victim::Flow(flow), sign }))
    });
    let on_paths = paths
        .iter()
        .filter_map(|path| on_path(path, thresholds).map(|slowed| (path.hosts().1, slowed)));
    let mut receivers = BTreeMap::new();
    for (address, slowed) in alone.chain(on_paths) {
        let new = || Receiver { address, flows: Vec::new(), slowed: Vec::new() };
        receivers.entry(address).or_insert_with(new).slowed.push(slowed);
    }
    for &flow in &flows {
        if let Some(receiver) = receivers.get_mut(&flow.hosts().1) {
            receiver.flows.push(flow);
        }
    }
    let mut receivers: Vec<Receiver<'a>> = receivers.into_values().collect();
    receivers.sort_by_key(|receiver| Reverse(receiver.slowed.len()));
    receivers
}

fn on_path<'a>(path: &HostPair<'a>, thresholds: &Thresholds) -> Option<Slowed<'a>> {
    let stray = Stretch { marks: path.stray_cnps(), packets: sum(path.flows, Flow::packets) };
    if stray.is_congested(Signal::Cnp, thresholds) {
        let sign = MarkSign { signal: Signal::Cnp, whole: stray, burst: None };
        return Some(Slowed { sender: path.hosts().0, victim: Victim::Untraced, sign });
    }
    let flows = path.data_flows();
    if flows.iter().any(|&flow| Marked(&[flow]).best_sign(thresholds).is_some()) {
        return None;
    }
    let sign = Marked(&flows).best_sign(thresholds)?;
    Some(Slowed { sender: path.hosts().0, victim: Victim::Together(flows), sign })
}
