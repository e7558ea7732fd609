//! Other systems' configuration files.

pub mod manifest;
pub mod sonic;
