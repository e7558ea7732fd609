//! The flows that a switch's pauses stop at their sender. They may be victims or culprits.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use roce_common::key::FlowKey;
use roce_model::flows::{Flow, Pause};
use roce_model::policy::Policy;
use roce_model::text::some_of;
use roce_model::{Entity, Finding};

use crate::scene::Scene;

pub struct HeldBack<'a> {
    /// As they were seen on the paused link.
    flows: BTreeMap<FlowKey, &'a Flow>,
    policy: &'a Policy,
}

impl<'a> HeldBack<'a> {
    pub fn by(storms: &[&Pause], scene: &Scene<'a>) -> Self {
        let keys: BTreeSet<&FlowKey> = storms.iter().flat_map(|pause| &pause.held_back).collect();
        let held = scene.window.flows.iter().filter(|flow| keys.contains(&flow.key));
        Self { flows: held.map(|&flow| (flow.key, flow)).collect(), policy: scene.policy }
    }

    /// Adds those of the paused priority that carry data, the largest first.
    pub fn name_in(&self, mut finding: Finding, pause: &Pause) -> Finding {
        let mut flows: Vec<&Flow> =
            pause.held_back.iter().filter_map(|key| self.flows.get(key).copied()).collect();
        flows.retain(|flow| !flow.is_feedback_only());
        if pause.priority.is_some() {
            flows.retain(|flow| priority(flow, self.policy) == pause.priority);
        }
        if flows.is_empty() {
            return finding;
        }
        flows.sort_by_key(|flow| Reverse(flow.counts().bytes()));
        let names = some_of(flows.iter().map(|flow| flow.name()), 3);
        finding.message += &format!("; that held back {names}");
        finding.involving(flows.into_iter().map(Entity::flow))
    }
}

/// `None` if its DSCP and its VLAN tag disagree, as no capture tells which the NIC goes by.
fn priority(flow: &Flow, policy: &Policy) -> Option<u8> {
    let (dscp, pcp) = flow.marking()?;
    let roce = &policy.roce;
    let by_dscp = if dscp == roce.dscp {
        roce.priority
    } else if dscp == roce.cnp_dscp {
        roce.cnp_priority
    } else {
        dscp.default_priority()
    };
    (pcp == 0 || pcp == by_dscp).then_some(by_dscp)
}
