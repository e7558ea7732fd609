//! What rocemark knows about traffic, hosts and their policy. This crate does no I/O.

pub mod allowance;
mod entity;
mod finding;
pub mod flows;
pub mod host;
pub mod listing;
pub mod policy;
pub mod text;

pub use entity::Entity;
pub use finding::{Finding, Status, any_fail, worst_first};
