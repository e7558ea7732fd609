//! What `check host` asks of the running kernel.

use crate::support::*;

#[test]
fn this_kernel_is_asked_whether_it_runs_the_datapath() {
    need!(root);
    rocemark("check host --format json --exclude *").records().assert_finding(
        "datapath",
        "pass",
        &[],
    );
}
