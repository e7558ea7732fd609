//! The rendered boot script under the real `dcb` and shellcheck.

use crate::fixtures::check_boot_script::*;
use crate::support::hosts::Tree;
use crate::support::*;

#[test]
fn the_real_dcb_is_understood_on_a_device_without_dcbnl() {
    need!(root, "dcb");
    let _lab = Lab::new();
    let host = Host::new(Tree::new(TX), "");
    assert!(host.run_after("unset -f dcb").ok().err.contains("has no dcbnl"));
    assert_eq!(host.log(), "");
}

#[test]
fn the_units_script_and_the_mocks_pass_shellcheck() {
    need!("shellcheck");
    let host = Host::new(Tree::with_card(), "");
    let script = host.tree.0.write("script", &host.script);
    sh(&format!("shellcheck -s sh {script} {}", project("tests/mocks/nic.sh").display()));
}
