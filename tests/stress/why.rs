//! `why` on damaged and oversized inputs, under a cap on its memory.

use crate::support::dice::Dice;
use crate::support::*;

const CAP: u64 = 1 << 30;

/// The tables of a fabric with a slow receiver, as plain text.
fn sound_tables(dir: &Dir) -> String {
    let source = project("tests/data/fabrics/slow-receiver-a");
    for name in ["links", "counters"] {
        sh(&format!("zstdcat -f {}/{name}.csv* > {}.csv", source.display(), dir.path(name)));
    }
    format!("{} {}", dir.path("links.csv"), dir.path("counters.csv"))
}

/// It must end with a status of its own: not by a signal, a panic or a failed allocation.
#[track_caller]
fn why(inputs: &str) -> Ran {
    let ran =
        Ran::of(&mut tool(&format!("prlimit --data={CAP} rocemark why {inputs} --format json")));
    assert!(matches!(ran.code, Some(0..=2)) && !ran.err.contains("panicked"), "{inputs}: {ran:?}");
    ran
}

#[test]
fn damage_anywhere_in_any_kind_of_input_is_survived() {
    need!("prlimit", "zstdcat");
    let dir = Dir::new();
    sound_tables(&dir);
    let unpacked = |file: &str| {
        let path = project(&format!("tests/{file}")).display().to_string();
        tool(&format!("zstdcat -f {path}")).output().unwrap().stdout
    };
    let samples = [
        dir.read("counters.csv").into_bytes(),
        dir.read("links.csv").into_bytes(),
        unpacked("formats/bundle-1.tar.gz"),
        unpacked("formats/history-1.db.zst"),
        unpacked("formats/snapshot-1.json"),
        unpacked("data/write_loss.pcap.zst"),
    ];
    let mut dice = Dice(4791);
    for round in 0..size(60, 3000) as usize {
        let mut bytes = samples[round % samples.len()].clone();
        for _ in 0..=dice.below(8) {
            let at = dice.below(bytes.len());
            let end = bytes.len().min(at + 1 + dice.below(200));
            match dice.below(4) {
                0 => bytes.truncate(end),
                1 => bytes[at..end].fill([0, 0xff, b'9'][dice.below(3)]),
                2 => bytes.extend_from_within(at..),
                _ => bytes[at] ^= 1 << dice.below(8),
            }
        }
        why(&format!("{} {}", dir.path("links.csv"), dir.write("damaged", bytes)));
    }
}

#[test]
fn what_is_too_large_is_named_and_the_rest_is_still_judged() {
    need!("prlimit", "zstd");
    let dir = Dir::new();
    let tables = sound_tables(&dir);
    let bytes = size(300 << 20, 4 << 30);
    let header = dir.read("counters.csv").lines().next().unwrap().to_owned();
    let columns = ",1".repeat(header.matches(',').count() - 2);
    for (name, script) in [
        ("zeros", "cat /dev/zero".into()),
        ("one-line", r"tr '\0' a < /dev/zero".into()),
        ("nested", r#"printf '{"a":'; tr '\0' '[' < /dev/zero"#.into()),
        ("numbers", r#"printf '{"entries":['; yes 1,"#.into()),
        ("rows", format!("echo {header}; seq -f '1,node%.0f,eth0{columns}' inf")),
    ] {
        let file = dir.path(name);
        sh(&format!("({script}) | head -c {bytes} | zstd -1 -qo {file}"));
        let ran = why(&format!("{tables} {file}"));
        assert!(ran.err.contains(name), "{name}: {}", ran.err);
        ran.records().one(json!({"type": "cause", "id": "slow-receiver"}));
        std::fs::remove_file(file).unwrap();
    }
}
