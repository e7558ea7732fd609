//! `roce-enforce` as a library: the example in its documentation, on a veth pair.

#[path = "../../../roce-enforce/examples/mark.rs"]
#[expect(dead_code, reason = "the test stands in for its `main`")]
mod example;

use crate::support::*;

#[test]
fn the_example_marks_reads_its_flows_and_detaches() {
    let lab = Lab::new();
    let witness = lab.witness();
    let mut read = None;
    lab::under_load(&data(9, 0).tos(2).build(), || {
        read = Some(example::mark_for_a_second(TX).unwrap());
    });
    lab.send(&[data(10, 0).tos(2)]);

    let read = read.unwrap();
    let flow = read.flows().iter().find(|flow| flow.key.id == 9).unwrap();
    let wire = witness.stop();
    assert!(flow.packets() > 0);
    assert_has(wire.one(json!({"type": "total", "dscp": 26})), json!({"packets": flow.packets()}));
    assert_has(wire.flow(json!({"dest_qp": 10})), json!({"dscp": 0}));
}
