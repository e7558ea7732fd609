//! `read` against tcpdump's filter and tshark, on one core and on all, and with very many flows.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::BufWriter;

use rocemark::synth::write_pcap;

use crate::processes::measure;
use crate::support::*;
use crate::{median, seconds};

const FILTER: &str = "udp port 4791 and ip[1]&3==3";

/// 256 connections that take turns, with ACKs, CE marks and CNPs.
fn traffic() -> impl Iterator<Item = (u64, Vec<u8>)> {
    let connection = |number: u32| {
        let (sender, port) = (v4(1 + number % 32), 50_000 + number as u16);
        let write = Frame::write(sender, v4(99), 0x1000 + number, 0, 4096).port(port);
        [
            write.clone().tos(CE),
            write,
            Frame::ack(v4(99), sender, 0x100 + number, 0, 0).port(port),
            Frame::cnp(v4(99), sender, 0x100 + number),
        ]
        .map(|frame| frame.build())
    };
    let templates: Vec<[Vec<u8>; 4]> = (0..256).map(connection).collect();
    let turn = move |step: u32| {
        let (number, psn) = (step % 256, step / 256);
        let kinds = [
            Some(usize::from(psn % 20 != 0)),
            (psn % 4 == 3).then_some(2),
            (psn % 40 == 0).then_some(3),
        ];
        let mut frames: Vec<Vec<u8>> = kinds
            .into_iter()
            .flatten()
            .map(|kind| templates[number as usize][kind].clone())
            .collect();
        frames.iter_mut().for_each(|frame| {
            frame[51..54].copy_from_slice(&(number * 65_536 + psn).to_be_bytes()[1..]);
        });
        frames
    };
    (0..).step_by(100).zip((0..).flat_map(turn))
}

fn write(file: &str, frames: impl Iterator<Item = (u64, Vec<u8>)>) {
    write_pcap(BufWriter::new(File::create(file).unwrap()), 128, frames).unwrap();
    sh(&format!("sync {file}"));
}

/// The median seconds of each command, which take turns.
fn race<const N: usize>(rounds: usize, commands: [&[&str]; N]) -> [f64; N] {
    let rounds: Vec<_> = (0..rounds).map(|_| commands.map(|words| measure(words).0)).collect();
    std::array::from_fn(|at| median(rounds.iter().map(|round| round[at]).collect()))
}

pub fn run() {
    one_file();
    against_tshark();
    many_files();
    many_flows();
}

fn one_file() {
    println!(
        "| Packets | tcpdump, million a second | rocemark | Ratio | On one core | Peak memory |\n\
         |---|---|---|---|---|---|"
    );
    for millions in [1, 10] {
        let dir = Dir::new();
        let file = dir.path("capture");
        write(&file, traffic().take(millions * 1_000_000));
        let tcpdump = ["tcpdump", "-Z", "root", "-r", &file, "-w", "/dev/null", FILTER];
        let on_one_core = ["taskset", "-c", "0", "rocemark", "read", &file];
        let times = race(11, [&tcpdump, &on_one_core[3..], &on_one_core]);
        let [theirs, ours, alone] = times.map(|time| millions as f64 / time);
        let ratios = format!("{:.2} | {:.2}", ours / theirs, alone / theirs);
        let (_, memory) = measure(&on_one_core[3..]);
        println!("| {millions} million | {theirs:.1} | {ours:.1} | {ratios} | {memory:.0} MiB |");
    }
}

/// Both give each queue pair's packets, CE marks and CNPs, and must agree.
fn against_tshark() {
    let dir = Dir::new();
    let file = dir.path("capture");
    write(&file, traffic().take(1_000_000));
    let fields = "-e ip.src -e infiniband.bth.destqp -e ip.dsfield.ecn -e infiniband.bth.opcode";
    let sum = "{ it = $1 \" \" $2; all[it]++; ce[it] += $3 == 3; cnp[it] += $4 == 129 } \
               END { for (it in all) print it, all[it], ce[it], cnp[it] }";
    let mut theirs = String::new();
    let their_time = seconds(|| {
        theirs = sh(&format!("tshark -n -r {file} -T fields {fields} 2> /dev/null | awk '{sum}'"));
    });
    let theirs: BTreeSet<String> = theirs.lines().map(String::from).collect();
    let line = |flow: &&Value| {
        let (src, qp) = (flow["src"].as_str().unwrap(), flow["dest_qp"].as_u64().unwrap());
        format!("{src} {qp:#08x} {} {} {}", flow["packets"], flow["ce"], flow["cnp"])
    };
    let records = Records::of(&format!("read {file}"));
    let ours: BTreeSet<String> = records.all(json!({"type": "flow"})).iter().map(line).collect();
    assert_eq!((ours.len(), &ours), (512, &theirs));
    let [our_time] = race(11, [&["rocemark", "read", "--format=json", &file]]);
    println!(
        "\nthe same counts for 512 queue pairs from a million packets: tshark {their_time:.1} s, \
         rocemark {our_time:.3} s, {:.0} times as fast",
        their_time / our_time
    );
}

fn many_files() {
    println!(
        "\n| 4 million packets | One core, s | All cores | Times as fast |\n|---|---|---|---|"
    );
    let dir = Dir::new();
    let [a, b, c, d, whole] = ["a", "b", "c", "d", "whole"].map(|name| dir.path(name));
    write(&a, traffic().take(1_000_000));
    write(&whole, traffic().take(4_000_000));
    sh(&format!("cp {a} {b}; cp {a} {c}; cp {a} {d}; gzip -1k {a} {b} {c} {d} {whole}"));
    let plain = [a, b, c, d];
    let packed = plain.each_ref().map(|file| format!("{file}.gz"));
    for (name, command, files) in [
        ("In four files", "read", &plain[..]),
        ("In four gzip files", "read", &packed),
        ("In one gzip file", "read", &[format!("{whole}.gz")]),
        ("`why` on four files", "why", &plain),
    ] {
        let mut words = vec!["taskset", "-c", "0", "rocemark", command];
        words.extend(files.iter().map(String::as_str));
        let [one, all] = race(7, [&words, &words[3..]]);
        println!("| {name} | {one:.2} | {all:.2} | {:.2} |", one / all);
    }
}

/// A write and its ACK, for each of so many connections among 1,024 hosts.
pub fn connections(count: u32, psn: u32, len: usize) -> impl Iterator<Item = Frame> {
    (0..count).flat_map(move |number| {
        let sender = v4(1 + number % 512);
        let receiver = v4(1000 + number / 512 % 512);
        let qp = 0x100 + number / 4096;
        let port = 49_152 + (number % 16_000) as u16;
        let psn = number * 31 + psn;
        let write = Frame::write(sender, receiver, qp, psn, len);
        [write, Frame::ack(receiver, sender, qp, psn, 0)].map(|frame| frame.port(port))
    })
}

fn many_flows() {
    let dir = Dir::new();
    let file = dir.path("capture");
    println!();
    // The second kind also has each flow's first large request and a delay to keep.
    for (name, len) in [("small writes", 64), ("writes of 4 KiB that ask for their ACKs", 4096)] {
        let frames = (0..2).flat_map(|psn| connections(500_000, psn, len)).map(|frame| {
            let mut bytes = frame.build();
            bytes[50] |= u8::from(bytes.len() > 4096) << 7;
            bytes
        });
        write(&file, (0..).step_by(100).zip(frames));
        let (time, memory) = measure(&["rocemark", "read", &file]);
        println!("a million flows of {name}: {time:.1} s, {memory:.0} MiB");
    }
}
