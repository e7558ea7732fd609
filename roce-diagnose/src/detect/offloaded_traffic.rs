//! RDMA traffic that a NIC moved past the BPF programs.

use roce_common::packet::Class;
use roce_model::flows::{SourceKind, Total};
use roce_model::policy::Mode;
use roce_model::text::count;
use roce_model::{Course, Finding, Gap, Kind, Meter, Metric, Rocemark, Status, fix};

use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "offloaded-traffic",
    course: Course::Persistent,
    statuses: "warn; unknown if `--rdma` sets their class",
    raised: "The NIC moved `offloaded_packets` more RDMA packets than BPF saw.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let bypass = scene.window.gaps.iter().find_map(|gap| match gap {
        Gap::HardwareBypass { covered, rewrites } => Some((covered, *rewrites)),
        _ => None,
    });
    let Some((covered, rewrites)) = bypass else { return Vec::new() };
    let cover = |meter: &Meter| match (covered.contains(&meter.port.name()), rewrites) {
        (true, true) => Cover::Rewritten,
        (true, false) => Cover::Observed,
        (false, _) => Cover::None,
    };
    let meters = scene.window.ports.iter().map(|port| port.meter);
    let hardware =
        meters.filter(|meter| meter.source == SourceKind::Nic && !meter.port.is_software());
    hardware.filter_map(|meter| at_port(meter, cover(meter), scene)).collect()
}

/// What the verbs kprobe does for a port's queue pairs.
enum Cover {
    None,
    Observed,
    Rewritten,
}

fn at_port(meter: &Meter, cover: Cover, scene: &Scene<'_>) -> Option<Finding> {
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
    let to_see = fix!["see them with ", Rocemark::Nic, ", --capture or a mirror"];
    let (status, reach, fix) = match cover {
        Cover::None => (
            Status::Warn,
            "Rewrite and drop do not reach them, and --rdma does not cover this port",
            fix![
                "set their class with ",
                Rocemark::Enforce(Mode::Rewrite),
                ", or with ",
                Rocemark::Apply,
                " and ",
                Rocemark::Exec,
                "; "
            ],
        ),
        Cover::Observed => (
            Status::Warn,
            "--rdma covers this port, but only records the class of its queue pairs",
            fix![Rocemark::Status, " tells why, and ", Rocemark::Qps, " their class; "],
        ),
        Cover::Rewritten => (
            Status::Unknown,
            "--rdma covers this port, and sets the class of its queue pairs as they connect",
            fix![Rocemark::Qps, " shows their class; "],
        ),
    };
    let moved = count(moved, "RDMA packet");
    let message =
        format!("offloaded, not observed: the NIC moved {moved}, and BPF saw {seen}. {reach}");
    let finding = Finding::about(KIND, status, meter.entity(), message)
        .cause("an RDMA NIC builds and consumes its packets itself");
    Some(finding.fix(fix.then(to_see)))
}
