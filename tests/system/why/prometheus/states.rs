//! Ports of node_exporter that go down, slow down or vanish, while no counter of errors moves.

use super::why;
use crate::support::stores::ADDRESS;
use crate::support::*;

const SECONDS: u64 = 1440;
/// The time that these series take, with a pause after them.
pub const ROOM: u64 = SECONDS + 1900;

/// A port's state, speed and traffic in Gb/s at so many seconds.
fn port(host: &str, seconds: u64) -> Option<(f64, f64, f64)> {
    Some(match (host, seconds) {
        ("down" | "idle", 1140..) | ("back", 240..480) | ("dark", _) => (1.0, 400.0, 0.0),
        // Its host is restarted between two jobs.
        ("idle", _) => (4.0, 400.0, 0.0),
        ("init", _) => (2.0, 400.0, 0.0),
        ("slow", 660..960) => (4.0, 100.0, 80.0),
        ("gone", 720..) => return None,
        _ => (4.0, 400.0, 240.0),
    })
}

pub fn write(start: u64, each: &mut dyn FnMut(&str, &str, u64, f64)) {
    let sound = (0..12).map(|number| format!("sound{number}"));
    for host in
        sound.chain(["down", "back", "dark", "init", "idle", "slow", "gone"].map(String::from))
    {
        let own = format!(r#"instance="{host}:9100",device="mlx5_0",port="1""#);
        let mut bytes = 1e15;
        for seconds in (7..SECONDS).step_by(30) {
            let Some((state, speed, traffic)) = port(&host, seconds) else { break };
            bytes += 30.0 * traffic * 1e9 / 8.0;
            for (name, value) in [
                ("state_id", state),
                ("rate_bytes_per_second", speed * 1e9 / 8.0),
                ("port_data_transmitted_bytes_total", bytes),
                ("port_data_received_bytes_total", bytes),
                ("link_downed_total", 0.0),
            ] {
                each(&format!("node_infiniband_{name}"), &own, start + seconds, value);
            }
        }
    }
}

pub fn assert_all_are_told(lab: &Lab, start: u64) {
    let span = format!("--since {start} --until {}", start + SECONDS);
    let records = why(lab, &format!("--prometheus http://{ADDRESS} {span}")).ok().records();
    assert_eq!(records.all(json!({"type": "cause"})).len(), 3, "{records:#?}");
    for (id, node, words) in [
        ("link-down", "down", "went down, and is still down"),
        ("link-down", "down", "fell from 240 Gb/s to 0"),
        ("link-down", "back", "went down 1 time"),
        ("slow-link", "slow", "sends 80"),
        ("slow-link", "slow", "fell from 240 Gb/s to 80"),
    ] {
        let cause = records.one(json!({"type": "cause", "id": id, "node": node})).to_string();
        assert!(cause.contains(words) && !cause.contains("no fall"), "{cause}");
    }
    let findings = records.all(json!({"type": "finding", "id": "link-down"}));
    assert_eq!(findings.len(), 2, "{findings:#?}");
    for node in ["dark", "init"] {
        let words = format!("{node} is down");
        assert!(findings.iter().any(|it| it.to_string().contains(&words)), "{findings:#?}");
    }
    let unseen = records.one(json!({"type": "coverage"}))["not_visible"].to_string();
    assert!(
        unseen.contains("Nothing counts traffic or marks at gone for the last 12m."),
        "{unseen}"
    );
}
