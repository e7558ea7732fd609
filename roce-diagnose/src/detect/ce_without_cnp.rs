//! CE marks that slow no sender, as no CNP answers them.

use roce_model::policy::Thresholds;
use roce_model::text::count;
use roce_model::{Course, Finding, Kind, Metric, Rocemark, Status, fix};

use crate::dcqcn;
use crate::place::PortOrPair;
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "ce-without-cnp",
    course: Course::Persistent,
    statuses: "warn; unknown if the way back is not seen, or the fabric [may run without \
               DCQCN](#fabrics-without-dcqcn)",
    raised: "`min_marks` CE marks get no CNP. Soft-RoCE never sends any.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let expects_cnps = dcqcn::is_expected(scene);
    scene.places().filter_map(|place| at(place, scene.thresholds, expects_cnps)).collect()
}

fn at(place: PortOrPair<'_>, thresholds: &Thresholds, expects_cnps: bool) -> Option<Finding> {
    let ce = place.get(Metric::CeReceived)?;
    if ce < thresholds.min_marks {
        return None;
    }
    let marks = count(ce, "CE mark");
    let finding = match (place, place.get(Metric::CnpSent)) {
        (PortOrPair::Path(path), _) if path.has_samples() => return None,
        (PortOrPair::Path(path), None) if path.feedback().is_none() => place
            .finding(KIND, Status::Unknown, &format!("{marks}, and the way back is not in view"))
            .cause("only one direction passes this point")
            .fix("mirror or capture both directions"),
        (_, Some(0)) if !expects_cnps => place
            .finding(KIND, Status::Unknown, &format!("{marks} and no CNP"))
            .cause(
                "no host in view shows DCQCN: the fabric may run on PFC alone; Soft-RoCE never \
                 sends CNPs",
            )
            .fix(fix![
                "nothing, if that is meant; otherwise run ",
                Rocemark::CheckHost,
                " on the receiver"
            ]),
        (PortOrPair::Path(_), Some(0)) => place
            .finding(
                KIND,
                Status::Warn,
                &format!("{marks} and no CNP back, so the sender never slows down"),
            )
            .cause(
                "DCQCN is off on the receiver, or its CNPs are dropped; Soft-RoCE never sends any",
            )
            .fix(fix!["run ", Rocemark::CheckHost, " on the receiver"]),
        (PortOrPair::Port(_), Some(0)) => place
            .finding(KIND, Status::Warn, &format!("it received {marks} and sent no CNP"))
            .cause("DCQCN is off for this priority, so senders never slow down")
            .fix(fix!["run ", Rocemark::CheckHost]),
        _ => return None,
    };
    let marked = place.flows(|flow| flow.counts().ce() > 0);
    Some(finding.in_flows(&marked).evidence(place.values(&[Metric::CeReceived, Metric::CnpSent])))
}
