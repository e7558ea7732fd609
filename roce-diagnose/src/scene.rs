//! A window, made ready for the detectors: each flow once, and grouped by its hosts.

use std::cell::OnceCell;

use roce_model::flows::{Flow, Summary, sightings};
use roce_model::policy::{Policy, Thresholds};
use roce_model::{Observation, Window};

use crate::path::{self, HostPair};
use crate::place::PortOrPair;
use crate::points::{self, Comparison};
use crate::slowed::{self, Receiver};
use crate::{lists, usual};

pub struct Scene<'a> {
    pub window: &'a Window<'a>,
    /// The window's, each with its like.
    pub ports: Vec<Observation<'a>>,
    pub policy: &'a Policy,
    pub thresholds: &'a Thresholds,
    pub summary: Summary,
    /// One sighting of each flow, the most troubled first.
    pub flows: &'a [&'a Flow],
    /// The same, of the sightings that show a flow's marking as its sender set it. MRC is left out,
    /// as the policy has no classes for it.
    pub as_sent: &'a [&'a Flow],
    /// Without MRC, whose feedback is not read.
    pub paths: Vec<HostPair<'a>>,
    /// What differs between points that saw the same flow.
    pub points: &'a Comparison<'a>,
    slowed: OnceCell<Vec<Receiver<'a>>>,
}

impl<'a> Scene<'a> {
    pub fn look_at<T>(
        window: &Window<'_>,
        policy: &Policy,
        look: impl FnOnce(&Scene<'_>) -> T,
    ) -> T {
        let likes = usual::likes(&window.ports);
        let ports = window.ports.iter().map(|&port| usual::among(port, &likes)).collect();
        let points = points::compare(&window.flows, policy);
        let distinct = sightings::distinct(window.flows.iter().copied());
        let flows: Vec<&Flow> = distinct.iter().map(|flow| &**flow).collect();
        let unaltered = points.has_altered().then(|| {
            sightings::distinct(lists::those(&window.flows, |flow| !points.is_altered(flow)))
        });
        let as_sent: Option<Vec<&Flow>> = unaltered
            .as_ref()
            .map(|flows| flows.iter().map(|flow| &**flow).filter(|flow| !flow.is_mrc()).collect());
        let has_mrc = flows.iter().any(|flow| flow.is_mrc());
        let without_mrc = has_mrc.then(|| lists::those(&flows, |flow| !flow.is_mrc()));
        let without_mrc = without_mrc.as_deref().unwrap_or(&flows);
        let by_hosts = path::by_hosts(without_mrc);
        look(&Scene {
            window,
            ports,
            policy,
            thresholds: &policy.thresholds,
            summary: window.totals.summary(),
            flows: &flows,
            as_sent: as_sent.as_deref().unwrap_or(without_mrc),
            paths: path::between_hosts(&by_hosts),
            points: &points,
            slowed: OnceCell::new(),
        })
    }

    pub fn places(&self) -> impl Iterator<Item = PortOrPair<'_>> {
        self.paths.iter().map(PortOrPair::Path).chain(self.ports.iter().map(PortOrPair::Port))
    }

    /// The hosts to which some flow is being slowed, the one with the most such flows first.
    pub fn slowed_receivers(&self) -> &[Receiver<'a>] {
        self.slowed.get_or_init(|| slowed::receivers(self.flows, &self.paths, self.thresholds))
    }
}
