//! How rocemark talks to Linux: netlink, ethtool, sysfs and verbs. [`host`] reads a node with them.
//!
//! What sets something here is only the call. Whether to make it is decided in `roce-enforce`.
#![deny(unsafe_code)]

mod background;
pub mod btf;
pub mod clock;
pub mod configfs;
pub mod dcb;
pub mod ethtool;
pub mod host;
pub mod injector;
pub mod lease;
pub mod linux;
pub mod memory;
pub mod namespace;
pub mod netlink;
pub mod nldev;
pub mod pods;
pub mod program;
pub mod registers;
mod root;
pub mod routes;
pub mod signals;
pub mod tap;
pub mod tcpdump;
pub mod trace;
pub mod uverbs;
pub mod verbs;

pub use background::Background;
pub use root::Root;
