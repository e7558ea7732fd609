//! The checks, and the configuration that `render` writes for them.

mod boot_script;
mod host;
mod job_libraries;
mod job_needs;
mod manifest;
mod probe;
mod probe_self;
mod render;
mod site_policy;
