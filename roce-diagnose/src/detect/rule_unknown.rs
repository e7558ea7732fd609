//! Queue pairs of a job whose tenant is not known well enough to judge them.

use roce_model::policy::{Holds, Wanted};
use roce_model::text::count;
use roce_model::{Course, Finding, Kind, Rocemark, Status, fix};

use crate::jobs::{JobClass, job_classes};
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "rule-unknown",
    course: Course::Persistent,
    statuses: "unknown",
    raised: "It is not known whether a rule by tenant is for a job, so the class of its queue pairs \
             is not judged. A history and a bundle have no labels of pods.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    if !scene.policy.has_tenants() {
        return Vec::new();
    }
    let finding = |job: JobClass<'_>| {
        let owner = &job.queue_pairs[0].owner;
        let reached = scene.policy.rules_reached(owner.cgroup.as_deref(), &owner.tenant);
        let doubtful = reached.into_iter().find(|reached| {
            reached.rule.is_by_tenant()
                && reached.holds == Holds::Maybe
                && reached.by_roce != Holds::Never
        })?;
        let message = format!(
            "{} at DSCP {}; it is not known whether the rule {:?} is for this job",
            count(job.queue_pairs.len(), "QP"),
            job.dscp,
            doubtful.rule.name
        );
        let advice =
            fix!["on its node, see ", Rocemark::Status, " and ", Rocemark::Qps, " as root"];
        Some(job.finding(KIND, Status::Unknown, message).fix(advice))
    };
    let unjudged = job_classes(scene).into_iter().filter(|job| job.wanted == Wanted::Unknown);
    unjudged.filter_map(finding).collect()
}
