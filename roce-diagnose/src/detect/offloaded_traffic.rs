//! RDMA traffic that a NIC moved past the BPF programs.

use roce_common::packet::Class;
use roce_model::flows::{SourceKind, Total};
use roce_model::text::count;
use roce_model::{Course, Finding, Gap, Kind, Meter, Metric, Status};

use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "offloaded-traffic",
    course: Course::Standing,
    statuses: "warn",
    raised: "The NIC moved `offloaded_packets` more RDMA packets than BPF saw.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    if !scene.window.gaps.contains(&Gap::HardwareBypass) {
        return Vec::new();
    }
    let meters = scene.window.ports.iter().map(|port| port.meter);
    let hardware =
        meters.filter(|meter| meter.source == SourceKind::Nic && !meter.port.is_software());
    hardware.filter_map(|meter| at_port(meter, scene)).collect()
}

fn at_port(meter: &Meter, scene: &Scene<'_>) -> Option<Finding> {
    let moved = meter.growth.sum(&[Metric::RxPackets, Metric::TxPackets])?;
    let is_here = |name: &str| meter.port.interfaces().any(|own| own == name);
    let is_seen_here = |total: &Total| {
        total.origin.source == SourceKind::Bpf
            && matches!(total.class, Class::Roce | Class::Cnp)
            && total.origin.interface.as_deref().is_some_and(is_here)
    };
    let seen = scene.window.totals.sum(is_seen_here).packets();
    if moved.saturating_sub(seen) < scene.thresholds.offloaded_packets {
        return None;
    }
    let message = format!(
        "offloaded, not observed: the NIC moved {}, and BPF saw {seen}. Rewrite and drop do not \
         reach them",
        count(moved, "RDMA packet")
    );
    let finding = Finding::about(KIND, Status::Warn, meter.entity(), message)
        .cause("an RDMA NIC builds and consumes its packets itself")
        .fix(
            "set their class with `rocemark apply` and `rocemark exec`; see them with `rocemark \
             qps`, `rocemark nic` or a mirror",
        );
    Some(finding)
}
