//! `probe` without RDMA: its responder's rules, and what is made of its results.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use roce_model::host::Datagrams;
use roce_model::policy::Dscp;
use roce_model::probe::Path;
use rocemark::sources::probe::message::{Card, ProbeFate, ProbeMessage, REQUEST_BYTES};
use rocemark::sources::probe::sessions::Sessions;

use crate::support::hosts::Tree;
use crate::support::*;

fn host(number: u8) -> IpAddr {
    [10, 0, 0, number].into()
}

#[test]
fn a_responder_answers_its_own_peers_once_at_a_limited_rate_and_with_no_more_than_it_got() {
    let now = Instant::now();
    let card = Card {
        mtu: 4096,
        datagrams: Datagrams::ByQueuePair,
        queue_pairs: vec![0xff_ffff; 64],
        forced_tos: None,
    };
    let mut sessions = Sessions::new(card, now);
    let ask = |sessions: &mut Sessions, from: u8, message: ProbeMessage, size: usize| {
        let mut request = message.encode();
        request.resize(size, 0);
        let answer = sessions.answer(host(from), &request, now, drop)?;
        assert!(answer.len() <= size);
        ProbeMessage::decode(&answer)
    };
    assert_eq!(ask(&mut sessions, 1, ProbeMessage::Hello { nonce: 1 }, 100), None);
    let Some(ProbeMessage::Welcome { session, .. }) =
        ask(&mut sessions, 1, ProbeMessage::Hello { nonce: 1 }, REQUEST_BYTES)
    else {
        panic!("no welcome");
    };
    // Neither another host's hellos nor its guesses disturb the session.
    for nonce in 0..300 {
        ask(&mut sessions, 2, ProbeMessage::Hello { nonce }, REQUEST_BYTES);
    }
    assert_eq!(
        ask(&mut sessions, 2, ProbeMessage::AskLog { session, page: 0 }, REQUEST_BYTES),
        None
    );

    let mut replies = 0;
    for (from, number) in
        [(2, 0), (1, 1), (1, 1)].into_iter().chain((2..30_000).map(|number| (1, number)))
    {
        sessions.probed(host(from), (session, number), 106, now, || {
            replies += 1;
            true
        });
    }
    assert_eq!(replies, 20_000);
    let mut page =
        |page| match ask(&mut sessions, 1, ProbeMessage::AskLog { session, page }, REQUEST_BYTES) {
            Some(ProbeMessage::Log { fates, .. }) => fates,
            other => panic!("{other:?}"),
        };
    assert_eq!(page(0)[..2], [ProbeFate::Missing, ProbeFate::Answered(106)]);
    assert_eq!(page(50)[0], ProbeFate::Unanswered(106));

    let hello = [ProbeMessage::Hello { nonce: 0 }.encode(), vec![0; REQUEST_BYTES]].concat();
    let mut answered =
        |time| (0..1000).filter_map(|_| sessions.answer(host(3), &hello, time, drop)).count();
    assert!(answered(now) < 200);
    assert_eq!(answered(now + Duration::from_secs(5)), 500);
}

#[test]
fn a_fifth_prober_is_told_to_wait_until_one_has_finished() {
    let card = Card {
        mtu: 4096,
        datagrams: Datagrams::ByFlowLabel,
        queue_pairs: vec![17],
        forced_tos: None,
    };
    let start = Instant::now();
    let mut sessions = Sessions::new(card, start);
    let hello = [ProbeMessage::Hello { nonce: 7 }.encode(), vec![0; REQUEST_BYTES]].concat();
    let mut is_busy = |from, seconds| {
        let now = start + Duration::from_secs(seconds);
        let answer = sessions.answer(host(from), &hello, now, drop).unwrap();
        ProbeMessage::decode(&answer) == Some(ProbeMessage::Busy { nonce: 7 })
    };
    assert_eq!(
        [1, 2, 3, 4, 5, 1].map(|from| is_busy(from, 0)),
        [false, false, false, false, true, false]
    );
    assert!(!is_busy(5, 1));
}

/// Eight paths from one host to another, of which the even ones cross the spine 10.0.0.200.
fn direction(src: u8, dst: u8, is_traced: bool, change: impl Fn(&mut Path)) -> String {
    let record = |number: u16| {
        let spine = host(200 + (number % 2) as u8);
        let hops = if is_traced { vec![Some(host(100)), Some(spine)] } else { Vec::new() };
        let (dscp, dscp_arrived) = (Dscp::AF31, Some(Dscp::AF31));
        let mut path = Path {
            src: host(src),
            dst: host(dst),
            path: number,
            dscp,
            dscp_arrived,
            size: 64,
            sent: 10,
            hops,
            ..Path::default()
        };
        change(&mut path);
        format!("gpu{src}: {}\n", serde_json::to_string(&path).unwrap())
    };
    (0..8).map(record).collect()
}

fn causes(text: &str) -> Vec<String> {
    let dir = Dir::new();
    let records = rocemark(&format!("why {} --format json", dir.write("paths", text))).records();
    let say = |cause: &&Value| {
        format!("{} {} {}", cause["id"], cause["node"], cause["confidence"]).replace('"', "")
    };
    records.all(json!({"type": "cause"})).iter().map(say).collect()
}

#[test]
fn why_finds_the_port_or_the_router_that_bad_pairs_share() {
    let mesh = |is_traced, change: &dyn Fn(&mut Path)| -> String {
        let pairs = (1..=5)
            .flat_map(|src| (1..=5).map(move |dst| (src, dst)))
            .filter(|(src, dst)| src != dst);
        pairs.map(|(src, dst)| direction(src, dst, is_traced, change)).collect()
    };
    assert_eq!(causes(&mesh(false, &|_| {})), [""; 0]);
    assert_eq!(
        causes(&mesh(true, &|path| path.lost = u32::from(path.dst == host(3)))),
        ["lossy-link 10.0.0.3 likely"]
    );
    assert_eq!(causes(&mesh(false, &|path| path.lost = 1)), ["lossy-link null possible"]);
    let remark = |path: &mut Path| {
        path.dscp_arrived = Some(if path.path.is_multiple_of(2) { Dscp::CS6 } else { Dscp::AF31 });
    };
    assert_eq!(causes(&mesh(true, &remark)), ["remarked 10.0.0.200 likely"]);
    assert_eq!(causes(&mesh(false, &remark)), ["remarked null possible"]);
    // Its own probes are answered, and it answers none.
    let silent = [1, 2, 4].map(|src| Path {
        src: host(src),
        dst: host(3),
        failure: Some("nothing listens".into()),
        ..Path::default()
    });
    let silent: String =
        silent.iter().map(|path| serde_json::to_string(path).unwrap() + "\n").collect();
    assert!(causes(&(mesh(false, &|_| {}) + &silent))[0].starts_with("dead-peer"));
    // Two paths that lose a few probes share a spine every other time.
    let by_chance =
        direction(1, 2, true, |path| path.lost = if [0, 2].contains(&path.path) { 2 } else { 0 });
    assert_eq!(causes(&by_chance), ["lossy-link null possible"]);
}

/// 24 paths over two spines, of which 18 are traced, as the prober would.
fn two_spines(by_the_first: u16, is_lossy: impl Fn(u16) -> bool) -> String {
    let eight_paths = |first: u16| {
        direction(1, 2, true, |path| {
            path.path += first;
            path.lost = if is_lossy(path.path) { path.sent } else { 0 };
            path.hops[1] = Some(host(200 + u8::from(path.path >= by_the_first)));
            if path.path >= 18 {
                path.hops.clear();
            }
        })
    };
    [0, 8, 16].map(eight_paths).concat()
}

#[test]
fn a_dead_spine_is_named_also_when_ecmp_gave_it_few_paths() {
    for few in [3, 6] {
        assert_eq!(causes(&two_spines(few, |path| path < few)), ["lossy-link 10.0.0.200 likely"]);
    }
    // As many lossy paths on a spine that carries most of the sound ones too are no sign.
    assert_eq!(causes(&two_spines(12, |path| path < 6)), ["lossy-link null possible"]);
    assert_eq!(causes(&two_spines(6, |path| (2..8).contains(&path))), ["lossy-link null possible"]);
}

#[test]
fn a_spine_that_few_of_many_lossy_pairs_share_is_not_named() {
    let mesh = |by_one_spine: usize| -> String {
        let pairs = (1..=6).flat_map(|src| (1..=6).map(move |dst| (src, dst)));
        let lossy = |(at, (src, dst))| {
            let paths = if at < by_one_spine { [0, 2, 4, 6] } else { [0, 1, 2, 3] };
            direction(src, dst, true, |path| {
                path.lost = paths.contains(&path.path).into();
                path.path *= 2;
            }) + &direction(src, dst, true, |path| {
                path.path = 2 * path.path + 1;
                path.hops[1] = Some(host(201));
            })
        };
        pairs.filter(|(src, dst)| src != dst).enumerate().map(lossy).collect()
    };
    assert_eq!(causes(&mesh(1)), ["lossy-link null possible"]);
    assert_eq!(causes(&mesh(10))[0], "lossy-link 10.0.0.200 likely");
}

#[test]
fn loss_in_most_pairs_blames_no_port_and_two_bad_ports_are_both_found() {
    let mesh = |hosts: u8, is_lossy: &dyn Fn(u8, u8) -> bool| -> String {
        let pairs = (1..=hosts).flat_map(|src| (1..=hosts).map(move |dst| (src, dst)));
        let probed =
            |(src, dst)| direction(src, dst, false, |path| path.lost = is_lossy(src, dst).into());
        pairs.filter(|(src, dst)| src != dst).map(probed).collect()
    };
    // Half of the pairs fail, and all those of one port.
    let everywhere = mesh(12, &|src, dst| src == 1 || (src + dst) % 2 == 1);
    assert_eq!(causes(&everywhere), ["lossy-link null possible"]);
    assert_eq!(
        causes(&mesh(5, &|_, dst| dst <= 2)),
        ["lossy-link 10.0.0.1 likely", "lossy-link 10.0.0.2 likely"]
    );
}

#[test]
fn a_router_that_missed_one_trace_is_no_likelier_for_that() {
    let eight_paths = |first: u16| {
        direction(1, 2, true, |path| {
            path.path += first;
            let is_sound = path.path == 0 || path.path % 2 == 1;
            path.lost = if is_sound { 0 } else { 2 };
            path.hops.push((path.path != 0).then(|| host(210 + (path.path % 2) as u8)));
        })
    };
    assert_eq!(causes(&[0, 8, 16, 24].map(eight_paths).concat()), ["lossy-link 10.0.0.200 likely"]);
}

#[test]
fn a_path_that_carried_no_large_probe_does_not_clear_its_router() {
    let small = direction(1, 2, true, |_| {});
    let large = direction(1, 2, true, |path| {
        path.size = 4096;
        path.lost = if path.path.is_multiple_of(2) { path.sent } else { 0 };
    });
    assert_eq!(causes(&(small.clone() + &large)), ["path-mtu 10.0.0.200 likely"]);
    // A way back gets a large reply only if a large probe has made it there.
    let but_the_first = large.split_once('\n').unwrap().1;
    assert_eq!(causes(&(small + but_the_first)), ["path-mtu 10.0.0.200 likely"]);
}

#[test]
fn what_cannot_be_probed_is_refused_with_the_reason() {
    let tree = Tree::new("ens1");
    let run = |arguments: &str| rocemark(&format!("probe {arguments} --root {}", tree.root()));
    run("serve --listen 0.0.0.0").refused(&["no RoCE v2 address", "10.0.0.1"]);
    run("10.0.0.2 --from 10.0.0.9").refused(&["10.0.0.9", "10.0.0.1"]);
    run("fd00::2").refused(&["same family"]);
    run("10.0.0.2 --paths 1024 --rounds 100").refused(&["limit"]);
    run(&tree.0.write("peers", "\u{feff}# rack 1\r\n10.0.0.1 slots=8\r\n"))
        .refused(&["cannot probe itself"]);
    run(&tree.0.write("peers", "Host,IP\ngpu1,10.0.0.1/24\n")).refused(&["cannot probe itself"]);
    run("10.0.0.2").refused(&["cannot probe on mlx5_0/1"]);

    tree.0.write("lib/libibverbs.so.1", "not a library");
    let mut without = tool(&format!("rocemark probe 10.0.0.2 --root {}", tree.root()));
    Ran::of(without.env("LD_LIBRARY_PATH", tree.0.path("lib"))).refused(&["install libibverbs1"]);
}
