//! Setting a host to the policy, and setting it back.

mod veths;
