//! Real RDMA programs over Soft-RoCE. `cargo xtask vm` runs these inside a guest, one at a time.

#[path = "../support/mod.rs"]
mod support;

mod classes;
mod counting;
mod fabric;
mod first_use;
mod jobs;
mod logs;
mod nccl;
mod neighbours;
mod node;
mod probe;
mod probe_self;
mod queue_pairs;
mod service;
mod settings;
mod slurm;
mod steering;
mod strict_verifier;
mod upgrade;
mod verbs;
mod verbs_in_pods;
mod verbs_life;
mod why;
