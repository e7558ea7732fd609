//! Each stated limit, under a cap on memory and processor time; and files as people save them.

use crate::support::*;

/// Runs a pipeline in 256 MiB and 60 processor seconds.
fn capped(script: &str) -> Ran {
    Ran::of(tool("bash -c").arg(format!("ulimit -v 262144 -t 60; {script}")))
}

#[test]
fn endless_input_is_refused() {
    for command in ["tos 1 --policy", "check switch", "check manifest", "check host"] {
        capped(&format!("rocemark {command} /dev/zero")).refused(&["larger than the limit"]);
        capped(&format!("gzip -1 < /dev/zero | rocemark {command} -"))
            .refused(&["larger than the limit"]);
    }
    capped("rocemark read /dev/zero").refused(&["not a capture"]);
}

#[test]
fn deep_or_multiplying_input_is_refused() {
    let dir = Dir::new();
    let deep = "[".repeat(50_000);
    let laughs: String = (1..30)
        .map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)))
        .collect();
    let ports: Vec<String> = (0..100_000).map(|port| format!("E{port}")).collect();
    let rules = "[[rule]]\n\
                 protocol = \"tcp\"\n\
                 dscp = 1\n\
                 port = [1,2,3,4,5,6,7]\n\
                 src_port = [1,2,3,4,5,6,7]\n\
                 vlan = [1,2,3,4,5,6,7]";
    for (command, content) in [
        ("tos 1 --policy", format!("a = {deep}")),
        ("tos 1 --policy", rules.into()),
        ("check switch", format!("{{\"QUEUE\": {deep}")),
        (
            "check switch",
            json!({"QUEUE": {ports.join(",") + "|0-15": {"scheduler": "s"}}}).to_string(),
        ),
        ("check host", format!("{{\"ports\": {deep}")),
        ("check manifest", format!("a: {deep}")),
        ("check manifest", format!("a0: &a0 x\n{laughs}")),
    ] {
        capped(&format!("rocemark {command} {}", dir.write("input", content))).refused(&["input"]);
    }
}

#[test]
fn a_huge_record_ends_the_file_and_keeps_the_rest() {
    let (dir, file) = (Dir::new(), [pcap([data(9, 0).build()]), vec![0xff; 64]].concat());
    let ran = capped(&format!("rocemark read --format json {}", dir.write("input", file))).exits(2);
    assert!(ran.err.contains("limit is 16 MiB"), "{}", ran.err);
    assert_has(ran.records().summary(), json!({"packets": 1}));
}

#[test]
fn memory_follows_flows_not_packets() {
    let dir = Dir::new();
    let file = dir.write(
        "input",
        pcap((0..1000).map(|qp| Frame::write(v4(1), v4(2), qp + 2, 0, 1000).build())),
    );
    let ran = capped(&format!(
        "(cat {file}; for i in $(seq 399); do tail -c +25 {file}; done) | rocemark read - \
         --max-flows 600 --format json"
    ))
    .ok();
    let records = ran.records().balanced();
    assert_has(records.summary(), json!({"packets": 400_000, "untracked_packets": 160_000}));
    records.assert_finding("table-full", "warn", &["--max-flows"]);
}

#[test]
fn a_block_of_any_type_that_is_too_short_is_damage() {
    let words =
        |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let section = words(&[0x0a0d_0d0a, 28, 0x1a2b_3c4d, 1, 0, 0, 28]);
    let dir = Dir::new();
    for kind in (1..=10).chain([0xbad, 0x4000_0bad, 0x8000_0001]) {
        let file = dir.write("capture", [section.clone(), words(&[kind, 10, 1, 0, 0])].concat());
        let ran = rocemark(&format!("read {file}")).exits(2);
        assert!(ran.err.contains("is damaged"), "{kind}: {ran:?}");
    }
}

#[test]
fn packets_that_a_pcapng_file_says_are_missing_or_unreadable_are_warned_of() {
    let start = [0x0a0d_0d0a, 28, 0x1a2b_3c4d, 1, 0, 0, 28, 1, 20, 1, 0, 20];
    let statistics = [5, 40, 0, 0, 0, 0x8_0005, 5000, 0, 0, 40];
    let obsolete = [2, 32, 0, 0, 0, 0, 0, 32];
    let dir = Dir::new();
    for (block, warning, status) in
        [(&statistics[..], "says that 5000 packets", 0), (&obsolete, "editcap", 2)]
    {
        let bytes: Vec<u8> =
            start.iter().chain(block).flat_map(|word: &u32| word.to_le_bytes()).collect();
        let ran = rocemark(&format!("read {}", dir.write("capture", bytes))).exits(status);
        assert!(ran.out.contains(warning) || ran.err.contains(warning), "{ran:?}");
    }
}

#[test]
fn another_compression_or_encoding_is_refused_with_the_remedy() {
    let dir = Dir::new();
    for content in [&b"\xfd7zXZ\0\0\x04"[..], b"t\0i\0m\0e\0"] {
        let file = dir.write("input", content);
        for command in ["why", "nic", "check switch", "check host", "check manifest"] {
            rocemark(&format!("{command} {file}")).refused(&["is not text", "unpack it", "UTF-8"]);
        }
    }
}
