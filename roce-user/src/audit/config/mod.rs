//! Other systems' configuration files.

mod json;
pub mod manifest;
pub mod sonic;
