//! What is shipped beside the code: packages, the Helm chart, alerts and the dashboard.

#[path = "../support/mod.rs"]
mod support;

mod alerts_replay;
mod apparmor;
mod image;
mod kubernetes;
mod monitoring;
mod packages;
