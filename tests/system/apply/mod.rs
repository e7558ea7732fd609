//! Setting a host to the policy, and setting it back.

mod dcbnl;
mod journal;
mod settings;
mod veths;
