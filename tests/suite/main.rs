//! The real binary and the real programs, on files and in network namespaces.

#[path = "../support/mod.rs"]
mod support;

mod agreement;
mod apply;
mod apply_journal;
mod apply_links;
mod boot_script;
mod captures;
mod check_host;
mod check_job;
mod check_manifest;
mod check_switch;
mod congestion;
mod daemon;
mod docs;
mod episodes;
mod exec;
mod findings;
mod fleet;
mod limits;
mod listing;
mod live;
mod memory;
mod neighbours;
mod nic;
mod observability;
mod order;
mod packets;
mod pairing;
mod path_mtu;
mod pause_storms;
mod pinned;
mod policy_in_force;
mod presentation;
mod release;
mod render;
mod sequence;
mod sflow;
mod site_policy;
mod trials;
mod tunnels;
mod two_points;
mod upgrade;
