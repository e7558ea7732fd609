//! What changes a packet or a job: the BPF programs, their pinned state, and `exec`.

mod neighbours;
mod policy_in_force;
mod stacked;
mod trials;
mod upgrade;
