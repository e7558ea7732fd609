//! RDMA devices that may be out of view.

use roce_model::host::OutOfReach;
use roce_model::text::some_of;
use roce_model::{Course, Finding, Gap, Kind, Status};

use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "rdma-namespaces",
    course: Course::Persistent,
    statuses: "unknown",
    raised: "An RDMA device in a pod's network namespace cannot be read, or may be left out.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let gaps = &scene.window.gaps;
    let devices = gaps.iter().filter_map(|gap| match gap {
        Gap::OutOfReach { device, why } => Some((device, *why)),
        _ => None,
    });
    let out_of_reach = |(why, names): (OutOfReach, Vec<String>)| {
        let message = "its counters and queue pairs are unknown";
        let finding = Finding::new(KIND, Status::Unknown, some_of(&names, 4), message);
        finding.subjects(names).cause(why.cause()).fix(why.fix())
    };
    let without_verbs = gaps.contains(&Gap::ExclusiveNamespaces).then(|| {
        finding()
            .cause("such devices are found through ib_uverbs, which is not in view")
            .fix("load it with `modprobe ib_uverbs`")
    });
    OutOfReach::group(devices).into_iter().map(out_of_reach).chain(without_verbs).collect()
}

pub fn finding() -> Finding {
    let message = "RDMA is in exclusive namespace mode: a device that was moved into a pod \
                   is left out";
    Finding::new(KIND, Status::Unknown, "host", message)
        .fix("run rocemark in that pod's network namespace too")
}
