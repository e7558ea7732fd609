//! Queue pairs that share so few source ports that they share a path.

use std::collections::BTreeSet;

use roce_model::flows::Transport;
use roce_model::text::count;
use roce_model::{Course, Finding, Kind, Status};

use crate::lists::those;
use crate::path::HostPair;
use crate::scene::Scene;
use crate::thresholds::ENOUGH_PORTS;

pub const KIND: &Kind = &Kind {
    id: "low-port-entropy",
    course: Course::Persistent,
    statuses: "warn",
    raised: "`entropy_qps` or more between two hosts have fewer than `entropy_ratio` source \
             ports each, and fewer than 16 in all.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let finding = |path: &HostPair<'_>| {
        let senders = those(path.flows, |flow| {
            flow.reading().requests.is_some() || flow.transport() == Some(Transport::Uc)
        });
        let ports: Vec<u16> = senders.iter().filter_map(|flow| flow.src_port()).collect();
        let distinct = ports.iter().collect::<BTreeSet<_>>().len();
        let are_varied = distinct >= ENOUGH_PORTS
            || distinct as f64 >= scene.thresholds.entropy_ratio * ports.len() as f64;
        if (ports.len() as u64) < scene.thresholds.entropy_qps || are_varied {
            return None;
        }
        let message = format!(
            "{} queue pairs share {}, so ECMP and bonds put them on as few paths",
            ports.len(),
            count(distinct, "UDP source port")
        );
        let finding = Finding::about(KIND, Status::Warn, path.entity(), message)
            .in_flows(&senders)
            .cause("the library gives its queue pairs one source port or flow label")
            .fix(
                "let it vary them (UCX_IB_NUM_PATHS), or have the switches hash on the destination \
                 QP too",
            );
        Some(finding)
    };
    scene.paths.iter().filter_map(finding).collect()
}
