//! Lost sFlow samples, in datagrams that tshark also decodes.

use crate::fixtures::capture_sflow::*;
use crate::support::*;

#[test]
fn what_an_agent_could_not_send_counts_from_the_first_sample_on() {
    need!("tshark");
    let datagrams = [(1, 500), (2, 503), (5, 510)].map(|(number, drops)| {
        datagram(3, number, number, &[compact(number, drops), expanded(number, 2 * drops)])
    });
    let dir = Dir::new();
    let file = dir.write("in.pcap", file_of(datagrams));
    let fields = "-e sflow_245.sub_agent_id -e sflow_245.sequence_number \
                  -e sflow.flow_sample.sequence_number -e sflow.flow_sample.dropped_packets";
    assert_eq!(
        sh(&format!("tshark -r {file} -T fields {fields}")).trim(),
        "3\t1\t1,1\t500,1000\n3\t2\t2,2\t503,1006\n3\t5\t5,5\t510,1020"
    );
    let records = Records::of(&format!("read {file}"));
    assert_among(&records, INCOMPLETE, "unknown", &["could not send 30 samples"]);
    assert_among(&records, INCOMPLETE, "unknown", &["2 of 5 datagrams", "4 samples"]);

    let steady = (1..5).map(|number| datagram(0, number, number, &[compact(number, 500)]));
    assert_complete(&read_datagrams(steady));
}
