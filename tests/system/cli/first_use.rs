//! Interfaces with odd names.

use crate::support::*;

#[test]
fn names_that_are_no_utf8_stay_apart() {
    need!(root, "ip");
    let _lab = Lab::new();
    sh(r"ip link add $'u\xff' type veth peer name $'u\xfe'");
    let mut run = Running::run("-i u*");
    let mut names = run.wait_for_record(json!({"type": "ready"}))["interfaces"].clone();
    names.as_array_mut().unwrap().sort_by_key(Value::to_string);
    assert_eq!(names, json!([r"u\xfe", r"u\xff"]));
}
