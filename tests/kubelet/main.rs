//! The chart's pod and NCCL under a real kubelet and containerd. `cargo xtask kubelet` runs each of
//! these tests in a guest of its own.

#[path = "../guest/fabric.rs"]
#[allow(dead_code, reason = "the guest tests use the rest")]
mod fabric;
#[path = "../support/mod.rs"]
mod support;

mod agent;
mod job;
mod node;
mod tenants;
mod timing;
