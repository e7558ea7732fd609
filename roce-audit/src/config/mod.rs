//! Other systems' configuration files.

pub mod json;
pub mod manifest;
pub mod sonic;
