//! What `why` and `read` do with inputs that they cannot use or cannot hold, and with `--html`.

use std::io::Read;

use tar::{EntryType, Header};

use crate::support::cluster::Cluster;
use crate::support::*;

const MIB: u64 = 1 << 20;

/// A folder with the tables of a slow receiver.
fn faulty() -> Dir {
    let (dir, mut cluster) = (Dir::new(), Cluster::new(64, 1, 2));
    cluster.plant_slow_receiver(1);
    let (start, end) = (1_790_000_000.0, 1_790_000_010.0);
    dir.write("in/links.csv", cluster.links_table());
    dir.write("in/counters.csv", cluster.counters_table(&[start, end], (start, end)));
    dir
}

fn within(dir: &Dir, script: &str) -> Ran {
    Ran::of(tool("bash -c").arg(script).current_dir(dir.path("")))
}

#[track_caller]
fn assert_judged_without(ran: Ran, words: &[&str]) {
    assert!(ran.out.contains("slow-receiver") && ran.out.contains("could not"), "{ran:?}");
    ran.refused(words);
}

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
            let ran = within(&dir, &format!("rocemark read {files} --format json --strict"));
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

fn capped(dir: &Dir, arguments: &str) -> Ran {
    within(dir, &format!("ulimit -v 524288; rocemark {arguments}"))
}

fn compress(dir: &Dir, name: &str, content: impl Read) {
    zstd::stream::copy_encode(content, std::fs::File::create(dir.path(name)).unwrap(), 1).unwrap();
}

fn header(name: &str, kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_path(name).unwrap();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    header
}

#[test]
fn a_member_with_a_giant_header_is_left_out_and_the_next_is_read() {
    let dir = faulty();
    let long = "d".repeat(150);
    for format in ["gnu", "pax"] {
        let packed = format!("tar c --format={format} --transform=s,^,{long}/, in");
        let ran = within(&dir, &format!("touch in/empty.csv; {packed} | rocemark why -"));
        assert_judged_without(ran, &[&format!("{long}/in/empty.csv")]);
    }
    let rest = sh(&format!("cd {}; rm in/empty.csv; tar c in", dir.path("")));
    for kind in [EntryType::GNULongName, EntryType::GNULongLink, EntryType::XHeader] {
        let (giant, member) = (header("x", kind, 600 * MIB), header("x", EntryType::Regular, 0));
        let giant = giant.as_bytes().chain(std::io::repeat(b'a').take(600 * MIB));
        compress(&dir, "giant", giant.chain(&member.as_bytes()[..]).chain(rest.as_bytes()));
        assert_judged_without(capped(&dir, "why giant"), &["giant/", "limit of 4096 bytes"]);
        capped(&dir, "check host giant").refused(&["has no snapshot.json"]);
    }
    let mut sparse = header("holes", EntryType::GNUSparse, 0);
    sparse.as_gnu_mut().unwrap().set_is_extended(true);
    sparse.set_cksum();
    compress(&dir, "sparse", sparse.as_bytes().chain(std::io::repeat(1).take(600 * MIB)));
    assert_judged_without(capped(&dir, "why in sparse"), &["holes is sparse"]);
}

#[test]
fn a_small_file_that_unpacks_past_a_limit_is_left_out_within_512_mib() {
    need!("zstd");
    let dir = faulty();
    let endless = |byte: &str| format!("tr '\\0' '{byte}' < /dev/zero");
    let error = "gpu1:7:8 [0] NCCL WARN Call to ibv_reg_mr failed";
    let long_name = vec!["d".repeat(200); 15].join("/");
    for (script, mebibytes, limit) in [
        (endless("a"), 300, "256 MiB"),
        (endless("\\200"), 90, "256 MiB"),
        (format!("echo time,node,port,tx_bytes; {}", endless(",")), 80, "1 MiB"),
        (format!("printf time,node,port,tx_bytes; {}", endless(",")), 80, "1 MiB"),
        ("echo time,node,port,tx_bytes; yes 0,a,b,1".into(), 40, "4194304 rows"),
        ("echo node,port,peer,peer_port; yes a,b,c,d".into(), 40, "1048576 rows"),
        (format!("yes '{error}'"), 4, "192 MiB"),
        (r#"printf '{"entries":['; yes '{"collective_seq_id":1},'"#.into(), 60, "collectives"),
    ] {
        let pack = format!("({script}) | head -c {mebibytes}M | zstd -1 > {long_name}/small");
        within(&dir, &format!("mkdir -p {long_name}; {pack}")).ok();
        assert_judged_without(capped(&dir, &format!("why in {long_name}")), &["small", limit]);
    }
    within(&dir, "yes | head -c 1M | zstd --long=27 > wide; tar cf wide.tar wide").ok();
    assert_judged_without(capped(&dir, "why in wide.tar"), &["wide.tar/wide", "zstd -d"]);
}

#[test]
fn running_out_of_memory_is_an_error_with_advice() {
    need!("zstd");
    let dir = Dir::new();
    within(&dir, "tr '\\0' a < /dev/zero | head -c 200M | zstd -1 > large").ok();
    within(&dir, "ulimit -d 100000; rocemark why large")
        .refused(&["out of memory while reading large", "raise the limit"]);
    // Each text is within its limits, but together they keep too much.
    let record = r#"{"header":{"rank":0,"id":"%s"},"metadata":{},"coll_perf":{"coll":"a","coll_sn":1,"coll_exec_time_us":1}}"#;
    let pack = format!("printf '{record}' $(tr '\\0' a < /dev/zero | head -c 20M) | zstd -1 > one");
    within(&dir, &format!("{pack}; mkdir many; for n in $(seq 30); do cp one many/$n; done")).ok();
    within(&dir, "rocemark why many").refused(&["out of memory", "1000 times their size"]);
}

#[test]
fn read_tracks_the_flows_that_its_memory_has_room_for() {
    let dir = Dir::new();
    let frame = |at: u32| Frame::write(v4(at % 64 + 2), v4(1), at + 2, 0, 0).tos(CE).build();
    dir.write("many", pcap((0..150_000).map(frame)));
    // A cgroup's files, in a mount namespace of its own.
    let of_cgroup = "mount -t tmpfs none /sys/fs/cgroup; cd /sys/fs/cgroup; mkdir memory; \
                     echo 75000000 | tee memory.max > memory/memory.limit_in_bytes; cd ~-";
    for (shell, limit) in [("bash", "ulimit -d 60000"), ("unshare -m bash", of_cgroup)] {
        if shell != "bash" {
            need!(root, "unshare");
        }
        let read = "rocemark read many --format json --html page";
        let ran = within(&dir, &format!("{shell} -ec '{limit}; {read}'")).ok();
        assert!(ran.err.contains("the limit on memory has room for"), "{}", ran.err);
        let records = ran.records().balanced();
        assert_eq!(records.summary()["packets"], 150_000);
        assert!(records.flows().len() > 10_000 && records.faults().contains(&"table-full"));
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
