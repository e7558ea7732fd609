//! What rocemark's kernel programs and its user side share: the packet parser, the verdict, the
//! counting rules and the layout of the maps.
//!
//! The kernel and `rocemark read` run this same code, so they cannot disagree, and it can be tested
//! and fuzzed without root. The crate follows rocemark's needs and promises no stable API.
#![no_std]
#![cfg_attr(target_arch = "bpf", feature(core_intrinsics))]
#![cfg_attr(target_arch = "bpf", allow(internal_features, reason = "the only way to BPF atomics"))]

pub mod cm;
pub mod control;
pub mod count;
pub mod follow;
pub mod frame;
pub mod key;
pub mod order;
pub mod packet;
pub mod parse;
pub mod plain;
pub mod probe;
pub mod rewrite;
pub mod shared;
pub mod table;
pub mod tenant;
pub mod totals;
pub mod verbs;
pub mod verdict;
