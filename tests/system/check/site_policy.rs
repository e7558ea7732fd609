//! The datapath takes the site's policy file.

use crate::fixtures::check_site_policy::*;
use crate::support::*;

#[test]
fn the_datapath_takes_the_sites_file_unless_a_policy_is_pinned() {
    need!(root);
    let lab = Lab::new();
    lab.dir.write("etc/rocemark/policy.toml", DSCP_24);
    let options = format!("-i {TX} --root {}", lab.dir.path(""));
    let run = Running::run(&format!("{options} --mode drop --watch-policy"));
    assert!(lab.passes(TX, 24) && !lab.passes(TX, 26));
    run.stop();
    assert_has(&Records::of(&format!("attach {options}")).0[0], json!({"dscp": 24}));
    rocemark(&format!(
        "attach {options} --policy {}",
        lab.dir.write("p.toml", "[roce]\ndscp = 40")
    ))
    .ok();
    assert_has(&Records::of(&format!("attach {options}")).0[0], json!({"dscp": 40}));
    Running::run(&format!("{options} --pin-dir /sys/fs/bpf/rocemark")).stop();
    assert_has(&lab::status(), json!({"dscp": 40}));
}
