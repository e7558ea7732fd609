//! What `why` and `read` do with inputs that they cannot use or cannot hold, and with `--html`.

use crate::fixtures::why_inputs::*;
use crate::support::*;

#[test]
fn a_named_input_that_why_cannot_use_gives_2_after_the_answer() {
    let dir = faulty();
    dir.write("notes/README", "Ask Ann.");
    dir.write("empty", "");
    dir.write("cut.pcap", &pcap([data(9, 0).build()])[..30]);
    for input in ["absent", "notes/README", "notes", "empty", "cut.pcap", "--history=absent"] {
        let ran = within(&dir, &format!("rocemark why in {input} --fail-on warn"));
        assert_judged_without(ran, &[input.trim_start_matches("--history=")]);
    }
    within(&dir, "set -o pipefail; rocemark why in absent | true").exits(2);
}

#[test]
fn a_stray_file_is_no_input_and_a_damaged_one_is() {
    let dir = faulty();
    dir.write("in/README.md", "Ask Ann.");
    dir.write("in/slurm-1.err", "");
    dir.write("in/notes.docx", b"PK\x03\x04");
    dir.write("in/token", "sesame\n");
    dir.write("in/netrc", "password sesame\n");
    assert!(!within(&dir, "rocemark why in in/token").exits(2).err.contains("sesame"));
    let both = ["rocemark why in in/links.csv", "tar cf - in | rocemark why -"];
    for script in both {
        let ran = within(&dir, script).ok();
        assert!(ran.err.contains("README.md is passed over"), "{ran:?}");
    }
    within(&dir, "rocemark why in in/README.md").exits(2);
    for (name, content) in [
        ("more", "time,node,port,tx_bytes\n1790000000,a,b,many\n"),
        ("more.csv", "time,nod,port,tx_bytes\n"),
        ("rocemark.tar.gz.gpu7", ""),
    ] {
        let file = dir.write(&format!("in/{name}"), content);
        both.iter().for_each(|script| assert_judged_without(within(&dir, script), &[name]));
        std::fs::remove_file(file).unwrap();
    }
}

#[test]
fn read_answers_from_the_rest_and_gives_2() {
    let dir = Dir::new();
    let good = pcap(writes(10, CE).iter().map(Frame::build));
    dir.write("good", &good);
    dir.write("notes/README", "Ask Ann.");
    dir.write("cut", &good[..30]);
    dir.write("wifi", [&good[..20], &[105, 0, 0, 0], &good[24..]].concat());
    let expected = within(&dir, "rocemark read good --format json").ok().out;
    assert!(within(&dir, "rocemark read good --html -").ok().out.starts_with("<!doctype"));
    for bad in ["absent", "notes/README", "notes", "cut", "wifi"] {
        for files in [format!("good {bad}"), format!("{bad} good")] {
            let ran = within(&dir, &format!("rocemark read {files} --format json --fail-on fail"));
            assert_eq!(ran.out, expected, "{files}");
            ran.refused(&[bad]);
        }
        assert_eq!(within(&dir, &format!("rocemark read {bad}")).exits(2).out, "");
    }
}

#[test]
fn a_capture_that_is_damaged_halfway_gives_its_start_and_2() {
    let dir = Dir::new();
    let good = pcap(writes(10, CE).iter().map(Frame::build));
    dir.write("good", &good);
    dir.write("damaged", [&good[..], &[0xff; 16], &good[24..]].concat());
    dir.write("other", pcap([data(9, 0).build()]));
    let expected = within(&dir, "rocemark read good --format json").ok().records();
    let records = within(&dir, "rocemark read damaged --format json").exits(2).records();
    assert_eq!(records.summary(), expected.summary());
    for command in ["read", "why"] {
        for files in ["damaged", "damaged other", "other damaged"] {
            within(&dir, &format!("rocemark {command} {files}")).refused(&["damaged is damaged"]);
        }
        // A capture that was stopped in the middle of a packet has no more to give.
        within(&dir, &format!("head -c -1 good | rocemark {command} -")).ok();
    }
}

#[test]
fn html_overwrites_only_a_page_of_ours() {
    let dir = Dir::new();
    dir.write("in.pcap", pcap([data(9, 0).build()]));
    sh(&format!("mkfifo {}", dir.path("never")));
    let released = "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\">\n\
                    <meta http-equiv=\"Content-Security-Policy\">\n<title>rocemark: old.pcap</title>";
    for command in ["read", "why"] {
        let foreign = released.replace("rocemark: ", "");
        for theirs in ["<system version=\"1\"/>", "<!doctype html><title>Mine</title>", &foreign] {
            dir.write("page", theirs);
            // Its input never comes, so it must refuse before it reads.
            within(&dir, &format!("timeout 60 rocemark {command} never --html page"))
                .refused(&["would overwrite page"]);
            assert_eq!(dir.read("page"), theirs);
        }
        within(&dir, &format!("timeout 60 rocemark {command} never --html no/page"))
            .refused(&["cannot write no/page"]);
        for ours in ["", released] {
            dir.write("page", ours);
            for writer in [command, "read", "why", command] {
                within(&dir, &format!("rocemark {writer} in.pcap --html page")).ok();
            }
            assert!(dir.read("page").contains("Made by rocemark"));
        }
        dir.write("log", "earlier\n");
        within(&dir, &format!("rocemark {command} in.pcap --html /dev/stdout >> log")).ok();
        assert!(dir.read("log").starts_with("earlier\n<!doctype html>"));
    }
}

#[test]
fn problems_lists_the_flows_with_trouble() {
    let dir = Dir::new();
    let frames = (0..8).map(|qp| data(0x100 + qp, 0).tos(if qp < 5 { CE } else { 106 }).build());
    dir.write("in.pcap", pcap(frames));
    for command in ["read in.pcap", "run --capture - < in.pcap"] {
        let rows = |options: &str| {
            let out = within(&dir, &format!("rocemark {command} --problems {options}")).ok().out;
            let (last_table, _) = out.rsplit_once("WARN").unwrap_or((&out, ""));
            let is_row = |line: &&str| line.contains("#0x10") && !line.starts_with(' ');
            let mut rows: Vec<&str> = last_table.lines().filter(is_row).collect();
            rows.iter_mut().for_each(|row| *row = &row[row.find("#0x10").unwrap()..][..6]);
            rows.sort_unstable();
            rows.dedup();
            (rows.join(" "), out.contains("2 more flows not shown"))
        };
        assert_eq!(rows(""), ("#0x100 #0x101 #0x102 #0x103 #0x104".into(), false), "{command}");
        assert_eq!(rows("--limit 3"), ("#0x100 #0x101 #0x102".into(), true), "{command}");
    }
}
