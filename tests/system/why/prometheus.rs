//! `why --prometheus`, against the real servers in a network namespace.

mod exporters;
mod frontend;
mod states;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::fixtures::why_one_model::{Counters, SECONDS, STEP, conclusions};
use crate::support::cluster::{Cluster, POLICY};
use crate::support::command::Prometheus;
use crate::support::hosts::Tree;
use crate::support::stores::{ADDRESS, Store, recent_time};
use crate::support::*;

fn faulty() -> Cluster {
    let mut cluster = Cluster::new(64, 2, 2);
    cluster.plant_slow_receiver(2);
    cluster.set("spine0", "leaf3", "crc_errors", 5.0).set("gpu40", "leaf3", "nak_received", 5.0);
    cluster
}

fn why(lab: &Lab, options: &str) -> Ran {
    rocemark(&format!(
        "why --format json --policy {} {options}",
        lab.dir.write("policy.toml", POLICY)
    ))
}

#[track_caller]
fn assert_finds_both(ran: Ran) {
    let records = ran.ok().records();
    assert_eq!(records.all(json!({"type": "cause"})).len(), 2, "{records:#?}");
    records.one(json!({"id": "slow-receiver", "node": "gpu0", "port": "mlx5_0/1", "confidence": "sure", "victims": [{"node": "gpu32"}, {"node": "gpu33"}]}));
    records
        .one(json!({"id": "lossy-link", "node": "leaf3", "peer": "spine0", "confidence": "sure"}));
}

#[test]
fn victoria_metrics_gives_the_planted_causes() {
    need!(root, "victoria-metrics", "curl");
    let lab = Lab::new();
    let store = Store::victoria_metrics(&faulty());
    assert_finds_both(why(&lab, &format!("--prometheus http://{ADDRESS} {}", store.span)));
}

#[test]
fn prometheus_gives_them_over_tls_and_within_its_limit_on_samples() {
    need!(root, "prometheus", "promtool", "openssl");
    let lab = Lab::new();
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
    sh(&format!(
        "cd {}; openssl req -x509 {key} -subj /CN=authority -keyout ca.key -out ca.pem 2>&1
         openssl req -x509 {key} -subj /CN=server -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE 2>&1",
        lab.dir.path("")
    ));
    let web =
        lab.dir.write("web.yml", "tls_server_config: {cert_file: cert.pem, key_file: key.pem}");
    // The bytes of all switch ports at three times are more than that.
    let store =
        Store::prometheus(&faulty(), &format!("--web.config.file={web} --query.max-samples=500"));
    let options = format!("--prometheus https://{ADDRESS} {}", store.span);
    why(&lab, &options).refused(&["--ca-file"]);
    let trusting = format!("{options} --ca-file {}", lab.dir.path("ca.pem"));
    assert_finds_both(why(&lab, &trusting));
    why(&lab, &trusting.replace("9090", "9090/graph")).refused(&["before /api/v1"]);
    why(&lab, &trusting.replace(&store.span, "--since 1m")).refused(&["has no port"]);
    why(&lab, &format!("{trusting} --baseline 14d..13d")).refused(&["give --baseline a time"]);
}

#[test]
fn a_series_that_one_port_lacks_is_not_zero() {
    need!(root, "prometheus", "promtool");
    let lab = Lab::new();
    let mut cluster = Cluster::new(64, 2, 2);
    cluster.set("leaf0", "gpu0", "crc_errors", f64::NAN);
    let store = Store::prometheus(&cluster, "");
    let records =
        why(&lab, &format!("--prometheus http://{ADDRESS} {}", store.span)).ok().records();
    let unseen = records.one(json!({"type": "coverage"}))["not_visible"].to_string();
    assert!(
        unseen.contains(&format!("CRC errors at leaf0 {}.", cluster.port("leaf0", "gpu0").1)),
        "{unseen}"
    );
}

#[test]
fn a_receiver_whose_pauses_are_not_exported_is_not_taken_for_unpaused() {
    need!(root, "prometheus", "promtool");
    let lab = Lab::new();
    let mut cluster = Cluster::new(64, 1, 2);
    cluster.send("leaf0", "gpu0", 0.2).set("leaf0", "gpu0", "ecn_marked", 5e5);
    cluster.set("gpu0", "leaf0", "tx_pause_us", f64::NAN).set(
        "leaf0",
        "gpu0",
        "rx_pause_us",
        f64::NAN,
    );
    let store = Store::prometheus(&cluster, "");
    let records =
        why(&lab, &format!("--prometheus http://{ADDRESS} {}", store.span)).ok().records();
    assert_has(records.one(json!({"type": "cause"})), json!({"confidence": "possible"}));
    let unseen = records.one(json!({"type": "coverage"}))["not_visible"].to_string();
    assert!(unseen.contains("Nothing counts pauses received at leaf0 Ethernet0"), "{unseen}");
}

#[test]
fn an_idle_series_that_is_no_port_hides_none_that_grew() {
    need!(root, "prometheus", "promtool");
    let (lab, start) = (Lab::new(), recent_time());
    let _store = store_of(|each| {
        for (seconds, port) in (0..=360).step_by(60).flat_map(|it| (0..5).map(move |at| (it, at))) {
            let labels = format!(r#"source="leaf0",ifname="Ethernet{port}""#);
            let errors = if port == 1 { 100 * seconds } else { 0 };
            each("site_crc_errors", &labels, start + seconds, errors as f64);
            // The last one is for management.
            if port < 4 {
                each("site_speed", &labels, start + seconds, 400.0);
                each("site_tx_bytes", &labels, start + seconds, 1e9 * seconds as f64);
            }
        }
    });
    let options = format!("--prometheus http://{ADDRESS} --since {start} --until {}", start + 360);
    why(&lab, &options).ok().records().one(json!({"id": "lossy-link", "port": "Ethernet1"}));
}

/// Only the nodes at which a counter grew are asked for its ports, and by their names.
#[test]
fn no_name_hides_a_node_from_the_second_query() {
    need!(root, "prometheus", "promtool", "victoria-metrics", "curl");
    let (_lab, start) = (Lab::new(), recent_time());
    let odd = ["[fd00::1]:9479", "a.b+(c)|d*:9479", "e\\\\f\\\"g$h:9479", "ä-i~#j:9479"];
    let long = (0..40).map(|at| format!("{}{at}:9479", "x".repeat(100)));
    let sick: Vec<String> = odd.map(String::from).into_iter().chain(long).collect();
    let sound = (0..200).map(|at| format!("gpu{at}:9479"));
    let targets: Vec<String> = sick.iter().cloned().chain(sound).collect();
    for unit in [1, 1000] {
        let (dir, mut samples) = (Dir::new(), String::new());
        for name in ["speed_bytes_per_second", "rx_bytes_total", "crc_errors_total"] {
            // Two replicas scrape each, so a node has as many series of zeros as it has ports.
            for (target, series) in targets.iter().flat_map(|it| (0..4).map(move |at| (it, at))) {
                let (rail, replica) = (series / 2, series % 2);
                let labels = format!(
                    "instance=\"{target}\",device=\"mlx5_{rail}\",port=\"1\",replica=\"{replica}\""
                );
                for seconds in (0..=360).step_by(60) {
                    let value = match name {
                        "speed_bytes_per_second" => 50_000_000_000,
                        "rx_bytes_total" => 1_000_000_000 * (1 + seconds),
                        _ => 7 + u64::from(rail == 1 && sick.contains(target)) * 100 * seconds,
                    };
                    let time = (start + seconds) * unit;
                    samples += &format!("rocemark_port_{name}{{{labels}}} {value} {time}\n");
                }
            }
        }
        dir.write("samples", samples + "# EOF\n");
        let _store = match unit {
            1 => Store::serving_samples(dir, String::new(), ""),
            _ => Store::victoria_metrics_serving(dir, String::new()),
        };
        let end = start + 360;
        let options = format!("--prometheus http://{ADDRESS} --since {start} --until {end}");
        let ran = rocemark(&format!("why --format json --verbose {options}")).ok();
        assert!(ran.err.matches("crc_errors_total{instance=~").count() > 1, "{}", ran.err);
        let records = ran.records();
        let causes = records.all(json!({"id": "lossy-link", "port": "mlx5_1/1"}));
        assert_eq!(causes.len(), sick.len(), "{records:#?}");
    }
}

/// Prometheus with the samples that `write` gives, by name, labels, time and value.
fn store_of(write: impl FnOnce(&mut dyn FnMut(&str, &str, u64, f64))) -> Store {
    let mut samples = Vec::new();
    write(&mut |name, labels, time, value| {
        samples.push((format!("{name}{{{labels}}}"), time, value));
    });
    samples.sort_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1)));
    let lines = samples.iter().map(|(series, time, value)| format!("{series} {value} {time}\n"));
    let dir = Dir::new();
    dir.write("samples", lines.collect::<String>() + "# EOF\n");
    Store::serving_samples(dir, String::new(), "")
}

#[test]
fn prometheus_agrees_with_a_table_of_the_same_counters() {
    need!(root, "prometheus", "promtool");
    let _lab = Lab::new();
    let all: Vec<Counters> =
        (0..14).map(|seed| Counters::new(seed, recent_time() + 100 * seed)).collect();
    let _store = store_of(|each| all.iter().for_each(|counters| counters.samples(&mut *each)));
    for (seed, counters) in all.iter().enumerate() {
        let (start, end) = (counters.start, counters.start + SECONDS);
        let options =
            format!("--prometheus http://{ADDRESS} --since {start} --until {end} --step {STEP}s");
        assert_eq!(conclusions(&options), conclusions(&counters.tables().path("")), "seed {seed}");
    }
}

#[test]
fn a_link_has_the_speed_of_each_time() {
    need!(root, "prometheus", "promtool");
    let (_lab, start) = (Lab::new(), recent_time());
    let _store = store_of(|each| {
        for (rail, seconds) in
            (0..8).flat_map(|rail| (0..=600).step_by(30).map(move |it| (rail, it)))
        {
            let own = format!(r#"instance="gpu1:9479",device="mlx5_{rail}",port="1""#);
            let gigabits = if rail == 3 && seconds <= 240 { 100.0 } else { 400.0 };
            each(
                "rocemark_port_speed_bytes_per_second",
                &own,
                start + seconds,
                gigabits * 1e9 / 8.0,
            );
            each(
                "rocemark_port_tx_bytes_total",
                &own,
                start + seconds,
                11e9 * (100 + seconds) as f64,
            );
        }
    });
    let records = Records::of(&format!(
        "why --prometheus http://{ADDRESS} --since {start} --until {}",
        start + 600
    ));
    let slow = json!({"id": "slow-link", "port": "mlx5_3/1", "start": start as f64, "end": start as f64 + 240.0});
    assert_has(records.one(json!({"type": "cause"})), slow);
}

#[test]
fn it_reads_what_a_real_agent_exports() {
    need!(root, "prometheus");
    let (lab, tree) = (Lab::new(), Tree::new("ens1"));
    tree.0.write("proc/sys/kernel/hostname", "gpu7");
    tree.port_file("mlx5_0", "rate", "400 Gb/sec (4X NDR)");
    tree.counters("mlx5_0", &[("np_ecn_marked_roce_packets", 0)]);
    tree.port_file("mlx5_0", "counters/link_downed", 3);
    let _agent =
        Running::run(&format!("--root {} --listen 127.0.0.1:9479 --interval 100ms", tree.root()));
    let server = Prometheus::scraping(&["127.0.0.1:9479".into()], &[]);
    assert_eq!(server.query("rocemark_port_speed_bytes_per_second"), [50e9]);
    tree.port_file("mlx5_0", "counters/link_downed", 4);
    server.query("rocemark_port_link_downs_total == 4");
    let records = why(&lab, &format!("--prometheus http://{ADDRESS} --since 1m")).ok().records();
    records.one(json!({"id": "link-down", "node": "gpu7", "port": "mlx5_0/1"}));
}

/// A proxy's part: it answers each request that has the token with `body`.
fn serve(listener: &TcpListener, body: &str) {
    for stream in listener.incoming() {
        let mut stream = BufReader::new(stream.unwrap());
        let head: Vec<String> = (&mut stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        if head.is_empty() {
            return;
        }
        frontend::body_of(&mut stream, &head);
        let status = if head.contains(&"authorization: Bearer sesame".into()) {
            "200 OK"
        } else {
            "401 Unauthorized"
        };
        write!(
            stream.get_mut(),
            "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
    }
}

#[test]
fn a_token_is_sent_a_partial_answer_is_never_sure_and_silence_times_out() {
    need!(root);
    let lab = Lab::new();
    let listener = TcpListener::bind(ADDRESS).unwrap();
    let series = json!({"metric": {"instance": "gpu1:9479", "device": "mlx5_0", "port": "1"}, "values": [[1_790_000_060, "1"]]});
    let body = json!({"status": "success", "isPartial": true, "data": {"resultType": "matrix", "result": [series]}}).to_string();
    let options = format!(
        "--prometheus http://{ADDRESS} --since 2026-09-21T14:13:20Z --until 2026-09-21T14:14:20Z"
    );
    let token = lab.dir.write("token", "sesame\r\n");
    let [refused, partial] = std::thread::scope(|scope| {
        scope.spawn(|| serve(&listener, &body));
        let runs = [why(&lab, &options), why(&lab, &format!("{options} --token-file {token} -v"))];
        std::net::TcpStream::connect(ADDRESS).unwrap();
        runs
    });
    refused.refused(&["--token-file"]);
    assert!(
        partial.out.contains("did not answer")
            && partial.out.contains("\"likely\"")
            && !partial.out.contains("\"sure\""),
        "{partial:?}"
    );
    assert!(!partial.err.contains("sesame"));
    why(&lab, &format!("{options} --timeout 200ms")).refused(&["--timeout"]);
}

/// Runs `why` with `variables` set, and returns which listener's port got which head of a request.
fn heard(listeners: &[TcpListener], variables: &str, options: &str) -> (Ran, String) {
    let line = format!("env -i {variables} {} why -v --timeout 20s {options}", command::binary());
    std::thread::scope(|scope| {
        let ran = scope.spawn(|| Ran::of(&mut tool(&line)));
        let mut heads = String::new();
        wait_until("why to end", || {
            for (stream, _) in listeners.iter().filter_map(|listener| listener.accept().ok()) {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                heads += &format!("{}: {head:?}", stream.local_addr().unwrap().port());
            }
            ran.is_finished()
        });
        (ran.join().unwrap(), heads)
    })
}

#[test]
fn a_secret_goes_in_clear_only_to_loopback_and_a_proxy_gets_only_what_it_is_set_for() {
    need!(root);
    let lab = Lab::new();
    sh("ip address add 192.0.2.9/32 dev lo");
    // The server and the proxy, in the test's own namespace. They are bound once, because a child
    // that another test has just forked can keep a closed socket's port in use.
    let listeners = [9001, 9002].map(|port| TcpListener::bind(("0.0.0.0", port)).unwrap());
    listeners.iter().for_each(|listener| listener.set_nonblocking(true).unwrap());
    let token = format!("--token-file {}", lab.dir.write("token", "sesame"));
    let proxy = "http://127.0.0.1:9002";
    let all = format!("http_proxy={proxy} HTTPS_PROXY={proxy} ALL_PROXY={proxy}");
    for (options, words) in [
        (format!("--prometheus http://192.0.2.9:9001 {token}"), "use https://"),
        ("--prometheus http://me:sesame@192.0.2.9:9001".into(), "use https://"),
        ("--prometheus http://localhost:sesame@192.0.2.9:9001".into(), "use https://"),
        ("--prometheus http://192.0.2.9:9001/sesame@127.0.0.1".into(), "%2F"),
        ("https://me:sesame@192.0.2.9:9001".into(), "--prometheus"),
    ] {
        let (ran, heads) = heard(&listeners, &all, &options);
        assert!(heads.is_empty() && !ran.err.contains("sesame"), "{heads} {ran:?}");
        ran.refused(&[words]);
    }
    for (variables, url, start, secret) in [
        (all.clone(), format!("http://127.0.0.1:9001 {token}"), "9001", "Bearer sesame"),
        (all.clone(), "http://me:sesam%65@127.0.0.1:9001".into(), "9001", "Basic bWU6c2VzYW1l"),
        (format!("https_proxy={proxy}"), "http://192.0.2.9:9001".into(), "9001", ""),
        (format!("http_proxy={proxy}"), "http://192.0.2.9:9001".into(), "9002", ""),
        (format!("{all} no_proxy=a,192.0.2.0/24"), "http://192.0.2.9:9001".into(), "9001", ""),
        (format!("{all} NO_PROXY=192.0.2.9:9001"), "http://192.0.2.9:9001".into(), "9001", ""),
        (all.clone(), "https://me:sesame@192.0.2.9:9001".into(), "9002: [\"CONNECT", ""),
    ] {
        let (ran, heads) = heard(&listeners, &variables, &format!("--prometheus {url}"));
        assert!(heads.starts_with(start) && heads.contains(secret), "{variables} {url}: {heads}");
        assert_eq!(heads.contains("authorization"), !secret.is_empty(), "{heads}");
        assert!(!(ran.err + &ran.out).contains("sesam"));
    }
    // Nothing listens there, and the proxy is not asked in its place.
    let (ran, heads) =
        heard(&listeners, &format!("http_proxy={proxy}"), "--prometheus https://192.0.2.9:9003");
    assert!(heads.is_empty() && ran.err.contains("cannot reach"), "{heads} {ran:?}");
}
