//! A bond that sends over one member.

use roce_model::{Course, Finding, Kind, Metric, Observation, Status};

use crate::place::PortOrPair;
use crate::scene::Scene;
use crate::thresholds::{BOND_BYTES, LOPSIDED_BOND};

pub const KIND: &Kind = &Kind {
    id: "bond-imbalance",
    course: Course::Persistent,
    statuses: "warn",
    raised: "One member sent 90% of a bond's 100 MiB or more.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    scene.window.ports.iter().filter_map(at_port).collect()
}

fn at_port(port: &Observation<'_>) -> Option<Finding> {
    let mut sent = Vec::new();
    for (member, name) in (0..=u8::MAX).zip(port.meter.port.link_names()) {
        sent.push((port.values.get(Metric::MemberTxBytes.at(member))?, name));
    }
    let total: f64 = sent.iter().map(|(bytes, _)| *bytes as f64).sum();
    let &(most, name) = sent.iter().max()?;
    let share = most as f64 / total;
    if sent.len() < 2 || total < BOND_BYTES || share < LOPSIDED_BOND {
        return None;
    }
    let finding = PortOrPair::Port(port)
        .finding(
            KIND,
            Status::Warn,
            &format!("{name} sent {:.0}% of the bond's bytes", 100.0 * share),
        )
        .evidence(port.values.of(Metric::MemberTxBytes))
        .cause(
            "a queue pair stays on one member, whatever Linux's hash policy says; or the bond is \
             active-backup",
        )
        .fix("use more queue pairs: NCCL_IB_QPS_PER_CONNECTION=2 or more");
    Some(finding)
}
