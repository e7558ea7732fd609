//! The checks, and the configuration that `render` writes for them.

mod boot_script;
mod classes;
mod files;
mod fleet;
mod host;
mod host_hardware;
mod job;
mod job_libraries;
mod job_needs;
mod manifest;
mod node;
mod probe;
mod probe_self;
mod render;
mod site_policy;
mod switch;
mod switch_dialects;
mod switch_verdicts;
mod tuning;
mod workloads;
