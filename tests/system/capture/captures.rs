//! `read` against Wireshark's tools.

use crate::support::*;

fn counts(records: &Records) -> Vec<Value> {
    records
        .flows()
        .iter()
        .map(|flow| {
            json!([
                flow["dest_qp"],
                flow["packets"],
                flow["bytes"],
                flow["ce"],
                flow["request_to_ack_max_us"]
            ])
        })
        .collect()
}

#[test]
fn every_container_and_compression_reads_the_same() {
    need!("editcap", "zstd", "gzip");
    let (dir, expected) =
        (Dir::new(), counts(&Records::of(&format!("read {}", capture("write_ce_red")))));
    let plain = dir.path("plain");
    sh(&format!("zstd -dc {} > {plain}", capture("write_ce_red")));
    for save in [
        "cat $0",
        "gzip -c $0",
        "editcap -F pcapng $0 -",
        "editcap -F nsecpcap $0 -",
        "editcap -s 64 $0 - | zstd",
        "(head -c 999 $0 | gzip; tail -c +1000 $0 | gzip)",
    ] {
        let ran = Ran::of(
            tool("bash -c").arg(format!("{save} | rocemark read - --format json")).arg(&plain),
        )
        .ok();
        assert_eq!((counts(&ran.records()), ran.err.as_str()), (expected.clone(), ""), "{save}");
    }
}

#[test]
#[ignore = "needs the public samples"]
fn public_captures_agree_with_tshark() {
    need!("tshark");
    let base = public("captures");
    for file in files_in(&base)
        .iter()
        .flat_map(|directory| files_in(directory.as_ref()))
        .filter(|file| !file.contains("sflow"))
    {
        let protocols = sh(&format!("tshark -n -r {file} -T fields -e frame.protocols"));
        let with = |layer: &str| {
            protocols.lines().filter(|line| line.contains(layer) && !line.contains("icmp")).count()
        };
        let expected = json!({
            "packets": protocols.lines().count(), "roce_packets": with("udp:infiniband"),
            "tcp_packets": with(":tcp"), "malformed": 0,
        });
        let records = Records::of(&format!("read {file}")).balanced();
        assert!(
            matches(records.summary(), &expected),
            "{file}: {expected} against {}",
            records.summary()
        );
    }
}

#[test]
fn the_parts_of_a_rotated_capture_add_up_and_two_views_do_not() {
    need!("editcap", "zstd");
    let dir = Dir::new();
    sh(&format!(
        "cd {}; zstd -dc {} > whole; editcap -c 600 whole part; editcap -t 3600 whole skewed",
        dir.path(""),
        capture("write_ce_red")
    ));
    let parts = sh(&format!("echo {}*", dir.path("part")));
    for files in [parts, format!("{} {}", dir.path("whole"), dir.path("skewed"))] {
        Records::of(&format!("read {files}")).assert_finding(
            "ce-without-cnp",
            "unknown",
            &["236 CE marks"],
        );
    }
}

#[test]
fn naks_that_were_cut_off_are_unknown() {
    need!("editcap", "zstd");
    let dir = Dir::new();
    sh(&format!("zstd -dc {} | editcap -s 54 - {}", capture("write_loss"), dir.path("cut")));
    let records = Records::of(&format!("read {}", dir.path("cut")));
    let resent: Vec<_> =
        records.flows().into_iter().filter(|flow| flow["retransmits"] != 0).collect();
    assert!(
        !resent.is_empty()
            && resent
                .iter()
                .all(|flow| flow["nak_received"].is_null() && flow["cnp_received"] == 0)
    );
    records.assert_finding("loss", "fail", &["NAKs are not in view"]);
    records.assert_finding("unparsed", "unknown", &["ACKs are cut"]);
}
