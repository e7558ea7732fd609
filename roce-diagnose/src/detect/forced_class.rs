//! A device-wide class that beats a job's own.

use roce_model::{Course, Finding, Kind, Status};

use crate::jobs::{JobClass, job_classes};
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "forced-class",
    course: Course::Persistent,
    statuses: "warn",
    raised: "The device-wide class beats what a job asked for.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    // A forced class that the policy does not allow is `mismarked`.
    let is_beaten = |job: &JobClass<'_>| job.should_be().is_none() && job.overridden().is_some();
    let finding = |job: JobClass<'_>| {
        job.finding(KIND, Status::Warn, job.describe())
            .fix("to let jobs choose, write -1 to the device's tc/N/traffic_class")
    };
    job_classes(scene).into_iter().filter(is_beaten).map(finding).collect()
}
