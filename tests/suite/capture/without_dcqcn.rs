//! A fabric that runs on PFC alone raises no alarm.

use crate::support::*;

const NOT_ECT: u8 = 104;

/// Writes from `sender` to `receiver` of which ten are at `odd_tos`, and then an ACK.
fn connection(sender: u32, receiver: u32, tos: u8, odd_tos: u8) -> Vec<Frame> {
    let write = |psn| {
        let tos = if psn % 500 == 0 { odd_tos } else { tos };
        Frame::write(v4(sender), v4(receiver), 0x21, psn, 256).tos(tos)
    };
    (0..5000).map(write).chain([Frame::ack(v4(receiver), v4(sender), 0x11, 4999, 0)]).collect()
}

#[test]
fn a_host_without_dcqcn_is_a_warning_only_beside_one_that_has_it() {
    let dir = Dir::new();
    let mut reacting = connection(5, 6, 106, CE);
    reacting.extend((0..10).map(|_| Frame::cnp(v4(6), v4(5), 0x11)));
    for (id, tos, odd_tos) in [("not-ect", NOT_ECT, NOT_ECT), ("ce-without-cnp", 106, CE)] {
        let alike = [connection(1, 2, tos, odd_tos), connection(3, 4, tos, odd_tos)].concat();
        let file = dir.write("in", pcap(alike.iter().map(Frame::build)));
        for command in ["read", "why"] {
            let records = Records::of(&format!("{command} {file} --fail-on warn"));
            records.assert_finding(id, "unknown", &["PFC alone"]);
        }
        read([alike, reacting.clone()].concat()).assert_finding(id, "warn", &[]);
    }
}

#[test]
fn counters_with_marks_and_no_cnps_are_no_alarm() {
    let dir = Dir::new();
    let table = dir.write(
        "t.csv",
        "time,node,port,rx_packets,ce_received,cnp_sent\n\
         1790000000,gpu1,mlx5_0,0,0,0\n1790000010,gpu1,mlx5_0,9000000,20,0\n",
    );
    let saved = dir.write(
        "hw_counters.txt",
        "rx_packets: 9000000\nnp_ecn_marked_roce_packets: 20\nnp_cnp_sent: 0\n",
    );
    for command in [format!("why {table}"), format!("nic {saved}")] {
        Records::of(&command).assert_finding("ce-without-cnp", "unknown", &["PFC alone"]);
    }
}
