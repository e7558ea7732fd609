//! LLDP, with the real lldpd as the switch and on the host.

use crate::fabric::*;
use crate::support::*;

/// It calls itself `name`, and sends every second.
fn lldpd(command: &str, socket: &str, name: &str, port_id: &str) -> Running {
    let settings = format!(
        "configure system hostname {name}\nconfigure lldp portidsubtype {port_id}\nconfigure lldp tx-interval 1\nconfigure lldp tx-hold 20\n"
    );
    let file = format!("/run/{name}.conf");
    std::fs::write(&file, settings).unwrap();
    Running::start(&mut tool(&format!("{command} -d -u {socket} -O {file}")))
}

fn stop(lldpd: Running) {
    lldpd.signal(rustix::process::Signal::TERM);
    lldpd.wait();
}

/// With these capabilities it would also try the verifier, which takes the emulator many seconds.
fn neighbour_in(snapshot: &str) -> Value {
    let line =
        format!("setpriv --bounding-set -bpf,-sys_admin rocemark {snapshot} --exclude rxe_b");
    Ran::of(&mut tool(&line)).ok().records().0[0]["ports"][0]["links"][0]["neighbour"].clone()
}

#[test]
fn the_switch_port_is_heard_or_taken_from_lldpd_and_recorded() {
    set_up();
    let dir = Dir::new();
    let history = dir.path("history.db");
    let mut run = Running::run(&format!("--history {history}"));
    for (name, port_id) in [("leaf1", "ifname"), ("leaf2", "macaddress")] {
        let switch =
            lldpd("ip netns exec switch lldpd -I to-a0,to-c1", "/run/switch.socket", name, port_id);
        let expected = json!({"switch": name, "port": "to-a0"});
        run.wait_for_record(json!({"device": "rxe_a", "neighbours": [expected]}));
        run.wait_for_record(
            json!({"netdev": "c0", "neighbours": [{"switch": name, "port": "to-c1"}]}),
        );
        assert_eq!(neighbour_in("snapshot --lldp-wait 60s"), expected);
        assert_eq!(neighbour_in("snapshot"), Value::Null);

        let own = lldpd("lldpd -I a0", "/run/lldpd.socket", "gpu1", "ifname");
        wait_until("lldpd's answer", || neighbour_in("snapshot") == expected);
        assert!(rocemark("nic --once").ok().out.contains(&format!("{name} to-a0")));
        stop(own);
        stop(switch);
    }
    run.stop();
    let past = Records::of(&format!("nic --since 1h --history {history}"));
    past.one(json!({"setting": "a0.neighbour.switch", "from": "leaf1", "to": "leaf2"}));
}
