//! Metrics, health, systemd and the full-screen view.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;

use crate::support::command::{Prometheus, get, metric};
use crate::support::hosts::Tree;
use crate::support::*;

const ADDRESS: &str = "127.0.0.1:9479";

#[test]
fn prometheus_scrapes_bounded_series_that_never_fall() {
    need!(root, "prometheus", "promtool", "ip");
    let lab = Lab::new();
    sh(r#"ip link add 'se"n\d' type veth peer name peer"#);
    let tree = Tree::new(TX);
    tree.counters("mlx5_0", &[("np_cnp_sent", 7)]);
    let mut run = Running::run(&format!(
        "-i se* --listen 9479 --interval 200ms --idle-timeout 400ms --root {}",
        tree.root()
    ));
    let prometheus = Prometheus::scraping(&[ADDRESS.into()], &[]);
    let frames: Vec<Frame> = (2..502).map(|qp| data(qp, 0).tos(CE)).collect();
    let mut rounds = 0;
    let busy = wait_for("flow series", || {
        lab.send(&frames);
        rounds += 1;
        get(ADDRESS, "/metrics")
            .map(|(_, body)| body)
            .filter(|body| body.contains("rocemark_flow_ce_per_second"))
    });
    assert_eq!(
        sh(&format!("promtool check metrics < {} 2>&1", lab.dir.write("metrics", &busy))),
        ""
    );
    assert_eq!(
        busy.lines().filter(|line| line.starts_with("rocemark_flow_ce_per_second")).count(),
        10
    );
    assert!(
        !busy.contains("rocemark_port_ce_received_total")
            && metric(&busy, "rocemark_port_cnp_sent_total", "mlx5_0") == 7.0
    );

    run.wait_for_record(json!({"dest_qp": 501, "final": true}));
    prometheus.query("rocemark_flow_table_used == 0");
    assert_eq!(
        prometheus
            .query("sum(rocemark_ce_packets_total{protocol='roce',dscp='26',direction='egress'})"),
        [f64::from(rounds * 500)]
    );
    assert_eq!(prometheus.query("sum(resets(rocemark_packets_total[5m]))"), [0.0]);
    assert_eq!(prometheus.query(r#"rocemark_attached{interface='se"n\\d'}"#), [1.0, 1.0]);
}

#[test]
fn the_server_is_on_loopback_and_limits_its_clients() {
    need!(root);
    let _lab = Lab::new();
    let _run = Running::run(&format!("-i {TX} --listen 9479"));
    assert!(TcpStream::connect("10.0.0.100:9479").is_err());
    rocemark(&format!("run -i {TX} --listen 9479")).refused(&["cannot listen", "9479"]);
    let stalled: Vec<TcpStream> = (0..200).map(|_| TcpStream::connect(ADDRESS).unwrap()).collect();
    assert_eq!(
        (get(ADDRESS, "/healthz"), get(ADDRESS, "/other").unwrap().0),
        (Some((200, "ok\n".into())), 404)
    );
    let mut large = TcpStream::connect(ADDRESS).unwrap();
    large
        .write_all(format!("GET /metrics HTTP/1.1\r\nX: {}", "x".repeat(17_000)).as_bytes())
        .unwrap();
    let mut status = [0; 12];
    large.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 431");
    // This returns only once the server has hung up.
    assert!(stalled[199].try_clone().unwrap().read_to_end(&mut Vec::new()).is_ok());
}

#[test]
fn systemd_hears_of_readiness_and_life() {
    need!(root);
    let lab = Lab::new();
    let socket = UnixDatagram::bind(lab.dir.path("notify")).unwrap();
    socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    let script = format!(
        "NOTIFY_SOCKET={} WATCHDOG_USEC=300000 WATCHDOG_PID=$$ exec rocemark run -i {TX}",
        lab.dir.path("notify")
    );
    let _run = Running::start(tool("sh -c").arg(script));
    for expected in ["READY=1\n", "WATCHDOG=1\n", "WATCHDOG=1\n"] {
        let mut message = [0; 64];
        let len = socket.recv(&mut message).unwrap();
        assert_eq!(&message[..len], expected.as_bytes());
    }
}

#[test]
fn top_works_at_80_by_24_and_gives_the_terminal_back() {
    need!(root, "tmux");
    let lab = Lab::new();
    Records::of(&format!("attach -i {TX}"));
    lab.send(
        &rocemark::synth::Scenario::Incast
            .frames()
            .into_iter()
            .map(|sent| sent.frame)
            .collect::<Vec<_>>(),
    );
    let tmux = format!("tmux -S {} -f /dev/null", lab.dir.path("tmux"));
    sh(&format!(
        "{tmux} new -d -x 80 -y 24 'rocemark top --interval 100ms; echo status $?; stty -a; \
         sleep 60'"
    ));
    let after = |keys: &str, shown: &str, gone: &str| {
        sh(&format!("{tmux} send-keys {keys}"));
        wait_for(shown, || {
            Some(sh(&format!("{tmux} capture-pane -p")))
                .filter(|screen| screen.contains(shown) && !screen.contains(gone))
        })
    };
    let screen = after("", "10.0.0.4#0x113", "RX ?");
    assert!(
        ["RX ", "TX ", "b/s", "CE ", "CNP ", "DSCP mix", "CE%", "MISMARKED", "FAIL mismarked"]
            .iter()
            .all(|part| screen.contains(part)),
        "{screen}"
    );
    after("s s s s", "by ce", "by trouble");
    after("Enter", "107 CE", "PAUSED");
    after("/ x111 Enter", "10.0.0.2#0x111  ", "10.0.0.1#0x110  ");
    after("p", "PAUSED", "this help");
    after("f", "likely cause", "DESTINATION");
    after("?", "this help", "likely cause");
    assert!(
        after("q", "speed", "this help").contains("status 0")
            && !after("", "icanon", "this help").contains("-icanon")
    );
    sh(&format!("{tmux} kill-server"));
    rocemark("top").refused(&["needs a terminal"]);
}
