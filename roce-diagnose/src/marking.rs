//! What several detectors need to know about a flow's class.

use roce_model::flows::Flow;
use roce_model::policy::Dscp;
use roce_model::{Entity, Fix, Mistake, Rocemark, Status, fix};

use crate::lists::{grouped, sum};
use crate::scene::Scene;
use crate::thresholds::DATA_PACKET_BYTES;

pub const CM_QP: u32 = 1;

pub fn cnps(flow: &Flow) -> u64 {
    flow.carried().map_or(0, |carried| carried.cnp)
}

/// Whether it is known to carry a job's data. A flow can be neither this nor feedback only.
pub fn carries_data(flow: &Flow) -> bool {
    let has_requests = flow.is_roce() && flow.reading().requests.is_some();
    let has_payload = flow.counts().bytes() / flow.packets().max(1) > DATA_PACKET_BYTES;
    flow.dest_qp() != Some(CM_QP) && (has_requests || has_payload)
}

/// Its packets that differed from the policy and were not rewritten.
pub fn left_wrong(flow: &Flow) -> u64 {
    flow.counts().mismarked().saturating_sub(flow.counts().rewritten())
}

/// Its latest DSCP, if the policy wants another.
fn wrong_dscp(flow: &Flow) -> Option<Dscp> {
    let (found, _) = flow.marking()?;
    (flow.reading().wanted_dscp? != found).then_some(found)
}

/// The wrong class that these RoCE flows all keep to the end, if there is one.
pub fn shared_mistake(flows: &[&Flow]) -> Option<Mistake> {
    let found = wrong_dscp(flows.first()?)?;
    let shares_it =
        |flow: &&Flow| flow.is_roce() && left_wrong(flow) > 0 && wrong_dscp(flow) == Some(found);
    flows.iter().all(shares_it).then_some(Mistake::RoceClass(found))
}

pub fn job_fix(dscp: Dscp) -> Fix {
    fix![
        "start the job with ",
        Rocemark::Exec.with(format!("--dscp {dscp} -- CMD")),
        format!(", or set NCCL_IB_TC={}; ", dscp.with_ect()),
        Rocemark::CheckJob.with("--pid PID"),
        " shows which setting wins"
    ]
}

/// The flows of one host that are in the same wrong class.
pub struct WrongFlows<'a> {
    pub host: Entity,
    pub is_roce: bool,
    pub found: Option<Dscp>,
    pub wanted: Option<Dscp>,
    pub flows: Vec<&'a Flow>,
}

impl WrongFlows<'_> {
    pub fn are_all_rewritten(&self) -> bool {
        sum(&self.flows, left_wrong) == 0
    }

    pub fn status(&self) -> Status {
        if self.are_all_rewritten() { Status::Warn } else { Status::Fail }
    }
}

pub fn wrong_flows<'a>(scene: &Scene<'a>) -> Vec<WrongFlows<'a>> {
    let class = |flow: &Flow| {
        let class = (flow.hosts().0, flow.is_roce(), wrong_dscp(flow), flow.reading().wanted_dscp);
        (flow.counts().mismarked() > 0).then_some(class)
    };
    let group = |((host, is_roce, found, wanted), flows)| WrongFlows {
        host: Entity::host(host),
        is_roce,
        found,
        wanted,
        flows,
    };
    grouped(scene.as_sent, class).into_iter().map(group).collect()
}
