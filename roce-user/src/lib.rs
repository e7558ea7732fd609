pub mod datapath;
pub mod flows;
mod netlink;
pub mod policy;
mod text;
