//! Setting a host to the policy, and setting it back.

mod dcbnl;
mod journal;
mod links;
mod settings;
mod vendors;
