//! Marks and counts RoCEv2 and TCP with eBPF, and sets the traffic class of a host or a job.
//!
//! All that rocemark changes in packets, jobs and a host's settings is decided in this crate. It
//! makes its calls through `roce-linux`, and its BPF programs are built from `roce-ebpf`. Errors are
//! [`anyhow`]'s, with the cause and the fix in words. Warnings go to the [`log`] crate.
//!
//! # Example
//!
//! It needs `CAP_BPF`, `CAP_NET_ADMIN` and `CAP_PERFMON`. To stay attached after the process has
//! ended, set [`datapath::AttachRequest::pins`].
//!
//! ```no_run
#![doc = include_str!("../examples/mark.rs")]
//! ```
//!
//! # What it changes
//!
//! | What | By | It ends |
//! |---|---|---|
//! | tc or XDP programs on interfaces. They set the DSCP and ECN bits of packets in the modes `fill` and `rewrite`, and drop packets in `drop`. On a mirror port they can discard the copies. | [`datapath::Attachment`] | When that is dropped, or if pinned with [`datapath::detach`]. After SIGKILL a clsact filter stays until the next start, and stops dropping. |
//! | A clsact qdisc, on kernels without tcx | The same | Never, as others may use it. |
//! | Kprobes on `ib_uverbs`. In any mode but `observe`, they write the traffic class and service level into a job's request, in its memory, as a queue pair connects. | The same, with [`datapath::AttachRequest::rdma`] | Like the programs, or with [`datapath::detach_rdma`]. Queue pairs keep their class. |
//! | The flow label in the same request, if that is 0, and one more kprobe | [`datapath::PinDir::steer`] | With [`datapath::PinDir::clear_steering`], or with the verbs kprobe. Queue pairs keep their label. |
//! | Pins in a directory on bpffs | The same, with [`datapath::AttachRequest::pins`] | With [`datapath::detach`], or a reboot. |
//! | A file in `/run/rocemark` that says which classes are corrected | [`datapath::rdma::ClassNotice`] | With the kprobes. |
//! | Promiscuous mode on interfaces | [`datapath::Promiscuous`] | With the process, however that ends. |
//! | Kprobes that only read, on `ib_core` or `ib_uverbs` | [`ib_core::IbCoreProbe`], [`datapath::rdma::VerbsProbe::watch`] | With the process. |
//! | A NIC's counter sets and optional counters, and their journal in `/run/rocemark` | [`counter_sets::Binder`] | With [`counter_sets::Binder::restore`], or after a kill [`counter_sets::undo_abandoned`]. |
//! | TCP's ECN sysctls, RDMA's default and forced ToS, DCQCN, PFC, ETS, the DSCP table and link pause. Some take a link down for a moment. The old values go into a journal first. | [`apply::Work::carry_out`] | With [`apply::Work::to_revert`], or a reboot. |
//! | A device's directory in configfs | [`configfs::OPEN`], [`apply`] | Right after the read or write. |
//! | The environment of a job that is about to start, and a library that it preloads | [`exec::Classes::set`] | With the job. The library stays in the user's temporary directory. |
//! | The environment of a job that Slurm or a container runtime is about to start | [`tenants::variables`] | With the job. |
//! | A note in `/run/rocemark/jobs` of what each job is, and a socket beside it | [`tenants::slurm::prolog`], [`tenants::Barrier`] | With the job, and with the agent. |
//! | This process's capabilities, and its limit of open files | [`privilege`], [`datapath::Attachment::start`] | With the process. |
//!
//! A [`datapath::DatapathView`] writes only to the flow table, and only if it is told to free idle
//! flows.
#![deny(missing_docs, unsafe_code)]

pub mod apply;
pub mod configfs;
pub mod counter_sets;
pub mod datapath;
pub mod exec;
pub mod ib_core;
mod lock_holder;
pub mod privilege;
pub mod tenants;

/// The policies, flows and ports that this crate takes and returns.
pub use roce_model as model;
